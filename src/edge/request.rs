//! What every binding reads from a request: the credential, the gateway's headers and the body.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, EXPECT};
use http::request::Parts;
use http::{HeaderMap, HeaderName};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use rustls::pki_types::CertificateDer;
use tokio::time::timeout;

use crate::broker::{Broker, Call, Shown, Visitor};
use crate::config::{Limits, Size};
use crate::model::{Lease, Principal, Reason, Refusal};
use crate::protocol::chain_token::Asked;
use crate::protocol::{Code, ProtocolError};
use crate::upstream::http::Gathering;
use crate::upstream::{A2A_VERSION, LEGATE_CHAIN};
use crate::vault::hide_run_tokens;

pub(super) const API_KEY: HeaderName = HeaderName::from_static("x-api-key");
/// In a request that has to be built as a tree, which gRPC's and MCP's are.
pub(super) const MOST_VALUES: usize = 100_000;
/// How long the rest of a refused body is read and thrown away.
const LINGER: Duration = Duration::from_secs(5);

pub fn bearer_token(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.as_bytes().split_at_checked("bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"bearer ").then(|| token.trim_ascii())
}

/// The certificates that a connection's client has shown.
#[derive(Clone)]
pub(super) struct ClientChain(pub Arc<[CertificateDer<'static>]>);

/// The caller for whom the admin listener vouches.
#[derive(Clone)]
pub(super) struct StandIn(pub Principal);

pub(super) fn shown<'a>(headers: &'a HeaderMap, certificates: Option<&'a ClientChain>) -> Shown<'a> {
    let other = || headers.get(API_KEY).or(headers.get(AUTHORIZATION)).map(|value| value.as_bytes());
    Shown {
        token: bearer_token(headers).or_else(other),
        chain: headers.get(LEGATE_CHAIN).map(|value| value.as_bytes()),
        certificate: certificates.map(|chain| &*chain.0),
    }
}

pub(super) async fn visitor(broker: &Broker, head: &Parts) -> Result<Visitor, Refusal> {
    match head.extensions.get() {
        Some(StandIn(name)) => Ok(broker.stand_in(name.clone())),
        None => broker.authenticate(shown(&head.headers, head.extensions.get())).await,
    }
}

/// The `A2A-Version` header, or the query parameter of that name.
pub(super) fn stated_version(head: &Parts) -> Option<&str> {
    let in_query = || head.uri.query()?.split('&').find_map(|pair| pair.strip_prefix("A2A-Version="));
    head.headers.get(A2A_VERSION).map(|value| value.to_str().unwrap_or("?")).or_else(in_query)
}

/// The error for a body that is labelled as something other than JSON. `curl -d` labels whatever it sends as a form.
pub(super) fn wrong_media_type(headers: &HeaderMap) -> Option<ProtocolError> {
    let given = String::from_utf8_lossy(headers.get(CONTENT_TYPE)?.as_bytes()).to_ascii_lowercase();
    (!given.contains("json") && !given.contains("x-www-form-urlencoded")).then(|| {
        Code::ContentTypeNotSupported.error("The request's body must be JSON, with Content-Type: application/json")
    })
}

/// A request whose caller is known, and whose body has been read.
pub(super) struct Received {
    pub visitor: Visitor,
    pub lease: Lease,
    pub content: Bytes,
}

/// Authenticates the caller, and only then reads the body. `agent` is `None` where only the body names it.
pub(super) async fn receive(
    broker: &Broker,
    agent: Option<&Principal>,
    head: &Parts,
    mut body: Incoming,
) -> Result<Received, Refusal> {
    let received = async {
        let visitor = visitor(broker, head).await?;
        broker.screen(&visitor, agent)?;
        let (directory, mut lease) = (broker.directory.load_full(), broker.budget.lease());
        let limits = &directory.config.limits;
        let content = read(&mut body, limits, (limits.max_request, "limits.max_request"), &mut lease).await?;
        Ok(Received { visitor, lease, content })
    };
    let received = received.await;
    if let Err(refusal) = &received {
        broker.count_refusal(refusal);
        linger(head, body);
    }
    received
}

/// Closing on a caller that is still sending would reset the connection before it has read why.
fn linger(head: &Parts, mut body: Incoming) {
    if !body.is_end_stream() && !head.headers.contains_key(EXPECT) {
        tokio::spawn(timeout(LINGER, async move { while let Some(Ok(_)) = body.frame().await {} }));
    }
}

impl Received {
    /// For a JSON binding. `target` is the request's path and query below the agent's address.
    pub fn into_call(
        self,
        broker: &Broker,
        agent: Principal,
        head: &Parts,
        target: &str,
    ) -> Result<(Call, Bytes), Refusal> {
        let asked = Asked { verb: head.method.as_str(), target, body: &self.content };
        let caller = self.visitor.asking(broker, &agent, asked).inspect_err(|refusal| broker.count_refusal(refusal))?;
        // An agent that repeats its token in a message would hand it to the next agent, and to the store.
        Ok((broker.call_with_headers(caller, agent, &head.headers, self.lease), hide_run_tokens(self.content, None)))
    }
}

/// For an address whose credential is in the body, or that takes none.
pub(super) async fn read_small(
    broker: &Broker,
    head: &Parts,
    mut body: Incoming,
    largest: Size,
) -> Result<(Bytes, Lease), Refusal> {
    let (directory, mut lease) = (broker.directory.load_full(), broker.budget.lease());
    let content = read(&mut body, &directory.config.limits, (largest, "this address takes"), &mut lease).await;
    Ok((content.inspect_err(|_| linger(head, body))?, lease))
}

async fn read(
    body: &mut Incoming,
    limits: &Limits,
    (largest, bound): (Size, &str),
    lease: &mut Lease,
) -> Result<Bytes, Refusal> {
    let mut content = Gathering::new(body.size_hint().lower());
    let reading = async {
        while content.length() <= largest.0 {
            let frame = if body.is_end_stream() { None } else { body.frame().await };
            let Some(frame) = frame else { return Ok(()) };
            let frame =
                frame.map_err(|_| Reason::DeadlineExceeded.because("the request's body broke off; send it again"))?;
            let chunk = frame.into_data().unwrap_or_default();
            lease.try_grow(chunk.len(), limits.max_buffered.0)?;
            content.push(chunk);
        }
        Err(Reason::TooLarge.because(format!("the request is larger than {bound}, {largest}; send less")))
    };
    timeout(limits.body_timeout.0, reading).await.map_err(|_| {
        Reason::DeadlineExceeded
            .because(format!("the request's body did not arrive within limits.body_timeout, {}", limits.body_timeout))
    })??;
    Ok(content.finish())
}
