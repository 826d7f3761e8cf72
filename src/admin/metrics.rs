//! Who may read `/metrics`, which names every organization's agents and what they earn.

use http::request::Parts;
use http::{Response, StatusCode};

use super::{Admin, Rejection, browser};
use crate::edge::{Body, bearer_token, whole};
use crate::telemetry::MEDIA_TYPE;

const NEEDS_TOKEN: &str = "The metrics need an operator token that is not limited to one organization.\n";

impl Admin {
    pub(super) async fn metrics(&self, head: &Parts) -> Result<Response<Body>, Rejection> {
        let is_shared = self.broker.directory.load().config.server.admin_url.is_some();
        match bearer_token(&head.headers) {
            // No browser adds a token by itself, so a scraper that has one may use any host name.
            Some(token) => match self.operators.bearer_of(token).await? {
                Some(operator) if operator.scope.org.is_none() => {}
                Some(_) => return Err(Rejection(StatusCode::FORBIDDEN, NEEDS_TOKEN)),
                None => return Err(Rejection(StatusCode::UNAUTHORIZED, NEEDS_TOKEN)),
            },
            None if is_shared => return Err(Rejection(StatusCode::UNAUTHORIZED, NEEDS_TOKEN)),
            None => _ = browser::screen(head, None)?,
        }
        let page = self.broker.metrics_page();
        page.map(|page| whole(MEDIA_TYPE, page))
            .map_err(|_| Rejection(StatusCode::INTERNAL_SERVER_ERROR, "The metrics could not be written.\n"))
    }
}
