//! The TLS settings of the callers' listener.

use std::sync::Arc;

use arc_swap::ArcSwap;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};

use super::Tls;
use crate::config::TlsFiles;
use crate::config::watch::{WATCH_INTERVAL, Watch, stamp};
use crate::upstream::Directory;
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

/// Puts the certificate in use whenever its files change. A pair that does not match, as between the writing of the
/// one and of the other, leaves the old one.
pub async fn follow_renewals(tls: Tls, directory: Arc<ArcSwap<Directory>>) {
    let (mut watch, mut is_first) = (Watch::new(None), true);
    while tls.load().is_some() {
        tokio::time::sleep(WATCH_INTERVAL).await;
        let (replaced, directory) = (tls.load_full(), directory.load_full());
        let Some(files) = &directory.config.server.tls else { continue };
        if !watch.is_due(Some([stamp(&files.cert), stamp(&files.key)]), false) {
            continue;
        }
        match server_config(files, &directory.trustees.client_roots) {
            Ok(renewed) => {
                // A reload that came meanwhile has read the same files, and may trust other clients.
                tls.compare_and_swap(&replaced, Some(renewed));
                if !is_first {
                    tracing::info!("serving the new certificate in {}", files.cert.display());
                }
            }
            Err(cause) => tracing::warn!("the old certificate stays in use: {cause}"),
        }
        is_first = false;
    }
}
