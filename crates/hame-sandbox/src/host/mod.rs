//! Runs programs with no confinement: tools, hooks and servers on the host, and the commands of [`Unconfined`].
//!
//! Each gets a process group of its own and no terminal, and does not outlive this process.
//!
//! [`Unconfined`]: crate::Unconfined

#[cfg(unix)]
mod group;

use std::ffi::OsString;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::sync::LazyLock;

#[cfg(unix)]
pub(crate) use group::Background;

use crate::running::{Running, cannot_start, program_of};
use crate::{Command, Ending, Process, SandboxError, Stream};

/// Without process groups there is nothing to keep.
#[cfg(not(unix))]
#[derive(Default)]
pub(crate) struct Background(());

/// What tools and hooks on the host left running.
static BACKGROUND: LazyLock<Background> = LazyLock::new(Background::default);

/// Runs a command to its end in `cwd`, with `env` as its whole environment. Dropping the future kills it.
pub async fn exec(
    command: Command,
    cwd: &Path,
    env: Vec<(OsString, OsString)>,
    output: &mut (dyn for<'a> FnMut(Stream, &'a [u8]) + Send),
) -> Result<Ending, SandboxError> {
    start(&command.argv, cwd, env, !command.stdin.is_empty(), Some(&BACKGROUND))?.finish(&command.stdin, output).await
}

/// Starts a long-lived program in `cwd`, with `env` as its whole environment. What it starts ends with it.
pub fn spawn(argv: Vec<String>, cwd: &Path, env: Vec<(OsString, OsString)>) -> Result<Process, SandboxError> {
    start(&argv, cwd, env, true, None).map(Running::into_process)
}

/// What the program leaves running lives as long as `background`, or is killed if there is none.
pub(crate) fn start(
    argv: &[String],
    cwd: &Path,
    env: impl IntoIterator<Item = (OsString, OsString)>,
    piped_stdin: bool,
    background: Option<&Background>,
) -> Result<Running, SandboxError> {
    let (program, arguments) = program_of(argv)?;
    if !cwd.is_dir() {
        return Err(SandboxError::new(format!("cannot start `{program}`: the folder {} is gone", cwd.display())));
    }
    // Whether a relative path is looked up before or after the change of folder differs between systems.
    let path = if program.contains('/') { std::path::absolute(cwd.join(program)).ok() } else { None };
    let mut command = tokio::process::Command::new(path.unwrap_or_else(|| program.into()));
    command.args(arguments).current_dir(cwd).env_clear().envs(env).kill_on_drop(true);
    command.stdin(if piped_stdin { Stdio::piped() } else { Stdio::null() });
    command.stdout(Stdio::piped()).stderr(Stdio::piped());

    #[cfg(unix)]
    let (mut child, lease) = group::spawn(command, background).map_err(|error| cannot_start(program, &error))?;
    #[cfg(not(unix))]
    let (mut child, _) = (command.spawn().map_err(|error| cannot_start(program, &error))?, background);

    let stdin = child.stdin.take();
    let (Some(stdout), Some(stderr)) = (child.stdout.take(), child.stderr.take()) else {
        return Err(SandboxError::new(format!("cannot read the output of `{program}`")));
    };
    // As a pair, so that the lease is dropped first and finds the program's descendants while they are still its own.
    #[cfg(unix)]
    let mut held = (lease, child);
    #[cfg(not(unix))]
    let mut held = ((), child);
    let ending = Box::pin(async move {
        let status = held.1.wait().await.map_err(|error| SandboxError::new(format!("lost a command: {error}")))?;
        #[cfg(unix)]
        held.0.exited();
        drop(held);
        Ok(Ending::new(code(status)))
    });
    Ok(Running { stdin, stdout, stderr, ending })
}

fn code(status: ExitStatus) -> i32 {
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        return 128 + signal;
    }
    status.code().unwrap_or(1)
}
