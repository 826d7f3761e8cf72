//! Seeded properties of the parts that do no I/O, through the library's public types.
#![allow(clippy::unwrap_used)]

use std::net::IpAddr;
use std::sync::Arc;

use legate::model::{Id, Money, is_public_address};
use legate::protocol::{Code, Encode, Event, Request, Task, Version, jsonrpc, sse};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

const STATES: [&str; 8] =
    ["SUBMITTED", "WORKING", "INPUT_REQUIRED", "AUTH_REQUIRED", "COMPLETED", "FAILED", "CANCELED", "REJECTED"];

/// What makes JSON nearly right.
const SCRAPS: [&str; 30] = [
    "", ",", ":", "\"", "\\", "[", "]", "{", "}", " ", "\t", "\r", "\u{1}", "\u{7f}", "\u{a0}", "0", "-", "+", ".",
    "e", "E5", ".5", "\\u", "\\u00e9", "\\ud83d", "\\x", "\\/", "null", "tru", "\"a\":",
];

const IN_STRINGS: [&str; 16] = [
    r"\\",
    r"\\\\\\",
    r#"\""#,
    r"\/",
    r"\b",
    r"\f",
    r"\n",
    r"\r",
    r"\t",
    r"\u09aF",
    r"\uAf00",
    "u",
    "g",
    "0",
    "é",
    "a stretch of plain text that is longer than the sixty-four bytes read at once",
];

fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(2027), failure_persistence: None, ..ProptestConfig::default() }
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<u64>().prop_map(Value::from),
        text().prop_map(Value::from)
    ];
    leaf.prop_recursive(4, 16, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Value::from),
            vec(("[a-c]", inner), 0..3).prop_map(Value::from_iter)
        ]
    })
}

fn text() -> impl Strategy<Value = String> {
    "[a-c\"\\\\\n\\[\\]{}é😀]{0,8}"
}

/// Adds metadata and a member that no version knows.
fn with_extras(object: impl Strategy<Value = Value>) -> impl Strategy<Value = Value> {
    (object, option::of(any_json()), option::of(any_json())).prop_map(|(mut object, metadata, unknown)| {
        let extras = [
            metadata.map(|value| ("metadata".into(), json!({"key": value}))),
            unknown.map(|value| ("future".into(), value)),
        ];
        object.as_object_mut().unwrap().extend(extras.into_iter().flatten());
        object
    })
}

fn parts() -> impl Strategy<Value = Value> {
    let content = prop_oneof![
        text().prop_map(|text| json!({"text": text})),
        text().prop_map(|text| json!({"text": text, "mediaType": "text/markdown"})),
        text().prop_map(|name| json!({"raw": "aGk=", "filename": name})),
        text().prop_map(|url| json!({"url": url, "mediaType": "image/png"})),
        any_json().prop_map(|data| json!({"data": data})),
    ];
    vec(with_extras(content), 0..3).prop_map(Value::from)
}

fn message() -> impl Strategy<Value = Value> {
    let fields = (any::<u64>(), select(&["ROLE_USER", "ROLE_AGENT"][..]), parts());
    with_extras(fields.prop_map(
        |(id, role, parts)| json!({"messageId": id.to_string(), "contextId": "c", "role": role, "parts": parts}),
    ))
}

fn status(states: &'static [&str]) -> impl Strategy<Value = Value> {
    (select(states), option::of(message())).prop_map(|(state, message)| {
        let mut status = json!({"state": format!("TASK_STATE_{state}"), "timestamp": "2027-01-31T09:30:00.250Z"});
        status.as_object_mut().unwrap().extend(message.map(|message| ("message".into(), message)));
        status
    })
}

fn update() -> impl Strategy<Value = Value> {
    let status_update = |states| {
        with_extras(status(states).prop_map(|status| json!({"taskId": "t", "contextId": "c", "status": status})))
    };
    let artifact = with_extras(("[xy]", parts()).prop_map(|(id, parts)| json!({"artifactId": id, "parts": parts})));
    prop_oneof![
        4 => status_update(&STATES[..4]).prop_map(|update| json!({"statusUpdate": update})),
        1 => status_update(&STATES[4..]).prop_map(|update| json!({"statusUpdate": update})),
        10 => (artifact, any::<bool>()).prop_map(|(artifact, append)| {
            let mut update = json!({"taskId": "t", "contextId": "c", "artifact": artifact});
            update.as_object_mut().unwrap().extend(append.then(|| ("append".into(), true.into())));
            json!({"artifactUpdate": update})
        }),
    ]
}

