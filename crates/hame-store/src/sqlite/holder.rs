//! Tells whether the process that claimed a session is still alive.
//!
//! Each open store locks one file, and writes that file's name beside the sessions that it claims. The kernel drops
//! the lock when the process dies, so a claim needs neither a heartbeat nor a descriptor of its own.
//!
//! It is a POSIX record lock, which a forked child does not inherit. Such a lock belongs to the whole process, and ends
//! when that closes any descriptor of the file. So the stores of one process find each other in [`IN_PROCESS`], and never
//! open each other's files.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use rustix::fs::{FlockOperation, fcntl_lock};

use crate::{lock, unique};

const FOLDER: &str = "owners";

static IN_PROCESS: Mutex<Vec<Weak<Holder>>> = Mutex::new(Vec::new());

pub(super) struct Holder {
    folder: PathBuf,
    pub name: String,
    process: u32,
    /// Made at the first claim, so that reading a store leaves no trace.
    file: OnceLock<File>,
    keys: Mutex<HashSet<u64>>,
}

impl Holder {
    pub fn new(store: &Path) -> Arc<Self> {
        let holder = Arc::new(Self {
            folder: store.join(FOLDER),
            name: format!("{:016x}", unique()),
            process: std::process::id(),
            file: OnceLock::new(),
            keys: Mutex::default(),
        });
        let mut all = lock(&IN_PROCESS);
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&holder));
        holder
    }

    /// Notes a claim. It lapses if the guard is dropped before it is kept.
    pub fn hold(self: &Arc<Self>, key: u64) -> io::Result<Holding> {
        if self.file.get().is_none() {
            match DirBuilder::new().mode(0o700).create(&self.folder) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
            let path = self.folder.join(&self.name);
            let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
            fcntl_lock(&file, FlockOperation::LockExclusive)?;
            self.file.get_or_init(|| file);
        }
        lock(&self.keys).insert(key);
        Ok(Holding(Some((Arc::clone(self), key))))
    }

    pub fn let_go(&self, key: u64) {
        lock(&self.keys).remove(&key);
    }

    /// Whether the claim of the holder `name` on the session `key` still stands.
    pub fn stands(&self, name: &str, key: u64) -> bool {
        let in_process: Vec<_> = lock(&IN_PROCESS).iter().filter_map(Weak::upgrade).collect();
        if let Some(holder) = in_process.iter().find(|it| it.name == name && it.process == std::process::id()) {
            return lock(&holder.keys).contains(&key);
        }
        match File::open(self.folder.join(name)) {
            Ok(file) => fcntl_lock(&file, FlockOperation::NonBlockingLockShared).is_err(),
            Err(error) => error.kind() != io::ErrorKind::NotFound,
        }
    }

    /// Removes the file of a holder that has died.
    pub fn remove_dead(&self, name: &str) {
        let is_in_process = lock(&IN_PROCESS).iter().filter_map(Weak::upgrade).any(|it| it.name == name);
        if !is_in_process && name.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            let _ = fs::remove_file(self.folder.join(name));
        }
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        if self.file.get().is_some() && self.process == std::process::id() {
            let _ = fs::remove_file(self.folder.join(&self.name));
        }
    }
}

/// A claim that its caller has not received yet.
pub(super) struct Holding(Option<(Arc<Holder>, u64)>);

impl Holding {
    pub fn keep(mut self) {
        self.0 = None;
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        if let Some((holder, key)) = &self.0 {
            holder.let_go(*key);
        }
    }
}

/// Whether a process that writes version 1 of the format is alive. Those hold a `flock`.
pub(super) fn version_1_is_at_work(store: &Path) -> bool {
    let entries = fs::read_dir(store.join(FOLDER)).into_iter().flatten().flatten();
    entries.filter_map(|entry| File::open(entry.path()).ok()).any(|file| file.try_lock_shared().is_err())
}
