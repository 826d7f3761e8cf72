//! An HTTP proxy that makes tunnels to ports on 127.0.0.1, for one user.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

pub struct Proxy {
    pub url: String,
    tunnels: Arc<Mutex<Vec<u16>>>,
    _task: AbortOnDropHandle<()>,
}

impl Proxy {
    pub async fn start(user_and_password: &'static str) -> Self {
        let (listener, tunnels) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<Mutex<_>>::default());
        let (url, log) = (format!("http://{}", listener.local_addr().unwrap()), tunnels.clone());
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(tunnel(client, user_and_password, log.clone()));
            }
        });
        Self { url, tunnels, _task: AbortOnDropHandle::new(task) }
    }

    /// Whether it has made a tunnel to the port of `url`.
    pub fn has_reached(&self, url: &str) -> bool {
        self.tunnels.lock().contains(&reqwest::Url::parse(url).unwrap().port().unwrap())
    }
}

async fn tunnel(client: TcpStream, user_and_password: &str, log: Arc<Mutex<Vec<u16>>>) -> Option<()> {
    let (mut client, mut head) = (BufReader::new(client), String::new());
    while client.read_line(&mut head).await.ok()? > "\r\n".len() {}
    let (host, port) = head.strip_prefix("CONNECT ")?.split_once(" HTTP/1.1\r\n")?.0.split_once(':')?;
    let port = port.parse().ok().filter(|_| ["127.0.0.1", "localhost"].contains(&host))?;
    if !head.contains(&format!("proxy-authorization: Basic {}\r\n", BASE64_STANDARD.encode(user_and_password))) {
        return client.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\ncontent-length: 0\r\n\r\n").await.ok();
    }
    let mut server = TcpStream::connect(("127.0.0.1", port)).await.ok()?;
    log.lock().push(port);
    client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await.ok()?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await.ok().map(drop)
}
