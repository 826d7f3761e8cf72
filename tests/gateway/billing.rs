//! The ledger, what callers are shown of it, and its sums.

use a2a_pb::protojson as pb;
use futures_util::future::join_all;
use nix::sys::signal::Signal;
use reqwest::Method;

use crate::support::*;

pub const PRICE: &str = "urn:legate:price:1";
/// Globex and Initech may call Acme's agents, where `inbound` lets them.
pub const PARTNERS: &str = "[orgs.acme]\nfederates_with = [\"globex\", \"initech\"]\n";

/// The entry of an agent `acme/NAME` that anyone with a key may call.
pub fn for_sale(name: &str, url: &str, price: &str) -> String {
    format!("[agents.\"acme/{name}\"]\nurl = \"{url}\"\ninbound = [\"*\"]\nprice = \"{price}\"\n")
}

pub fn millionths(amount: &Value) -> i64 {
    let (whole, fraction) = amount.as_str().unwrap().split_once('.').unwrap_or((amount.as_str().unwrap(), ""));
    format!("{whole}{fraction:0<6}").parse().unwrap()
}

/// The values of these fields, in an array.
pub fn pick(object: &Value, fields: &str) -> Value {
    fields.split(' ').map(|field| object[field].clone()).collect()
}

pub fn pick_each(objects: &[Value], fields: &str) -> Value {
    objects.iter().map(|object| pick(object, fields)).collect()
}

impl Legate {
    /// Every entry, the oldest first.
    pub async fn ledger(&self) -> Vec<Value> {
        self.json("ledger --limit 1000000").await.as_array().unwrap().iter().rev().cloned().collect()
    }

    pub async fn account(&self, org: &str) -> Value {
        self.json("credit list").await.as_array().unwrap().iter().find(|its| its["org"] == org).unwrap().clone()
    }

    /// Runs SQL on the store between a stop and a start, which is how these tests let time pass.
    pub async fn restart_after(&mut self, sql: &str) {
        self.stop(Signal::SIGTERM).await;
        rusqlite::Connection::open(self.path("data/legate.db")).unwrap().execute_batch(sql).unwrap();
        self.serve().await;
    }
}

fn charge(amount: &str, calls: u32) -> Value {
    json!({"amount": amount, "currency": "USD", "calls": calls})
}

#[tokio::test]
async fn each_hop_is_an_entry_that_its_callers_organization_pays() {
    let (lead, other) = (Agent::start().await, Agent::start().await);
    let legate = Legate::start(&format!(
        "{PARTNERS}{}outbound = [\"*\"]\n{}[peers.\"initech/p\"]\nurl = \"{}\"\ninbound = [\"acme/lead\"]\nprice = \"0.01\"",
        for_sale("lead", &lead.url, "1.5"),
        for_sale("worker", &other.url, "0.000001"),
        other.url
    ))
    .await;
    let buyer = legate.caller("globex/buyer", "acme/lead").await;
    let (task, run) = open_task(&buyer, &lead).await;
    run.at("acme/worker").task("done").await;
    run.at("initech/p").task("done").await;
    lead.release();
    assert_eq!(buyer.wait_for(&task, "COMPLETED").await["metadata"][PRICE], charge("1.5", 1));
    buyer.at("acme/worker").task("done").await;

    let entries = legate.ledger().await;
    let (first, second) = (&entries[0]["id"], &entries[3]["id"]);
    assert_eq!(
        pick_each(&entries, "kind payer payee caller agent amount chain"),
        json!([
            ["charge", "globex", "acme", "globex/buyer", "acme/lead", "1.5", first],
            ["charge", "acme", "acme", "acme/lead", "acme/worker", "0.000001", first],
            ["charge", "acme", "initech", "acme/lead", "initech/p", "0.01", first],
            ["charge", "globex", "acme", "globex/buyer", "acme/worker", "0.000001", second],
        ])
    );
    assert_eq!(legate.account("globex").await["balance"], "-1.500001");
    assert_eq!(legate.json("ledger --payer globex --limit 1").await, json!([entries[3]]));
}

