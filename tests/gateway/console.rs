//! Operator tokens, and what stands between a browser and the admin API. `tests/console` drives the pages.

use futures_util::future::join_all;
use reqwest::Response;

use crate::support::*;

/// A browser at `origin` that has signed in.
struct Browser {
    page: Caller,
    set_cookie: String,
    proof: String,
}

impl Browser {
    async fn sign_in(legate: &Legate, origin: &str, link: &str) -> Self {
        let response = open_link(legate, origin, link).await.error_for_status().unwrap();
        let set_cookie = response.headers()["set-cookie"].to_str().unwrap().into();
        Self { page: legate.admin().with_header("origin", origin), set_cookie, proof: response.text().await.unwrap() }
    }

    fn cookie(&self) -> &str {
        self.set_cookie.split(';').next().unwrap()
    }

    fn on(&self, page: &Caller) -> Caller {
        page.with_header("cookie", &format!("other=1; {}", self.cookie())).with_header("legate-proof", &self.proof)
    }

    fn console(&self) -> Caller {
        self.on(&self.page)
    }
}

fn secret_of(link: &str) -> &str {
    link.trim().split_once("/#sign-in=").unwrap().1
}

async fn open_link(legate: &Legate, origin: &str, link: &str) -> Response {
    legate.admin().with_header("origin", origin).with_key(secret_of(link)).post_to("/sign-in").await
}

#[tokio::test]
async fn a_token_serves_the_commands_with_no_file_until_it_is_revoked_or_expires() {
    let agent = Agent::start().await;
    let (legate, _) = front(&agent.url, "").await;
    let created = legate.json("operator create ada --org ACME").await;
    let (id, token) = (created["id"].as_str().unwrap(), created["token"].as_str().unwrap());
    assert!(token.starts_with("lgo_") && !legate.has_on_disk(&token[4..]));
    assert_has!(legate.ok("operator list").await, format!("{id}  ada   acme  full"));
    assert_eq!(legate.anonymous("acme/a").with_key(token).try_rpc("GetTask", json!({})).await.unwrap().status(), 401);

    let mut elsewhere = Legate::new();
    elsewhere.environment = vec![("LEGATE_TOKEN", token.into()), ("LEGATE_ADMIN_URL", legate.admin_origin())];
    assert_has!(elsewhere.ok("key list").await, "acme/app");
    assert_eq!(elsewhere.ok("call acme/a hello").await, "hello\n");
    assert_has!(elsewhere.ok("explain acme/app acme/a").await, "allowed");
    assert_has!(elsewhere.ok("doctor acme/a").await, "Scripted");
    assert_has!(elsewhere.fails("secret list").await, "limited to one organization");
    legate.ok(&format!("operator revoke {id}")).await;
    assert_has!(elsewhere.fails("key list").await, "does not know the operator token");
    assert_has!(legate.fails(&format!("operator revoke {id}")).await, "no such operator token");

    let brief = legate.operator("brief --expires 2s").await;
    assert_eq!(brief.status_of("whoami").await, 200);
    until("the token expires", async || brief.status_of("whoami").await == 401).await;
    assert_eq!(legate.json("operator list").await, json!([]));
}

#[tokio::test]
async fn a_link_signs_one_browser_in_and_its_session_outlasts_a_restart() {
    let mut legate = Legate::start("").await;
    legate.server = "admin_url = \"http://console.example\"".into();
    legate.reconfigure("").await;
    let (origin, link) = ("http://console.example", legate.ok("console").await);
    assert_eq!(legate.admin().with_key(secret_of(&link)).status_of("whoami").await, 401);
    let browser = Browser::sign_in(&legate, origin, &link).await;
    assert_eq!(open_link(&legate, origin, &link).await.status(), 401);
    assert!(browser.set_cookie.ends_with("; Max-Age=43200; Path=/; HttpOnly; SameSite=Strict"));
    for secret in [secret_of(&link), browser.cookie().split_once('=').unwrap().1, &browser.proof] {
        assert!(!legate.has_on_disk(secret) && !legate.log().contains(secret));
    }
    assert_has!(browser.console().rpc("console_link", json!({})).await, "only a token can make a sign-in link");

    let link = legate.ok("console").await;
    let raced = join_all((0..8).map(|_| open_link(&legate, origin, &link))).await;
    assert_eq!(raced.iter().filter(|response| response.status() == 200).count(), 1);

    legate.crash_and_restart().await;
    let console = browser.on(&legate.admin().with_header("origin", origin));
    assert_eq!(console.result("whoami", json!({})).await["name"], "Master key");
    assert_has!(console.post_to("/sign-out").await.headers()["set-cookie"].to_str().unwrap(), "=; Max-Age=0");
    assert_eq!(console.status_of("whoami").await, 401);
}

