//! An operator's call in a caller's name, which it can follow only for as long as it is signed in.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use http::request::Parts;
use http::{Response, StatusCode};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::body::Incoming;
use tokio::time::sleep;

use super::browser::Page;
use super::{Admin, Rejection, access};
use crate::edge::{Body, serve_as};
use crate::model::Principal;

/// Asking the store catches all of expiry, sign-out, and a revocation on any node.
const RECHECK: Duration = Duration::from_secs(1);

impl Admin {
    pub(super) async fn play(
        self: Arc<Self>,
        head: Parts,
        page: Option<Page>,
        body: Incoming,
    ) -> Result<Response<Body>, Rejection> {
        let operator = self.operator(&head, page.as_ref()).await?;
        let (caller, agent) = (named(&head, "legate-caller")?, named(&head, "legate-agent")?);
        access::may_call_as(&operator.scope, &caller).map_err(|why| Rejection(StatusCode::FORBIDDEN, why))?;
        let answer = serve_as(self.broker.clone(), caller, agent, body);
        let mut lapse = Box::pin(self.lapse(head, page));
        let response = tokio::select! {
            response = answer => response,
            rejection = &mut lapse => return Err(rejection),
        };
        Ok(response.map(|body| match body {
            Body::Right(events) => {
                Body::Right(StreamBody::new(BodyStream::new(events).take_until(lapse)).boxed_unsync())
            }
            whole => whole,
        }))
    }

    /// Waits until the request's credential no longer holds.
    async fn lapse(self: Arc<Self>, head: Parts, page: Option<Page>) -> Rejection {
        loop {
            sleep(RECHECK).await;
            if let Err(rejection) = self.operator(&head, page.as_ref()).await {
                return rejection;
            }
        }
    }
}

fn named(head: &Parts, header: &str) -> Result<Principal, Rejection> {
    let name = head.headers.get(header).and_then(|value| value.to_str().ok()?.parse::<Principal>().ok());
    name.filter(|name| !name.is_plan())
        .ok_or(Rejection(StatusCode::BAD_REQUEST, "Name the caller and the agent as org/name.\n"))
}