#[tokio::test]
async fn a_call_costs_what_the_card_said_when_it_was_admitted() {
    let agent = Agent::start().await;
    let (mut legate, app) = front(&agent.url, "").await;
    let offer = async || pick(&app.card().await["capabilities"]["extensions"][0], "uri params");
    assert_eq!(offer().await, json!([PRICE, {"amount": "0.25", "currency": "USD"}]));
    let open = app.begin("hold").await;
    legate.reconfigure(&for_sale("a", &agent.url, "2")).await;
    assert_eq!(offer().await[1]["amount"], "2");
    legate.crash_and_restart().await;
    agent.release();
    assert_eq!(app.wait_for(&open, "COMPLETED").await["metadata"][PRICE], charge("0.25", 1));
    app.task("done").await;

    legate.reconfigure(&for_sale("a", &agent.url, "0")).await;
    assert_lacks!(app.card().await, PRICE);
    assert_lacks!(app.task("done").await, PRICE);
    assert_eq!(pick_each(&legate.ledger().await, "amount"), json!([["0.25"], ["2"], ["0"]]));
}

#[tokio::test]
async fn a_task_and_a_direct_reply_say_what_they_have_cost() {
    for traits in Traits::ALL {
        let agent = Agent::with(traits).await;
        let (legate, app) = front(&agent.url, "").await;
        let asking = app.task("ask").await;
        assert_eq!(asking["metadata"][PRICE], charge("0.25", 1));
        assert_eq!(app.reply(&asking, "this").await["result"]["task"]["metadata"][PRICE], charge("0.5", 2));
        assert_eq!(app.reread(&asking).await["metadata"][PRICE], charge("0.5", 2));

        let sent = json!({"message": message("reply")});
        for _ in 0..2 {
            let answer = app.result("SendMessage", sent.clone()).await;
            assert_eq!(answer["message"]["metadata"][PRICE], charge("0.25", 1));
        }
        assert_eq!(app.task("fail").await["metadata"][PRICE], charge("0.25", 1));
        assert_lacks!(app.task("reject").await, PRICE);
        assert_eq!(legate.account("acme").await["balance"], "-1");
    }
}

#[tokio::test]
async fn a_canceled_task_says_that_it_was_charged() {
    let agent = Agent::start().await;
    let (legate, app) = front(&agent.url, "").await;
    let canceled = app.result("CancelTask", json!({"id": app.begin("hold").await["id"]})).await;
    assert_eq!((state(&canceled), &canceled["metadata"][PRICE]), ("CANCELED", &charge("0.25", 1)));
    assert_eq!(legate.account("acme").await["balance"], "-0.25");
}

