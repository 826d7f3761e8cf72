//! How a command reaches the running gateway's admin API.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};
use jsonrpsee::core::ClientError;
use jsonrpsee::http_client::HttpClient;
use jsonrpsee::http_client::transport::Error as TransportError;
use secrecy::ExposeSecret;

use super::arguments::Options;
use crate::config::Config;
use crate::gateway::{ADMIN_ADDRESS_FILE, dialable};
use crate::vault::MasterKeys;

/// Long enough to copy or rewrite a large store.
const TIMEOUT: Duration = Duration::from_hours(1);

pub(super) struct Connection {
    pub client: HttpClient,
    address: SocketAddr,
    key_source: String,
}

/// The `[server]` table, or its defaults if no file was named and there is none, as with `serve --agent`.
pub(super) fn server_config(options: &Options) -> Result<Config> {
    let has_file = options.config.is_some() || options.file().exists();
    Ok(if has_file { Config::load_server_only(options.file()) } else { Config::parse("", options.file()) }?)
}

pub(super) fn connect(options: &Options) -> Result<Connection> {
    let config = server_config(options)?;
    let noted = std::fs::read_to_string(config.server.data_dir.join(ADMIN_ADDRESS_FILE))
        .ok()
        .and_then(|text| text.parse().ok());
    let address = noted.unwrap_or(dialable(config.server.admin_listen));
    let master = MasterKeys::find(&config.master_key_file)?.ok_or_else(|| {
        anyhow!(
            "{}; start the gateway with `legate serve`, or name its file with --config",
            MasterKeys::missing(&config.master_key_file)
        )
    })?;
    // In a rotation the gateway may not have been restarted with the new key yet, or may have dropped the old.
    let tokens: Vec<_> = master.admin_tokens().map(|token| token.expose_secret().to_owned()).collect();
    let mut authorization = HeaderValue::try_from(format!("Bearer {}", tokens.join(",")))?;
    authorization.set_sensitive(true);
    let client = HttpClient::builder()
        .set_headers(HeaderMap::from_iter([(AUTHORIZATION, authorization)]))
        .request_timeout(TIMEOUT)
        .max_request_size(u32::MAX)
        .max_response_size(u32::MAX)
        .build(format!("http://{address}/rpc"))
        .context("cannot make the admin client")?;
    Ok(Connection { client, address, key_source: master.source() })
}

impl Connection {
    /// Waits for a call of `client`, and says what its failure means.
    pub async fn ask<T>(&self, call: impl Future<Output = Result<T, ClientError>>) -> Result<T> {
        let Self { address, key_source, .. } = self;
        call.await.map_err(|error| match error {
            ClientError::Call(error) => anyhow!("{}", error.message()),
            ClientError::Transport(cause) => match cause.downcast_ref() {
                Some(TransportError::Rejected { status_code: 401 }) => {
                    anyhow!("the gateway at {address} does not have the master key in {key_source}")
                }
                _ => anyhow!(
                    "no gateway answers at {address}; start it with `legate serve`, or name its file with --config"
                ),
            },
            other => anyhow!("the gateway at {address} gave no usable answer: {other}"),
        })
    }
}
