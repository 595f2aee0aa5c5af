//! What the library tells the helper to set up. The library decides; the helper only carries it out.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use super::wire::{Message, Received, garbled};

/// The helper's first argument. It comes before the plan, so that the namespaces are made while the plan is.
pub const NAMESPACES: &str = "namespaces";
pub const NAMESPACES_WITH_HOST_NETWORK: &str = "namespaces-with-host-network";
pub const LANDLOCK: &str = "landlock";
pub const CONTAINER: &str = "container";

/// hame's own folder inside.
pub const OWN_FOLDER: &str = "/.hame";

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    pub root: PathBuf,
    pub variables: Vec<(OsString, OsString)>,
    /// In order.
    pub steps: Vec<Step>,
    pub landlock: Ruleset,
    /// A compiled BPF program.
    pub seccomp: Vec<u8>,
    /// Where to listen for the proxy on the loopback inside, or 0.
    pub proxy_port: u16,
    /// 0 for no limit.
    pub memory_mb: u64,
    /// 0 for no limit.
    pub processes: u64,
    /// Whether each PID namespace has a `pid_max` of its own. Before Linux 6.14, writing it changes the machine's.
    pub own_pid_max: bool,
    /// A folder for the keeper to remove at the end, or empty.
    pub scratch: PathBuf,
}

/// Landlock's masks. With nothing `handled`, Landlock is not used.
#[derive(Debug, Default, PartialEq)]
pub struct Ruleset {
    pub handled: u64,
    pub scoped: u64,
    pub rules: Vec<(PathBuf, u64)>,
}

/// One change to the new root.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub action: Action,
    pub path: PathBuf,
    /// What each [`Action`] says.
    pub detail: OsString,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    /// Mounts a tmpfs, with `detail` as its options.
    Tmpfs,
    /// Mounts a fresh set of pseudo-terminals.
    Terminals,
    /// Shows the host's path `detail`, read-only.
    Read,
    /// Shows the host's path `detail`.
    Write,
    /// Makes a link to `detail`.
    Link,
    /// Makes a file that holds `detail`.
    File,
    /// Makes one mount read-only, and not those under it.
    Seal,
    /// Binds a folder onto itself, so that it cannot be renamed.
    Pin,
    /// Binds a path onto itself, read-only.
    Protect,
    /// Covers a path with something empty that nobody may open.
    Hide,
}

impl Step {
    pub fn new(action: Action, path: impl Into<PathBuf>, detail: impl Into<OsString>) -> Self {
        Self { action, path: path.into(), detail: detail.into() }
    }

    pub fn write<'a>(message: &'a mut Message, step: &Self) -> &'a mut Message {
        message.number(step.action as u64).text(&step.path).text(&step.detail)
    }

    pub fn read(received: &mut Received) -> io::Result<Self> {
        use Action::{File, Hide, Link, Pin, Protect, Read, Seal, Terminals, Tmpfs, Write};
        let (number, actions) =
            (received.number()?, [Tmpfs, Terminals, Read, Write, Link, File, Seal, Pin, Protect, Hide]);
        let action = actions.into_iter().find(|action| *action as u64 == number).ok_or_else(garbled)?;
        Ok(Self { action, path: received.path()?, detail: received.path()?.into() })
    }
}

impl Plan {
    pub fn write(&self) -> Message {
        let mut message = Message::new(0);
        message.text(&self.root).list(&self.variables, |message, (name, value)| message.text(name).text(value));
        message.list(&self.steps, Step::write).number(self.landlock.handled).number(self.landlock.scoped);
        message.list(&self.landlock.rules, |message, (path, rights)| message.text(path).number(*rights));
        message.bytes(&self.seccomp).number(self.proxy_port.into()).number(self.memory_mb).number(self.processes);
        message.number(self.own_pid_max.into()).text(&self.scratch);
        message
    }

    pub fn read(received: &mut Received) -> io::Result<Self> {
        received.number()?;
        Ok(Self {
            root: received.path()?,
            variables: received.list(|item| Ok((item.path()?.into(), item.path()?.into())))?,
            steps: received.list(Step::read)?,
            landlock: Ruleset {
                handled: received.number()?,
                scoped: received.number()?,
                rules: received.list(|item| Ok((item.path()?, item.number()?)))?,
            },
            seccomp: received.bytes()?.to_vec(),
            proxy_port: received.number()? as u16,
            memory_mb: received.number()?,
            processes: received.number()?,
            own_pid_max: received.number()? != 0,
            scratch: received.path()?,
        })
    }
}
