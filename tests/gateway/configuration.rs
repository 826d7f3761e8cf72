//! The configuration file: its mistakes, its warnings, and reloading.

use std::fs;

use nix::sys::signal::Signal;

use crate::support::*;

const AGENT: &str = "[agents.\"acme/a\"]\nurl = \"http://127.0.0.1:9\"\n";

async fn check(text: impl AsRef<[u8]>) -> (i32, String) {
    let legate = Legate::new();
    fs::write(legate.path("legate.toml"), text).unwrap();
    let output = legate.run("check").await;
    (output.code, output.stderr + &output.stdout)
}

#[tokio::test]
async fn a_mistake_gets_its_line_and_cause() {
    let cases = [
        ("[servr]".to_owned(), "1: unknown setting `servr`; did you mean `server`?"),
        (format!("{AGENT}inbond = []"), "3: unknown setting `inbond`; did you mean `inbound`?"),
        (format!("{AGENT}colour = 1"), "3: unknown setting `colour`; here there can be url,"),
        (
            format!("{AGENT}outbound = [\n\"acme/*\",\n\"acme/b\"]"),
            "5: outbound names acme/b, which is no agent or peer here; did you mean acme/a?",
        ),
        (format!("{AGENT}inbound = [\"app\"]"), "3: \"app\" is not one of org/name"),
        (format!("{AGENT}inbound = \"acme/*\""), "3: invalid type: string \"acme/*\", expected a list in [brackets]"),
        (format!("{AGENT}price = 0.002"), "put the value in quotes"),
        (format!("{AGENT}price = \"0,002\""), "3: \"0,002\" is not an amount"),
        (format!("{AGENT}price = \"0.0000001\""), "3: \"0.0000001\" is finer than"),
        (format!("{AGENT}price = \"1\"\ninbound = [\"anonymous\"]"), "3: an anonymous caller cannot pay"),
        (format!("{AGENT}card = \"strikt\""), "3: unknown value `strikt`; did you mean `strict`?"),
        (format!("{AGENT}{}", AGENT.replace("acme", "Acme")), "is listed twice"),
        (format!("{AGENT}{}", AGENT.replace("agents", "peers")), "3: acme/a is listed twice"),
        (format!("{AGENT}ca = \"none.pem\""), "legate.toml:3: cannot read"),
        ("\n[agents.\"acme/a\"]".into(), "2: missing setting `url`"),
        ("[agents.a]\nurl = \"http://a\"".into(), "1: \"a\" is not a name of the form org/name"),
        (AGENT.replace("http://", ""), "2: the URL must start with http://"),
        ("[peers.\"globex/b\"]\nurl = \"http://globex.example\"".into(), "2: this needs an https:// URL"),
        ("[limits]\ntask_retention = \"7\"".into(), "2: \"7\" is not a duration"),
        ("[limits]\ndelegation_timeout = \"5M\"".into(), "2: \"5M\" could mean minutes or months"),
        ("[limits]\n\nmax_runs_per_chain = 0".into(), "3: max_runs_per_chain must be at least 1"),
        ("[server]\nlisten = \"8080\"".into(), "2: \"8080\" is not an address and port"),
        ("[server]\ndata_dir = \".\"".into(), "2: data_dir must not hold this file"),
        ("[egress]\nallow = [\"lan\"]".into(), "2: \"lan\" is not an address range"),
        (format!("{AGENT}price = \u{201c}1\u{201d}"), "3: this line has curly quotes"),
        (format!("{AGENT}inbound = [\u{2018}acme/*\u{2019}]"), "3: this line has curly quotes"),
        (format!("{AGENT}price\u{a0}= \"1\""), "3: this line has a non-breaking"),
        (format!("{AGENT}price =\u{a0}\"1\""), "3: this line has a non-breaking"),
        (format!("{AGENT}\u{200b}price = \"1\""), "3: this line has an invisible character"),
        (format!("{AGENT}handoff = [\"inbox\"]"), "3: unknown value `inbox`; here there can be agent, owner_inbox"),
        (format!("{AGENT}handoff = [\"slack\"]"), "3: to hand off to slack, add a table [channels.slack.\"acme/NAME\"]"),
        (format!("{AGENT}destinations = [\"globex/a\"]\n{}", slack("globex/a", "C1")), "3: globex/a is no destination of acme"),
        (
            format!("{AGENT}handoff = [\"slack\"]\n{}{}", slack("acme/a", "C1"), slack("acme/b", "C2")),
            "3: acme has several destinations on slack",
        ),
        (slack("acme/a", "#support"), "2: give the channel's id"),
        (slack("acme/a", "C1") + "trusts = [\"acme/b\"]", "5: trusts names acme/b, which is no chat destination"),
        (slack("acme/a", "C1") + "url = \"http://slack.example\"", "5: this needs an https:// URL"),
        (
            "[channels.email.\"acme/a\"]\nto = [\"a@b.example, c@d.example\"]\nfrom = \"e@f.example\"\nsmtp = \"smtp://g\"".into(),
            "2: \"a@b.example, c@d.example\" is not one email address",
        ),
        (format!("{AGENT}escalate = [{{ to = \"owner_inbox\" }}]"), "3: each entry of escalate needs"),
        (format!("{AGENT}escalate = [{{ keywords = [\"?\"], to = \"owner_inbox\" }}]"), "3: each keyword needs"),
        (
            format!("{AGENT}escalate = [{{ unresolved_turns = 1, to = \"acme/a\" }}]"),
            "3: to escalate to acme/a, add it",
        ),
        (
            format!("{AGENT}outbound = [\"*\"]\nescalate = [{{ unresolved_turns = 1, to = \"acme/b\" }}]"),
            "4: escalate names acme/b",
        ),
        ("[server]\nlisten = \"127.0.0.1:1".into(), "legate.toml:2: "),
    ];
    for (text, expected) in cases {
        let (code, output) = check(&text).await;
        assert_eq!(code, 1, "{text}: {output}");
        assert_has!(output, expected);
    }
    assert_has!(check(b"\xff\xfe[\0").await.1, "not UTF-8");
}