#[tokio::test]
async fn a_session_has_its_tokens_limits_and_ends_with_it() {
    on_embedded_store();
    let legate = Legate::start("").await;
    let (origin, token) = (legate.admin_origin(), legate.json("operator create ada --org acme --read-only").await);
    let command = format!("console --token {}", token["token"].as_str().unwrap());
    let (link, unused) = (legate.ok(&command).await, legate.ok(&command).await);
    assert!(link.starts_with(&format!("{origin}/#")));
    let limited = Browser::sign_in(&legate, &origin, &link).await.console();
    let masters = Browser::sign_in(&legate, &origin, &legate.ok("console").await).await.console();
    let me = limited.result("whoami", json!({})).await;
    assert_eq!((&me["name"], &me["org"], &me["readOnly"]), (&json!("ada"), &json!("acme"), &json!(true)));
    assert_eq!(limited.error_code("key_create", json!({"principal": "acme/x", "terms": {}})).await, -32003);

    legate.ok(&format!("operator revoke {}", token["id"].as_str().unwrap())).await;
    assert_eq!((limited.status_of("whoami").await, masters.status_of("whoami").await), (401, 200));
    assert_eq!(open_link(&legate, &origin, &unused).await.status(), 401);
    legate.ok("secret rotate").await;
    assert_eq!(masters.status_of("whoami").await, 401);
}

#[tokio::test]
async fn a_cookie_serves_only_the_consoles_own_page() {
    let legate = Legate::start("").await;
    let browser = Browser::sign_in(&legate, &legate.admin_origin(), &legate.ok("console").await).await;
    let with_cookie = browser.page.with_header("cookie", browser.cookie());
    for half in [
        with_cookie.clone(),
        with_cookie.with_header("legate-proof", "lgc_wrong"),
        browser.page.with_header("legate-proof", &browser.proof),
        browser.on(&legate.admin()),
    ] {
        assert_eq!(half.status_of("whoami").await, 401);
        assert_eq!(half.play("acme/app", "acme/a", "hello").await.status(), 401);
    }
    // Another port of the same host is the same site, and so does get the cookie.
    let link = legate.ok("console").await;
    for origin in ["https://other.example", "null", &legate.url] {
        let foreign = browser.on(&legate.admin().with_header("origin", origin));
        for response in
            [foreign.post_to("/rpc").await, foreign.post_to("/sign-out").await, open_link(&legate, origin, &link).await]
        {
            assert_eq!(response.status(), 403);
            assert!(!response.headers().contains_key("access-control-allow-origin"));
        }
    }
    assert_eq!(browser.console().status_of("whoami").await, 200);
}

#[tokio::test]
async fn only_its_own_names_are_answered_and_https_makes_the_cookie_secure() {
    let mut legate = Legate::start("").await;
    let admin = legate.operator("ada").await;
    let status_under = async |host: &str| {
        let named = admin.with_header("host", host);
        [named.get("/").await.status().as_u16(), named.status_of("whoami").await]
    };
    for host in ["localhost:8081", "LOCALHOST", "127.0.0.1:9", "[::1]:8081", "192.0.2.7"] {
        assert_eq!(status_under(host).await, [200; 2], "{host}");
    }
    for host in ["console.example", "127.0.0.1.other.example:8081", "localhost.other.example"] {
        assert_eq!(status_under(host).await, [421; 2], "{host}");
    }

    legate.server = "admin_url = \"https://Console.example/\"".into();
    legate.reconfigure("").await;
    assert_eq!((status_under("console.example").await, status_under("other.example").await), ([200; 2], [421; 2]));
    let link = legate.ok("console").await;
    assert!(link.starts_with("https://console.example/#sign-in="));
    assert!(Browser::sign_in(&legate, "https://console.example", &link).await.set_cookie.ends_with("; Secure"));

    legate.server = "admin_url = \"https://console.example/legate\"".into();
    legate.configure("");
    assert_has!(legate.fails("check").await, "admin_url must be an origin with no path");
}

