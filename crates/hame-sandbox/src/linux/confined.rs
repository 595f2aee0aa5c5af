//! A running sandbox that the helper serves.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, ResolveFlags, openat2, statat};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::task::AbortHandle;

use super::channel::outcome;
use super::container::Container;
use super::link::{Busy, Link};
use super::namespaces::cover_steps;
use super::patrol::Patrol;
use super::wire::{MOST_BYTES, Message, request};
use crate::policy::{Guard, Scope};
use crate::refusals::Explainer;
use crate::running::{Output, Running, cannot_start, program_of};
use crate::unconfined::read_file;
use crate::{Command, Ending, Entry, EntryKind, Process, SandboxError, Workspace};

/// What can be done about a cover that is due.
pub(super) enum Mounts {
    /// The keeper makes it.
    Keeper,
    /// Only a new container can have it.
    Restart(Box<Container>),
    /// Nothing, since there are no mounts.
    None,
}

pub(super) struct Confined {
    root: PathBuf,
    guard: Arc<Guard>,
    link: Arc<Mutex<Arc<Link>>>,
    patrol: Arc<Patrol>,
    patrolling: AbortHandle,
    mounts: Mounts,
    explainer: Arc<Explainer>,
    /// Held while covers are being made, so that nobody goes ahead without them.
    covering: tokio::sync::Mutex<()>,
    next_look_for_reads: Mutex<Instant>,
    notices: Vec<String>,
}

impl Confined {
    pub fn new(
        link: Link,
        guard: Guard,
        mounts: Mounts,
        explainer: Arc<Explainer>,
        notices: impl IntoIterator<Item = String>,
    ) -> Self {
        let (link, guard) = (Arc::new(Mutex::new(Arc::new(link))), Arc::new(guard));
        if !matches!(mounts, Mounts::None) {
            guard.rely_on_covers();
        }
        let notices = notices.into_iter().chain(guard.notice()).collect();
        let patrol = Patrol::new(guard.clone(), link.clone());
        Self {
            root: guard.root().to_owned(),
            patrolling: tokio::spawn(patrol.clone().run()).abort_handle(),
            patrol,
            guard,
            link,
            mounts,
            explainer,
            covering: tokio::sync::Mutex::default(),
            next_look_for_reads: Mutex::new(Instant::now()),
            notices,
        }
    }

    fn link(&self) -> Arc<Link> {
        self.link.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The link, once everything in `scope` is covered.
    async fn covered(&self, scope: Scope) -> io::Result<Arc<Link>> {
        let _turn = self.covering.lock().await;
        if scope == Scope::All {
            self.patrol.look().await;
        }
        let due = self.guard.inspect(scope);
        match &self.mounts {
            _ if due.covers.is_empty() => {}
            Mounts::Keeper => self.link().cover(&cover_steps(&due.covers)).await?,
            Mounts::Restart(container) => {
                self.link().close();
                let link = container.restart(&self.guard).await.map_err(io::Error::other)?;
                *self.link.lock().unwrap_or_else(PoisonError::into_inner) = Arc::new(link);
            }
            Mounts::None => {}
        }
        self.guard.covered(due);
        Ok(self.link())
    }

    async fn start(&self, argv: &[String], piped_stdin: bool) -> Result<Running, SandboxError> {
        let program = program_of(argv)?.0.clone();
        let started = async {
            let link = self.covered(Scope::All).await?;
            link.proxy.begin_command();
            let ((stdout, stdout_end), (stderr, stderr_end)) = (io::pipe()?, io::pipe()?);
            let (stdin_end, stdin) = piped_stdin.then(io::pipe).transpose()?.unzip();
            let mut ends = vec![stdout_end.as_fd(), stderr_end.as_fd()];
            ends.extend(stdin_end.as_ref().map(AsFd::as_fd));
            let (watch, facts) = (self.guard.watch(), self.guard.facts.clone());
            let worker = link.begin(Message::new(request::RUN).list(argv, |to, word| to.text(word)), &ends).await?;
            let worker = Busy::new(link.clone(), worker);
            let ending = Box::pin(async move {
                let (code, left_nothing) = match worker.receive().await {
                    Ok(reply) => {
                        let fields = outcome(reply).and_then(|mut reply| Ok((reply.number()?, reply.number()?)));
                        let (code, stays) = match fields {
                            Ok(fields) => fields,
                            Err(error) => {
                                watch.end(true);
                                return Err(cannot_start(&program, &error));
                            }
                        };
                        if stays != 0 {
                            worker.rest();
                        }
                        (code as i32, stays != 0)
                    }
                    Err(_) => {
                        facts.add("The process that watched this command was killed, so its exit code is lost.");
                        (128 + libc::SIGKILL, false)
                    }
                };
                link.collect_events(&facts);
                watch.end(left_nothing);
                Ok(Ending { code, facts: facts.take() })
            });
            io::Result::Ok(Running {
                stdin: stdin.map(|stdin| ChildStdin::from_std(OwnedFd::from(stdin).into())).transpose()?,
                stdout: ChildStdout::from_std(OwnedFd::from(stdout).into())?,
                stderr: ChildStderr::from_std(OwnedFd::from(stderr).into())?,
                ending,
            })
        };
        started.await.map_err(|error| {
            SandboxError::new(format!("the sandbox cannot run a command: {error}; resume the session to get a new one"))
        })
    }

    /// Opens a regular file or a folder, if the shell could.
    async fn open(&self, path: &Path) -> io::Result<File> {
        let (began, next_look) =
            (Instant::now(), || self.next_look_for_reads.lock().unwrap_or_else(PoisonError::into_inner));
        let is_due = began >= *next_look();
        let link = if is_due { self.covered(Scope::Hidden).await? } else { self.link() };
        if is_due {
            // A search opens thousands of files in a row. This keeps the looking to a small part of its time.
            *next_look() = began + (began.elapsed() * 20).min(Duration::from_millis(100));
        }
        let path = self.root.join(path);
        if matches!(self.mounts, Mounts::None) {
            self.guard.check_read(&path)?;
        }
        if let Some(opened) = path.strip_prefix(&self.root).ok().and_then(|inside| open_beneath(&link.root, inside)) {
            return Ok(opened);
        }
        let opened = link.ask(Message::new(request::OPEN).text(&path)).await;
        Ok(opened.map_err(|error| self.explainer.file_error(&path, error))?.descriptor()?.into())
    }
}

/// Opens a path through the sandbox's own mounts, with no round trip. None where only a worker can tell the outcome:
/// when the path leaves the workspace, or when this process may have had rights that a command lacks.
fn open_beneath(root: &OwnedFd, path: &Path) -> Option<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let beneath = ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS;
    let file = File::from(openat2(root, Path::new(".").join(path), flags, Mode::empty(), beneath).ok()?);
    let metadata = file.metadata().ok()?;
    let readable = if metadata.uid() == rustix::process::geteuid().as_raw() { 0o400 } else { 0o004 };
    (metadata.mode() & readable != 0 && (metadata.is_file() || metadata.is_dir())).then_some(file)
}

