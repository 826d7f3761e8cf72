//! HTTP/1.1 answers as servers really frame them, from a server that writes bytes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::support::*;

const BODY: &str = r#"{"result":{"message":{"parts":[{"text":"whole"}]}}}"#;

/// An agent whose answer to a message is that message's text, written `piece` bytes at a time.
/// It closes after a text that ends with `~`. Also returns the count of its connections.
async fn parrot(piece: usize) -> (String, Arc<AtomicUsize>) {
    let (listener, connections) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<AtomicUsize>::default());
    let (url, count) = (format!("http://{}", listener.local_addr().unwrap()), connections.clone());
    tokio::spawn(async move {
        while let Ok((tcp, _)) = listener.accept().await {
            count.fetch_add(1, Ordering::SeqCst);
            tcp.set_nodelay(true).unwrap();
            tokio::spawn(converse(BufReader::new(tcp), piece));
        }
    });
    (url, connections)
}

async fn converse(mut tcp: BufReader<TcpStream>, piece: usize) -> Option<()> {
    loop {
        let (mut line, mut length) = (String::new(), 0);
        while line != "\r\n" {
            line.clear();
            tcp.read_line(&mut line).await.ok().filter(|read| *read > 0)?;
            length = line.strip_prefix("content-length: ").map_or(length, |given| given.trim().parse().unwrap());
        }
        if length > 8 << 20 {
            return tcp.write_all(b"HTTP/1.1 413 Too Large\r\ncontent-length: 0\r\n\r\n").await.ok();
        }
        let mut request = vec![0; length];
        tcp.read_exact(&mut request).await.ok()?;
        let answer = match serde_json::from_slice::<Value>(&request) {
            Ok(call) => call["params"]["message"]["parts"][0]["text"].as_str()?.to_owned(),
            Err(_) => sized("HTTP/1.1 200 OK\r\n", &card(false).to_string()),
        };
        for bytes in answer.trim_end_matches('~').as_bytes().chunks(piece) {
            tcp.write_all(bytes).await.ok()?;
            pause(0).await;
        }
        (!answer.ends_with('~')).then_some(())?;
    }
}

fn sized(head: &str, body: &str) -> String {
    format!("{head}Content-Length: {}\r\n\r\n{body}", body.len())
}

fn chunked(ending: &str) -> String {
    let (one, other) = BODY.split_at(26);
    format!(
        "HTTP/1.1 200\r\nTransfer-Encoding: Chunked\r\n\r\n1A;name=value\r\n{one}\r\n{:04x}\r\n{other}\r\n{ending}",
        other.len()
    )
}

#[tokio::test]
async fn an_answer_is_whole_however_it_is_framed_and_cut_and_only_a_clean_connection_is_used_again() {
    let answers = [
        (sized("HTTP/1.1 200 OK\r\n", BODY), true),
        (sized("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nlink: </a>\r\n\r\nHTTP/1.1 200 OK\r\n", BODY), true),
        (sized(&format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n", BODY.len()), BODY), true),
        (chunked("0\r\n\r\n"), true),
        (chunked("0\r\nx-sum: 1\r\nx-more: 2\r\n\r\n"), true),
        (chunked("0\r\n\r\n").replacen("\r\n", "\r\ncontent-length: 3\r\n", 1), false),
        (sized("HTTP/1.1 200 OK\r\nConnection: keep-alive, Close\r\n", BODY), false),
        (sized("HTTP/1.1 200 OK\r\nKeep-Alive: max=9, timeout=0\r\n", BODY), false),
        (chunked("0\r\n\n").replace("Chunked", "chunked,"), true),
        (sized("HTTP/1.0 200 OK\r\n", BODY), false),
        (format!("HTTP/1.0 200 OK\r\n\r\n{BODY}~"), false),
    ];
    for piece in [1, 7, usize::MAX] {
        let (url, connections) = parrot(piece).await;
        let (_legate, app) = front(&url, "").await;
        for (answer, keeps_alive) in &answers {
            assert_has!(app.send(answer).await, "whole");
            let before = connections.load(Ordering::SeqCst);
            assert_has!(app.send(&answers[0].0).await, "whole");
            assert_eq!(connections.load(Ordering::SeqCst) == before, *keeps_alive, "{answer}");
        }
    }
}

#[tokio::test]
async fn an_answer_with_broken_framing_fails_its_own_call_and_no_other() {
    let (url, _) = parrot(usize::MAX).await;
    let (_legate, app) = front(&url, "").await;
    let good = sized("HTTP/1.1 200 OK\r\n", BODY);
    let broken = [
        "SSH-2.0-OpenSSH\r\n".into(),
        sized("HTTP/1.1 200 OK\r\ncontent-length: 3\r\n", BODY),
        sized("HTTP/1.1 101 Switching\r\n", BODY),
        sized(&format!("HTTP/1.1 200 OK\r\nx: {}", "x".repeat(200_000)), BODY),
        good.replace("Length: ", "Length: +"),
        good.replace("Length: ", "Length: 99999999999999999999"),
        good.replace("Length: ", "Length: 1") + "~",
        chunked("~"),
        chunked("\r\n\r\n"),
        chunked("fffffffffffffffff\r\n"),
        chunked("0\r\n\r\n").replace("1A;", "19;"),
    ];
    for answer in broken {
        let response = app.send(&answer).await;
        assert!(response["error"].is_object() || state(&response["result"]["task"]) == "FAILED", "{answer:.200}");
        assert!(app.send(&good).await["result"]["message"].is_object(), "{answer:.200}");
    }
    app.send(&(good.clone() + &good.replace("whole", "stale"))).await;
    assert_has!(app.send(&good).await, "whole");
}

#[tokio::test]
async fn a_refusal_that_comes_before_the_message_has_left_is_heard_and_not_charged() {
    let (url, _) = parrot(usize::MAX).await;
    let (legate, app) = front(&url, "").await;
    assert_eq!(reason(&app.send(&"x".repeat(16 << 20)).await), "TOO_LARGE");
    assert_eq!(legate.charged_calls().await, 0);
}
