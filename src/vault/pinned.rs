//! The public keys to which an agent's card is pinned.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use ring::signature::{self as algorithms, RsaPublicKeyComponents, UnparsedPublicKey};
use serde_json::Value;

use crate::protocol::Signature;

/// A signature's own `jku` is never followed: only these keys count.
pub struct PinnedKeys(Vec<PublicKey>);

enum PublicKey {
    Curve { name: String, point: Vec<u8> },
    Rsa(RsaPublicKeyComponents<Vec<u8>>),
}

impl PinnedKeys {
    /// Reads a JWKS, or one JWK.
    pub fn load(file: &Path) -> Result<Self, String> {
        let text = std::fs::read(file).map_err(|cause| format!("cannot read {}: {cause}", file.display()))?;
        let json: Value =
            serde_json::from_slice(&text).map_err(|cause| format!("{} is not JSON: {cause}", file.display()))?;
        let listed = json["keys"].as_array().map_or(std::slice::from_ref(&json), Vec::as_slice);
        let keys: Vec<_> = listed.iter().filter_map(PublicKey::from_jwk).collect();
        if keys.is_empty() {
            return Err(format!("{} holds no public JWK for P-256, P-384, Ed25519 or RSA", file.display()));
        }
        Ok(Self(keys))
    }

    pub fn verify(&self, Signature { protected, signature }: &Signature, payload: &[u8]) -> bool {
        let header = BASE64.decode(protected).ok().and_then(|json| serde_json::from_slice::<Value>(&json).ok());
        let (Some(header), Ok(signature)) = (header, BASE64.decode(signature)) else { return false };
        let (algorithm, signed) =
            (header["alg"].as_str().unwrap_or_default(), format!("{protected}.{}", BASE64.encode(payload)));
        self.0.iter().any(|key| key.verify(algorithm, signed.as_bytes(), &signature).is_some())
    }
}

impl PublicKey {
    fn from_jwk(jwk: &Value) -> Option<Self> {
        let bytes = |name: &str| BASE64.decode(jwk[name].as_str()?).ok();
        let point = match jwk["crv"].as_str() {
            Some("P-256" | "P-384") => [vec![4], bytes("x")?, bytes("y")?].concat(),
            Some("Ed25519") => bytes("x")?,
            _ => return Some(Self::Rsa(RsaPublicKeyComponents { n: bytes("n")?, e: bytes("e")? })),
        };
        Some(Self::Curve { name: jwk["crv"].as_str()?.into(), point })
    }

    fn verify(&self, algorithm: &str, signed: &[u8], signature: &[u8]) -> Option<()> {
        match self {
            Self::Curve { name, point } => {
                let algorithm: &dyn algorithms::VerificationAlgorithm = match (name.as_str(), algorithm) {
                    ("P-256", "ES256") => &algorithms::ECDSA_P256_SHA256_FIXED,
                    ("P-384", "ES384") => &algorithms::ECDSA_P384_SHA384_FIXED,
                    ("Ed25519", "EdDSA" | "Ed25519") => &algorithms::ED25519,
                    _ => return None,
                };
                UnparsedPublicKey::new(algorithm, point).verify(signed, signature).ok()
            }
            Self::Rsa(key) => {
                let algorithm = match algorithm {
                    "RS256" => &algorithms::RSA_PKCS1_2048_8192_SHA256,
                    "RS384" => &algorithms::RSA_PKCS1_2048_8192_SHA384,
                    "RS512" => &algorithms::RSA_PKCS1_2048_8192_SHA512,
                    "PS256" => &algorithms::RSA_PSS_2048_8192_SHA256,
                    _ => return None,
                };
                key.verify(algorithm, signed, signature).ok()
            }
        }
    }
}
