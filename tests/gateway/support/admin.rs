//! The admin listener, as a script or a browser reaches it.

use reqwest::{Method, Response};

use super::{Caller, Legate, Value, json, message};

impl Legate {
    /// With no final slash.
    pub fn admin_origin(&self) -> String {
        format!("http://{}", std::fs::read_to_string(self.path("data/admin-address")).unwrap())
    }

    /// The admin API, with no credential yet.
    pub fn admin(&self) -> Caller {
        Caller::new(&format!("{}/rpc", self.admin_origin()))
    }

    /// The admin API with a new operator token. `arguments` are those of `operator create`.
    pub async fn operator(&self, arguments: &str) -> Caller {
        self.admin().with_key(self.ok(&format!("operator create {arguments}")).await.trim())
    }
}

impl Caller {
    pub async fn status_of(&self, method: &str) -> u16 {
        self.try_rpc(method, json!({})).await.unwrap().status().as_u16()
    }

    pub async fn post_to(&self, path: &str) -> Response {
        self.request(Method::POST, path).send().await.unwrap()
    }

    pub async fn play(&self, caller: &str, agent: &str, text: &str) -> Response {
        let call: Value =
            json!({"jsonrpc": "2.0", "id": 1, "method": "SendStreamingMessage", "params": {"message": message(text)}});
        let request = self.request(Method::POST, "/playground").header("legate-caller", caller);
        request.header("legate-agent", agent).json(&call).send().await.unwrap()
    }
}
