//! What is particular to `/mcp`. `tests/sdk` has the official client.

use reqwest::Method;

use crate::support::*;

#[tokio::test]
async fn a_large_result_comes_as_links_that_can_be_read_and_passed_on() {
    let team = Team::start("").await;
    let text = "\"\u{1}é".repeat(400_000);
    let result = team.lead.tool("delegate_to_agent", json!({"agent": "acme/a", "message": text})).await;
    let (outcome, link) = (&result["structuredContent"], result["content"][1]["uri"].as_str().unwrap());
    assert!(result.to_string().len() < 1 << 20 && text.starts_with(outcome["answer"].as_str().unwrap()));
    assert_eq!((&outcome["answerIsCut"], &outcome["artifacts"][0]["link"]), (&json!(true), &json!(link)));

    let fetched: Value = team.lead.get(link).await.json().await.unwrap();
    assert_eq!(fetched["parts"], json!([{"text": text}]));
    let read = team.lead.mcp("resources/read", json!({"uri": link})).await;
    assert_eq!(serde_json::from_str::<Value>(read["contents"][0]["text"].as_str().unwrap()).unwrap(), fetched);
    team.lead
        .tool("delegate_to_agent", json!({"agent": "acme/b", "message": "read it", "files": [{"link": link}]}))
        .await;
    assert_eq!(team.worker.messages()[1].message()["parts"][1], fetched["parts"][0]);

    let stranger = team.legate.caller("acme/other", "acme/lead").await;
    assert_eq!(
        (stranger.get(link).await.status().as_u16(), stranger.with_key("").get(link).await.status().as_u16()),
        (404, 401)
    );
}

#[tokio::test]
async fn a_slow_call_is_kept_alive() {
    let team = Team::start("").await;
    let impatient = team.lead.with_client(|client| client.read_timeout(std::time::Duration::from_secs(5)));
    let (params, broker) = (json!({"agent": "acme/a", "message": "sleep 6500;late"}), impatient.broker());
    let (by_tool, by_rpc) =
        tokio::join!(impatient.tool("delegate_to_agent", params.clone()), broker.result("delegate_to_agent", params));
    assert_eq!([&by_tool["structuredContent"]["answer"], &by_rpc["answer"]], ["late"; 2]);
}

#[tokio::test]
async fn a_foreign_origin_is_refused_even_with_a_key_and_bad_arguments_are_a_tool_error() {
    let team = Team::start("").await;
    let foreign = team.lead.with_header("origin", "https://elsewhere.example");
    assert_eq!(foreign.request(Method::POST, "/mcp").body("{}").send().await.unwrap().status(), 403);
    let result =
        team.lead.tool("delegate_to_agent", json!({"agent": "acme/a", "message": "hello", "timeout": "soon"})).await;
    assert_eq!(result["isError"], true);
    assert_has!(result["content"][0]["text"], "timeout: \\\"soon\\\" is not a duration");
}

#[tokio::test]
async fn too_many_values_are_refused_and_the_commas_of_a_string_are_none() {
    let (team, commas) = (Team::start("").await, ",".repeat(200_000));
    let status_of = async |value: String| {
        let body = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"ping","params":{{"value":{value}}}}}"#);
        let request = team.lead.request(Method::POST, "/mcp").header("accept", "application/json, text/event-stream");
        request.header("content-type", "application/json").body(body).send().await.unwrap().status()
    };
    assert_eq!(status_of(json!(vec![0; 200_000]).to_string()).await, 413);
    assert_eq!(status_of(format!(r#""\"{commas}""#)).await, 200);
    assert_eq!(status_of(format!("\"a broken\nline{commas}\"")).await, 400);
}
