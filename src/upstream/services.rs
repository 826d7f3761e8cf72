//! Requests to the outside services that the operator has named: key sets, token URLs and billing.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, Response};
use ipnet::IpNet;
use moka::sync::Cache;
use url::{Origin, Position, Url};

use super::credential::Credential;
use super::http::{Client, Dialer, Proxy, Route, Trust};
use crate::config::{Egress, Size, TokenSource};
use crate::vault::Secrets;

pub const FORM: HeaderValue = HeaderValue::from_static("application/x-www-form-urlencoded");
const TIMEOUT: Duration = Duration::from_secs(15);
const LARGEST_ANSWER: Size = Size(1 << 20);

#[derive(Clone)]
pub struct Services {
    secrets: Option<Arc<Secrets>>,
    proxy: Option<Arc<Proxy>>,
    no_proxy: Arc<[String]>,
    trust: Trust,
    clients: Cache<Origin, Arc<Client>>,
}

impl Services {
    /// A command has no `secrets`.
    pub fn new(egress: &Egress, secrets: Option<Arc<Secrets>>) -> Self {
        let credentials =
            egress.proxy_credentials.clone().map(|source| Credential { source, secrets: secrets.clone() });
        let proxy = egress.proxy.as_ref().and_then(|url| Some(Arc::new(Proxy { url: url.parse().ok()?, credentials })));
        let no_proxy = egress.no_proxy.iter().map(|entry| entry.to_ascii_lowercase()).collect();
        Self { secrets, proxy, no_proxy, trust: Trust::default(), clients: Cache::new(100) }
    }

    pub(super) fn trusting(&self, trust: Trust) -> Self {
        Self { trust, clients: Cache::new(100), ..self.clone() }
    }

    pub fn credential(&self, source: &TokenSource) -> Credential {
        Credential { source: source.clone(), secrets: self.secrets.clone() }
    }

    pub(super) fn route_to(&self, url: &Url) -> Route {
        let is_exempt = self.no_proxy.iter().any(|entry| covers(entry, url.host_str().unwrap_or_default()));
        self.proxy.clone().filter(|_| !is_exempt).map_or(Route::Direct, Route::Proxy)
    }

    /// Redirects are not followed.
    pub async fn ask(
        &self,
        verb: Method,
        url: &str,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response<Bytes>, String> {
        let url = Url::parse(url).map_err(|cause| cause.to_string())?;
        let dialer = || Dialer { url: url.clone(), route: self.route_to(&url), trust: self.trust.clone() };
        let client = self.clients.get_with(url.origin(), || Client::new(dialer()));
        let request = Request::builder().method(verb).uri(&url[Position::BeforePath..Position::AfterQuery]).body(body);
        let mut request = request.map_err(|cause| cause.to_string())?;
        *request.headers_mut() = headers;
        let answer = async {
            let (head, body) = client.send(request).await?.into_parts();
            Ok::<_, super::Fault>(Response::from_parts(head, body.collect("", LARGEST_ANSWER).await?))
        };
        tokio::time::timeout(TIMEOUT, answer)
            .await
            .map_err(|_| "no answer came within 15 seconds")?
            .map_err(|fault| fault.to_string())
    }

    pub(super) async fn get(&self, url: &str) -> Result<Bytes, String> {
        let answer = self.ask(Method::GET, url, HeaderMap::new(), Bytes::new()).await?;
        if answer.status().is_success() {
            Ok(answer.into_body())
        } else {
            Err(format!("{url} answered HTTP {}", answer.status()))
        }
    }
}

/// An entry of `no_proxy` is `*`, an address, a range, or a name with its subdomains.
fn covers(entry: &str, host: &str) -> bool {
    let address = |text: &str| text.trim_matches(['[', ']']).parse::<IpAddr>().ok();
    let is_under = |name| host.strip_suffix(name).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    match address(host) {
        _ if entry == "*" => true,
        Some(own) => address(entry) == Some(own) || entry.parse::<IpNet>().is_ok_and(|range| range.contains(&own)),
        None => is_under(entry.trim_start_matches(['*', '.'])),
    }
}
