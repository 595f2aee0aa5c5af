//! What hame needs of a sandbox of any kind.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::time::Duration;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{HostPrompt, shell_files};

/// A kind of sandbox, with its settings. Each session starts one of its own.
#[async_trait]
pub trait Sandbox: Send + Sync + 'static {
    /// Starts the sandbox. One that cannot meet `needs` must fail rather than run with less protection.
    async fn start(&self, needs: &Needs) -> Result<Box<dyn Workspace>, SandboxError>;

    /// Finds mistakes in its settings without starting anything. hame calls it before each new turn in this process,
    /// with only `folder` set in `needs`, so that no reply is paid for in vain.
    fn check(&self, _needs: &Needs) -> Result<(), SandboxError> {
        Ok(())
    }

    /// What hame must know before it starts.
    fn traits(&self) -> Traits {
        Traits::default()
    }

    /// The keys of a built-in sandbox, which hame checks with the rest of the agent's definition.
    #[doc(hidden)]
    fn spec(&self) -> Option<&crate::SandboxSpec> {
        None
    }
}

/// A running sandbox. Dropping it ends every process inside.
///
/// Only [`root`](Self::root) and [`exec`](Self::exec) are required. The file methods default to small `sh` scripts.
#[async_trait]
pub trait Workspace: Send + Sync + 'static {
    /// The absolute path, inside, of the folder where commands start.
    fn root(&self) -> &Path;

    /// Runs a command to its end, passing its output to `output` as it comes.
    /// Dropping the future must end the command and all that it started.
    async fn exec(
        &self,
        command: Command,
        output: &mut (dyn for<'a> FnMut(Stream, &'a [u8]) + Send),
    ) -> Result<Ending, SandboxError>;

    /// The first `limit` bytes of a regular file. A relative path starts at the root.
    async fn read(&self, path: &Path, limit: usize) -> io::Result<Vec<u8>> {
        shell_files::read(self, path, limit).await
    }

    /// Replaces or creates a regular file in one step, keeping its mode and making its folders.
    async fn write(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        shell_files::write(self, path, content).await
    }

    /// The absolute path to which `path` leads once links are followed. It need not exist.
    async fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        shell_files::resolve(self, path).await
    }

    /// What a folder holds, in no order. For anything but a folder the error is `NotADirectory`.
    async fn list(&self, folder: &Path) -> io::Result<Vec<Entry>> {
        shell_files::list(self, folder).await
    }

    /// Starts a long-lived program, such as an MCP server, with pipes for its three streams.
    async fn spawn(&self, argv: Vec<String>) -> Result<Process, SandboxError> {
        let program = argv.first().map_or("", String::as_str);
        Err(SandboxError::new(format!("this kind of sandbox cannot keep `{program}` running; run it on the host")))
    }

    /// Waits until the commands whose futures were dropped are dead, so that they change no more files. It does not
    /// wait for any other command.
    async fn settle(&self) {}

    /// What the person should be told about this sandbox, such as a protection that it lacks.
    fn notices(&self) -> Vec<String> {
        Vec::new()
    }
}

/// What hame knows of a sandbox before it starts.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Traits {
    /// The folder on this machine that holds the workspace's files. Without one there are no snapshots.
    pub folder: Option<PathBuf>,
    /// Which built-in tools the model gets.
    pub access: Access,
    /// Whether commands run with the user's own rights, which makes every write irreversible.
    pub unconfined: bool,
    /// A shell line to run once, before the first call.
    pub setup: Option<String>,
    /// How long `setup` may take. The default is 900 seconds.
    pub setup_time: Option<Duration>,
    /// Whether what `setup` does stays in the workspace, so that a session's next sandbox there need not run it again.
    pub setup_lasts: bool,
    /// Paths and globs that no tool may read, which snapshots skip too. A relative one starts at the workspace, and a
    /// glob with no `/` matches at any depth.
    pub hidden: Vec<PathBuf>,
    /// The names of the environment variables whose values must be redacted.
    pub secrets: Vec<String>,
}

/// Which built-in tools the model gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Access {
    /// The shell and the file tools.
    #[default]
    Full,
    /// The file tools.
    Files,
    /// None: the sandbox is only for the harness's own tools and hooks.
    None,
}

