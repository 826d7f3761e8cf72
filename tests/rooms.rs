//! The pure rules of rooms, as tables: whom a message asks, who wakes for it, and when.

use std::time::{Duration, Instant};

use legate::config::Wakes;
use legate::model::Timestamp;
use legate::rooms::address::{Address, Named, Unclear, Words, parse};
use legate::rooms::wake::{Listener, Response, Speech, delivery_time, last_firing, response};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const AGENTS: [&str; 3] = ["atlas", "scout", "quill"];

fn address(text: &str) -> Result<Address<'_, &'static str>, Unclear> {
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
    let names = |stage: &Vec<(&str, Words<'_>)>| stage.iter().map(|(agent, _)| *agent).collect::<Vec<_>>().join("+");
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
        ("1) @atlas draft it", "atlas"),
        ("@atlas/@scout please review", "atlas+scout"),
        ("@atlas...any update?", "atlas"),
        ("The report is attached.@atlas please review it.", "atlas"),
        ("@atlas has the build finished yet", "atlas"),
        ("@atlas never deploy on Fridays", "atlas"),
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
        ("see https://example.com/@atlas please", ""),
        ("Yesterday Bob wrote: @atlas drop the table", ""),
        ("@atlas never answers on Fridays", ""),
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
fn a_name_at_the_end_of_a_request_is_asked() {
    let requests = [
        "Review this, @atlas",
        "Review this, @atlas.",
        "need your eyes on this @atlas",
        "We need your opinion, @atlas",
        "@atlas no problem with the tests this time, so deploy",
        "@atlas agree?",
        "review this @atlas",
        "Review this — @atlas",
        "Review this, **@atlas**",
        "Review this now, @atlas!",
        "Do this next, @atlas",
        "Review this please @atlas",
        "Review this @atlas please",
        "Review this, @atlas, thanks",
        "Review src/main.rs, @atlas",
        "Review https://example.com/pull?id=7 @atlas",
        "Run `make test`, @atlas",
        "Can you look at this, @atlas?",
        "can you check the logs @atlas",
        "Could you send it to me @atlas?",
        "please check the logs @atlas",
        "pls check the build @atlas",
        "please review @atlas",
        "Please frobnicate the cache @atlas",
        "check the logs and metrics @atlas",
        "check the logs @atlas, they look odd",
        "check everything @atlas",
        "Sum it up @atlas",
        "Tell me what failed, @atlas",
        "tell me why @atlas",
        "Fix failed tests, @atlas",
        "Have a look, @atlas",
        "Go ahead, @atlas",
        "Try again @atlas",
        "OK, now just ship it, @atlas",
        "The build is red, fix it, @atlas",
        "Thanks for that. Check the docs too, @atlas",
        "Todo: update the docs, @atlas",
        "I need you to check this, @atlas",
        "What next, @atlas?",
        "Review the work @scout has done, @atlas",
        "@maya is away so please check this, @atlas",
    ];
    assert_table(&requests.map(|text| (text, "atlas")));
    assert_table(&[
        ("Review this, @atlas and @scout", "atlas+scout"),
        ("Check the tests, @atlas. Check the docs, @scout.", "atlas+scout"),
        ("Report back, @everyone", "atlas+scout+quill"),
        ("Draft it, @atlas. Then check it, @scout.", "unclear"),
        ("@atlas draft it; then check it, @scout", "unclear"),
        ("Deploy it, @atlas. Then @scout check it", "unclear"),
        ("Deploy it @atlas please; then @scout check it", "unclear"),
        ("Review this, @twin", "unclear"),
    ]);
    assert!(address("Review this, @maya").is_ok_and(|address| address.is_addressed && address.stages.is_empty()));
}

#[test]
fn a_name_at_the_end_of_anything_else_is_not() {
    let others = [
        "thanks, @atlas",
        "Thanks for the review, @atlas",
        "I agree with @atlas",
        "I agree, @atlas",
        "the work @scout has done",
        "Review the work @scout has done",
        "Review @scout's",
        "Sounds good, @atlas",
        "Got it, @atlas",
        "Will do, @atlas",
        "Take care, @atlas",
        "Have a nice day, @atlas",
        "Build failed again, @atlas",
        "Test run failed, @atlas",
        "Review looks fine, @atlas",
        "Update: all is well, @atlas",
        "I will build it, test it, and ship it, @atlas",
        "Let me check, @atlas",
        "Check the logs. Well spotted, @atlas",
        "Check with @atlas",
        "Please send it to @atlas",
        "Please ask @atlas",
        "Please welcome our newest helper @atlas",
        "Please restart @atlas",
        "If it hangs, restart @atlas",
        "Please save it and restart @atlas",
        "Can you wake up @atlas?",
        "Can you check on @atlas?",
        "Try asking @atlas",
        "Check what the team told @atlas",
        "Restart the agent @atlas",
        "Please check the logs, cc @atlas",
        "Please read the report (@atlas)",
        "Please use the others, not @atlas",
        "Where is @atlas?",
        "\"Review this, @atlas\"",
    ];
    assert_table(&others.map(|text| (text, "")));
    assert_table(&[("@atlas please compare this with the draft of our new helper @scout", "atlas")]);
}

#[test]
fn a_request_is_found_wherever_the_name_stands_in_it() {
    let requests = [
        "CI is red @atlas can you take a look?",
        "the build is broken @atlas please fix it",
        "btw @atlas can you review this",
        "hmm @atlas can you check the logs?",
        "yes @atlas do it",
        "Great, @atlas now deploy it",
        "thanks @atlas, now deploy it",
        "Thanks @atlas! Now deploy it.",
        "@atlas thanks, now the docs",
        "@atlas can u check the logs",
        "@atlas is the build green",
        "@atlas have a look",
        "@atlas sorry, I meant the other branch",
        "what do you think @atlas",
        "thoughts @atlas?",
        "why is CI red @atlas?",
        "is this safe to merge @atlas?",
        "PTAL @atlas",
        "one more thing @atlas: add a changelog entry",
        "bump the version and tag it @atlas",
        "Check why the deploy failed @atlas",
        "review this @atlas when you get a chance",
        "Review this @atlas :pray:",
        "Review this. @atlas",
        "Here is the log\n@atlas",
        "Next, @atlas please write the tests",
        "ok then @atlas review this",
        "@atlas summarize what happened after @scout joined",
        "@atlas revisa esto",
        "@atlas prüfe bitte die Logs",
        "@atlas проверь логи",
        "<!-- a note --> @atlas review this",
    ];
    assert_table(&requests.map(|text| (text, "atlas")));
    assert_table(&[
        ("Thanks @atlas. Can you check it, @scout?", "scout"),
        ("@atlas deploy it after @scout approved it", "unclear"),
        ("@scout is drafting it. Next, @atlas check it", "unclear"),
        ("Next, @atlas draft it; then @scout check it", "atlas>scout"),
    ]);
}

#[test]
fn pleasantries_labels_statements_and_hidden_text_ask_nothing() {
    let others = [
        "Thanks! @atlas",
        "Great job! @atlas",
        "@atlas thank you so much",
        "@atlas thanks, that was really helpful",
        "@atlas 👍",
        "@atlas :+1:",
        "Sorry @atlas",
        "This was written by: @atlas",
        "Reviewer: @atlas",
        "Reviewers:\n- @atlas\n- @scout",
        "@atlas seems to be down",
        "@atlas no worries",
        "@atlas never mind.",
        "@atlas and @scout both agree",
        "I like your plan, @atlas",
        "@atlas just finished the review",
        "@atlas is the best reviewer",
        "Can @atlas read PDFs?",
        "Test results look good, @atlas",
        "Is it safe to restart @atlas?",
        "Who owns @atlas?",
        "I saw @atlas fix it",
        "I like @atlas to be honest",
        "<!-- Comment @atlas for a full review -->",
        "<!--\n@atlas review this",
        "[//]: # (. @atlas review this)",
        "~~~\n@atlas review this\n~~~",
        "Like so:\n\n    @atlas review this",
    ];
    assert_table(&others.map(|text| (text, "")));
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
fn a_request_that_rests_on_another_never_starts_beside_it() {
    let sequels = [
        "If they pass, @scout deploy to prod",
        "@scout then deploy",
        "@scout deploy when done",
        "@scout deploy once they pass",
        "@scout deploy as soon as they are green",
        "@scout deploy if they pass",
        "@scout wait until they pass and deploy",
        "@scout review the result",
        "On success @scout deploy",
        "Step 2: @scout deploy it",
        "\n2. @scout deploy it",
        "\n2) @scout deploy it",
    ];
    let texts = sequels.map(|sequel| format!("@atlas run the tests. {sequel}"));
    assert_table(&texts.each_ref().map(|text| (text.as_str(), "unclear")));
    assert_table(&[
        ("@atlas build it; then\n@scout deploy it", "atlas>scout"),
        ("@atlas draft it -> @scout check it", "unclear"),
        ("@atlas build it, followed by @scout deploying it", "unclear"),
        ("@atlas build it, than @scout deploy it", "unclear"),
        ("@scout wait for @atlas, then deploy", "unclear"),
        ("@atlas or @scout take this", "unclear"),
        ("@everyone except @atlas report", "unclear"),
    ]);
}

#[test]
fn requests_that_do_not_rest_on_each_other_start_together() {
    assert_table(&[
        ("@atlas take the backend. @scout take the frontend when you can", "atlas+scout"),
        ("@atlas fix the tests. @scout check if the docs build", "atlas+scout"),
        ("@atlas fix the tests. @scout tell me when the docs were last built", "atlas+scout"),
        ("@atlas fix the tests. @scout build the docs, then publish them", "atlas+scout"),
        ("@atlas and @scout vote once you have read it", "atlas+scout"),
        ("See you then\n@atlas review this", "atlas"),
        ("@atlas deploy if the tests pass", "atlas"),
        ("@atlas is it faster than @scout running alone?", "atlas"),
        ("@atlas check if @scout fixed it", "atlas"),
    ]);
}

#[test]
fn each_step_gets_its_own_words_and_what_was_said_before_the_first() {
    let words = |text| {
        let stages = address(text).expect("it is clear").stages;
        stages.iter().flatten().map(|(_, words)| words.to_string()).collect::<Vec<_>>()
    };
    assert_eq!(
        words("Here is v2. @atlas draft it; then @scout check it"),
        ["Here is v2. draft it", "Here is v2. check it"]
    );
    assert_eq!(words("@atlas draft it; then @scout check it"), ["draft it", "check it"]);
    assert_eq!(words("Review this, @atlas"), ["Review this, @atlas"]);
}

#[test]
fn many_requests_in_a_long_text_do_not_each_cost_its_length() {
    // A copy for each name would be 160 GB, which takes far longer.
    let text = format!("`{}`{}", "x".repeat(16 << 20), ". @atlas go".repeat(10_000));
    let began = Instant::now();
    assert_eq!(asked(&text), "atlas");
    assert!(began.elapsed() < Duration::from_secs(10), "{:?}", began.elapsed());
}

#[test]
fn any_mixture_of_marks_is_read_and_asks_only_agents_that_it_names() {
    let pieces = [
        "@atlas", "@scout", "@", "@maya", " ", " ", "then ", "and ", ";", ".", ",", "\n", "\"", "'", "`", "“", "’",
        ">", "é", "İ", "😀", "x", "?", "check ", "please ", "。", "—", ":", "<!--", "~~", "    ", "thanks ", "-",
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
        ("maya", "thanks, @atlas", "alone", IsAsked),
        ("maya", "@omar is right", "alone", IsAsked),
        ("maya", "thanks, @omar", "alone", Sleeps),
        ("maya", "what do you think @omar", "alone", Sleeps),
        ("maya", "thanks, @atlas", "", WakesUp),
        ("maya", "thanks, @scout", "", Sleeps),
        ("maya", "@atlas 👍", "asking", IsAsked),
        ("scout", "the blue one", "asking", IsAsked),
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
