//! The pure rules of rooms, as tables: whom a message asks, who wakes for it, and when.

use std::time::Duration;

use legate::config::Wakes;
use legate::model::Timestamp;
use legate::rooms::address::{Address, Named, Unclear, parse};
use legate::rooms::wake::{Listener, Response, Speech, delivery_time, last_firing, response};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const AGENTS: [&str; 3] = ["atlas", "scout", "quill"];

fn address(text: &str) -> Result<Address<&'static str>, Unclear> {
    let resolve = |name: &str| match (AGENTS.into_iter().find(|agent| *agent == name), name) {
        (Some(agent), _) => Named::Agent(agent),
        (_, "maya") => Named::Person("maya"),
        (_, "everyone") => Named::Everyone,
        (_, "twin") => Named::Several,
        _ => Named::Nobody,
    };
    parse(text, resolve, &AGENTS)
}

/// Those of one stage with `+` between them, and the stages with `>`.
fn asked(text: &str) -> String {
    let names = |stage: &Vec<(&str, String)>| stage.iter().map(|(agent, _)| *agent).collect::<Vec<_>>().join("+");
    address(text).map_or("unclear".into(), |address| address.stages.iter().map(names).collect::<Vec<_>>().join(">"))
}

fn assert_table(table: &[(&str, &str)]) {
    let wrong =
        table.iter().map(|(text, wanted)| (text, wanted, asked(text))).filter(|(_, wanted, got)| *wanted != got);
    assert_eq!(wrong.collect::<Vec<_>>(), []);
}

#[test]
fn a_name_that_is_spoken_to_is_asked() {
    assert_table(&[
        ("@atlas review this", "atlas"),
        ("The report is attached. @atlas please review it.", "atlas"),
        ("The report is attached\n@Atlas: review it", "atlas"),
        ("Hey @atlas, what's new?", "atlas"),
        ("Can @atlas look at this?", "atlas"),
        ("What do you think, @atlas?", "atlas"),
        ("@atlas can you look at this?", "atlas"),
        ("- @atlas check the tests\n- @scout check the docs", "atlas+scout"),
        ("**@atlas** review this", "atlas"),
        ("@atlas and @scout review this", "atlas+scout"),
        ("@atlas, @scout and @quill: vote", "atlas+scout+quill"),
        ("@atlas @scout review this", "atlas+scout"),
        ("@everyone report", "atlas+scout+quill"),
        ("@atlas review the work @scout has done", "atlas"),
        ("@atlas and @stranger review this", "atlas"),
        ("I don't know. @atlas isn't it late?", "atlas"),
        ("Voilà — c'est prêt. @atlas relis ça", "atlas"),
        ("@atlas attached is the report, please review it", "atlas"),
        ("@atlas re-run what failed", "atlas"),
        ("@atlas check:unused imports", "atlas"),
        ("@atlas can you review this", "atlas"),
        ("@atlas could you take a look at the logs.", "atlas"),
        ("Can you review this @atlas?", "atlas"),
        ("Please review this, @atlas.", "atlas"),
        ("Thanks @atlas, now please fix the tests", "atlas"),
        ("Sorry @atlas, try again", "atlas"),
        ("Good morning @atlas can you check the build?", "atlas"),
        ("I need @atlas to review this", "atlas"),
        ("1) @atlas draft it\n2) @scout plot it", "atlas+scout"),
        ("请看附件。@atlas 请检查", "atlas"),
        ("@atlas", "atlas"),
    ]);
}

#[test]
fn a_name_that_is_referred_to_or_quoted_is_not() {
    assert_table(&[
        ("I like the work @scout has done", ""),
        ("@scout has done it", ""),
        ("@scout finished the report", ""),
        ("@scout's report is good", ""),
        ("Ask @atlas about it", ""),
        ("Thanks, @atlas!", ""),
        ("Write \"@atlas review this\" to ask it", ""),
        ("“@atlas review this”", ""),
        ("`@atlas review this`", ""),
        ("```\n@atlas review this\n```", ""),
        ("```\n@atlas review this", ""),
        ("> @atlas review this\nI agree", ""),
        ("maya@atlas review", ""),
        ("@atlass review this", ""),
        ("@maya review this", ""),
        ("Great work, @atlas!", ""),
        ("@atlas thanks!", ""),
        ("cc: @atlas", ""),
        ("Do not run yet, @atlas.", ""),
        ("Did you ask @atlas?", ""),
        ("@atlas hasn't answered yet.", ""),
        ("@atlas and @scout are both down today.", ""),
        ("@atlas will review it tomorrow, please wait for that.", ""),
        ("@", ""),
    ]);
}

