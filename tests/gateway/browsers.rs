//! Calls from web pages.

use reqwest::Method;

use crate::support::*;

#[tokio::test]
async fn only_pages_of_a_configured_origin_may_call() {
    let (agent, mut legate) = (Agent::start().await, Legate::new());
    legate.server = "cors_origins = [\"HTTPS://App.acme.example/\"]".into();
    legate.configure(&format!("[agents.\"acme/a\"]\nurl = \"{}\"\ninbound = [\"anonymous\"]", agent.url));
    legate.serve().await;
    let page = |origin| legate.anonymous("acme/a").with_header("origin", origin);
    let preflight = async |origin| {
        page(origin)
            .request(Method::OPTIONS, "")
            .header("access-control-request-headers", "authorization, a2a-version")
            .send()
            .await
            .unwrap()
    };
    let send = async |origin| {
        page(origin).try_rpc("SendStreamingMessage", json!({"message": message("hello")})).await.unwrap()
    };

    let (own, allowed) = ("https://app.acme.example", "access-control-allow-origin");
    let (asked, answered) = (preflight(own).await, send(own).await);
    assert_eq!(
        (asked.status().as_u16(), &asked.headers()["access-control-allow-headers"]),
        (204, &"authorization, a2a-version".parse().unwrap())
    );
    assert_eq!(
        (answered.status().as_u16(), [&asked.headers()[allowed], &answered.headers()[allowed]]),
        (200, [&own.parse().unwrap(); 2])
    );

    for other in ["https://app.acme.example.evil.example", "null"] {
        for response in [preflight(other).await, send(other).await] {
            assert_eq!((response.status().as_u16(), response.headers().get(allowed)), (403, None));
        }
        assert_eq!(page(other).get("/agents").await.headers().get(allowed), None);
    }
    assert_eq!(agent.messages().len(), 1);
}
