//! The `legate` binary, running in a folder of its own.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use super::postgres::Database;
use super::{Caller, PATIENCE, Value, eventually, free_port, until};

pub struct Legate {
    folder: TempDir,
    process: Option<Child>,
    database: Option<Database>,
    /// More lines for the `[server]` table.
    pub server: String,
    pub environment: Vec<(&'static str, String)>,
    /// A shell command that runs first in the gateway's process, such as `ulimit`.
    pub prelude: &'static str,
    pub url: String,
}

#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Legate {
    /// With no file and no process yet.
    pub fn new() -> Self {
        let (server, environment, url) = Default::default();
        Self {
            folder: TempDir::new().unwrap(),
            process: None,
            database: Database::of_suite(),
            server,
            environment,
            prelude: ":",
            url,
        }
    }

    pub async fn start(config: &str) -> Self {
        let mut legate = Self::new();
        legate.configure(config);
        legate.serve().await;
        legate
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn configure(&self, config: &str) {
        let text =
            format!("{config}\n[server]\nlisten = \"127.0.0.1:0\"\nadmin_listen = \"127.0.0.1:0\"\n{}", self.server);
        let database = self.database.as_ref().map(|database| format!("\ndatabase_url = \"{}\"\n", database.url()));
        fs::write(self.path("legate.toml"), text + &database.unwrap_or_default()).unwrap();
    }

    /// Changes the file, and waits until the gateway has taken it.
    pub async fn reconfigure(&self, config: &str) {
        let reloads = self.log().matches("reloaded").count();
        self.configure(config);
        until("the file is reloaded", async || self.log().matches("reloaded").count() > reloads).await;
    }

    /// Starts the gateway, on the port that it had before if it has run already.
    pub async fn serve(&mut self) {
        let address = self
            .url
            .split_once("//")
            .map_or_else(|| format!("127.0.0.1:{}", free_port()), |(_, address)| address.into());
        self.serve_with(&["serve", "--listen", &address]).await;
    }

    pub async fn serve_with(&mut self, arguments: &[&str]) {
        let starts = self.log().matches("listening on").count();
        self.spawn(arguments);
        self.url = eventually("the gateway listens", async || {
            assert!(self.process.as_mut().unwrap().try_wait().unwrap().is_none(), "it stopped: {}", self.log());
            Some(self.log().split("listening on ").nth(starts + 1)?.split_once(',')?.0.to_owned())
        })
        .await;
    }

    /// Both of its outputs go to [`Self::log`].
    pub fn spawn(&mut self, arguments: &[&str]) {
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        self.process = Some(self.command(arguments).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("sh");
        command
            .args(["-c", &format!("{}; exec \"$0\" \"$@\"", self.prelude), env!("CARGO_BIN_EXE_legate")])
            .args(arguments);
        command.current_dir(self.folder.path()).env_remove("LEGATE_MASTER_KEY").env_remove("LEGATE_KEY");
        command.env_remove("LEGATE_TOKEN").env_remove("LEGATE_ADMIN_URL");
        command.env("LEGATE_LOG", "legate=debug").envs(self.environment.clone()).kill_on_drop(true);
        command
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }

    pub fn pid(&self) -> i32 {
        self.process.as_ref().unwrap().id().unwrap().cast_signed()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid()), signal).unwrap();
    }

    /// No file of the gateway can be written past `size`, which fails a write as a full disk does.
    pub fn limit_files(&self, size: u64) {
        rlimit::prlimit(self.pid(), rlimit::Resource::FSIZE, Some((size, rlimit::INFINITY)), None).unwrap();
    }

    /// Returns the exit code, if it had one.
    pub async fn stop(&mut self, signal: Signal) -> Option<i32> {
        self.signal(signal);
        tokio::time::timeout(PATIENCE, self.process.take().unwrap().wait()).await.unwrap().unwrap().code()
    }

    pub async fn crash_and_restart(&mut self) {
        self.stop(Signal::SIGKILL).await;
        self.serve().await;
    }

    pub async fn run_with_input(&self, arguments: &[&str], input: &str) -> Output {
        let mut child = self
            .command(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes()).await;
        let output = tokio::time::timeout(PATIENCE, child.wait_with_output()).await.unwrap().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Output { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    /// The command's words have no spaces in them.
    pub async fn run(&self, command: &str) -> Output {
        self.run_with_input(&command.split(' ').collect::<Vec<_>>(), "").await
    }

    pub async fn ok(&self, command: &str) -> String {
        let output = self.run(command).await;
        assert_eq!(output.code, 0, "{command}: {output:?}");
        output.stdout
    }

    /// Returns what it says on standard error.
    pub async fn fails(&self, command: &str) -> String {
        let output = self.run(command).await;
        assert_eq!(output.code, 1, "{command}: {output:?}");
        output.stderr
    }

    pub async fn json(&self, command: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{command} --json")).await).unwrap()
    }

    pub async fn set_secret(&self, name: &str, input: &str) {
        assert_eq!(self.run_with_input(&["secret", "set", name], input).await.code, 0);
    }

    pub async fn key(&self, principal: &str) -> String {
        self.ok(&format!("key create {principal}")).await.strip_suffix('\n').unwrap().into()
    }

    pub async fn caller(&self, principal: &str, agent: &str) -> Caller {
        self.anonymous(agent).with_key(&self.key(principal).await)
    }

    pub fn anonymous(&self, agent: &str) -> Caller {
        Caller::new(&format!("{}/agents/{agent}/", self.url))
    }

    /// Every record, the oldest first.
    pub async fn audit(&self) -> Vec<Value> {
        self.json("audit --limit 1000000").await.as_array().unwrap().iter().rev().cloned().collect()
    }

    pub async fn outcomes(&self) -> Vec<String> {
        self.audit().await.iter().map(|run| run["outcome"].as_str().unwrap_or("open").to_owned()).collect()
    }

    pub async fn charged_calls(&self) -> u64 {
        self.json("usage").await.as_array().unwrap().iter().map(|row| row["calls"].as_u64().unwrap()).sum()
    }

    pub fn rows_in(&self, table: &str) -> i64 {
        let count = format!("SELECT count(*) FROM {table}");
        let embedded =
            || rusqlite::Connection::open(self.path("data/legate.db"))?.query_row(&count, [], |row| row.get(0));
        self.database.as_ref().map_or_else(|| embedded().unwrap(), |database| database.sql(&count).parse().unwrap())
    }

    /// Whether any file of the store holds `text`.
    pub fn has_on_disk(&self, text: &str) -> bool {
        if let Some(database) = &self.database {
            return database.holds(text);
        }
        let paths = ["data", "data/packs"].into_iter().flat_map(|folder| fs::read_dir(self.path(folder)).unwrap());
        let mut files = paths.map(|file| file.unwrap().path()).filter(|path| path.is_file());
        files.any(|file| memchr::memmem::find(&fs::read(file).unwrap(), text.as_bytes()).is_some())
    }
}

impl Drop for Legate {
    fn drop(&mut self) {
        let log = self.log();
        if std::thread::panicking() {
            eprintln!("the gateway's log ends:\n{}", &log[log.floor_char_boundary(log.len().saturating_sub(4000))..]);
        } else {
            assert!(!log.contains("panicked"), "{log}");
        }
    }
}
