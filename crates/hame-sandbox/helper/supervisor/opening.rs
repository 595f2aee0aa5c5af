//! Opens what Landlock keeps from commands, but is the sandbox's own: its part of `/proc`, its terminals and its shared
//! memory. Every other file is left to Landlock.

use std::fs::{self, File};
use std::io;
use std::path::{Component, Path, PathBuf};

use super::notification::{Call, Reply};
use super::{Supervisor, Verdict, fail, lock, shared_memory};
use crate::call;
use crate::sys::{self, errno};

const CREAT_FLAGS: u64 = sys::O_CREAT | sys::O_WRONLY | sys::O_TRUNC;

impl Supervisor {
    pub(super) fn open(&self, call: &Call) -> Verdict {
        let (path, flags, mode) = match call.number {
            call::OPEN => (call.absolute_path(sys::AT_FDCWD, 0), call.int(1) as u64, call.int(2)),
            call::CREAT => (call.absolute_path(sys::AT_FDCWD, 0), CREAT_FLAGS, call.int(1)),
            _ => (call.absolute_path(call.int(0), 1), call.int(2) as u64, call.int(3)),
        };
        let Ok(mut path) = path else { return Ok(Reply::Continue) };
        self.refuse_hidden(&path, true)?;
        if path == Path::new("/etc/mtab") && path.is_symlink() {
            path = "/proc/self/mounts".into();
        }
        if !path.starts_with("/dev") && !path.starts_with("/proc") {
            return Ok(Reply::Continue);
        }
        // Inside `script`, for one, `/dev/stdout` leads to a terminal.
        let own = call.as_seen_by_caller(&path);
        if own.parent().is_some_and(|folder| folder.ends_with("fd")) {
            match fs::read_link(own) {
                Ok(target) if target.starts_with("/dev") => path = target,
                _ => return Ok(Reply::Continue),
            }
        }
        let opened = if let Ok(inside) = path.strip_prefix("/proc") {
            return self.open_in_proc(call, inside, flags);
        } else if path == Path::new("/dev/ptmx") || path == Path::new("/dev/pts/ptmx") {
            lock(&self.terminals).make(flags)?
        } else if path.parent() == Some(Path::new("/dev/pts")) {
            lock(&self.terminals).open(&path, flags)?
        } else if shared_memory::holds(&path) {
            lock(&self.shared_memory).open(&path, flags, mode as u64)?
        } else {
            return Ok(Reply::Continue);
        };
        Ok(Reply::Descriptor(opened, flags))
    }

    fn open_in_proc(&self, call: &Call, path: &Path, flags: u64) -> Verdict {
        let access = flags & sys::O_ACCMODE;
        // A thread's name is set through this file.
        let may_write = path.ends_with("comm");
        if (access != sys::O_RDONLY && !may_write) || path.components().any(|part| part == Component::ParentDir) {
            return Ok(Reply::Continue);
        }
        let mut parts = path.iter();
        let first = parts.next().unwrap_or_default().to_string_lossy();
        let (folder, rest) = match (&*first, first.parse::<u32>()) {
            ("self", _) => (folder_in_proc(call.process()?)?, parts.as_path()),
            ("thread-self", _) => (folder_in_proc(format!("{0}/task/{0}", call.thread))?, parts.as_path()),
            (_, Ok(process)) => {
                // Opened first, so that the check is not of a later process with the same id.
                let folder = folder_in_proc(process)?;
                if !self.is_inside(process as i32)? {
                    // As if it had just ended, which whatever lists processes must expect.
                    return fail(errno::ESRCH);
                }
                (folder, parts.as_path())
            }
            _ => (folder_in_proc("")?, path),
        };
        let resolve = sys::RESOLVE_BENEATH | sys::RESOLVE_NO_MAGICLINKS;
        match sys::open_in(&folder, &Path::new(".").join(rest), access | flags & sys::O_NONBLOCK, resolve) {
            Ok(file) => Ok(Reply::Descriptor(file, flags)),
            // A link that leads out of `/proc`, such as `exe` or `cwd`.
            Err(error) if error.raw_os_error() == Some(errno::ELOOP) => Ok(Reply::Continue),
            Err(error) => Err(error.into()),
        }
    }
}

fn folder_in_proc(name: impl std::fmt::Display) -> io::Result<File> {
    sys::open(&PathBuf::from(format!("/proc/{name}")), sys::O_PATH, 0)
}
