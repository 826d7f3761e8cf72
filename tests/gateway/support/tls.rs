//! A private certificate authority, with one certificate for `localhost`, and any number for clients.

use std::path::Path;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

pub struct Authority {
    pub ca_pem: String,
    cert_pem: String,
    key_pem: String,
    ca: CertifiedIssuer<'static, KeyPair>,
}

impl Authority {
    pub fn new() -> Self {
        let mut ca = CertificateParams::default();
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        ca.distinguished_name.push(DnType::CommonName, "Test CA");
        let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate().unwrap()).unwrap();
        let (key, names) = (KeyPair::generate().unwrap(), ["localhost".into(), "127.0.0.1".into()]);
        let cert = CertificateParams::new(names).unwrap().signed_by(&key, &ca).unwrap();
        Self { ca_pem: ca.pem(), cert_pem: cert.pem(), key_pem: key.serialize_pem(), ca }
    }

    /// A certificate with this common name, and its key, both in PEM.
    pub fn client(&self, name: &str) -> (String, String) {
        self.client_until(name, 4000)
    }

    pub fn client_until(&self, name: &str, year: i32) -> (String, String) {
        let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::default());
        params.distinguished_name.push(DnType::CommonName, name);
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        (params.signed_by(&key, &self.ca).unwrap().pem(), key.serialize_pem())
    }

    /// Writes `cert.pem` and `key.pem`, and returns the line for `[server]` that names them.
    pub fn install(&self, folder: &Path) -> &'static str {
        std::fs::write(folder.join("cert.pem"), &self.cert_pem).unwrap();
        std::fs::write(folder.join("key.pem"), &self.key_pem).unwrap();
        "tls = { cert = \"cert.pem\", key = \"key.pem\" }\n"
    }

    pub fn certificate(&self) -> reqwest::Certificate {
        reqwest::Certificate::from_pem(self.ca_pem.as_bytes()).unwrap()
    }
}

#[expect(deprecated, reason = "the gateway uses ring, and the tests need no other")]
pub(super) fn install_provider() {
    let _ = rustls::crypto::ring::default_provider().install_default();
}
