//! How a command reaches the running gateway's admin API.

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
    /// With no final slash.
    pub url: String,
    /// What it means if the gateway does not take the credential.
    if_refused: String,
}

/// The `[server]` table, or its defaults if no file was named and there is none, as with `serve --agent`.
pub(super) fn server_config(options: &Options) -> Result<Config> {
    let has_file = options.config.is_some() || options.file().exists();
    Ok(if has_file { Config::load_server_only(options.file()) } else { Config::parse("", options.file()) }?)
}

pub(super) fn connect(options: &Options) -> Result<Connection> {
    let url = match &options.admin_url {
        Some(url) => url.as_str().trim_end_matches('/').into(),
        None => local_url(&server_config(options)?),
    };
    let (token, if_refused) = match &options.token {
        Some(token) => (token.trim().into(), "does not know the operator token; it may be revoked or expired".into()),
        None => master_token(&server_config(options)?)?,
    };
    let mut authorization =
        HeaderValue::try_from(format!("Bearer {token}")).context("the token is not one line of text")?;
    authorization.set_sensitive(true);
    let client = HttpClient::builder()
        .set_headers(HeaderMap::from_iter([(AUTHORIZATION, authorization)]))
        .request_timeout(TIMEOUT)
        .max_request_size(u32::MAX)
        .max_response_size(u32::MAX)
        .build(format!("{url}/rpc"))
        .context("cannot make the admin client")?;
    Ok(Connection { client, url, if_refused })
}

fn local_url(config: &Config) -> String {
    let noted = std::fs::read_to_string(config.server.data_dir.join(ADMIN_ADDRESS_FILE))
        .ok()
        .and_then(|text| text.parse().ok());
    format!("http://{}", noted.unwrap_or(dialable(config.server.admin_listen)))
}

fn master_token(config: &Config) -> Result<(String, String)> {
    let master = MasterKeys::find(&config.master_key_file)?.ok_or_else(|| {
        anyhow!(
            "{}; start the gateway with `legate serve`, name its file with --config, or set LEGATE_TOKEN",
            MasterKeys::missing(&config.master_key_file)
        )
    })?;
    // In a rotation the gateway may not have been restarted with the new key yet, or may have dropped the old.
    let tokens: Vec<_> = master.admin_tokens().map(|token| token.expose_secret().to_owned()).collect();
    Ok((tokens.join(","), format!("does not have the master key in {}", master.source())))
}

impl Connection {
    /// Waits for a call of `client`, and says what its failure means.
    pub async fn ask<T>(&self, call: impl Future<Output = Result<T, ClientError>>) -> Result<T> {
        let Self { url, if_refused, .. } = self;
        call.await.map_err(|error| match error {
            ClientError::Call(error) => anyhow!("{}", error.message()),
            ClientError::Transport(cause) => match cause.downcast_ref() {
                Some(TransportError::Rejected { status_code: 401 }) => anyhow!("the gateway at {url} {if_refused}"),
                Some(TransportError::Rejected { status_code: 421 }) => {
                    anyhow!("the gateway does not answer to {url}; set admin_url under [server]")
                }
                Some(TransportError::Rejected { status_code }) => anyhow!("{url} answered HTTP {status_code}"),
                _ => {
                    anyhow!("no gateway answers at {url}; start it with `legate serve`, or name its file with --config")
                }
            },
            other => anyhow!("the gateway at {url} gave no usable answer: {other}"),
        })
    }
}
