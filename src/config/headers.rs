//! The headers that the configuration may have sent to an agent.

use http::HeaderName;
use http::header::USER_AGENT;

use super::TokenSource;
use super::location::Mistake;

/// A caller's credential never goes upstream.
pub(super) fn forwardable(text: &str) -> Result<HeaderName, String> {
    let name: HeaderName = text.parse().map_err(|_| format!("{text:?} is not a header's name"))?;
    let is_credential =
        ["authorization", "x-api-key", "cookie"].contains(&name.as_str()) || name.as_str().starts_with("proxy-");
    if is_credential || is_the_gateways_own(&name) {
        return Err(format!(
            "{text} cannot be forwarded: it is a credential, or a header that the gateway writes itself"
        ));
    }
    Ok(name)
}

pub(super) fn token_header(name: Option<&str>, token: Option<&TokenSource>) -> Result<Option<HeaderName>, Mistake> {
    let Some(name) = name else { return Ok(None) };
    let cause = match name.parse() {
        _ if token.is_none() => "token_header needs a token",
        Ok(name) if is_the_gateways_own(&name) || name == USER_AGENT => "the gateway writes that header itself",
        Ok(name) => return Ok(Some(name)),
        Err(_) => "that is not a header's name",
    };
    Err(("token_header", cause.into()))
}

fn is_the_gateways_own(name: &HeaderName) -> bool {
    const NAMES: [&str; 8] = ["host", "connection", "keep-alive", "te", "upgrade", "expect", "accept", "traceparent"];
    const PREFIXES: [&str; 7] = ["legate-", "a2a-", "x-a2a-", "content-", "transfer-", "accept-encoding", "grpc-"];

    NAMES.contains(&name.as_str()) || PREFIXES.iter().any(|prefix| name.as_str().starts_with(prefix))
}