#[tokio::test]
async fn an_agents_own_price_and_charge_are_not_passed_on() {
    let (mut own, metadata) = (card(false), json!({PRICE: charge("99", 7), "kept": true}));
    own["capabilities"]["extensions"] = json!([{"uri": PRICE, "params": {"amount": "99", "currency": "USD"}}]);
    let agent = Server::agent(own, move |request| {
        Reply::result(&match request.text() {
            "reply" => json!({"message": {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": "hi"}], "metadata": metadata}}),
            _ => json!({"task": {"id": "t", "contextId": "c", "status": {"state": "TASK_STATE_COMPLETED"}, "metadata": metadata}}),
        })
    })
    .await;
    let (_legate, app) = front(&agent.url, &for_sale("free", &agent.url, "0")).await;
    let free = app.at("acme/free");
    assert_lacks!(free.card().await, PRICE);
    for (caller, told) in [(app, json!({PRICE: charge("0.25", 1), "kept": true})), (free, json!({"kept": true}))] {
        assert_eq!(caller.task("done").await["metadata"], told);
        assert_eq!(caller.send("reply").await["result"]["message"]["metadata"], told);
    }
}

#[tokio::test]
async fn every_entrance_charges_the_same_and_stops_when_the_credit_is_spent() {
    let team = Team::start("[orgs.acme]\nprepaid = false").await;
    let (legate, lead) = (&team.legate, team.lead.at("acme/a"));
    let new = || json!({"tenant": "acme/a", "message": message("hello")});
    let old = || json!({"message": {"kind": "message", "messageId": message("")["messageId"], "role": "user", "parts": [{"kind": "text", "text": "hello"}]}});
    let rest = async |path| lead.request(Method::POST, path).json(&json!({"message": message("hello")})).send().await;
    let delegation = json!({"agent": "acme/a", "message": "hello"});
    let through_all = async || {
        let by_grpc = lead.grpc::<pb::SendMessageRequest, pb::SendMessageResponse>("SendMessage", new()).await;
        let by_stream = lead.grpc::<pb::SendMessageRequest, pb::StreamResponse>("SendStreamingMessage", new()).await;
        [
            lead.send("hello").await,
            json!(lead.stream("hello").await.rest().await),
            lead.rpc("message/send", old()).await,
            json!(lead.open("message/stream", old()).await.rest().await),
            json!(rest("./message:send").await.unwrap().text().await.unwrap()),
            json!(rest("./message:stream").await.unwrap().text().await.unwrap()),
            json!([by_grpc.0, by_grpc.1.map(|(_, reason)| reason)]),
            json!([by_stream.0, by_stream.1.map(|(_, reason)| reason)]),
            lead.broker().rpc("delegate_to_agent", delegation.clone()).await,
            lead.socket().await.rpc("delegate_to_agent", delegation.clone()).await,
            lead.tool("delegate_to_agent", delegation.clone()).await,
        ]
    };
    let answers = through_all().await;
    answers[..8].iter().for_each(|answer| assert_has!(answer, PRICE));
    let entries = legate.ledger().await;
    assert_eq!(
        pick_each(&entries, "payer caller agent amount chain"),
        json!(vec![json!(["acme", "acme/lead", "acme/a", "0.25", entries[0]["chain"]]); answers.len()])
    );

    let config = std::fs::read_to_string(legate.path("legate.toml")).unwrap();
    legate.reconfigure(&config.split("[server]").next().unwrap().replace("prepaid = false", "prepaid = true")).await;
    through_all().await.iter().for_each(|answer| assert_has!(answer, "PAYMENT_REQUIRED"));
    assert_eq!(rest("./message:send").await.unwrap().status(), 402);
    assert_eq!((legate.ledger().await, team.worker.messages().len()), (entries, answers.len()));
}

#[tokio::test]
async fn a_refund_is_a_new_entry_and_never_more_than_the_charge() {
    let agent = Agent::start().await;
    let (mut legate, app) = front(&agent.url, "").await;
    app.task("done").await;
    let id = legate.ledger().await[0]["id"].as_str().unwrap().to_owned();
    for amount in ["0.250001", "0", "-0.1"] {
        assert_has!(legate.fails(&format!("refund {id} --amount={amount}")).await, "which is 0.25");
    }
    let part = legate.json(&format!("refund {id} --amount 0.1 --note slow")).await;
    assert_has!(legate.fails(&format!("refund {id} --amount 0.2")).await, "which is 0.15");
    assert_has!(legate.fails(&format!("refund {}", part["id"].as_str().unwrap())).await, "no such charge");
    let whole = format!("refund {id}");
    let racing = join_all((0..4).map(|_| legate.run(&whole))).await;
    assert_eq!(racing.iter().filter(|output| output.code == 0).count(), 1);

    legate.crash_and_restart().await;
    assert_has!(legate.fails(&whole).await, "which is 0");
    assert_eq!(
        pick_each(&legate.ledger().await, "kind payer agent amount refunds note"),
        json!([
            ["charge", "acme", "acme/a", "0.25", null, null],
            ["refund", "acme", "acme/a", "0.1", id, "slow"],
            ["refund", "acme", "acme/a", "0.15", id, null],
        ])
    );
    assert_eq!(legate.json("usage").await, json!([{"payer": "acme", "agent": "acme/a", "calls": 1, "amount": "0"}]));
    assert_eq!(legate.account("acme").await["balance"], "0");
}

#[tokio::test]
async fn settings_that_could_not_be_billed_are_refused() {
    let (legate, url) = (Legate::new(), "http://127.0.0.1:1");
    for (config, cause) in [
        (for_sale("a", url, "0.1").replace('*', "anonymous"), "an anonymous caller cannot pay"),
        (for_sale("a", url, "-1"), "a price must be from 0"),
        (for_sale("a", url, "0.0000001"), "finer than the smallest amount"),
        (for_sale("a", url, "2") + "chain_budget = \"1\"", "must cover its own price"),
        ("[billing]\ncurrency = \"$\"".into(), "a currency is"),
        ("[plans.pro]\n[orgs.acme]\nplan = \"pri\"".into(), "there is no [plans.pri]"),
        ("[plans.pro]\nmonthly_budget = \"-1\"".into(), "cannot be negative"),
        ("[plans.pro]\nrate = \"0/s\"".into(), "is not a rate"),
    ] {
        legate.configure(&config);
        assert_has!(legate.fails("check").await, cause);
    }
}

#[tokio::test]
async fn the_currency_cannot_change_once_the_ledger_has_an_amount() {
    let agent = Agent::start().await;
    let (mut legate, app) = front(&agent.url, "").await;
    let priced_in = |currency| format!("{}[billing]\ncurrency = \"{currency}\"", entry("a", &agent.url));
    legate.stop(Signal::SIGTERM).await;
    legate.configure(&priced_in("eur"));
    legate.serve().await;
    assert_eq!(app.task("done").await["metadata"][PRICE]["currency"], "EUR");

    legate.configure(&priced_in("USD"));
    until("the file is refused", async || legate.log().contains("billing.currency changes only")).await;
    assert_eq!(app.task("done").await["metadata"][PRICE]["currency"], "EUR");
    legate.stop(Signal::SIGTERM).await;
    assert_has!(legate.fails("serve").await, "the ledger is in EUR");
}

/// Globex has called `acme/a` twice and `acme/b` once, and Initech `acme/a` once.
async fn with_sales(agent: &Agent) -> (Legate, [Caller; 3]) {
    let agents = for_sale("a", &agent.url, "0.1") + &for_sale("b", &agent.url, "2");
    let legate = Legate::start(&format!("{PARTNERS}[orgs.globex]\n[orgs.initech]\n{agents}")).await;
    let callers = [
        legate.caller("globex/one", "acme/a").await,
        legate.caller("globex/two", "acme/b").await,
        legate.caller("initech/one", "acme/a").await,
    ];
    join_all([0, 0, 1, 2].map(|index| callers[index].task("done"))).await;
    (legate, callers)
}

#[tokio::test]
async fn a_caller_is_shown_its_own_usage_and_its_organizations_balance_and_no_others() {
    let agent = Agent::start().await;
    let (legate, [one, _, stranger]) = with_sales(&agent).await;
    legate.ok("credit add globex 10").await;
    let balance = one.broker().result("get_balance", json!({})).await;
    assert_eq!(pick(&balance, "org currency balance spentThisMonth"), json!(["globex", "USD", "7.8", "2.2"]));
    assert_eq!(one.tool("get_balance", json!({})).await["structuredContent"], balance);
    assert_eq!(
        pick(&stranger.broker().result("get_balance", json!({})).await, "org balance"),
        json!(["initech", "-0.1"])
    );

    assert_eq!(
        one.broker().result("get_usage", json!({})).await,
        json!({"currency": "USD", "usage": [{"payer": "globex", "agent": "acme/a", "calls": 2, "amount": "0.2"}]})
    );
    assert_eq!(one.broker().result("get_usage", json!({"period": "2020", "by": "day"})).await["usage"], json!([]));
    for (method, params) in [("get_usage", json!({"payer": "globex"})), ("get_balance", json!({"org": "globex"}))] {
        assert_eq!(stranger.broker().error_code(method, params).await, -32602);
        assert_eq!(reason(&stranger.with_key("").broker().rpc(method, json!({})).await), "UNAUTHENTICATED");
    }
}

#[tokio::test]
async fn usage_is_summed_by_period_payer_and_agent_as_a_table_json_or_csv() {
    on_embedded_store();
    let agent = Agent::start().await;
    let (mut legate, [one, ..]) = with_sales(&agent).await;
    // 29 February 2024, and the day after it.
    legate.restart_after("UPDATE daily_usage SET day = 19782 + (agent = 'acme/b')").await;
    one.task("done").await;

    assert_eq!(
        legate.ok("usage").await,
        "PAYER    AGENT   CALLS  AMOUNT\nglobex   acme/a  3      0.3\nglobex   acme/b  1      2\ninitech  acme/a  1      0.1\n"
    );
    assert_eq!(
        legate.ok("usage --period 2024 --by month --payer Globex --csv").await,
        "period,payer,agent,calls,amount\n2024-02,globex,acme/a,2,0.2\n2024-03,globex,acme/b,1,2\n"
    );
    assert_eq!(
        legate.json("usage --agent acme/b --by day").await,
        json!([{"period": "2024-03-01", "payer": "globex", "agent": "acme/b", "calls": 1, "amount": "2"}])
    );
    for (period, rows) in [("2024-02", 2), ("2024-03-01", 1), ("2024-02-29..2024-03-01", 3), ("2023..2024-02-28", 0)] {
        assert_eq!(legate.json(&format!("usage --period {period}")).await.as_array().unwrap().len(), rows, "{period}");
    }
    assert_eq!(legate.json("usage --payer glob").await, json!([]));
    for period in ["2023-02-29", "2024-03..2024-02", "last-month"] {
        assert_has!(legate.run(&format!("usage --period {period}")).await.stderr, "is not a period");
    }
}

#[tokio::test]
async fn text_that_begins_like_a_formula_stays_text_in_csv() {
    let legate = Legate::start("[orgs.acme]").await;
    let notes = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "a, \"b\"\n=c"];
    for note in notes {
        let added = legate.run_with_input(&["credit", "add", "acme", "-1.5", &format!("--note={note}")], "").await;
        assert_eq!(added.code, 0, "{added:?}");
    }
    let text = legate.ok("ledger --csv").await;
    let rows: Vec<_> = csv::Reader::from_reader(text.as_bytes()).records().map(Result::unwrap).collect();
    let cells: Vec<_> = rows.iter().rev().map(|row| (&row[6], &row[8])).collect();
    let safe = ["'=1+1", "'+A1", "'-2+3", "'@SUM(A1)", "'\t=1", "' =1", notes[6]];
    assert_eq!(cells, safe.map(|note| ("-1.5", note)));
    assert_eq!(legate.ledger().await[0]["note"], "=1+1");
}

#[tokio::test]
async fn sums_and_balances_outlast_the_records_of_runs() {
    on_embedded_store();
    let agent = Agent::start().await;
    let (mut legate, _) = with_sales(&agent).await;
    legate.ok("credit add globex 10").await;
    legate.ok(&format!("refund {} --amount 0.05", legate.ledger().await[0]["id"].as_str().unwrap())).await;
    let before = (legate.json("usage --by day").await, legate.json("credit list").await);
    legate.restart_after("UPDATE runs SET id = id - (401 * 86400000 << 12)").await;
    until("the records are gone", async || legate.audit().await.is_empty()).await;
    legate.crash_and_restart().await;
    assert_eq!((legate.json("usage --by day").await, legate.json("credit list").await), before);
}
