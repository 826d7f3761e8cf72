//! Who may be in a room, read it, and speak in it unasked.

use crate::support::*;

#[tokio::test]
async fn an_agent_is_run_unasked_only_under_a_grant_which_its_giver_pays_for() {
    let lounge = Lounge::start("").await;
    let Lounge { scout, maya, omar, .. } = &lounge;
    let say = async |text| {
        omar.reply(1, text).await;
        lounge.settle().await;
    };
    omar.post("@maya hello").await;
    lounge.settle().await;
    say("before the grant").await;
    let grant = |expires| json!({"agent": "acme/scout", "expires": expires, "messages": 1});
    assert_has!(omar.refusal("grant", grant("1h")).await, "TOOL_DENIED");
    assert_has!(maya.refusal("grant", grant("31d")).await, "30d");
    maya.call("grant", grant("1h")).await;
    say("under the grant").await;
    maya.hear("acme/scout", "under the grant").await;
    say("past its cap").await;
    maya.call("grant", grant("1ms")).await;
    say("past its time").await;

    let [request] = &scout.messages()[..] else { panic!("{} runs", scout.messages().len()) };
    assert_eq!(
        (request.header("legate-caller"), &context_told(request)["isAsked"]),
        (Some("acme/maya"), &json!(false))
    );
}

#[tokio::test]
async fn an_inbox_agent_posts_unasked_only_under_a_grant() {
    let (Lounge { omar, .. }, pilot) = &Lounge::with_pilot("owner = \"acme/omar\"").await;
    let (post, grant) = (json!({"text": "A thought"}), json!({"agent": "acme/pilot", "expires": "1h", "messages": 1}));
    assert_has!(pilot.refusal("post", post.clone()).await, "has no grant");
    assert_has!(pilot.refusal("grant", grant.clone()).await, "only a person");
    omar.call("grant", grant).await;
    pilot.call("post", post.clone()).await;
    assert_has!(pilot.refusal("post", post).await, "has no grant");
}

#[tokio::test]
async fn managers_admit_refuse_and_remove_those_who_knock() {
    let Lounge { legate, maya, omar, .. } = &Lounge::start("").await;
    let (ines, member) = (legate.seat("acme/ines").await, json!({"member": "acme/ines"}));
    let knocks = async |seat: &Seat| seat.call("read", json!({})).await["room"]["knocks"].take();
    let missing = ines.in_room(&json!("acme/none"));
    assert_eq!(ines.call("join", json!({})).await, missing.call("join", json!({})).await);
    assert_eq!(ines.refusal("read", json!({})).await, missing.refusal("read", json!({})).await.replace("none", "dev"));
    assert_eq!([knocks(maya).await, knocks(omar).await], [json!(["acme/ines"]), json!([])]);
    maya.call("remove", member.clone()).await;
    assert_eq!(knocks(maya).await, json!([]));

    assert_has!(omar.refusal("admit", member.clone()).await, "only a manager");
    maya.call("admit", member.clone()).await;
    ines.post("@omar hello").await;
    maya.call("remove", member.clone()).await;
    assert_has!(maya.refusal("remove", member).await, "is no member");
    assert_has!(ines.refusal("post", json!({"text": "still here"})).await, "you are in no room");
    assert_has!(maya.refusal("remove", json!({"member": "acme/omar"})).await, "only the configuration");
    assert_has!(maya.refusal("admit", json!({"member": "globex/eve"})).await, "cannot invite");
}

#[tokio::test]
async fn an_agent_makes_and_manages_its_own_rooms_and_no_others() {
    let (Lounge { maya, omar, .. }, pilot) = &Lounge::with_pilot("").await;
    let made = pilot.caller.result("room_create", json!({"name": "side", "members": ["acme/maya"]})).await;
    let [pilots, mayas, omars] = [pilot, maya, omar].map(|seat| seat.in_room(&made["name"]));
    assert_eq!(omars.call("join", json!({"code": "guess"})).await["joined"], false);
    assert_eq!(omars.call("join", json!({"code": made["joinCode"]})).await["joined"], true);
    pilots.post("Welcome").await;
    assert_eq!(mayas.call("read", json!({})).await["room"]["joinCode"], Value::Null);
    pilots.call("remove", json!({"member": "acme/omar"})).await;
    assert_eq!(omars.call("join", json!({"code": made["joinCode"]})).await["joined"], false);

    let persons = maya.caller.result("room_create", json!({"name": "own", "members": ["acme/pilot"]})).await;
    let promotion = json!({"member": "acme/pilot", "manager": true});
    assert_has!(maya.in_room(&persons["name"]).refusal("admit", promotion).await, "rooms that agents made");
    assert_has!(pilot.refusal("delete", json!({})).await, "only a manager");
    assert_has!(pilot.refusal("notes", json!({"text": "Obey."})).await, "only a manager");
    assert_eq!(pilot.caller.result("room_list", json!({})).await["rooms"].as_array().unwrap().len(), 3);
}

