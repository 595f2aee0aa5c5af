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
    pub supervision: Option<Supervision>,
}

/// What the supervisor needs, where one stands in for namespaces.
#[derive(Debug, Default, PartialEq)]
pub struct Supervision {
    /// Its own rules, of which the plan's are a part.
    pub own: Ruleset,
    /// A compiled BPF program that passes calls to the supervisor.
    pub seccomp: Vec<u8>,
    pub writable: Vec<PathBuf>,
    /// Paths in writable folders that commands are kept away from.
    pub hidden: Vec<PathBuf>,
    /// What in those is shown all the same.
    pub shown: Vec<PathBuf>,
    pub open_network: bool,
    /// Whether Landlock can tell the host's Unix sockets from the sandbox's own.
    pub landlock_judges_sockets: bool,
    /// Where the proxy listens on the host's loopback, unless the network is open.
    pub proxy_port: u16,
    /// What the proxy wants to hear first on each connection.
    pub proxy_password: Vec<u8>,
}

/// Landlock's masks. With nothing `handled`, Landlock is not used.
#[derive(Debug, Default, PartialEq)]
pub struct Ruleset {
    pub handled: u64,
    /// The rights on TCP ports that are taken away.
    pub network: u64,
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

impl Ruleset {
    fn write(&self, message: &mut Message) {
        message.number(self.handled).number(self.network).number(self.scoped);
        message.list(&self.rules, |message, (path, rights)| message.text(path).number(*rights));
    }

    fn read(received: &mut Received) -> io::Result<Self> {
        Ok(Self {
            handled: received.number()?,
            network: received.number()?,
            scoped: received.number()?,
            rules: received.list(|item| Ok((item.path()?, item.number()?)))?,
        })
    }
}

impl Supervision {
    fn write<'a>(message: &'a mut Message, supervision: &Self) -> &'a mut Message {
        supervision.own.write(message);
        message.bytes(&supervision.seccomp);
        for paths in [&supervision.writable, &supervision.hidden, &supervision.shown] {
            message.list(paths, |message, path| message.text(path));
        }
        message.number(supervision.open_network.into()).number(supervision.landlock_judges_sockets.into());
        message.number(supervision.proxy_port.into()).bytes(&supervision.proxy_password)
    }

    fn read(received: &mut Received) -> io::Result<Self> {
        Ok(Self {
            own: Ruleset::read(received)?,
            seccomp: received.bytes()?.to_vec(),
            writable: received.list(Received::path)?,
            hidden: received.list(Received::path)?,
            shown: received.list(Received::path)?,
            open_network: received.number()? != 0,
            landlock_judges_sockets: received.number()? != 0,
            proxy_port: received.number()? as u16,
            proxy_password: received.bytes()?.to_vec(),
        })
    }
}

impl Plan {
    pub fn write(&self) -> Message {
        let mut message = Message::new(0);
        message.text(&self.root).list(&self.variables, |message, (name, value)| message.text(name).text(value));
        message.list(&self.steps, Step::write);
        self.landlock.write(&mut message);
        message.bytes(&self.seccomp).number(self.proxy_port.into()).number(self.memory_mb).number(self.processes);
        message.number(self.own_pid_max.into()).text(&self.scratch);
        message.list(self.supervision.as_slice(), Supervision::write);
        message
    }

    pub fn read(received: &mut Received) -> io::Result<Self> {
        received.number()?;
        Ok(Self {
            root: received.path()?,
            variables: received.list(|item| Ok((item.path()?.into(), item.path()?.into())))?,
            steps: received.list(Step::read)?,
            landlock: Ruleset::read(received)?,
            seccomp: received.bytes()?.to_vec(),
            proxy_port: received.number()? as u16,
            memory_mb: received.number()?,
            processes: received.number()?,
            own_pid_max: received.number()? != 0,
            scratch: received.path()?,
            supervision: received.list(Supervision::read)?.pop(),
        })
    }
}
