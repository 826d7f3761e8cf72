//! The page that a notice links to.

use crate::support::*;

async fn submit(page: &Caller, form: &str) -> (u16, String) {
    let response = page.with_header("origin", "null").post(form.to_owned()).await;
    (response.status().as_u16(), response.text().await.unwrap())
}

#[tokio::test]
async fn the_link_alone_reads_answers_and_releases() {
    let chat = Chat::start("slack").await;
    let desk = Desk::with_chats(&[(&chat, "")]).await;
    let task = desk.leave("human <script>alert(1)</script>").await;
    let page = Caller::new(&chat.post_with("alert").await.link());
    let response = page.get("").await;
    assert_has!(response.headers()["content-security-policy"].to_str().unwrap(), "default-src 'none'");
    assert_eq!(response.headers()["referrer-policy"], "no-referrer");
    let html = response.text().await.unwrap();
    assert!(html.contains("alert(1)") && !html.contains("<script"), "{html}");

    assert_eq!(submit(&page, "form=1&text=+").await.0, 400);
    let (status, html) = submit(&page, &format!("form=1&text={}", "long".repeat(20_000))).await;
    assert!(status == 413 && html.contains("64 KiB") && html.contains("longlong"));
    assert_eq!(submit(&page, "form=1&text=Gr%C3%BC%C3%9Fe%0D%0ASam").await.0, 200);
    assert_eq!(desk.answer_to(&task).await, "Grüße\nSam");
    chat.post_with("Grüße").await;

    let next = desk.leave("more").await;
    assert_eq!(submit(&page, "form=1&text=Gr%C3%BC%C3%9Fe%0D%0ASam").await.0, 200);
    assert_has!(submit(&page, "form=2&text=calm&release=yes").await.1, "back with its agent");
    desk.app.wait_for(&next, "REJECTED").await;
    let (status, html) = submit(&page, "form=3&text=my+long+draft").await;
    assert!(status == 410 && html.contains("my long draft") && !html.contains("alert(1)"));
    desk.say("thanks").await;
    assert_eq!(handback_told(&desk.front)["context"], "calm");
}

#[tokio::test]
async fn a_link_that_is_changed_or_old_shows_nothing() {
    let chat = Chat::start("slack").await;
    let desk = Desk::with_chats(&[(&chat, "")]).await;
    desk.hand_off(json!({"channel": "slack", "reason": "secret matter", "timeout": "4s"})).await;
    let link = chat.post_with("secret matter").await.link();
    let status = async |link: &str| Caller::new(link).get("").await.status();
    assert_eq!(status(&link).await, 200);
    let (named, tag) = link.rsplit_once('.').unwrap();
    for changed in [format!("{named}0.{tag}"), format!("{named}.{}", "0".repeat(32)), named.into(), format!("{link}.x")]
    {
        assert_eq!(status(&changed).await, 410, "{changed}");
    }
    while status(&link).await == 200 {
        desk.leave("still here").await;
        pause(500).await;
    }
    assert_eq!((desk.inbox().await.len(), status(&chat.posts().pop().unwrap().link()).await.as_u16()), (1, 200));
}
