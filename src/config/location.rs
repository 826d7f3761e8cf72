//! Where an agent is, and how to be let in there.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use url::{Position, Url};

use super::file::{AgentTable, Urls};
use super::headers::token_header;
use super::{ClientCert, Kind, OAuth, TokenSource, secret_name};
use crate::protocol::{Binding, Version};

const INBOX: &str = "inbox";
const IN_PROCESS: &str = "in-process";

#[derive(Clone, Debug, PartialEq)]
pub enum Location {
    /// The program that embeds the gateway supplies the agent.
    InProcess,
    /// It is never called. It waits on its inbox for what is said in its rooms.
    Inbox,
    /// One for each replica, and at least one. They differ only in their addresses.
    Remote(Vec<Remote>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Remote {
    /// Its address less any query, by which a stored task names the replica that has it.
    pub name: Arc<str>,
    pub url: Url,
    /// Dialled in place of the host of `url`.
    pub socket: Option<PathBuf>,
    pub card_url: Option<Url>,
    pub endpoint: Option<Url>,
    pub binding: Option<Binding>,
    pub version: Option<Version>,
    pub streaming: Option<bool>,
    pub signing_keys: Option<PathBuf>,
    pub token: Option<TokenSource>,
    pub token_header: Option<http::HeaderName>,
    pub oauth: Option<OAuth>,
    pub client_cert: Option<ClientCert>,
    pub is_peer: bool,
    /// Whether every request to it bears a signed chain, as its only credential.
    pub is_signed: bool,
    pub ca: Option<PathBuf>,
}

/// The name of the setting at fault, and the cause.
pub(super) type Mistake = (&'static str, String);

impl Location {
    pub(super) fn read(table: &AgentTable, kind: Kind, folder: &Path) -> Result<Self, Mistake> {
        let urls: Vec<_> = match &table.url {
            Urls::One(url) => vec![url.trim()],
            Urls::Replicas(urls) => urls.iter().map(|url| url.trim()).collect(),
        };
        if kind == Kind::Peer && urls.iter().any(|url| url.starts_with("unix:") || [IN_PROCESS, INBOX].contains(url)) {
            return Err(("url", "a peer is reached over HTTPS; list a local agent under [agents]".into()));
        }
        match urls[..] {
            [] => return Err(("url", "the list needs at least one address".into())),
            [INBOX] => return Ok(Self::Inbox),
            [IN_PROCESS] => return Ok(Self::InProcess),
            _ => {}
        }
        for (setting, given) in [("card_url", &table.card_url), ("endpoint", &table.endpoint)] {
            if urls.len() > 1 && given.as_ref().is_some_and(|text| !text.starts_with('/')) {
                return Err((
                    setting,
                    format!("with replicas, {setting} must be a path, which holds for each of them"),
                ));
            }
        }
        let mut replicas: Vec<Remote> = Vec::new();
        for url in urls {
            let replica = Remote::read(url, table, kind, folder)?;
            if replicas.iter().any(|other| other.name == replica.name) {
                return Err(("url", format!("{} is listed twice", replica.name)));
            }
            replicas.push(replica);
        }
        Ok(Self::Remote(replicas))
    }

    pub fn replicas(&self) -> &[Remote] {
        if let Self::Remote(replicas) = self { replicas } else { &[] }
    }

    /// For the settings that all replicas share.
    pub fn remote(&self) -> Option<&Remote> {
        self.replicas().first()
    }
}

impl Remote {
    fn read(written: &str, table: &AgentTable, kind: Kind, folder: &Path) -> Result<Self, Mistake> {
        let socket = written.strip_prefix("unix:").map(|path| folder.join(path.trim_prefix("//")));
        if table.binding.zip(table.version).is_some_and(|(binding, version)| !binding.has(version)) {
            return Err(("version", "the gateway speaks A2A 0.3 only over JSON-RPC".into()));
        }
        let checked = |setting: &'static str, text: &str, base: Option<&Url>| {
            http_url(text, base).and_then(|url| private_enough(url, kind)).map_err(|cause| (setting, cause))
        };
        let url = checked("url", if socket.is_some() { "http://localhost/" } else { written }, None)?;
        let relative =
            |setting, text: &Option<String>| text.as_deref().map(|text| checked(setting, text, Some(&url))).transpose();
        let (mut token, mut oauth, mut client_cert) =
            (table.token.clone(), table.oauth.clone(), table.client_cert.clone());
        token.iter_mut().try_for_each(|token| token.resolve(folder)).map_err(|cause| ("token", cause))?;
        if let Some(oauth) = &mut oauth {
            secure_url(&oauth.token_url).and(oauth.client_secret.resolve(folder)).map_err(|cause| ("oauth", cause))?;
        }
        if let Some(given) = &mut client_cert {
            given.cert = folder.join(&given.cert);
            given.key.resolve(folder).map_err(|cause| ("client_cert", cause))?;
        }
        let mistakes = [
            (token.is_some() && oauth.is_some(), "oauth", "give either token or oauth"),
            (table.auth.is_some() && kind != Kind::Peer, "auth", "only a peer is called with a signed chain"),
            (
                table.auth.is_some() && (token.is_some() || oauth.is_some()),
                "auth",
                "a signed call needs no token or oauth",
            ),
            (
                table.auth.is_some() && table.inbound.contains(&crate::model::Pattern::Any),
                "inbound",
                "a signed call speaks for an organization, so name each that may call, as in \"acme/*\"",
            ),
            (
                client_cert.is_some() && url.scheme() != "https",
                "client_cert",
                "a client certificate needs an https:// URL",
            ),
        ];
        if let Some((_, setting, cause)) = mistakes.into_iter().find(|(is_made, ..)| *is_made) {
            return Err((setting, cause.into()));
        }
        Ok(Self {
            name: if socket.is_some() { written } else { url[..Position::AfterPath].trim_end_matches('/') }.into(),
            card_url: relative("card_url", &table.card_url)?,
            endpoint: relative("endpoint", &table.endpoint)?,
            binding: table.binding,
            version: table.version,
            streaming: table.streaming,
            signing_keys: table.signing_keys.as_ref().map(|path| folder.join(path)),
            token_header: token_header(table.token_header.as_deref(), token.as_ref())?,
            token,
            oauth,
            client_cert,
            is_peer: kind == Kind::Peer,
            is_signed: table.auth.is_some(),
            ca: table.ca.as_ref().map(|path| folder.join(path)),
            url,
            socket,
        })
    }

    /// Every credential that it is shown.
    pub fn sources(&self) -> impl Iterator<Item = &TokenSource> {
        let more =
            self.oauth.iter().map(|oauth| &oauth.client_secret).chain(self.client_cert.iter().map(|cert| &cert.key));
        self.token.iter().chain(more)
    }
}

impl TokenSource {
    pub(super) fn resolve(&mut self, folder: &Path) -> Result<(), String> {
        match self {
            Self::Secret(name) => *name = secret_name(name)?,
            Self::File(path) => *path = folder.join(&*path),
            Self::Env(_) => {}
        }
        Ok(())
    }
}

/// For an address that is trusted with a credential, or to give keys.
pub(crate) fn secure_url(text: &str) -> Result<Url, String> {
    private_enough(http_url(text.trim(), None)?, Kind::Peer)
}

/// No message repeats the text, which may hold a credential.
pub(super) fn http_url(text: &str, base: Option<&Url>) -> Result<Url, String> {
    let url = Url::options().base_url(base.filter(|_| text.starts_with('/'))).parse(text);
    match url {
        Ok(url) if !url.username().is_empty() || url.password().is_some() => {
            Err("a URL must not hold a user name or password; use `token`".into())
        }
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) | Err(url::ParseError::RelativeUrlWithoutBase) => {
            Err("the URL must start with http:// or https://".into())
        }
        Err(cause) => Err(format!("the URL is not valid: {cause}")),
    }
}

pub(crate) fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

fn private_enough(url: Url, kind: Kind) -> Result<Url, String> {
    if kind == Kind::Peer && url.scheme() == "http" && !url.host_str().is_some_and(is_loopback) {
        return Err("this needs an https:// URL; plain HTTP is allowed only on loopback".into());
    }
    Ok(url)
}
