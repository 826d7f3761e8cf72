//! The TLS settings of the callers' listener.

use std::sync::Arc;

use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};

use crate::config::TlsFiles;
use crate::upstream::http::read_certificates;
use crate::vault::tls_provider;

/// Callers are asked for a certificate if there are `client_roots`, and may still come without one.
pub fn server_config(files: &TlsFiles, client_roots: &RootCertStore) -> Result<Arc<ServerConfig>, String> {
    let key = PrivateKeyDer::from_pem_file(&files.key);
    let (chain, key) = (
        read_certificates(&files.cert)?,
        key.map_err(|cause| format!("cannot read the private key in {}: {cause}", files.key.display()))?,
    );
    let verifier = WebPkiClientVerifier::builder_with_provider(client_roots.clone().into(), tls_provider());
    // Naming the authorities would tell anyone who the customers are.
    let verifier = verifier
        .allow_unauthenticated()
        .clear_root_hint_subjects()
        .build()
        .unwrap_or_else(|_| WebPkiClientVerifier::no_client_auth());
    let builder = ServerConfig::builder_with_provider(tls_provider()).with_safe_default_protocol_versions();
    let config = builder.and_then(|builder| builder.with_client_cert_verifier(verifier).with_single_cert(chain, key));
    let mut config = config.map_err(|cause| {
        format!("cannot serve TLS with {} and {}: {cause}", files.cert.display(), files.key.display())
    })?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config))
}
