//! The commands, one a file. Each has `Args` for clap and a `run` that gives the exit code.

mod acp;
mod approve;
mod cancel;
mod chat;
mod completions;
mod demo;
mod deny;
mod diff;
mod doctor;
mod eval;
mod exec;
mod files;
mod fork;
mod init;
mod login;
mod replay;
mod resume;
pub mod rewind;
mod run;
mod schema;
mod serve;
mod sessions;
mod show;
mod steer;
mod tools;
mod trust;
mod watch;
mod worker;

use crate::exit::Exit;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run one turn
    Run(run::Args),
    /// Run many turns at a terminal
    Chat(chat::Args),
    /// Repair a bundled failing test in a temporary folder, with a scripted model and no key
    Demo(demo::Args),
    /// Finish a turn that a crash, a cancel, a failure or a limit cut short
    Resume(resume::Args),
    /// Let a waiting call run, and go on
    Approve(approve::Args),
    /// Block a waiting call, and go on
    Deny(deny::Args),
    /// Show a turn's events as they happen, from any process
    Watch(watch::Args),
    /// Add a message to a running turn
    Steer(steer::Args),
    /// Stop a turn that is running or waiting
    Cancel(cancel::Args),
    /// List sessions, or delete some
    Sessions(sessions::Args),
    /// Print a session whole, with uncut results
    Show(show::Args),
    /// Branch a session
    Fork(fork::Args),
    /// Take back a session's last turn, its file changes included
    Rewind(rewind::Args),
    /// Print what a session or one turn changed, as a patch
    Diff(diff::Args),
    /// Write a session's last workspace snapshot into a new folder
    Files(files::Args),
    /// Run a session's record again offline, and name the calls that a config would decide differently
    Replay(replay::Args),
    /// Run a command in the sandbox, and exit with its code
    Exec(exec::Args),
    /// Compare configurations on the same tasks
    Eval(eval::Args),
    /// Run durable sessions, from Temporal
    Worker(worker::Args),
    /// Put the agent on HTTP, with a page where a person approves
    Serve(serve::Args),
    /// Run inside an editor, by the Agent Client Protocol
    Acp(acp::Args),
    /// List the tools, with their risk, verdict and token cost
    Tools(tools::Args),
    /// Sign in to an MCP server or a connector
    Login(login::Args),
    /// Write a hame.toml to start from
    Init(init::Args),
    /// Trust ./hame.toml as it is now
    Trust(trust::Args),
    /// Say what this machine can enforce, and how to get the rest
    Doctor(doctor::Args),
    /// Print the JSON Schema of hame.toml
    Schema,
    /// Print a shell's completion script
    Completions(completions::Args),
}

impl Command {
    pub async fn run(self) -> Exit {
        match self {
            Self::Run(args) => run::run(args).await,
            Self::Chat(args) => chat::run(args).await,
            Self::Demo(args) => demo::run(args).await,
            Self::Resume(args) => resume::run(args).await,
            Self::Approve(args) => approve::run(args).await,
            Self::Deny(args) => deny::run(args).await,
            Self::Watch(args) => watch::run(args).await,
            Self::Steer(args) => steer::run(args).await,
            Self::Cancel(args) => cancel::run(args).await,
            Self::Sessions(args) => sessions::run(args).await,
            Self::Show(args) => show::run(args).await,
            Self::Fork(args) => fork::run(args).await,
            Self::Rewind(args) => rewind::run(args).await,
            Self::Diff(args) => diff::run(args).await,
            Self::Files(args) => files::run(args).await,
            Self::Replay(args) => replay::run(args).await,
            Self::Exec(args) => exec::run(args).await,
            Self::Eval(args) => eval::run(args).await,
            Self::Worker(args) => worker::run(args).await,
            Self::Serve(args) => serve::run(args).await,
            Self::Acp(args) => acp::run(args).await,
            Self::Tools(args) => tools::run(args).await,
            Self::Login(args) => login::run(args).await,
            Self::Init(args) => init::run(args),
            Self::Trust(args) => trust::run(args),
            Self::Doctor(args) => doctor::run(args).await,
            Self::Schema => schema::run(),
            Self::Completions(args) => completions::run(args),
        }
    }
}
