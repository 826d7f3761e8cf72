//! A receiver of push notifications. A GET gives its counts of those that were signed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{Method, Request, Response};
use memchr::memmem::{self, Finder};

use crate::Error;
use crate::server::{Body, json, listen};

struct Receiver {
    expected: Finder<'static>,
    deliveries: AtomicU64,
    /// Those that hold what is expected.
    echoes: AtomicU64,
    completions: AtomicU64,
}

pub async fn serve(port: u16, expected: &[u8]) -> Result<(), Error> {
    let expected = Finder::new(expected).into_owned();
    let receiver = Arc::new(Receiver { expected, deliveries: 0.into(), echoes: 0.into(), completions: 0.into() });
    listen(port, move |request| receiver.clone().answer(request)).await
}

impl Receiver {
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>, Error> {
        if request.method() == Method::GET {
            let counts = serde_json::json!({
                "deliveries": self.deliveries.load(Relaxed),
                "echoes": self.echoes.load(Relaxed),
                "completions": self.completions.load(Relaxed),
            });
            return Ok(json(counts.to_string()));
        }
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        if head.headers.contains_key("webhook-signature") {
            self.deliveries.fetch_add(1, Relaxed);
            self.echoes.fetch_add(self.expected.find(&body).is_some().into(), Relaxed);
            self.completions.fetch_add(memmem::find(&body, b"TASK_STATE_COMPLETED").is_some().into(), Relaxed);
        }
        Ok(json("{}".into()))
    }
}
