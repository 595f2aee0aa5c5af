//! Adds the cause and the remedy to a bare "Permission denied" that the sandbox brought about.
//!
//! The kernel does not say what it refused. It would be of little use if it did, since programs try many paths and go
//! on without them. So this reads what a command complained of, and holds that against the sandbox's layout.

mod complaint;
mod printed;

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Access, access};

use self::complaint::{Complaint, FileError};
use self::printed::{Printed, Tee};
use crate::policy::{Layout, Policy, Region, real};
use crate::running::{Output, Running};
use crate::{Ending, Process, SandboxError, Stream};

const TEMPORARY_FOLDERS: [&str; 5] = ["/tmp", "/var/tmp", "/dev/shm", "/private/tmp", "/private/var/tmp"];

/// What a command sees where nothing was granted.
#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(not(helper), allow(dead_code, reason = "macOS has only the last"))]
pub(crate) enum Surroundings {
    /// Nothing but private folders, and a loopback of its own.
    Empty,
    /// A container's image.
    Image,
    /// The host's files, which it cannot open.
    Host,
}

pub(crate) struct Explainer {
    layout: Layout,
    surroundings: Surroundings,
    open_network: bool,
}

/// Why the sandbox refused. A result says each once.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Cause {
    Hidden,
    Outside,
    SharedTemporaryFolder,
    ReadOnlyFolder,
    ReadOnlySession,
    Protected,
    Mount,
    NoDirectNetwork,
    OwnLoopback,
    NoPrivileges,
    NoEngine,
}

impl Explainer {
    /// For a policy whose layout is complete.
    pub fn new(policy: &Policy, surroundings: Surroundings) -> Arc<Self> {
        Arc::new(Self { layout: policy.layout.clone(), surroundings, open_network: policy.proxy.is_open() })
    }

    /// Runs a command to its end, and explains what it complained of.
    pub async fn finish(&self, running: Running, input: &[u8], output: Output<'_>) -> Result<Ending, SandboxError> {
        // Kept apart, since a flood on one stream may be read after an error on the other.
        let mut stdout = Printed::default();
        let mut stderr = Printed::default();
        let mut tee = |stream, bytes: &[u8]| {
            match stream {
                Stream::Stdout => stdout.push(bytes),
                Stream::Stderr => stderr.push(bytes),
            }
            output(stream, bytes);
        };
        let ending = running.finish(input, &mut tee).await?;
        Ok(self.explain(&format!("{}\n{}", stderr.text(), stdout.text()), ending))
    }

    /// The same for a long-lived program, by its standard error alone.
    pub fn process(self: Arc<Self>, running: Running) -> Process {
        let (stderr, printed) = Tee::new(running.stderr);
        let ending = async move {
            let ending = running.ending.await?;
            Ok(self.explain(&printed.once_read().await, ending))
        };
        match running.stdin {
            Some(stdin) => Process::new(stdin, running.stdout, stderr, ending),
            None => Process::new(tokio::io::sink(), running.stdout, stderr, ending),
        }
    }

    /// Explains the error of a file tool, if it came from the kernel.
    #[cfg_attr(not(helper), allow(dead_code, reason = "on macOS the file tools run commands"))]
    pub fn file_error(&self, path: &Path, error: io::Error) -> io::Error {
        let seen = match error.kind() {
            _ if error.raw_os_error().is_none() => return error,
            ErrorKind::PermissionDenied => FileError::Denied,
            ErrorKind::ReadOnlyFilesystem => FileError::ReadOnly,
            ErrorKind::NotFound => FileError::NotFound,
            _ => return error,
        };
        let path = self.layout.root.join(path);
        match self.cause_at(&path, seen) {
            Some(cause) => io::Error::new(error.kind(), cause.sentence(&path.display().to_string())),
            None => error,
        }
    }

    fn explain(&self, printed: &str, mut ending: Ending) -> Ending {
        // What the proxy or the supervisor has said is more exact than a guess at a connection.
        let may_guess = ending.facts.is_empty();
        let failed = ending.code != 0;
        let mut said = Vec::new();
        for complaint in complaint::find(printed) {
            let found = match complaint {
                // Files are missing all the time.
                Complaint::File(FileError::NotFound, _) if !failed => None,
                Complaint::File(error, names) => names.into_iter().find_map(|name| {
                    let is_new = !ending.facts.iter().any(|fact| name.starts_with('/') && fact.contains(name));
                    // Most commands run in the workspace.
                    let cause = self.cause_at(&self.layout.root.join(name), error)?;
                    is_new.then_some((cause, name))
                }),
                Complaint::NoNetwork if may_guess && !self.open_network => Some((Cause::NoDirectNetwork, "")),
                Complaint::NoLocalServer if may_guess && failed && self.has_own_loopback() => {
                    Some((Cause::OwnLoopback, ""))
                }
                Complaint::NoNetwork | Complaint::NoLocalServer => None,
                Complaint::NoPrivileges => Some((Cause::NoPrivileges, "")),
                Complaint::NoEngine => Some((Cause::NoEngine, "")),
            };
            if let Some((cause, name)) = found
                && !said.contains(&cause)
            {
                said.push(cause);
                ending.facts.push(cause.sentence(&name.replace(char::is_control, "?")));
            }
        }
        ending
    }

    fn has_own_loopback(&self) -> bool {
        self.surroundings != Surroundings::Host && !self.open_network
    }

