//! Callers' keys, and the admin API's token.

use crate::support::*;

#[tokio::test]
async fn a_key_works_in_either_header_and_goes_nowhere_else() {
    let agent = Agent::start().await;
    let (legate, app) = front(&agent.url, "").await;
    assert!(app.key.starts_with("lgk_") && app.key.len() == 52 && app.key != legate.key("acme/app").await);
    assert_eq!(state(&app.task("hi").await), "COMPLETED");
    assert_eq!(state(&app.with_key("").with_header("x-api-key", &app.key).task("hi").await), "COMPLETED");
    assert_lacks!(format!("{:?}", agent.received()), app.key);
    assert_lacks!(legate.log() + &legate.ok("key list").await + &legate.ok("key list --json").await, app.key);
    assert!(!legate.has_on_disk(&app.key[4..]));
}

#[tokio::test]
async fn a_call_without_a_good_key_gets_401_and_leaves_no_record() {
    let agent = Agent::start().await;
    let (legate, app) = front(&agent.url, "").await;
    for key in ["", "nonsense", &format!("lgk_{}", "0".repeat(48)), &format!("lgr_{}", "0".repeat(48)), &app.key[..51]]
    {
        let response = app.with_key(key).try_rpc("SendMessage", json!({"message": message("hi")})).await.unwrap();
        assert_eq!(response.status(), 401);
        assert_has!(response.headers()["www-authenticate"].to_str().unwrap(), "Bearer");
        let body: Value = response.json().await.unwrap();
        assert_eq!((reason(&body), &body["id"]), ("UNAUTHENTICATED", &Value::Null));
    }
    assert!(agent.received().is_empty() && legate.audit().await.is_empty());
}

#[tokio::test]
async fn revocation_and_expiry_stop_a_key_for_good() {
    let agent = Agent::start().await;
    let (mut legate, app) = front(&agent.url, "").await;
    let revoked = legate.json("key create acme/app").await;
    let revoked = (app.with_key(revoked["key"].as_str().unwrap()), revoked["id"].as_str().unwrap());
    assert_eq!(state(&revoked.0.task("hi").await), "COMPLETED");
    legate.ok(&format!("key revoke {}", revoked.1)).await;
    assert_eq!(reason(&revoked.0.send("hi").await), "UNAUTHENTICATED");
    assert_has!(legate.fails(&format!("key revoke {}", revoked.1)).await, "no such key");

    let brief = app.with_key(legate.ok("key create acme/app --expires 3s").await.trim());
    assert_eq!(state(&brief.task("hi").await), "COMPLETED");
    until("the key expires", async || brief.get("").await.status() == 401).await;

    legate.crash_and_restart().await;
    assert_eq!((revoked.0.get("").await.status().as_u16(), brief.get("").await.status().as_u16()), (401, 401));
    assert_eq!(state(&app.task("hi").await), "COMPLETED");
}

#[tokio::test]
async fn the_admin_api_needs_its_token() {
    let mut legate = Legate::start("").await;
    let admin = legate.admin();
    for caller in [admin.clone(), admin.with_key(&legate.key("acme/app").await)] {
        assert_eq!(caller.try_rpc("key_list", json!({})).await.unwrap().status(), 401);
    }
    legate.environment.push(("LEGATE_MASTER_KEY", "ab".repeat(32)));
    assert_has!(legate.fails("key list").await, "does not have the master key in LEGATE_MASTER_KEY");
}
