//! The console's files, which are part of the binary.

use http::Response;

use crate::edge::{Body, whole};

/// Each module's path and source. A new module needs its name here.
macro_rules! modules {
    ($($name:literal),* $(,)?) => {
        [$((concat!("/", $name, ".js"), include_str!(concat!("console/", $name, ".js")))),*]
    };
}

const MODULES: &[(&str, &str)] = &modules![
    "api",
    "dom",
    "format",
    "icons",
    "live",
    "main",
    "router",
    "shell",
    "widgets",
    "pages/agent",
    "pages/agents",
    "pages/chain",
    "pages/chains",
    "pages/inbox",
    "pages/keys",
    "pages/playground",
    "pages/room",
    "pages/rooms",
    "pages/usage",
    "parts/agent-input",
    "parts/chart",
    "parts/chat",
    "parts/conversation",
    "parts/explain",
    "parts/graph",
    "parts/health",
    "parts/layout",
    "parts/messages",
    "parts/runs",
    "parts/waterfall",
];

const STYLESHEET: &str = concat!(
    include_str!("console/styles/base.css"),
    include_str!("console/styles/shell.css"),
    include_str!("console/styles/controls.css"),
    include_str!("console/styles/widgets.css"),
    include_str!("console/styles/conversations.css"),
    include_str!("console/styles/diagrams.css"),
);

/// `path` has no final slash.
pub(super) fn serve(path: &str) -> Option<Response<Body>> {
    let (media_type, content) = match path {
        "" => ("text/html; charset=utf-8", include_str!("console/index.html")),
        "/console.css" => ("text/css; charset=utf-8", STYLESHEET),
        "/icon.svg" => ("image/svg+xml", include_str!("console/icon.svg")),
        _ => ("text/javascript; charset=utf-8", MODULES.iter().find(|(name, _)| *name == path)?.1),
    };
    Some(whole(media_type, content))
}
