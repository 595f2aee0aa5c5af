//! The sandbox that confines nothing.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use async_trait::async_trait;

use crate::host::{self, Background};
use crate::outside::Variables;
use crate::running::{Output, Running};
use crate::settings::{SandboxKind, Settings, builder_methods, with_environment};
use crate::{
    Command, Ending, Entry, EntryKind, Needs, Process, Sandbox, SandboxError, Traits, Workspace, files, hosts,
};

/// What ordinary programs need in order to find their tools, their files and the network.
const INHERITED: &str = "PATH HOME SHELL TMPDIR TEMP SYSTEMROOT USERPROFILE CARGO_HOME RUSTUP_HOME PYENV_ROOT NVM_DIR \
    JAVA_HOME GOROOT GOPATH VIRTUAL_ENV SSL_CERT_FILE SSL_CERT_DIR CURL_CA_BUNDLE REQUESTS_CA_BUNDLE GIT_SSL_CAINFO \
    NODE_EXTRA_CA_CERTS PIP_CERT HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy https_proxy no_proxy";

/// Runs commands in a folder with all of the user's own rights. Every write then counts as irreversible.
///
/// Only the environment is kept clean. Asking for anything else, such as `hide` or a list of hosts, is an error.
#[derive(Clone, Debug)]
pub struct Unconfined {
    settings: Settings,
}

impl Unconfined {
    /// Works in the folder `workspace`.
    pub fn new(workspace: impl Into<PathBuf>) -> Self {
        Settings::new(workspace.into()).into()
    }

    builder_methods!();
}

with_environment!(Unconfined);

impl From<Settings> for Unconfined {
    fn from(settings: Settings) -> Self {
        Self { settings: Settings { kind: SandboxKind::Unconfined, ..settings } }
    }
}

#[async_trait]
impl Sandbox for Unconfined {
    async fn start(&self, needs: &Needs) -> Result<Box<dyn Workspace>, SandboxError> {
        let (settings, outside) = (&self.settings, self.settings.outside());
        let grants = settings.grants(needs)?;
        let unenforceable = [
            ("hide", !settings.hide.is_empty()),
            ("network", !grants.network.is_empty() && !grants.network.iter().any(|entry| entry == hosts::OPEN)),
            ("secrets", !grants.secrets.is_empty()),
            ("memory_mb", settings.memory_mb.is_some()),
            ("processes", settings.processes.is_some()),
        ];
        if let Some((key, _)) = unenforceable.iter().find(|(_, asked)| *asked) {
            return Err(SandboxError::new(format!(
                "an unconfined sandbox cannot enforce `{key}`; remove it, or use kind = \"local\""
            )));
        }
        if needs.read_only {
            return Err(SandboxError::new("an unconfined sandbox cannot be read-only; use kind = \"local\""));
        }
        let mut variables = outside.basics();
        variables.extend(outside.pick(INHERITED.split(' ')));
        variables.extend(outside.pick(&grants.env));
        Ok(Box::new(Folder { root: settings.root(needs, &outside)?, variables, background: Background::default() }))
    }

    fn check(&self, needs: &Needs) -> Result<(), SandboxError> {
        self.settings.check(needs)
    }

    fn spec(&self) -> Option<&Settings> {
        Some(&self.settings)
    }

    fn traits(&self) -> Traits {
        Traits { unconfined: true, ..self.settings.traits() }
    }
}

struct Folder {
    root: PathBuf,
    variables: Variables,
    background: Background,
}

impl Folder {
    fn start(&self, argv: &[String], piped_stdin: bool) -> Result<Running, SandboxError> {
        host::start(argv, &self.root, self.variables.clone(), piped_stdin, Some(&self.background))
    }
}

#[async_trait]
impl Workspace for Folder {
    fn root(&self) -> &Path {
        &self.root
    }

    async fn exec(&self, command: Command, output: Output<'_>) -> Result<Ending, SandboxError> {
        self.start(&command.argv, !command.stdin.is_empty())?.finish(&command.stdin, output).await
    }

    async fn spawn(&self, argv: Vec<String>) -> Result<Process, SandboxError> {
        self.start(&argv, true).map(Running::into_process)
    }

    async fn read(&self, path: &Path, limit: usize) -> io::Result<Vec<u8>> {
        let path = self.root.join(path);
        // Opening a pipe would wait for a writer.
        files::require_regular(&fs::metadata(&path)?)?;
        read_file(File::open(path)?, limit).await
    }

    async fn write(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        let (path, content) = (self.root.join(path), content.to_vec());
        tokio::task::spawn_blocking(move || files::replace(&path, &content)).await?
    }

    async fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        files::resolve(&self.root.join(path), |_| {})
    }

    async fn list(&self, folder: &Path) -> io::Result<Vec<Entry>> {
        tokio::task::consume_budget().await;
        let entries = fs::read_dir(self.root.join(folder))?.map(|entry| {
            let entry = entry?;
            let kind = match entry.file_type()? {
                kind if kind.is_file() => EntryKind::File,
                kind if kind.is_dir() => EntryKind::Folder,
                kind if kind.is_symlink() => EntryKind::Link,
                _ => EntryKind::Other,
            };
            Ok(Entry::new(entry.file_name(), kind))
        });
        entries.collect()
    }
}

/// The first `limit` bytes of an open regular file.
pub(crate) async fn read_file(file: File, limit: usize) -> io::Result<Vec<u8>> {
    /// Below this, handing the work to another thread takes longer than doing it, and a search reads many files.
    const SMALL: u64 = 256 * 1024;
    let metadata = file.metadata()?;
    files::require_regular(&metadata)?;
    let size = metadata.len().min(limit as u64);
    let read = move || {
        let mut content = Vec::new();
        content.try_reserve_exact(size as usize + 1)?;
        file.take(limit as u64).read_to_end(&mut content).map(|_| content)
    };
    if size > SMALL {
        return tokio::task::spawn_blocking(read).await?;
    }
    tokio::task::consume_budget().await;
    read()
}
