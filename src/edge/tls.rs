//! The TLS settings of the callers' listener.

use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::config::TlsFiles;
use crate::vault::tls_provider;

pub fn server_config(files: &TlsFiles) -> Result<Arc<ServerConfig>, String> {
    let chain = CertificateDer::pem_file_iter(&files.cert).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let chain = chain.map_err(|cause| format!("cannot read the certificate in {}: {cause}", files.cert.display()))?;
    let key = PrivateKeyDer::from_pem_file(&files.key);
    let key = key.map_err(|cause| format!("cannot read the private key in {}: {cause}", files.key.display()))?;
    let builder = ServerConfig::builder_with_provider(tls_provider()).with_safe_default_protocol_versions();
    let mut config =
        builder.and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key)).map_err(|cause| {
            format!("cannot serve TLS with {} and {}: {cause}", files.cert.display(), files.key.display())
        })?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config))
}
