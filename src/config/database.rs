//! The address of the database that several nodes share.

use std::fmt;
use std::str::FromStr;

use tokio_postgres::config::{Host, SslMode};

/// Neither its `Debug` nor an error about it shows its password.
#[derive(Clone, Debug, PartialEq)]
pub struct DatabaseUrl(pub(crate) tokio_postgres::Config);

impl FromStr for DatabaseUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if !text.trim().starts_with("postgres://") && !text.trim().starts_with("postgresql://") {
            return Err("write it like postgres://USER@HOST/DATABASE".into());
        }
        // Whenever there is TLS, the certificate and its name are verified.
        let text = text
            .trim()
            .replace("sslmode=verify-full", "sslmode=require")
            .replace("sslmode=verify-ca", "sslmode=require");
        let mut config: tokio_postgres::Config = text.parse().map_err(|cause: tokio_postgres::Error| {
            let detail = std::error::Error::source(&cause).map_or(cause.to_string(), ToString::to_string);
            format!("the database's URL is not valid: {}", detail.replace('`', "\""))
        })?;
        if config.get_hosts().is_empty() {
            return Err("the database's URL names no host".into());
        }
        if !text.contains("sslmode=") {
            let is_local = |host: &Host| match host {
                Host::Tcp(name) => super::location::is_loopback(name),
                Host::Unix(_) => true,
            };
            config.ssl_mode(if config.get_hosts().iter().all(is_local) { SslMode::Disable } else { SslMode::Require });
        }
        Ok(Self(config))
    }
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = match self.0.get_hosts().first() {
            Some(Host::Tcp(name)) => name.clone(),
            Some(Host::Unix(folder)) => folder.display().to_string(),
            None => String::new(),
        };
        write!(f, "the database {} at {host}", self.0.get_dbname().or(self.0.get_user()).unwrap_or_default())
    }
}

impl<'de> serde::Deserialize<'de> for DatabaseUrl {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
