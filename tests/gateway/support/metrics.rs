//! What the admin listener serves with no token.

use reqwest::Method;

use super::{Caller, Legate, until};

impl Legate {
    /// The status and the text. Its `Host` is an address that the gateway does not know, as a pod's is.
    pub async fn probe(&self, path: &str) -> (u16, String) {
        let log = self.log();
        let address = log.rsplit_once("for commands on ").unwrap().1.lines().next().unwrap();
        let request = Caller::new(&format!("http://{address}/")).request(Method::GET, path);
        let response = request.header("host", "192.0.2.7:8081").send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    /// `series` is as the page has it, less `legate_`.
    pub async fn metric(&self, series: &str) -> Option<f64> {
        let (page, start) = (self.probe("/metrics").await.1, format!("legate_{series} "));
        page.lines().find_map(|line| line.strip_prefix(&start)).map(|value| value.parse().unwrap())
    }

    pub async fn until_metric(&self, series: &str, value: Option<f64>) {
        until(&format!("{series} is {value:?}"), async || self.metric(series).await == value).await;
    }
}