#[async_trait]
impl Workspace for Confined {
    fn root(&self) -> &Path {
        &self.root
    }

    async fn exec(&self, command: Command, output: Output<'_>) -> Result<Ending, SandboxError> {
        let running = self.start(&command.argv, !command.stdin.is_empty()).await?;
        self.explainer.finish(running, &command.stdin, output).await
    }

    async fn spawn(&self, argv: Vec<String>) -> Result<Process, SandboxError> {
        Ok(self.explainer.clone().process(self.start(&argv, true).await?))
    }

    async fn read(&self, path: &Path, limit: usize) -> io::Result<Vec<u8>> {
        read_file(self.open(path).await?, limit).await
    }

    async fn write(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        let path = self.resolve(path).await?;
        if content.len() + path.as_os_str().len() + 24 > MOST_BYTES {
            return Err(io::Error::new(ErrorKind::FileTooLarge, "one write holds at most 1 GiB"));
        }
        let link = self.covered(Scope::All).await?;
        self.guard.check_write(&path, content)?;
        // A few writes can make a repository, which must not be taken for the user's.
        let watch = self.guard.watch();
        let written = link.ask(Message::new(request::WRITE).text(&path).bytes(content)).await;
        watch.end(true);
        written.map(drop).map_err(|error| self.explainer.file_error(&path, error))
    }

    async fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        self.link().ask(Message::new(request::RESOLVE).text(self.root.join(path))).await?.path()
    }

    async fn list(&self, folder: &Path) -> io::Result<Vec<Entry>> {
        tokio::task::consume_budget().await;
        let folder = match self.open(folder).await {
            Ok(folder) if folder.metadata()?.is_dir() => folder,
            Err(error) if error.kind() != ErrorKind::InvalidInput => return Err(error),
            _ => return Err(ErrorKind::NotADirectory.into()),
        };
        let mut entries = Vec::new();
        for entry in Dir::new(folder.try_clone()?)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let kind = match entry.file_type() {
                FileType::Unknown => statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW)
                    .map_or(FileType::Unknown, |stat| FileType::from_raw_mode(stat.st_mode)),
                kind => kind,
            };
            let kind = match kind {
                FileType::RegularFile => EntryKind::File,
                FileType::Directory => EntryKind::Folder,
                FileType::Symlink => EntryKind::Link,
                _ => EntryKind::Other,
            };
            if name != "." && name != ".." {
                entries.push(Entry::new(name, kind));
            }
        }
        Ok(entries)
    }

    async fn settle(&self) {
        self.link().settle().await;
    }

    fn notices(&self) -> Vec<String> {
        self.notices.clone()
    }
}

impl Drop for Confined {
    fn drop(&mut self) {
        self.patrolling.abort();
        let link = self.link();
        link.close();
        // Whatever was still running may have planted something since the last look.
        if self.guard.is_busy() {
            link.wait_until_ended();
        }
        self.guard.close();
    }
}
