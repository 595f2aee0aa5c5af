//! The `hame` command, as a library so that the Python package can carry it too.
//!
//! Internal to hame. Rely on the command line instead; this crate's interface changes without notice.

mod acp;
mod added_servers;
mod approvals;
mod chat;
mod commands;
mod eval;
mod exit;
mod figures;
mod opening;
mod pages;
mod piped;
mod session;
mod setup;
mod signals;
mod terminal;
mod turn;
mod watcher;

use std::ffi::OsString;

use clap::Parser;

use exit::{Exit, Failure};
use terminal::streams;

/// An agent harness: it decides whether a model's call runs, runs it in a sandbox and records it.
#[derive(Parser)]
#[command(name = "hame", bin_name = "hame", version, after_help = EXIT_CODES)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

const EXIT_CODES: &str = "New here? `hame demo` needs no key.\n\
    Exit codes: 0 completed, 1 failed, 2 bad usage or config, 3 waiting for approval, 4 a limit reached, 130 cancelled.";

/// Runs the command line `arguments`, whose first is the program's name, and gives the exit code.
pub fn main(arguments: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> i32 {
    match Cli::try_parse_from(arguments) {
        Ok(cli) => run(cli.command).unwrap_or_else(|failure| {
            streams::tell_error(&failure.message);
            failure.code
        }),
        Err(usage) => {
            let _ = usage.print();
            usage.exit_code()
        }
    }
}

fn run(command: commands::Command) -> Exit {
    let is_service = matches!(command, commands::Command::Worker(_) | commands::Command::Serve(_));
    hame::telemetry::log_to_stderr(is_service)?;
    // One turn is mostly waiting, so more threads would only slow the start. A service runs many.
    let runtime = match is_service {
        true => tokio::runtime::Builder::new_multi_thread().enable_all().build(),
        false => tokio::runtime::Builder::new_current_thread().enable_all().build(),
    };
    let runtime = runtime.map_err(|error| Failure::failed(format!("cannot start: {error}")))?;
    let exit = runtime.block_on(command.run());
    // A thread may be blocked on the terminal, and would hold up an ordinary shutdown for ever.
    runtime.shutdown_background();
    exit
}