#[tokio::test]
async fn a_credential_written_into_the_file_is_refused_and_not_repeated() {
    for text in [format!("{AGENT}token = \"hunter2\""), AGENT.replace("//", "//me:hunter2@")] {
        let (code, output) = check(text).await;
        assert_eq!(code, 1);
        assert_lacks!(output, "hunter2");
    }
}

#[tokio::test]
async fn an_edge_that_only_one_side_allows_is_a_warning() {
    let other = AGENT.replace("acme/a", "acme/worker");
    let cases = [
        (
            format!("{AGENT}outbound = [\"acme/worker\"]\n{other}"),
            "3: acme/a may call acme/worker, but the inbound of acme/worker does not",
        ),
        (
            format!("{AGENT}inbound = [\"acme/workr\"]\n{other}outbound = [\"acme/a\"]"),
            "is acme/workr there meant to be acme/worker?",
        ),
        (
            format!("{AGENT}inbound = [\"acme/worker\"]\n{other}"),
            "3: acme/a admits acme/worker, but the outbound of acme/worker does not",
        ),
        (format!("{AGENT}inbound = [\"globex/*\"]"), "[orgs.acme] does not have globex in federates_with"),
    ];
    for (text, expected) in cases {
        let (code, output) = check(&text).await;
        assert_eq!(code, 0, "{output}");
        assert_has!(output, expected);
    }
    assert_lacks!(
        check(format!("{AGENT}outbound = [\"acme/worker\"]\n{other}inbound = [\"acme/*\"]")).await.1,
        "warning"
    );
}

#[tokio::test]
async fn a_file_as_people_save_it_means_the_same() {
    let legate = Legate::new();
    let text = "\u{feff}[orgs.ACME]\r\nfederates_with = ['Globex']\r\n[agents.'Acme/A']\r\nurl = ' HTTP://127.0.0.1:9 '\r\ninbound = ['GLOBEX/*']\r\n";
    fs::write(legate.path("legate.toml"), text).unwrap();
    assert_has!(legate.ok("explain globex/Buyer acme/a").await, "allowed: globex/buyer may call acme/a");
    assert_has!(check(format!("{text}publik = true")).await.1, "6: unknown setting `publik`");
}

#[tokio::test]
async fn the_file_is_reloaded_when_it_changes_or_on_a_signal_and_a_bad_one_changes_nothing() {
    let agent = Agent::start().await;
    let (legate, app) = front(&agent.url, "").await;
    let open = app.begin("hold;done").await;
    legate.reconfigure(&(entry("a", &agent.url) + &entry("b", &agent.url))).await;
    assert_eq!(state(&app.at("acme/b").task("hi").await), "COMPLETED");
    legate.signal(Signal::SIGHUP);
    until("it reloads on the signal", async || legate.log().matches("reloaded").count() == 2).await;

    legate.configure("[agents.\"acme/a\"]\nurl = oops");
    until("it finds the mistake", async || legate.log().contains("stays in force: legate.toml:2: ")).await;
    assert_eq!(state(&legate.caller("acme/late", "acme/b").await.task("hi").await), "COMPLETED");
    agent.release();
    app.wait_for(&open, "COMPLETED").await;
}

#[tokio::test]
async fn relative_paths_start_at_the_files_folder() {
    on_embedded_store();
    let mut legate = Legate::new();
    legate.configure("");
    fs::create_dir(legate.path("etc")).unwrap();
    fs::rename(legate.path("legate.toml"), legate.path("etc/other.toml")).unwrap();
    legate.serve_with(&["serve", "--config", "etc/other.toml"]).await;
    legate.ok("--config etc/other.toml key list").await;
    assert!(legate.path("etc/legate.key").exists() && legate.path("etc/data/legate.db").exists());
}

fn slack(name: &str, channel: &str) -> String {
    let secrets = "token = { env = \"A\" }\nsigning_secret = { env = \"B\" }";
    format!("[channels.slack.\"{name}\"]\nchannel = \"{channel}\"\n{secrets}\n")
}
