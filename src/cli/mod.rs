//! The `legate` command.

mod arguments;
mod billing;
mod call;
mod connect;
mod credentials;
mod demo;
mod doctor;
mod explain;
mod files;
mod inbox;
mod logging;
mod migrate;
mod operators;
mod output;
mod records;
mod room;
mod serve;
mod trace;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use clap_complete::Shell;
use tracing::Level;

use self::arguments::{Arguments, Command, Options};
use self::logging::LogFormat;

pub fn main() -> ExitCode {
    let Arguments { options, command } = Arguments::parse();
    let (format, level) = match &command {
        Command::Serve(arguments) => (arguments.log_format, Level::INFO),
        _ => (LogFormat::Text, Level::ERROR),
    };
    logging::start(format, level);
    match runtime().map_err(Into::into).and_then(|runtime| runtime.block_on(run(command, &options))) {
        Ok(code) => code,
        // The reader, such as `head`, has all that it wanted.
        Err(error)
            if error.downcast_ref::<std::io::Error>().is_some_and(|cause| cause.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) if format == LogFormat::Json => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
        Err(error) => {
            output::note(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    // On one core, a scheduler that shares work between threads only costs.
    let mut builder = match std::thread::available_parallelism().map_or(1, usize::from) {
        1 => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    builder.enable_all().build()
}

async fn run(command: Command, options: &Options) -> Result<ExitCode> {
    match command {
        Command::Call(arguments) => return call::run(arguments, options).await,
        Command::Explain { caller, agent, requester } => return explain::run(caller, agent, requester, options).await,
        Command::Doctor { target, probe } => return doctor::run(&target, probe, options).await,
        Command::Demo { listen } => demo::run(listen).await,
        Command::Serve(arguments) => serve::run(arguments, options).await,
        Command::Completions { shell } => completions(shell),
        Command::Init => files::init(options),
        Command::Check => files::check(options),
        Command::Console => operators::console(options).await,
        Command::Operator(command) => operators::run(command, options).await,
        Command::Key(command) => credentials::key(command, options).await,
        Command::Secret(command) => credentials::secret(command, options).await,
        Command::SigningKey(command) => credentials::signing_key(command, options).await,
        Command::Tasks(arguments) => records::tasks(arguments, options).await,
        Command::Inbox { action } => inbox::run(action, options).await,
        Command::Room(arguments) => room::run(arguments, options).await,
        Command::Trace { task_id } => trace::run(task_id, options).await,
        Command::Audit(arguments) => records::audit(arguments, options).await,
        Command::Billing(command) => return billing::run(command, options).await,
        Command::Push(command) => records::push(command, options).await,
        Command::MigrateStore => migrate::run(options).await,
        Command::Backup { path } => records::backup(&path, options).await,
    }?;
    Ok(ExitCode::SUCCESS)
}

fn completions(shell: Shell) -> Result<()> {
    // The generator would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "legate", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}
