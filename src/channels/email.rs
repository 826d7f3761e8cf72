//! Email: plain text by SMTP, answered by the link.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::Request;
use lettre::address::Envelope;
use lettre::message::Mailbox;
use lettre::message::header::{ContentType, HeaderName, HeaderValue};
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::client::{Certificate, CertificateStore, Tls, TlsParameters};
use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};
use url::Url;

use super::{Heard, Post, Service};
use crate::config::{Email, is_loopback};
use crate::outbox::Failure;
use crate::upstream::Services;

const TIMEOUT: Duration = Duration::from_mins(1);
const LONGEST_BODY: usize = 64_000;
/// The permanent replies that are about signing in, which the operator can cure.
const ABOUT_THE_LOGIN: [u16; 4] = [530, 534, 535, 538];

type Cause = Box<dyn std::error::Error + Send + Sync>;

#[async_trait]
impl Service for Email {
    async fn send(&self, services: &Services, post: Post<'_>) -> Result<Option<String>, Failure> {
        let Some(link) = &post.notice.link else { return Ok(None) };
        let (id, message) = self.compose(&post, link).map_err(|cause| Failure::lasting(cause.to_string()))?;
        let transport = self.transport(services).map_err(|cause| Failure::passing(cause.to_string()))?;
        // Apart, since one address that the server refuses would stop the mail for all.
        let (mut failures, envelope, content) = (Vec::new(), message.envelope(), message.formatted());
        for address in envelope.to() {
            failures.extend(
                send_to(&transport, Envelope::new(envelope.from().cloned(), vec![address.clone()]), &content)
                    .await
                    .err(),
            );
        }
        let has_gone = failures.len() < envelope.to().len();
        match failures.into_iter().min_by_key(|failure| failure.is_final) {
            Some(failure) if failure.is_final && has_gone => {
                tracing::warn!("an address was refused: {}", failure.cause)
            }
            Some(failure) => return Err(failure),
            None => {}
        }
        Ok(Some(id))
    }

    fn hear(&self, _: &Services, _: &Request<Bytes>) -> Option<Heard> {
        None
    }
}

impl Email {
    /// With its `Message-ID`. Other people's words go only into the body.
    fn compose(&self, Post { id, notice, thread, .. }: &Post<'_>, link: &str) -> Result<(String, Message), Cause> {
        let from: Mailbox = self.from.parse()?;
        let id = format!("<{id}@{}>", from.email.domain());
        let automatic = HeaderValue::new(HeaderName::new_from_ascii_str("Auto-Submitted"), "auto-generated".into());
        let mut message = Message::builder().from(from).message_id(Some(id.clone())).subject(&notice.heading);
        for address in &self.to {
            message = message.to(address.parse()?);
        }
        if let Some(first) = thread {
            message = message.in_reply_to(first.to_string()).references(first.to_string());
        }
        let quotes = notice.quotes_within(LONGEST_BODY, str::to_owned);
        let body =
            format!("{}\n\nAnswer on this page. A reply by email is not read.\n{link}\n\n{quotes}\n", notice.heading);
        Ok((id, message.raw_header(automatic).header(ContentType::TEXT_PLAIN).body(body)?))
    }

    fn transport(&self, services: &Services) -> Result<AsyncSmtpTransport<Tokio1Executor>, Cause> {
        let url: Url = self.smtp.parse()?;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let trust = || -> Result<_, Cause> {
            let mut parameters = TlsParameters::builder(host.into());
            if let Some(file) = &self.ca {
                let pem = std::fs::read(file).map_err(|cause| format!("cannot read {}: {cause}", file.display()))?;
                parameters = parameters
                    .certificate_store(CertificateStore::None)
                    .add_root_certificate(Certificate::from_pem(&pem)?);
            }
            Ok(parameters.build()?)
        };
        let (tls, usual_port) = match url.scheme() {
            "smtps" => (Tls::Wrapper(trust()?), 465),
            _ if is_loopback(host) && self.ca.is_none() => (Tls::None, 25),
            _ => (Tls::Required(trust()?), 587),
        };
        let mut transport = AsyncSmtpTransport::<Tokio1Executor>::builder_dangerous(host)
            .port(url.port().unwrap_or(usual_port))
            .tls(tls);
        if let Some((user, password)) = self.user.clone().zip(self.password.as_ref()) {
            transport = transport.credentials(Credentials::new(user, services.credential(password).text()?));
        }
        Ok(transport.build())
    }
}

async fn send_to(
    transport: &AsyncSmtpTransport<Tokio1Executor>,
    envelope: Result<Envelope, lettre::error::Error>,
    content: &[u8],
) -> Result<(), Failure> {
    let envelope = envelope.map_err(|cause| Failure::lasting(cause.to_string()))?;
    let sent = tokio::time::timeout(TIMEOUT, transport.send_raw(&envelope, content)).await;
    sent.map_err(|_| Failure::passing("the mail server did not finish within a minute".into()))?.map(drop).map_err(
        |cause| {
            let is_curable = cause.status().is_some_and(|code| ABOUT_THE_LOGIN.contains(&code.into()));
            Failure { is_final: cause.is_permanent() && !is_curable, ..Failure::passing(cause.to_string()) }
        },
    )
}
