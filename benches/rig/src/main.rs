//! The two ends of the benchmark: near-free A2A agents, and load generators that check every answer.

mod agent;
mod client;
mod load;
mod old_agent;
mod plan;
mod relay;
mod server;
mod tally;
mod webhook;

type Error = Box<dyn std::error::Error + Send + Sync>;

const USAGE: &str = "usage: rig agent PORT
       rig old-agent PORT
       rig relay PORT NEXT_URL
       rig webhook PORT EXPECTED_FILE
       rig load URL KEY WORKLOAD CONNECTIONS SECONDS
       rig plan < PLAN.json";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["agent", port] => agent::serve(port.parse()?).await,
        ["old-agent", port] => old_agent::serve(port.parse()?).await,
        ["relay", port, next] => relay::serve(port.parse()?, next.parse()?).await,
        ["webhook", port, expected] => webhook::serve(port.parse()?, &std::fs::read(expected)?).await,
        ["load", url, key, workload, connections, seconds] => {
            load::run(url, key, workload, connections.parse()?, seconds.parse()?).await
        }
        ["plan"] => plan::run(serde_json::from_str(&std::io::read_to_string(std::io::stdin())?)?).await,
        _ => {
            eprintln!("{USAGE}");
            std::process::exit(2);
        }
    }
}
