//! Landlock's versions, and its rules for each rung.

use std::path::{Path, PathBuf};

use super::DEVICES;
use super::plan::{Action, Ruleset, Step};
use crate::outside::Outside;
use crate::policy::{Layout, Region, real};

/// Names the highest version to use, so that tests can try what an older kernel gives.
const VERSION_VARIABLE: &str = "HAME_LANDLOCK_ABI";

/// A path, and the rights on all that is beneath it.
pub(super) type Rule = (PathBuf, u64);

const EXECUTE: u64 = 1;
const WRITE_FILE: u64 = 1 << 1;
const READ_FILE: u64 = 1 << 2;
const READ_DIR: u64 = 1 << 3;
const TRUNCATE: u64 = 1 << 14;
const IOCTL_DEV: u64 = 1 << 15;
const RESOLVE_UNIX: u64 = 1 << 16;
const READ: u64 = EXECUTE | READ_FILE | READ_DIR;
const DEVICE: u64 = READ | WRITE_FILE | TRUNCATE | IOCTL_DEV;
const ALL: u64 = (1 << 17) - 1;

/// The version of Landlock that this kernel has. 0 is none.
#[derive(Clone, Copy)]
pub(crate) struct Version(pub u32);

impl Version {
    pub fn usable(outside: &Outside) -> Self {
        const ASK_FOR_VERSION: usize = 1;
        // SAFETY: with this flag the call reads nothing and returns a number.
        let version = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0_usize, 0_usize, ASK_FOR_VERSION) };
        let highest = outside.get(VERSION_VARIABLE).and_then(|highest| highest.to_str()?.parse().ok());
        Self(u32::try_from(version).unwrap_or(0).min(highest.unwrap_or(u32::MAX)))
    }

    pub fn stops_truncating(self) -> bool {
        self.0 >= 3
    }

    pub fn stops_signals(self) -> bool {
        self.0 >= 6
    }

    /// Whether it can tell the host's Unix sockets from the sandbox's own.
    pub fn stops_unix_sockets(self) -> bool {
        self.0 >= 9
    }

    /// The mask of binding and connecting a TCP socket, if it knows them.
    pub fn tcp_rights(self) -> u64 {
        if self.0 >= 4 { 0b11 } else { 0 }
    }

    pub(super) fn ruleset(self, rules: Vec<Rule>) -> Ruleset {
        const ABSTRACT_SOCKETS_AND_SIGNALS: u64 = 0b11;
        let rights = match self.0 {
            0 => 0,
            1 => 13,
            2 => 14,
            3 | 4 => 15,
            5..=8 => 16,
            _ => 17,
        };
        Ruleset {
            handled: (1 << rights) - 1,
            network: 0,
            scoped: if self.stops_signals() { ABSTRACT_SOCKETS_AND_SIGNALS } else { 0 },
            rules,
        }
    }
}

/// A second wall behind the first rung's mounts, which also shuts out host sockets in read-only folders.
pub(super) fn over_mounts(version: Version, steps: &[Step]) -> Ruleset {
    // The first version forbids every rename between folders, which is not worth it for a second wall.
    if version.0 < 2 {
        return Ruleset::default();
    }
    let mut rules = vec![("/".into(), READ), ("/dev".into(), DEVICE), ("/proc".into(), READ | WRITE_FILE | TRUNCATE)];
    rules.extend(steps.iter().filter_map(|step| match step.action {
        Action::Write => Some((step.path.clone(), ALL)),
        Action::Tmpfs => Some((step.path.clone(), ALL & !RESOLVE_UNIX)),
        _ => None,
    }));
    version.ruleset(rules)
}

/// For a sandbox without mounts. The supervisor opens in `/proc` and `/dev` what is the sandbox's own.
pub(super) fn for_commands(layout: &Layout) -> Vec<Rule> {
    let mut rules = vec![("/proc".into(), READ_DIR)];
    rules.extend(DEVICES.iter().map(|device| (real(Path::new(device)), DEVICE)));
    let hidden: Vec<_> = layout.hidden.iter().map(|path| real(path)).collect();
    for (path, region) in &layout.regions {
        match region {
            Region::Write => rules.push((path.clone(), ALL)),
            Region::Read => read_around(path, &hidden, &mut rules),
            Region::Empty => {}
        }
    }
    rules
}

/// The places where the sandbox's own files lie among the host's. Without a supervisor, commands get them whole.
pub(super) fn shared_with_host(supervised: bool) -> [Rule; 4] {
    [
        ("/proc".into(), if supervised { READ | WRITE_FILE } else { READ }),
        (real(Path::new("/dev/shm")), ALL & !RESOLVE_UNIX),
        (real(Path::new("/dev/ptmx")), DEVICE),
        ("/dev/pts".into(), DEVICE),
    ]
}

/// Grants reading `path` but for what is hidden in it, by granting its other entries one by one.
fn read_around(path: &Path, hidden: &[PathBuf], rules: &mut Vec<Rule>) {
    if !hidden.iter().any(|hidden| hidden.starts_with(path)) {
        rules.push((path.to_owned(), READ));
    } else if !hidden.iter().any(|hidden| hidden == path) {
        rules.push((path.to_owned(), READ_DIR));
        let entries = std::fs::read_dir(path).into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink())) {
            read_around(&entry.path(), hidden, rules);
        }
    }
}