/// What the harness asks of a sandbox, beyond the sandbox's own settings.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Needs {
    /// The session that it serves.
    pub session: String,
    /// A folder to use in place of the configured workspace: a worker's or an eval's private copy.
    pub folder: Option<PathBuf>,
    /// Folders to show read-only at their own paths, such as skills. They win over `hidden`.
    pub readable: Vec<PathBuf>,
    /// Paths that stay read-only even inside the workspace, such as the config and privileged commands.
    pub protected: Vec<PathBuf>,
    /// Paths that stay hidden, such as hame's own state.
    pub hidden: Vec<PathBuf>,
    /// A folder under which package caches may persist between sessions.
    pub caches: Option<PathBuf>,
    /// For a tool's own sandbox: what it gets in place of the shell's network, secrets and variables.
    pub grants: Option<Grants>,
    /// Entries to add to the shell's `network`. A sandbox with `grants` ignores them.
    pub hosts: Vec<String>,
    /// Asks about a host that is not listed, which is refused otherwise. A sandbox with `grants` never asks.
    pub host_prompt: Option<HostPrompt>,
    /// Whether the workspace and the `write` folders can only be read. The private folders can still be written.
    pub read_only: bool,
}

/// What a sandbox may reach outside.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Grants {
    /// Hosts such as `example.com`, `*.github.com` or `db.example.com:8080`, or the single entry `open`.
    #[serde(deserialize_with = "crate::settings::read_network")]
    #[schemars(with = "crate::settings::Network")]
    pub network: Vec<String>,
    /// For each secret's variable, the hosts that get its value in headers. Inside, it holds a placeholder.
    pub secrets: BTreeMap<String, Vec<String>>,
    /// The variables that are passed in.
    pub env: Vec<String>,
}

/// A program to run in a sandbox.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Command {
    /// The program and its arguments. No shell reads them.
    pub argv: Vec<String>,
    /// Its whole standard input.
    pub stdin: Vec<u8>,
}

impl Command {
    /// A command with an empty standard input.
    pub fn new(argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { argv: argv.into_iter().map(Into::into).collect(), stdin: Vec::new() }
    }

    /// Sets the standard input.
    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.stdin = bytes.into();
        self
    }
}

/// A program that is running, with pipes for its streams. Take it apart by moving its fields out.
#[non_exhaustive]
pub struct Process {
    /// Its standard input. Dropping this closes it.
    pub stdin: Box<dyn AsyncWrite + Send + Unpin>,
    /// Its standard output.
    pub stdout: Box<dyn AsyncRead + Send + Unpin>,
    /// Its standard error.
    pub stderr: Box<dyn AsyncRead + Send + Unpin>,
    /// Completes when the program exits. Dropping this, polled or not, kills the program and all that it started.
    pub ending: Pin<Box<dyn Future<Output = Result<Ending, SandboxError>> + Send>>,
}

impl Process {
    /// A process made of its parts.
    pub fn new(
        stdin: impl AsyncWrite + Send + Unpin + 'static,
        stdout: impl AsyncRead + Send + Unpin + 'static,
        stderr: impl AsyncRead + Send + Unpin + 'static,
        ending: impl Future<Output = Result<Ending, SandboxError>> + Send + 'static,
    ) -> Self {
        Self { stdin: Box::new(stdin), stdout: Box::new(stdout), stderr: Box::new(stderr), ending: Box::pin(ending) }
    }
}

/// One name in a folder.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The name, without the folder.
    pub name: OsString,
    /// What it is. A link is not followed.
    pub kind: EntryKind,
}

impl Entry {
    /// An entry of this name and kind.
    pub fn new(name: impl Into<OsString>, kind: EntryKind) -> Self {
        Self { name: name.into(), kind }
    }
}

/// What a name in a folder is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    /// A regular file.
    File,
    /// A folder.
    Folder,
    /// A symbolic link.
    Link,
    /// A pipe, a socket or a device.
    Other,
}

/// Where a piece of output came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

/// How a command ended.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Ending {
    /// Its exit code, or 128 plus the signal that killed it.
    pub code: i32,
    /// What the sandbox did to it, a sentence each: a host that it refused, or a kill for memory.
    pub facts: Vec<String>,
}

impl Ending {
    /// An ending with nothing to add.
    pub fn new(code: i32) -> Self {
        Self { code, facts: Vec::new() }
    }
}

/// Why a sandbox could not start or run a command, with the remedy.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct SandboxError(String);

impl SandboxError {
    /// An error that says `message`.
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }
}
