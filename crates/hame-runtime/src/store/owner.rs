//! Tells whether the process that claimed a session is still alive.
//!
//! Each open store locks one file, and writes that file's name beside the sessions that it claims. The kernel drops
//! the lock when the process dies, so a claim needs neither a heartbeat nor a descriptor of its own.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use crate::lock;

pub(super) struct Owner {
    folder: PathBuf,
    name: String,
    /// Made at the first claim, so that reading a store leaves no trace.
    file: OnceLock<File>,
    held: Mutex<HashSet<u64>>,
}

impl Owner {
    pub fn new(store: &Path) -> Self {
        let (file, held) = Default::default();
        Self { folder: store.join("owners"), name: crate::random_id(), file, held }
    }

    /// The name to write beside a claimed session.
    pub fn name(&self) -> io::Result<&str> {
        if self.file.get().is_none() {
            fs::create_dir_all(&self.folder)?;
            let file = File::create(self.folder.join(&self.name))?;
            file.lock()?;
            self.file.get_or_init(|| file);
        }
        Ok(&self.name)
    }

    pub fn hold(&self, key: u64, held: bool) {
        let mut keys = lock(&self.held);
        if held {
            keys.insert(key)
        } else {
            keys.remove(&key)
        };
    }

    /// Whether `name`'s claim on the session `key` still stands.
    pub fn stands(&self, name: &str, key: u64) -> bool {
        if name == self.name {
            return lock(&self.held).contains(&key);
        }
        match File::open(self.folder.join(name)) {
            Ok(file) => matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock | TryLockError::Error(_))),
            Err(error) => error.kind() != io::ErrorKind::NotFound,
        }
    }

    /// Removes the file of an owner that has died.
    pub fn bury(&self, name: &str) {
        if name != self.name && name.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            let _ = fs::remove_file(self.folder.join(name));
        }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if self.file.get().is_some() {
            let _ = fs::remove_file(self.folder.join(&self.name));
        }
    }
}