fn event() -> impl Strategy<Value = Value> {
    let task = (status(&STATES), vec(message(), 1..3), parts()).prop_map(|(status, history, parts)| {
        json!({"id": "t", "contextId": "c", "status": status, "history": history, "artifacts": [{"artifactId": "x", "parts": parts}]})
    });
    prop_oneof![
        update(),
        message().prop_map(|message| json!({"message": message})),
        with_extras(task).prop_map(|task| json!({"task": task}))
    ]
}

fn read(json: &Value) -> Event {
    serde_json::from_str(&json.to_string()).unwrap()
}

fn written(value: &impl Encode, version: Version) -> Value {
    serde_json::from_slice(&value.to_json(version)).unwrap()
}

fn after(updates: &[Value]) -> Task {
    let mut task = Task { id: "t".into(), context_id: "c".into(), ..Task::default() };
    updates.iter().for_each(|update| _ = task.apply(&read(update)));
    task
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// A call whose one part has `data`, which stands five deep.
fn call_text(data: &str) -> String {
    let message = format!(r#"{{"messageId":"m","role":"user","parts":[{{"data":{data}}}]}}"#);
    format!(r#"{{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":{{"message":{message}}}}}"#)
}

fn call_with(data: &str, max_depth: usize) -> Result<Request, legate::protocol::ProtocolError> {
    jsonrpc::decode_call(call_text(data).as_bytes(), None, max_depth).1
}

fn is_carried_if_json(data: &str) {
    let is_json = |text: &str| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
    match call_with(data, 128) {
        Ok(Request::Send(request)) if is_json(data) => {
            let parts = String::from_utf8(request.message.parts.to_json(Version::V1_0)).unwrap();
            assert_eq!(parts, format!(r#"[{{"data":{}}}]"#, data.trim()));
        }
        Err(error) if error.is(Code::Parse) => assert!(!is_json(&call_text(data)), "{data}"),
        _ => assert!(is_json(&call_text(data)) && !is_json(data), "{data}"),
    }
}

#[test]
fn every_short_run_of_scraps_is_json_exactly_if_another_parser_says_so() {
    for [a, b, c] in SCRAPS.iter().flat_map(|a| SCRAPS.iter().flat_map(move |b| SCRAPS.map(|c| [*a, b, c]))) {
        for frame in ["@", "[@]", "\"@\"", "1@", "{@}"] {
            is_carried_if_json(&frame.replace('@', &[a, b, c].concat()));
        }
    }
}

#[test]
fn what_ends_or_breaks_a_string_is_found_at_any_place_in_it() {
    for (length, scrap) in
        (0..200).flat_map(|length| ["\"", "\\\"", "\\q", "\n", "\u{1f}", "é"].map(|scrap| (length, scrap)))
    {
        let text = format!("{}{scrap}{}", "x".repeat(length), "y".repeat(100));
        is_carried_if_json(&format!("\"{text}\""));
        assert_eq!(written(&legate::protocol::Parts::text(&text), Version::V1_0), json!([{"text": text}]));
    }
}

#[test]
fn each_character_is_taken_or_refused_at_each_place_of_an_escape() {
    for character in '\0'..='\u{ff}' {
        for frame in [r"\@", r"\@0000", r"\u@000", r"\u0@00", r"\u00@0", r"\u000@", r"\n@"] {
            is_carried_if_json(&format!("\"{}\"", frame.replace('@', &character.to_string())));
        }
    }
}

#[test]
fn a_call_reads_the_same_in_any_order_of_its_members_and_the_last_of_two_counts() {
    let operation = |members: &[&str]| {
        let text = format!(r#"{{"jsonrpc":"2.0","id":1,{}}}"#, members.join(","));
        jsonrpc::decode_call(text.as_bytes(), None, 128)
            .1
            .map(|request| request.operation().name())
            .map_err(|error| error.code)
    };
    let (get, cancel, params) = (r#""method":"GetTask""#, r#""m\u0065thod":"CancelTask""#, r#""params":{"id":"t"}"#);
    assert_eq!(operation(&[get, params]), Ok("GetTask"));
    assert_eq!(operation(&[params, get]), Ok("GetTask"));
    assert_eq!(operation(&[get, params, cancel]), Ok("CancelTask"));
    assert_eq!(operation(&[get, params, r#""params":{}"#]), Err(Code::InvalidParams as i64));
    assert_eq!(operation(&[get, r#""params":[]"#, params]), Ok("GetTask"));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_event_is_the_same_after_a_trip_through_either_version(event in event()) {
        for version in [Version::V1_0, Version::V0_3] {
            prop_assert_eq!(&written(&read(&written(&read(&event), version)), Version::V1_0), &event);
        }
    }

    #[test]
    fn a_task_is_what_its_updates_up_to_the_first_end_make_it(updates in vec(update(), 0..20)) {
        let is_end = |update: &Value| STATES[4..].iter().any(|state| update["statusUpdate"]["status"]["state"] == format!("TASK_STATE_{state}"));
        let counted = &updates[..updates.iter().position(is_end).map_or(updates.len(), |end| end + 1)];
        let task = written(&after(&updates), Version::V1_0);
        for id in ["x", "y"] {
            let mut expected = None::<Vec<Value>>;
            for chunk in counted.iter().map(|update| &update["artifactUpdate"]).filter(|chunk| chunk["artifact"]["artifactId"] == id) {
                let earlier = expected.filter(|_| chunk["append"] == true).unwrap_or_default();
                expected = Some([earlier, chunk["artifact"]["parts"].as_array().unwrap().clone()].concat());
            }
            let held = task["artifacts"].as_array().into_iter().flatten().find(|artifact| artifact["artifactId"] == id);
            prop_assert_eq!(held.map(|artifact| artifact["parts"].clone()), expected.map(Value::from));
        }
        let statuses: Vec<_> = counted.iter().filter_map(|update| update["statusUpdate"].get("status")).collect();
        if let Some((last, earlier)) = statuses.split_last() {
            prop_assert_eq!(&task["status"], *last);
            let said: Vec<_> = earlier.iter().filter_map(|status| status.get("message")).collect();
            prop_assert_eq!(task["history"].as_array().into_iter().flatten().collect::<Vec<_>>(), said);
        }
    }

    #[test]
    fn catching_up_from_any_point_reaches_the_agents_task_and_then_rests(updates in vec(update(), 0..20), heard in 0..20_usize) {
        let (mut ours, theirs) = (after(&updates[..heard.min(updates.len())]), after(&updates));
        let mut known = Default::default();
        ours.catch_up(theirs.clone(), &mut known).0.iter().for_each(|update| _ = ours.apply(update));
        let content = |task: &Task| task.artifacts.values().map(|artifact| (artifact.artifact_id.clone(), artifact.parts.clone())).collect::<Vec<_>>();
        prop_assert_eq!((content(&ours), ours.status.state), (content(&theirs), theirs.status.state));
        let mut said = theirs.history.iter().chain(theirs.status.message.as_deref());
        prop_assert!(said.all(|message| ours.history.iter().chain(ours.status.message.as_deref()).filter(|held| *held == message).count() == 1));
        prop_assert_eq!(ours.catch_up(theirs, &mut known), (Vec::new(), 0));
    }

    #[test]
    fn a_stored_task_reads_back_the_same(updates in vec(update(), 0..20)) {
        let task = after(&updates);
        let stored: Event = serde_json::from_slice(&task.to_json(Version::V1_0)).unwrap();
        prop_assert_eq!(stored, Event::Task(Arc::new(task)));
    }

    #[test]
    fn events_come_out_whole_however_the_stream_is_written_and_cut(
        events in vec(vec("[a-c:é😀][a-c :]{0,5}", 1..3), 0..6),
        line_end in select(&["\n", "\r\n", "\r"][..]),
        space in select(&["", " "][..]),
        noise in select(&["", ": comment", "event: update", "id: 4", "database: no"][..]),
        start in select(&["", "\u{feff}"][..]),
        cuts in vec(1..9_usize, 1..9),
    ) {
        let noise = if noise.is_empty() { String::new() } else { format!("{noise}{line_end}") };
        let event = |lines: &Vec<String>| lines.iter().map(|line| format!("data:{space}{line}{line_end}{noise}")).collect::<String>() + line_end;
        let mut stream = bytes::Bytes::from(start.to_owned() + &events.iter().map(event).collect::<String>());
        let (mut decoder, mut decoded) = (sse::Decoder::new(100), Vec::new());
        for cut in cuts.iter().cycle() {
            decoder.feed(stream.split_to(stream.len().min(*cut)));
            decoded.extend(std::iter::from_fn(|| decoder.next_event().unwrap()));
            if stream.is_empty() {
                break;
            }
        }
        prop_assert_eq!(decoded, events.iter().map(|lines| lines.join("\n")).collect::<Vec<_>>());
        prop_assert_eq!(decoder.finish(), None);
    }

    #[test]
    fn the_depth_of_carried_json_is_limited(value in any_json(), limit in 5..10_usize) {
        let refusal = call_with(&value.to_string(), limit).err().map(|error| error.code);
        prop_assert_eq!(refusal, (5 + depth(&value) > limit).then_some(Code::InvalidRequest as i64));
    }

    #[test]
    fn a_string_full_of_escapes_ends_or_breaks_where_another_parser_says(
        pieces in vec(select(&IN_STRINGS[..]), 0..80),
        scrap in select(&SCRAPS[..]),
        at in any::<Index>(),
    ) {
        let (before, after) = pieces.split_at(at.index(pieces.len() + 1));
        for shift in 0..64 {
            is_carried_if_json(&format!(r#""\n{}{}{scrap}{}""#, " ".repeat(shift), before.concat(), after.concat()));
        }
    }

    #[test]
    fn a_text_is_json_exactly_if_another_parser_says_so(
        value in any_json(),
        is_pretty in any::<bool>(),
        edits in vec((any::<Index>(), 0..2_usize, select(&SCRAPS[..])), 0..3),
    ) {
        let mut text = Vec::from_iter(if is_pretty { format!("{value:#}") } else { value.to_string() }.chars());
        for (at, cut, scrap) in edits {
            let at = at.index(text.len() + 1);
            text.splice(at..text.len().min(at + cut), scrap.chars());
        }
        is_carried_if_json(&String::from_iter(text));
    }

    #[test]
    fn amounts_and_ids_read_back_the_same(millionths in 0..i64::MAX, id in "[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}") {
        let amount = Money::from_millionths(millionths);
        prop_assert_eq!(amount.to_string().parse(), Ok(amount));
        prop_assert_eq!(id.parse::<Id>().unwrap().to_string(), id);
    }
}

#[test]
fn only_addresses_of_the_public_internet_are_public() {
    let public = "1.1.1.1 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0 169.253.255.255 172.15.255.255 \
        172.32.0.0 192.167.255.255 192.169.0.0 198.20.0.0 223.255.255.255 2001:4860::8888 2606:4700::1111 2a00::1";
    let others = "0.0.0.0 0.1.2.3 10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 127.0.0.1 127.255.255.255 169.254.169.254 \
        172.16.0.0 172.31.255.255 192.0.0.192 192.0.2.1 192.168.0.1 198.18.0.0 198.19.255.255 224.0.0.1 240.0.0.0 255.255.255.255 \
        :: ::1 fe80::1 fc00::1 fd00:ec2::254 fec0::1 ff02::1 2001:db8::1 \
        ::ffff:127.0.0.1 ::ffff:1.1.1.1 ::10.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:7f00:1:: 2001::1 2606:4700::5efe:10.0.0.1";
    for (addresses, expected) in [(public, true), (others, false)] {
        for address in addresses.split(' ') {
            assert_eq!(is_public_address(address.parse::<IpAddr>().unwrap()), expected, "{address}");
        }
    }
}

#[test]
fn inputs_that_fuzzing_found_are_read_rightly() {
    let first_event = |stream: &'static str| {
        let mut decoder = sse::Decoder::new(3);
        decoder.feed(stream.into());
        decoder.next_event()
    };
    assert_eq!(first_event("\n\u{feff}data:x\n\n"), Ok(None));
    assert_eq!(first_event("data:abc\n\n"), Ok(Some("abc".into())));
    assert_eq!(first_event("data:abcd\n\n"), Err(sse::EventTooLarge));
    assert!("3ns".parse::<legate::config::Span>().is_err());

    let read = |json: &[u8]| serde_json::from_slice::<Event>(json).unwrap();
    let message = read(br#"{"message":{"messageId":"m","parts":[{"text":"t","metadata":{}}]}}"#);
    assert_eq!(read(&message.to_json(Version::V0_3)), message);
}