    /// None if the sandbox had no part in it. The answer never depends on a file that a command could not `stat`.
    fn cause_at(&self, path: &Path, error: FileError) -> Option<Cause> {
        let path = self.follow(path);
        if path.starts_with("/proc") || (path.starts_with("/dev") && !path.starts_with("/dev/shm")) {
            return None;
        }
        let is_hidden = |hidden: &PathBuf| {
            // A skill, for one, is shown inside what is hidden.
            let mut between = path.ancestors().take_while(|above| above != hidden);
            path.starts_with(hidden) && !between.any(|above| self.layout.regions.contains_key(above))
        };
        if error == FileError::Denied && self.layout.hidden.iter().any(is_hidden) {
            return Some(Cause::Hidden);
        }
        let is_temporary = TEMPORARY_FOLDERS.iter().any(|folder| path.starts_with(folder));
        let has_mounts = self.surroundings != Surroundings::Host;
        match (self.layout.region(&path), error) {
            (Region::Write, FileError::ReadOnly) if has_mounts => Some(Cause::Protected),
            (Region::Write, FileError::Mounted) if has_mounts => Some(Cause::Mount),
            (Region::Write, _) | (Region::Read, FileError::NotFound | FileError::Mounted) => None,
            (Region::Read, FileError::Denied) if has_mounts || !user_can_write(&path) => None,
            (Region::Read, _) if path.starts_with(&self.layout.root) => Some(Cause::ReadOnlySession),
            (Region::Read, _) => Some(Cause::ReadOnlyFolder),
            (Region::Empty, _) => match (self.surroundings, error) {
                (Surroundings::Host, FileError::Denied) if is_temporary && !self.is_near_workspace(&path) => {
                    Some(Cause::SharedTemporaryFolder)
                }
                (Surroundings::Host, FileError::Denied) | (Surroundings::Empty, FileError::ReadOnly) => {
                    Some(Cause::Outside)
                }
                (Surroundings::Empty, FileError::NotFound) if !is_temporary || self.is_near_workspace(&path) => {
                    Some(Cause::Outside)
                }
                (Surroundings::Image, FileError::Denied) if !is_temporary => Some(Cause::NoPrivileges),
                _ => None,
            },
        }
    }

    /// Where a path leads. One link is followed at each step, and only where a command can see it.
    fn follow(&self, path: &Path) -> PathBuf {
        let mut done = PathBuf::new();
        for part in path {
            walk(&mut done, part);
            if self.surroundings == Surroundings::Host || self.layout.links.contains_key(&done) {
                done = real(&done);
            } else if self.layout.region(&done) != Region::Empty
                && let Ok(target) = done.read_link()
            {
                done.pop();
                for part in &target {
                    walk(&mut done, part);
                }
            }
        }
        done
    }

    /// A workspace in a temporary folder has neighbours there, such as a checkout beside it.
    fn is_near_workspace(&self, path: &Path) -> bool {
        let parent = self
            .layout
            .root
            .parent()
            .filter(|parent| !TEMPORARY_FOLDERS.iter().any(|folder| *parent == Path::new(folder)));
        parent.is_some_and(|parent| path.starts_with(parent) && parent.parent().is_some())
    }
}

fn walk(path: &mut PathBuf, part: &OsStr) {
    if part == ".." {
        path.pop();
    } else {
        path.push(part);
    }
}

/// Whether the user could change or make this outside the sandbox.
fn user_can_write(path: &Path) -> bool {
    path.ancestors().find(|above| above.exists()).is_some_and(|existing| access(existing, Access::WRITE_OK).is_ok())
}

impl Cause {
    fn sentence(self, path: &str) -> String {
        match self {
            Self::Hidden => format!("The sandbox hides {path}. Go on without it, or ask the user for what you need from it."),
            Self::Outside => format!(
                "{path} is outside the sandbox, which keeps commands from the user's other files. Work in the workspace, \
                 or the user can add the path to `read` or `write` in [sandbox]."
            ),
            Self::SharedTemporaryFolder => format!(
                "The sandbox refused {path}, since that folder is shared with the rest of the machine. Use $TMPDIR, which is private."
            ),
            Self::ReadOnlyFolder => format!(
                "{path} is read-only in the sandbox. Write or install in the workspace, or the user can add the path to \
                 `write` in [sandbox]."
            ),
            Self::ReadOnlySession => format!(
                "The sandbox refused to change {path}, since the user made this session read-only. Say what you would change."
            ),
            Self::Protected => format!(
                "{path} is read-only in the sandbox, since programs on the host would execute or obey it. Ask the user to change it."
            ),
            Self::Mount => "In the sandbox, /tmp and each hidden or protected path are mounts, which cannot be removed, \
                renamed or renamed across. Copy instead, or ask the user to move it."
                .to_owned(),
            Self::NoDirectNetwork => "The sandbox has no direct network and no DNS. Hosts in `network` are reached through \
                the proxy that HTTPS_PROXY names; a program that ignores it needs the user to set `network = \"open\"` in [sandbox]."
                .to_owned(),
            Self::OwnLoopback => "In the sandbox, localhost reaches only servers that were started inside. For one on the \
                host, the user can set `network = \"open\"` in [sandbox]."
                .to_owned(),
            Self::NoPrivileges => "Commands in the sandbox have no privileges, even as root: no sudo, mounts, namespaces or \
                system packages. Install in the workspace, or ask the user to do it."
                .to_owned(),
            Self::NoEngine => "The sandbox keeps commands from the host's container engine, which could undo it. Ask the user to run this."
                .to_owned(),
        }
    }
}
