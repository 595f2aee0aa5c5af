//! The files that commands made in `/dev/shm`, where semaphores and shared memory live. The person's are beside them.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::notification::{Call, Reply};
use super::{Failure, Supervisor, Verdict, lock};
use crate::call;
use crate::sys::{self, errno};

/// By path, each file's inode. No command can change the folder by itself, so a check here cannot be raced.
#[derive(Default)]
pub struct SharedMemory(HashMap<PathBuf, u64>);

pub fn holds(path: &Path) -> bool {
    path.parent() == Some(Path::new("/dev/shm")) && path.file_name().is_some()
}

impl SharedMemory {
    pub(super) fn open(&mut self, path: &Path, flags: u64, mode: u64) -> Result<File, Failure> {
        let kept = flags & (sys::O_ACCMODE | sys::O_APPEND | sys::O_NONBLOCK | sys::O_TRUNC);
        if flags & sys::O_CREAT != 0 {
            match sys::create(path, kept, mode & 0o700) {
                Ok(file) => {
                    self.0.insert(path.to_owned(), file.metadata()?.ino());
                    return Ok(file);
                }
                Err(error) if error.kind() == ErrorKind::AlreadyExists && flags & sys::O_EXCL == 0 => {}
                Err(error) => return Err(error.into()),
            }
        }
        self.require_own(path)?;
        Ok(sys::open(path, kept | sys::O_NOFOLLOW, 0)?)
    }

    pub fn owns(&self, path: &Path, file: &Metadata) -> bool {
        self.0.get(path) == Some(&file.ino())
    }

    /// Returns the file's inode.
    fn require_own(&self, path: &Path) -> Result<u64, Failure> {
        let file = path.symlink_metadata()?;
        if self.owns(path, &file) {
            return Ok(file.ino());
        }
        let fact = format!(
            "The sandbox refused to use {}, which a program outside it made. Use another name.",
            path.display()
        );
        Err(Failure::Refused(errno::EACCES, fact))
    }

    pub fn remove_all(&mut self) {
        for path in self.0.keys() {
            if self.require_own(path).is_ok() {
                let _ = fs::remove_file(path);
            }
        }
    }
}

impl Supervisor {
    pub(super) fn unlink(&self, call: &Call) -> Verdict {
        let path = match call.number {
            call::UNLINK => call.absolute_path(sys::AT_FDCWD, 0),
            _ => call.absolute_path(call.int(0), 1),
        };
        let Ok(path) = path else { return Ok(Reply::Continue) };
        self.refuse_hidden(&path, false)?;
        if !holds(&path) {
            return Ok(Reply::Continue);
        }
        let mut shared_memory = lock(&self.shared_memory);
        shared_memory.require_own(&path)?;
        fs::remove_file(&path)?;
        shared_memory.0.remove(&path);
        Ok(Reply::Value(0))
    }

    /// `sem_open` fills a file under a temporary name, and then links it.
    pub(super) fn link(&self, call: &Call) -> Verdict {
        let paths = match call.number {
            call::LINK => [call.absolute_path(sys::AT_FDCWD, 0), call.absolute_path(sys::AT_FDCWD, 1)],
            _ => [call.absolute_path(call.int(0), 1), call.absolute_path(call.int(2), 3)],
        };
        let [Ok(old), Ok(new)] = paths else { return Ok(Reply::Continue) };
        self.refuse_hidden(&old, true)?;
        if !holds(&old) || !holds(&new) {
            return Ok(Reply::Continue);
        }
        let mut shared_memory = lock(&self.shared_memory);
        let inode = shared_memory.require_own(&old)?;
        fs::hard_link(&old, &new)?;
        shared_memory.0.insert(new, inode);
        Ok(Reply::Value(0))
    }
}
