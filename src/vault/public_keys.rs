//! Other parties' public keys, and checking what they have signed.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use ring::signature::{self as algorithms, RsaPublicKeyComponents, UnparsedPublicKey};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::protocol::Signature;

/// A signature's own `jku` or `jwk` is never used: only these keys count.
#[derive(Clone, Default)]
pub struct PublicKeys(Vec<PublicKey>);

#[derive(Clone)]
struct PublicKey {
    id: Option<String>,
    /// The one algorithm that it is for, if it says.
    algorithm: Option<String>,
    material: Material,
}

#[derive(Clone)]
enum Material {
    Curve { name: String, point: Vec<u8> },
    Rsa(RsaPublicKeyComponents<Vec<u8>>),
}

/// A JWT that has been taken apart, and not yet checked.
pub struct Jwt<'a> {
    pub header: Header,
    signed: &'a str,
    payload: Vec<u8>,
    signature: Vec<u8>,
}

#[derive(Deserialize)]
pub struct Header {
    alg: String,
    pub kid: Option<String>,
    pub typ: Option<String>,
    crit: Option<Value>,
}

impl<'a> Jwt<'a> {
    pub fn parse(token: &'a [u8]) -> Option<Self> {
        let (signed, signature) = str::from_utf8(token).ok()?.rsplit_once('.')?;
        let (header, payload) = signed.split_once('.')?;
        let header = serde_json::from_slice(&BASE64.decode(header).ok()?).ok()?;
        Some(Self { header, signed, payload: BASE64.decode(payload).ok()?, signature: BASE64.decode(signature).ok()? })
    }

    /// They mean nothing until [`PublicKeys::has_signed`] says so.
    pub fn claims<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_slice(&self.payload).ok()
    }
}

impl PublicKeys {
    pub fn load(file: &Path) -> Result<Self, String> {
        let json = std::fs::read(file).map_err(|cause| format!("cannot read {}: {cause}", file.display()))?;
        Self::parse(&json).map_err(|cause| format!("{} {cause}", file.display()))
    }

    /// Reads a JWKS, or one JWK.
    pub fn parse(json: &[u8]) -> Result<Self, String> {
        let json: Value = serde_json::from_slice(json).map_err(|cause| format!("is not JSON: {cause}"))?;
        let listed = json["keys"].as_array().map_or(std::slice::from_ref(&json), Vec::as_slice);
        let verifies = |jwk: &&Value| {
            jwk["use"] != "enc" && jwk["key_ops"].as_array().is_none_or(|uses| uses.iter().any(|one| one == "verify"))
        };
        let keys: Vec<_> = listed.iter().filter(verifies).filter_map(PublicKey::from_jwk).collect();
        if keys.is_empty() {
            Err("holds no public JWK for P-256, P-384, Ed25519 or RSA".into())
        } else {
            Ok(Self(keys))
        }
    }

    pub fn has_signed(&self, jwt: &Jwt<'_>) -> bool {
        let may_be_its = |key: &&PublicKey| key.id.is_none() || jwt.header.kid.is_none() || key.id == jwt.header.kid;
        self.0.iter().filter(may_be_its).any(|key| key.verify(&jwt.header, jwt.signed, &jwt.signature).is_some())
    }

    pub fn verify(&self, Signature { protected, signature }: &Signature, payload: &[u8]) -> bool {
        let header = BASE64.decode(protected).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let (Some(header), Ok(signature)) = (header, BASE64.decode(signature)) else { return false };
        let signed = format!("{protected}.{}", BASE64.encode(payload));
        self.0.iter().any(|key| key.verify(&header, &signed, &signature).is_some())
    }
}

impl PublicKey {
    fn from_jwk(jwk: &Value) -> Option<Self> {
        let (bytes, text) = (
            |name: &str| BASE64.decode(jwk[name].as_str()?.trim_end_matches('=')).ok(),
            |name: &str| jwk[name].as_str().map(String::from),
        );
        let material = match jwk["crv"].as_str() {
            Some(name @ ("P-256" | "P-384")) => {
                Material::Curve { name: name.into(), point: [vec![4], bytes("x")?, bytes("y")?].concat() }
            }
            Some(name @ "Ed25519") => Material::Curve { name: name.into(), point: bytes("x")? },
            // Java writes a sign byte before the modulus.
            _ => Material::Rsa(RsaPublicKeyComponents {
                n: bytes("n")?.into_iter().skip_while(|byte| *byte == 0).collect(),
                e: bytes("e")?,
            }),
        };
        Some(Self { id: text("kid"), algorithm: text("alg"), material })
    }

    /// The key decides which algorithms are possible, so `none` and HMAC never are.
    fn verify(&self, header: &Header, signed: &str, signature: &[u8]) -> Option<()> {
        if header.crit.is_some() || self.algorithm.as_ref().is_some_and(|own| *own != header.alg) {
            return None;
        }
        match &self.material {
            Material::Curve { name, point } => {
                let algorithm: &dyn algorithms::VerificationAlgorithm = match (name.as_str(), header.alg.as_str()) {
                    ("P-256", "ES256") => &algorithms::ECDSA_P256_SHA256_FIXED,
                    ("P-384", "ES384") => &algorithms::ECDSA_P384_SHA384_FIXED,
                    ("Ed25519", "EdDSA" | "Ed25519") => &algorithms::ED25519,
                    _ => return None,
                };
                UnparsedPublicKey::new(algorithm, point).verify(signed.as_bytes(), signature).ok()
            }
            Material::Rsa(key) => {
                let algorithm = match header.alg.as_str() {
                    "RS256" => &algorithms::RSA_PKCS1_2048_8192_SHA256,
                    "RS384" => &algorithms::RSA_PKCS1_2048_8192_SHA384,
                    "RS512" => &algorithms::RSA_PKCS1_2048_8192_SHA512,
                    "PS256" => &algorithms::RSA_PSS_2048_8192_SHA256,
                    "PS384" => &algorithms::RSA_PSS_2048_8192_SHA384,
                    "PS512" => &algorithms::RSA_PSS_2048_8192_SHA512,
                    _ => return None,
                };
                key.verify(algorithm, signed.as_bytes(), signature).ok()
            }
        }
    }
}
