//! `hame exec`: runs one command in the sandbox that the model would get.

use std::io::{self, Read, Write};
use std::time::Duration;

use clap::ValueHint;
use hame::sandbox::Process;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::exit::{self, Exit, Failure};
use crate::setup::ConfigArgs;
use crate::signals::Signals;
use crate::terminal::streams::tell_note;

/// As a shell exits for a command that it cannot start.
const NOT_STARTED: i32 = 127;
const CHUNK: usize = 64 * 1024;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArgs,
    /// The program and its arguments. It starts where the model's commands would, and `setup` does not run
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<String>,
}

pub async fn run(args: Args) -> Exit {
    let mut signals = Signals::catch()?;
    tokio::select! {
        exit = exec(args) => exit,
        _ = signals.next() => Ok(exit::CANCELLED),
    }
}

async fn exec(args: Args) -> Exit {
    let config = args.config.load()?;
    if config.workspace()?.is_none() {
        return Err(Failure::usage("the config has no [sandbox] table; add one, even if it is empty"));
    }
    let workspace = config.agent()?.start_sandbox().await?;
    workspace.notices().iter().for_each(|notice| tell_note(notice));
    let not_started = |error: hame::sandbox::SandboxError| Failure { code: NOT_STARTED, message: error.to_string() };
    let mut command = args.command;
    if let Some(folder) = config.start_folder() {
        let start = ["sh", "-c", r#"cd "./$0" && exec "$@""#, &folder.to_string_lossy()].map(String::from);
        command.splice(..0, start);
    }
    let Process { stdin, stdout, stderr, ending, .. } = workspace.spawn(command).await.map_err(not_started)?;

    tokio::spawn(feed(stdin));
    let passing = tokio::spawn(async { tokio::join!(pass(stdout, io::stdout()), pass(stderr, io::stderr())) });
    let ending = ending.await.map_err(not_started)?;
    // This ends whatever still holds the pipes, unless it has slipped out of an unconfined sandbox.
    drop(workspace);
    let _ = tokio::time::timeout(Duration::from_secs(1), passing).await;
    ending.facts.iter().for_each(|fact| tell_note(fact));
    Ok(ending.code)
}

/// The command gets a pipe, never the terminal itself.
async fn feed(mut command: impl AsyncWrite + Unpin) {
    let (sender, mut pieces) = tokio::sync::mpsc::channel(1);
    std::thread::spawn(move || {
        let mut buffer = vec![0; CHUNK];
        while let Ok(count @ 1..) = io::stdin().read(&mut buffer)
            && sender.blocking_send(buffer[..count].to_vec()).is_ok()
        {}
    });
    while let Some(piece) = pieces.recv().await
        && command.write_all(&piece).await.is_ok()
    {}
}

/// Stops when the reader has gone, so that the command gets its SIGPIPE.
async fn pass(mut from: impl AsyncRead + Unpin, mut to: impl Write) {
    let mut buffer = Vec::with_capacity(CHUNK);
    while let Ok(1..) = from.read_buf(&mut buffer).await
        && to.write_all(&buffer).and_then(|()| to.flush()).is_ok()
    {
        buffer.clear();
    }
}
