//! The `[telemetry]` table.

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use super::TokenSource;
use super::headers::token_header;
use super::location::{Mistake, http_url};

const TRACES_PATH: &str = "/v1/traces";

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct TelemetryTable {
    /// The collector's OTLP/HTTP address, such as http://localhost:4318. Without it no spans are made.
    otlp_endpoint: Option<String>,
    /// The bearer token to show there.
    token: Option<TokenSource>,
    /// The header that takes the token as it is, in place of Authorization: Bearer.
    token_header: Option<String>,
    /// The share of the traces that begin at the gateway which are sampled, from 0 to 1.
    sample: f64,
    /// The gateway's name in traces.
    service_name: String,
}

#[derive(Clone, Debug)]
pub struct Telemetry {
    pub otlp: Option<Otlp>,
    pub sample: f64,
    pub service_name: String,
}

#[derive(Clone, Debug)]
pub struct Otlp {
    /// Where spans are posted.
    pub url: String,
    pub token: Option<TokenSource>,
    pub token_header: Option<http::HeaderName>,
}

impl Default for TelemetryTable {
    fn default() -> Self {
        Self { otlp_endpoint: None, token: None, token_header: None, sample: 1.0, service_name: "legate".into() }
    }
}

impl TelemetryTable {
    pub fn checked(mut self, folder: &Path) -> Result<Telemetry, Mistake> {
        if !(0.0..=1.0).contains(&self.sample) {
            return Err(("sample", "sample must be from 0 to 1".into()));
        }
        self.token.iter_mut().try_for_each(|token| token.resolve(folder)).map_err(|cause| ("token", cause))?;
        let token_header = token_header(self.token_header.as_deref(), self.token.as_ref())?;
        let url = self.otlp_endpoint.map(|text| http_url(text.trim(), None)).transpose();
        let otlp = url.map_err(|cause| ("otlp_endpoint", cause))?.map(|mut url| {
            let base = url.path().trim_end_matches('/').trim_end_matches(TRACES_PATH);
            url.set_path(&format!("{base}{TRACES_PATH}"));
            Otlp { url: url.into(), token: self.token, token_header }
        });
        Ok(Telemetry { otlp, sample: self.sample, service_name: self.service_name })
    }
}
