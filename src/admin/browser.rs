//! What keeps other sites' pages out: the `Host` and `Origin` checks, the session's cookie, and the security headers.

use http::header::{COOKIE, HOST, ORIGIN, SET_COOKIE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use secrecy::ExposeSecret;
use url::{Host, Url};

use super::Rejection;
use crate::edge::{Body, bearer_token, whole};
use crate::vault::{Operators, SESSION_LIFE, SessionKeys};

/// The half of a session's credential that the console keeps, where no other origin can read it.
const PROOF: &str = "legate-proof";

const PROTECTIONS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-robots-tag", "noindex"),
    ("cache-control", "no-store"),
];

/// The origin of the console's own page, from which a request came.
pub(super) struct Page(Url);

/// Refuses a name that someone else could have pointed here, and any other site's page. Programs send no `Origin`.
pub(super) fn screen(head: &Parts, admin_url: Option<&str>) -> Result<Option<Page>, Rejection> {
    let named = admin_url.and_then(|url| Url::parse(url).ok());
    let given = head.uri.authority().map(|authority| authority.as_str()).or_else(|| text(&head.headers, HOST.as_str()));
    let is_ours = |url: &Url| match url.host() {
        Some(Host::Domain(name)) => name == "localhost" || named.as_ref().and_then(Url::domain) == Some(name),
        address => address.is_some(),
    };
    let host = given.and_then(|host| Url::parse(&format!("http://{host}")).ok()).filter(is_ours).ok_or(Rejection(
        StatusCode::MISDIRECTED_REQUEST,
        "The admin listener does not answer to this name. Set admin_url under [server] to use it.\n",
    ))?;
    let Some(origin) = head.headers.get(ORIGIN) else { return Ok(None) };
    let is_own = |origin: &Url| named.iter().chain([&host]).any(|own| own.origin() == origin.origin());
    let origin = origin.to_str().ok().and_then(|origin| Url::parse(origin).ok()).filter(is_own);
    origin.map(|origin| Some(Page(origin))).ok_or(Rejection(
        StatusCode::FORBIDDEN,
        "Only the console's own pages may call. Behind a proxy, set admin_url under [server].\n",
    ))
}

pub(super) fn protect(headers: &mut HeaderMap) {
    for (name, value) in PROTECTIONS {
        headers.insert(name, HeaderValue::from_static(value));
    }
}

impl Page {
    pub fn session(&self, headers: &HeaderMap) -> Option<SessionKeys> {
        let name = self.cookie_name();
        let lines = headers.get_all(COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
        let find = |line: &str| {
            line.split(';').find_map(|pair| Some(pair.trim().strip_prefix(&name)?.strip_prefix('=')?.into()))
        };
        Some(SessionKeys {
            cookie: lines.into_iter().find_map(|line| find(&line))?,
            proof: text(headers, PROOF)?.into(),
        })
    }

    /// Trades a link's secret, sent as a bearer token, for a cookie and its proof.
    pub async fn sign_in(&self, operators: &Operators, headers: &HeaderMap) -> Result<Response<Body>, Rejection> {
        let keys = operators.sign_in(bearer_token(headers).unwrap_or_default()).await?;
        let keys = keys.ok_or(Rejection(StatusCode::UNAUTHORIZED, "This link has been used, or has expired.\n"))?;
        Ok(self.with_cookie(keys.proof.expose_secret(), keys.cookie.expose_secret(), SESSION_LIFE.as_secs()))
    }

    pub async fn sign_out(&self, operators: &Operators, headers: &HeaderMap) -> Result<Response<Body>, Rejection> {
        if let Some(keys) = self.session(headers) {
            operators.sign_out(&keys).await?;
        }
        Ok(self.with_cookie("", "", 0))
    }

    fn with_cookie(&self, body: &str, value: &str, seconds: u64) -> Response<Body> {
        let secure = if self.0.scheme() == "https" { "; Secure" } else { "" };
        let cookie =
            format!("{}={value}; Max-Age={seconds}; Path=/; HttpOnly; SameSite=Strict{secure}", self.cookie_name());
        let mut response = whole("text/plain; charset=utf-8", body.to_owned());
        response.headers_mut().extend(cookie.parse().ok().map(|cookie| (SET_COOKIE, cookie)));
        response
    }

    /// With the port, so that two gateways on one host do not sign each other's operator out.
    fn cookie_name(&self) -> String {
        format!("legate_session_{}", self.0.port_or_known_default().unwrap_or_default())
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