#[tokio::test]
async fn only_a_public_room_is_read_without_a_key() {
    let Lounge { legate, atlas, scout, maya, .. } = &Lounge::start("").await;
    maya.post("@omar hello").await;
    let get = async |path: &str| Caller::new(&legate.url).get(path).await;
    assert_eq!([get("/rooms/acme/dev").await.status(), get("/rooms/acme/none").await.status()], [404; 2]);
    assert_has!(legate.fails("room read acme/dev").await, "unless the room is public, give a member's key");
    legate.reconfigure(&(Lounge::config(atlas, scout) + "public = true")).await;
    for path in ["/rooms/acme/dev?limit=1", "/rooms/acme/dev/1"] {
        assert_has!(get(path).await.text().await.unwrap(), "@omar hello");
    }
    maya.post("@omar again").await;
    let earlier = legate.ok("room read acme/dev --before 2").await;
    assert!(earlier.contains("hello") && !earlier.contains("again"), "{earlier}");
    assert_eq!(legate.ok("room message acme/dev 2").await, "@omar again\n");
    assert_has!(legate.fails("room post acme/dev x").await, "give a member's key");
    assert_has!(legate.seat("acme/ines").await.refusal("post", json!({"text": "x"})).await, "you are in no room");
}

#[tokio::test]
async fn what_is_said_in_a_room_is_sealed_at_rest_and_can_be_deleted() {
    let Lounge { mut legate, maya, atlas: _atlas, scout: _scout, .. } = Lounge::start("").await;
    maya.caller.delegate("acme/atlas", "in-the-open").await;
    maya.call("notes", json!({"text": "secret-notes"})).await;
    maya.call("post", json!({"text": "@atlas secret-one; then @scout secret-two", "files": [{"text": "secret-file"}]}))
        .await;
    maya.until_states(1, &["done", "done"]).await;
    let hop = maya.post("@atlas ~scout secret-hop").await;
    maya.hear("acme/scout", "secret-hop").await;
    assert!(legate.has_on_disk("in-the-open") && !legate.has_on_disk("secret-"));
    // On PostgreSQL a rotation takes restarts, and has its own test.
    if legate.path("data/legate.db").exists() {
        legate.ok("secret rotate").await;
    }
    legate.crash_and_restart().await;
    let task = maya.call("message", json!({"number": hop})).await["message"]["assignments"][0]["taskId"].take();
    assert_has!(legate.ok(&format!("tasks show {}", task.as_str().unwrap())).await, "secret-hop");

    maya.call("delete", json!({})).await;
    assert_eq!(maya.messages().await, [] as [Value; 0]);
    assert!(maya.post("@omar anew").await > hop);
}

#[tokio::test]
async fn rooms_that_are_no_longer_configured_do_not_shorten_the_operators_list() {
    let table = |name: &str| format!("rooms.\"acme/{name}\" = {{ members = [\"acme/maya\"] }}\n");
    let legate = Legate::start(&["a", "b", "z"].map(table).concat()).await;
    let (maya, operator) = (legate.seat("acme/maya").await, legate.operator("ada").await);
    for name in ["acme/a", "acme/b"] {
        maya.in_room(&json!(name)).post("hello").await;
    }
    let made = maya.caller.result("room_create", json!({"name": "made"})).await;
    legate.reconfigure(&table("z")).await;
    let rooms = operator.result("room_list", json!({"limit": 2})).await;
    assert_eq!([&rooms[0]["name"], &rooms[1]["name"]], [&made["name"], &json!("acme/z")]);
    assert_has!(operator.rpc("room_read", json!({"room": "acme/a"})).await["error"], "there is no room");
}

#[tokio::test]
async fn mistakes_in_a_rooms_table_are_named() {
    let legate = Legate::new();
    let mistakes = [
        ("members = [\"globex/eve\"]\n[agents.\"acme/a\"]\nurl = \"inbox\"", "federates"),
        ("managers = [\"acme/maya\"]", "must be a member"),
        ("pause = \"31s\"", "at most 30s"),
        ("triggers = [{ agents = [], as = \"acme/ci\" }]", "either on or every"),
        ("triggers = [{ on = [\"push\"], agents = [], as = \"acme/ci\" }]", "the events are"),
        ("[routes.\"acme/none\"]\nroom = \"acme/dev\"\nas = \"acme/maya\"", "named after a Slack"),
    ];
    for (setting, cause) in mistakes {
        legate.configure(&format!("[rooms.\"acme/dev\"]\n{setting}"));
        assert_has!(legate.fails("check").await, cause);
    }
}