#[test]
fn then_makes_an_order_and_an_unclear_one_is_sent_back() {
    assert_table(&[
        ("@atlas draft it; then @scout check it", "atlas>scout"),
        ("@atlas draft it, then @scout check it", "atlas>scout"),
        ("First @atlas draft it. Then @scout and @quill check it. Finally @atlas mend it.", "atlas>scout+quill>atlas"),
        ("@atlas draft it and then @scout check it", "atlas>scout"),
        ("@atlas draft it, then check it", "atlas"),
        ("@scout check it after @atlas drafts it", "unclear"),
        ("@scout check it before @atlas ships it", "unclear"),
        ("Then @scout check it", "unclear"),
        ("@atlas; then @scout", "unclear"),
        ("@atlas draft it; then @maya check it", "unclear"),
        ("@atlas draft it; then @stranger check it", "unclear"),
        ("@atlas draft it. @quill plot it. Then @scout check it", "unclear"),
        ("@atlas draft it. Once it is ready, @scout publish it", "unclear"),
        ("@atlas draft it. After that, @scout check it", "unclear"),
        ("@atlas draft it. When that's done, @scout check it", "unclear"),
        ("@atlas draft it, and @scout check it afterwards", "unclear"),
        ("@atlas draft it; then @scout can check it", "unclear"),
        ("@atlas draft it and then have @scout check it", "unclear"),
        ("@twin review this", "unclear"),
    ]);
}

#[test]
fn each_step_gets_its_own_words_and_what_was_said_before_the_first() {
    let stages = address("Here is v2. @atlas draft it; then @scout check it").map(|address| address.stages);
    let step = |agent, words: &str| vec![(agent, words.to_owned())];
    assert_eq!(stages, Ok(vec![step("atlas", "Here is v2. draft it"), step("scout", "Here is v2. check it")]));
}

#[test]
fn any_mixture_of_marks_is_read_and_asks_only_agents_that_it_names() {
    let pieces = [
        "@atlas", "@scout", "@", "@maya", " ", " ", "then ", "and ", ";", ".", ",", "\n", "\"", "'", "`", "“", "’",
        ">", "é", "İ", "😀", "x", "?",
    ];
    let mut random = StdRng::seed_from_u64(10);
    for _ in 0..20_000 {
        let text: String = (0..12).map(|_| pieces[random.random_range(0..pieces.len())]).collect();
        let stages = address(&text).map(|address| address.stages).unwrap_or_default();
        assert!(stages.iter().flatten().all(|(agent, _)| text.contains(&format!("@{agent}"))), "{text:?}");
    }
}

fn second(seconds: i64) -> Timestamp {
    Timestamp::from_millis(seconds * 1000)
}

#[test]
fn who_wakes() {
    use Response::{IsAsked, Sleeps, Wakes as WakesUp};
    // Who speaks, what they say, the circumstances, and what comes of it for atlas.
    let table = [
        ("maya", "good morning", "", WakesUp),
        ("maya", "good morning", "narrowed", Sleeps),
        ("maya", "good morning", "alone", IsAsked),
        ("maya", "good morning", "alone narrowed", Sleeps),
        ("maya", "@atlas review this", "narrowed", IsAsked),
        ("maya", "@everyone report", "narrowed", IsAsked),
        ("maya", "@scout review this", "", Sleeps),
        ("maya", "@stranger review this", "alone", Sleeps),
        ("maya", "@scout review the work @atlas has done", "", WakesUp),
        ("maya", "@scout review this", "owned narrowed", WakesUp),
        ("maya", "the blue one", "asking narrowed", IsAsked),
        ("maya", "the blue one", "other-asking", Sleeps),
        ("maya", "@scout you choose", "asking replied", Sleeps),
        ("scout", "good morning", "", Sleeps),
        ("scout", "good morning", "replied", WakesUp),
        ("scout", "as @atlas said", "narrowed", WakesUp),
        ("scout", "@atlas review this", "", IsAsked),
        ("scout", "the blue one", "asking", Sleeps),
        ("scout", "good morning", "looks-each-minute", WakesUp),
        ("scout", "good morning", "looks-each-hour", Sleeps),
        ("atlas", "@atlas review this", "looks-each-minute", Sleeps),
    ];
    for (author, text, circumstances, wanted) in table {
        let is = |circumstance: &str| circumstances.split(' ').any(|word| word == circumstance);
        let look = [("looks-each-minute", 1), ("looks-each-hour", 60)].into_iter().find(|(look, _)| is(look));
        let listener = Listener {
            name: &"atlas",
            owner: is("owned").then_some(&"maya"),
            wakes: if is("narrowed") { Wakes::Mentions } else { Wakes::People },
            look: look.map(|(_, minutes)| Duration::from_mins(minutes)),
            last_woken: second(0),
        };
        let speech = Speech {
            author: &author,
            is_agents: AGENTS.contains(&author),
            address: &address(text).expect("it is clear"),
            replies_to: if is("replied") { &["atlas"] } else { &[] },
            questioner: is("asking").then_some(&"atlas").or(is("other-asking").then_some(&"scout")),
            has_one_agent: is("alone"),
        };
        assert_eq!(response(&listener, &speech, second(60)), wanted, "{author}: {text} ({circumstances})");
    }
}

#[test]
fn delivery_waits_for_the_pause_but_no_more_than_thirty_seconds() {
    for (last_sound, wanted) in [(90, 105), (100, 105), (104, 109), (125, 130), (129, 130), (500, 130)] {
        assert_eq!(delivery_time(second(100), second(last_sound), Duration::from_secs(5)), second(wanted));
    }
}

#[test]
fn a_schedule_fires_at_its_offset_into_each_period() {
    for (now, wanted) in [(3659, 60), (3660, 3660), (7259, 3660)] {
        assert_eq!(last_firing(Duration::from_hours(1), Duration::from_mins(1), second(now)), second(wanted));
    }
}
