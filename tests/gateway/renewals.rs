//! A certificate whose files change, with no signal and no change to the configuration.

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::*;

#[tokio::test]
async fn a_swapped_link_and_files_written_apart_take_effect_and_open_streams_go_on() {
    let (agent, mut legate) = (Agent::start().await, Legate::new());
    let authorities = ["first", "second", "third"].map(|folder| {
        let authority = Authority::new();
        fs::create_dir(legate.path(folder)).unwrap();
        legate.server = authority.install(&legate.path(folder)).into();
        authority
    });
    // As the kubelet lays a secret out.
    symlink("first", legate.path("..data")).unwrap();
    ["cert.pem", "key.pem"].into_iter().for_each(|file| symlink(format!("..data/{file}"), legate.path(file)).unwrap());
    legate.configure(&entry("a", &agent.url));
    legate.serve().await;
    let app = legate.caller("acme/app", "acme/a").await;
    let is_served_by = async |n: usize| app.trusting(&authorities[n]).try_rpc("ListTasks", json!({})).await.is_ok();
    let mut open = app.trusting(&authorities[0]).stream("hold").await;
    open.task().await;
    fs::write(legate.path("legate.toml"), "a mistake here must not hold a renewal up").unwrap();

    symlink("second", legate.path("..next")).unwrap();
    fs::rename(legate.path("..next"), legate.path("..data")).unwrap();
    until("the second is served", async || is_served_by(1).await).await;
    assert!(!is_served_by(0).await);

    fs::copy(legate.path("third/cert.pem"), legate.path("second/cert.pem")).unwrap();
    until("the pair is refused", async || legate.log().contains("the old certificate stays in use")).await;
    assert!(is_served_by(1).await);
    fs::copy(legate.path("third/key.pem"), legate.path("second/key.pem")).unwrap();
    until("the third is served", async || is_served_by(2).await).await;

    agent.release();
    assert_eq!(state(&open.rest().await.last().unwrap()["statusUpdate"]), "COMPLETED");
}
