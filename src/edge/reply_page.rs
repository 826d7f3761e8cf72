//! The page on which a person with a notice's link reads a conversation, and answers it.

use std::collections::HashMap;
use std::sync::Arc;

use askama::Template;
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, LOCATION, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS};
use http::request::Parts;
use http::{HeaderName, Method, Response, StatusCode};
use hyper::body::Incoming;

use super::Body;
use super::request::read_small;
use super::response::{whole, with_status};
use crate::broker::{Broker, Conversation, REPLY_PATH};
use crate::config::Size;
use crate::protocol::{Error, random_id};

const LARGEST_FORM: Size = Size(256 * 1024);
const GONE: &str =
    "This link has expired, or the conversation has been released or moved. A newer notice may have a link that works.";
const RELEASED: &str = "The conversation is back with its agent. You can close this page.";

#[derive(Default, Template)]
#[template(path = "reply_page.html", config = "src/edge/askama.toml")]
struct Page {
    conversation: Option<Conversation>,
    note: String,
    /// What the person had typed, if it was not taken.
    draft: String,
    /// Lets the style in, and names this copy of the form.
    nonce: String,
}

pub(super) async fn serve(broker: Arc<Broker>, head: Parts, body: Incoming) -> Response<Body> {
    let token = head.uri.path().trim_start_matches(REPLY_PATH).trim_end_matches('/');
    let mut page = Page { nonce: random_id().into(), ..Page::default() };
    let status = page.fill(&broker, token, &head, body).await.unwrap_or_else(|error| {
        page.note = error.to_string();
        error.http_status()
    });
    let mut response = with_status(status, None, whole("text/html; charset=utf-8", page.render().unwrap_or_default()));
    let policy = format!(
        "default-src 'none'; style-src 'nonce-{}'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
        page.nonce
    );
    let headers = [
        (CONTENT_SECURITY_POLICY, policy.as_str()),
        (REFERRER_POLICY, "no-referrer"),
        (CACHE_CONTROL, "no-store"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (HeaderName::from_static("x-robots-tag"), "noindex"),
    ];
    let redirect = (status == StatusCode::SEE_OTHER).then_some((LOCATION, token));
    let headers = headers.into_iter().chain(redirect).filter_map(|(name, value)| Some((name, value.parse().ok()?)));
    response.headers_mut().extend(headers);
    response
}

impl Page {
    /// Returns the HTTP status. Only a form changes anything, since mail scanners follow links.
    async fn fill(&mut self, broker: &Arc<Broker>, token: &str, head: &Parts, body: Incoming) -> Result<u16, Error> {
        let form = match head.method {
            Method::POST => Some(read_small(broker, head, body, LARGEST_FORM).await?.0),
            _ => None,
        };
        let fields: HashMap<_, _> = url::form_urlencoded::parse(form.as_deref().unwrap_or_default()).collect();
        // A browser sends each line break as CR LF.
        let field = |name: &str| fields.get(name).map(|text| text.replace("\r\n", "\n")).unwrap_or_default();
        self.draft = field("text");
        let Some((id, origin)) =
            broker.follow_reply_link(token, &(field("form") + &field("release") + &self.draft)).await?
        else {
            self.note = GONE.into();
            return Ok(StatusCode::GONE.as_u16());
        };
        self.conversation = Some(broker.read_handoff(id).await?);
        if fields.contains_key("release") {
            broker.release_handoff(id, self.draft.clone(), &origin).await?;
            (self.conversation, self.draft, self.note) = (None, String::new(), RELEASED.into());
        } else if form.is_some() {
            broker.answer_handoff(id, &self.draft, &origin).await?;
            return Ok(StatusCode::SEE_OTHER.as_u16());
        }
        Ok(StatusCode::OK.as_u16())
    }
}
