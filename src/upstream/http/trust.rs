//! The TLS settings toward one party: whom to believe, and which certificate to show.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use rustls::client::Resumption;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore};
use secrecy::ExposeSecret;

use crate::upstream::credential::Credential;
use crate::vault::tls_provider;

/// The default believes the system's certificate authorities, and shows nothing.
#[derive(Clone, Default)]
pub struct Trust {
    config: Option<Arc<ClientConfig>>,
    identity: Option<Arc<Identity>>,
}

/// Its key is read at each handshake, so it can be stored after the gateway has started.
struct Identity {
    chain: Vec<CertificateDer<'static>>,
    key: Credential,
}

pub fn read_certificates(pem_file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let certificates = CertificateDer::pem_file_iter(pem_file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let certificates = certificates.map_err(|cause| format!("cannot read {}: {cause}", pem_file.display()))?;
    if certificates.is_empty() {
        Err(format!("{} holds no certificate in PEM", pem_file.display()))
    } else {
        Ok(certificates)
    }
}

pub fn read_authorities(pem_file: &Path) -> Result<RootCertStore, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(read_certificates(pem_file)?);
    if roots.is_empty() { Err(format!("{} holds no usable certificate", pem_file.display())) } else { Ok(roots) }
}

impl Trust {
    pub fn only(pem_file: &Path) -> Result<Self, String> {
        Ok(Self { config: Some(client_config(read_authorities(pem_file)?)), identity: None })
    }

    pub fn showing(&self, chain_file: &Path, key: Credential) -> Result<Self, String> {
        let identity = Arc::new(Identity { chain: read_certificates(chain_file)?, key });
        Ok(Self { identity: Some(identity), ..self.clone() })
    }

    pub(super) fn for_http2(&self) -> Self {
        self.changed(|config| config.alpn_protocols = vec![b"h2".into()])
    }

    /// Fails rather than connect without its certificate, since the pool would keep that connection.
    pub(super) fn for_handshake(&self) -> Result<Arc<ClientConfig>, String> {
        let Some(identity) = &self.identity else { return Ok(self.config()) };
        let pair = identity.pair().map_err(|cause| format!("the key of its client_cert is unusable: {cause}"))?;
        let showing = self.changed(|config| {
            config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(pair));
            // A session must not be resumed under another's certificate.
            config.resumption = Resumption::disabled();
        });
        Ok(showing.config())
    }

    pub fn config(&self) -> Arc<ClientConfig> {
        static SYSTEM: LazyLock<Arc<ClientConfig>> = LazyLock::new(|| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            client_config(roots)
        });
        self.config.clone().unwrap_or_else(|| SYSTEM.clone())
    }

    fn changed(&self, change: impl FnOnce(&mut ClientConfig)) -> Self {
        let mut config = Arc::unwrap_or_clone(self.config());
        change(&mut config);
        Self { config: Some(config.into()), identity: self.identity.clone() }
    }
}

fn client_config(roots: RootCertStore) -> Arc<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(tls_provider());
    let builder = builder.with_safe_default_protocol_versions().expect("ring supports the default versions");
    Arc::new(builder.with_root_certificates(roots).with_no_client_auth())
}

impl Identity {
    fn pair(&self) -> Result<CertifiedKey, String> {
        let key = PrivateKeyDer::from_pem_slice(self.key.read()?.expose_secret());
        let key = key.map_err(|_| "it is not a private key in PEM")?;
        CertifiedKey::from_der(self.chain.clone(), key, &tls_provider()).map_err(|cause| cause.to_string())
    }
}