#[tokio::test]
async fn every_answer_forbids_inline_code_and_framing() {
    let legate = Legate::start("").await;
    for (path, status, kind) in [
        ("/", 200, "text/html"),
        ("/main.js", 200, "text/javascript"),
        ("/types.d.ts", 404, "text/plain"),
        ("/rpc", 401, "text/plain"),
    ] {
        let response = legate.admin().get(path).await;
        let header = |name: &str| response.headers()[name].to_str().unwrap();
        assert!(response.status() == status && header("content-type").starts_with(kind), "{path}");
        assert_has!(header("content-security-policy"), "default-src 'none'; script-src 'self'; style-src 'self'");
        assert_has!(header("content-security-policy"), "frame-ancestors 'none'");
        assert_eq!((header("x-content-type-options"), header("cache-control")), ("nosniff", "no-store"));
    }
}

#[tokio::test]
async fn the_playground_is_checked_and_charged_and_passes_on_no_header() {
    let agent = Agent::start().await;
    let (legate, _) = front(&agent.url, "forward_headers = [\"x-team\"]").await;
    let operator = legate.operator("ada").await.with_header("x-team", "red");
    let events = Events::of(operator.play("acme/ada", "acme/a", "one;two").await).rest().await;
    assert_eq!(state(&events.last().unwrap()["statusUpdate"]), "COMPLETED");
    let received = agent.messages().pop().unwrap();
    assert_eq!((received.header("legate-caller"), received.header("x-team")), (Some("acme/ada"), None));
    assert_has!(operator.play("globex/bob", "acme/a", "hello").await.text().await.unwrap(), "AGENT_NOT_FOUND");
    assert_eq!(operator.play("(plan)", "acme/a", "hello").await.status(), 400);
    assert_eq!(
        (legate.outcomes().await, legate.charged_calls().await),
        (vec!["completed".into(), "INBOUND_DENIED".into()], 1)
    );
}

#[tokio::test]
async fn a_playground_stream_ends_with_its_token_and_the_task_goes_on() {
    let agent = Agent::start().await;
    let (legate, app) = front(&agent.url, "").await;
    let created = legate.json("operator create ada").await;
    let operator = legate.admin().with_key(created["token"].as_str().unwrap());
    let mut events = Events::of(operator.play("acme/app", "acme/a", "hold;later").await);
    let task = events.task().await;
    legate.ok(&format!("operator revoke {}", created["id"].as_str().unwrap())).await;
    tokio::time::timeout(PATIENCE / 3, events.rest()).await.expect("the stream is still open");
    assert_eq!(state(&app.reread(&task).await), "WORKING");
}

#[tokio::test]
async fn a_task_says_whether_its_caller_or_an_operator_canceled_it() {
    let agent = Agent::with(Traits::BLOCKING).await;
    let (legate, app) = front(&agent.url, "").await;
    let (first, second) = tokio::join!(app.begin("hold"), app.begin("hold"));
    legate.operator("ada").await.result("task_cancel", json!({"id": first["id"]})).await;
    app.result("CancelTask", json!({"id": second["id"]})).await;
    assert_eq!(answer_text(&app.reread(&first).await), "Canceled by an operator.");
    assert_eq!(answer_text(&app.reread(&second).await), "Canceled by the caller.");
}

#[tokio::test]
async fn metrics_are_closed_to_other_sites_and_need_a_gateway_wide_token_behind_a_proxy() {
    let mut legate = Legate::start("").await;
    let (nobody, acme) = (legate.admin(), legate.operator("ada --org acme").await);
    let scraper = legate.operator("prometheus --read-only").await.with_header("host", "legate:8081");
    let status = async |caller: &Caller| caller.get("/metrics").await.status().as_u16();
    let renamed = nobody.with_header("host", "other.example");
    assert_eq!((status(&nobody).await, status(&scraper).await, status(&renamed).await), (200, 200, 421));
    assert_eq!(status(&nobody.with_header("origin", "https://other.example")).await, 403);
    assert_eq!(status(&renamed.with_key("lgo_wrong")).await, 401);

    legate.server = "admin_url = \"https://console.example\"".into();
    legate.reconfigure("").await;
    assert_eq!((status(&nobody).await, status(&acme).await, status(&scraper).await), (401, 403, 200));
    assert_eq!(renamed.get("/healthz").await.status(), 200);
}
