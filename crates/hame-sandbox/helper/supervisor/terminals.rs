//! The pseudo-terminals that commands made. The person's own are beside them in `/dev/pts`, and stay closed.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::notification::{Call, Reply, link_to};
use super::{Failure, Supervisor, Verdict, fail, lock};
use crate::call;
use crate::sys::{self, errno};

/// By path, each terminal's node. A number is used again once its terminal has closed, but a node never is.
#[derive(Default)]
pub struct Terminals(HashMap<PathBuf, File>);

impl Terminals {
    /// Makes a terminal, and returns its master.
    pub(super) fn make(&mut self, flags: u64) -> Result<File, Failure> {
        const TIOCGPTN: usize = 0x8004_5430;
        let master = sys::open(Path::new("/dev/ptmx"), usable(flags), 0)?;
        let mut index = 0_u32;
        // SAFETY: the request writes an `unsigned int`.
        unsafe { sys::syscall(call::IOCTL, [sys::number(&master), TIOCGPTN, sys::address_mut(&mut index)]) }?;
        let path = PathBuf::from(format!("/dev/pts/{index}"));
        let node = sys::open(&path, sys::O_PATH, 0)?;
        self.0.insert(path, node);
        Ok(master)
    }

    pub(super) fn open(&self, path: &Path, flags: u64) -> Result<File, Failure> {
        match self.0.get(path) {
            Some(node) if node.metadata()?.nlink() > 0 => Ok(sys::open(&link_to(node), usable(flags), 0)?),
            _ if !path.exists() => fail(errno::ENOENT),
            _ => Err(Failure::Refused(
                errno::EACCES,
                format!(
                    "The sandbox refused to open {}, a terminal outside it. A program that needs a terminal can run \
                     under `script -qc COMMAND /dev/null`.",
                    path.display()
                ),
            )),
        }
    }

    pub fn owns(&self, path: &Path, file: &Metadata) -> bool {
        let node = self.0.get(path).and_then(|node| node.metadata().ok());
        node.is_some_and(|node| node.nlink() > 0 && node.ino() == file.ino())
    }
}

impl Supervisor {
    /// `ioctl(master, TIOCGPTPEER, flags)`, the only request that the filter passes on.
    pub(super) fn open_terminal_of_master(&self, call: &Call) -> Verdict {
        let facts = fs::read_to_string(format!("/proc/{}/fdinfo/{}", call.thread, call.int(0))).unwrap_or_default();
        let Some(index) = facts.lines().find_map(|line| line.strip_prefix("tty-index:")) else {
            return fail(errno::ENOTTY);
        };
        let flags = call.int(2) as u64;
        let terminal = lock(&self.terminals).open(&Path::new("/dev/pts").join(index.trim()), flags)?;
        Ok(Reply::Descriptor(terminal, flags))
    }
}

/// The supervisor must never get a controlling terminal.
fn usable(flags: u64) -> u64 {
    flags & (sys::O_ACCMODE | sys::O_NONBLOCK) | sys::O_NOCTTY
}
