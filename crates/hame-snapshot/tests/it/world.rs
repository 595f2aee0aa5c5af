//! A workspace and a store for one test, and a reading of a folder that owes nothing to the code under test.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hame_snapshot::{Error, Id, LocalStore, Options, Report, Result, Store};
use tempfile::TempDir;

pub struct World {
    pub top: TempDir,
    pub work: PathBuf,
    pub store: LocalStore,
}

impl World {
    /// A workspace in which `script` has run.
    pub fn new(script: &str) -> Self {
        let top = TempDir::new().unwrap();
        let work = top.path().join("work");
        fs::create_dir(&work).unwrap();
        let world = Self { store: LocalStore::open(top.path().join("store")).unwrap(), top, work };
        world.sh(script);
        world
    }

    pub fn sh(&self, script: &str) {
        assert!(Command::new("sh").args(["-ec", script]).current_dir(&self.work).status().unwrap().success());
    }

    pub fn take(&self) -> Id {
        self.take_with(&Options::new())
    }

    pub fn take_with(&self, options: &Options) -> Id {
        self.store.take("test", &self.work, options).unwrap()
    }

    pub fn span(&self, script: &str) -> (Id, Id) {
        let before = self.take();
        self.sh(script);
        (before, self.take())
    }

    pub fn undo(&self, spans: &[(Id, Id)]) -> Report {
        hame_snapshot::undo(&self.store, &self.work, spans).unwrap()
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.work.join(path)).unwrap()
    }

    /// The snapshot, written out and read back.
    pub fn contents(&self, snapshot: Id) -> Picture {
        let copy = TempDir::new_in(self.top.path()).unwrap();
        hame_snapshot::write_out(&self.store, snapshot, copy.path()).unwrap();
        picture(copy.path())
    }

    pub fn skipped(&self, snapshot: Id) -> Vec<String> {
        let skipped = hame_snapshot::skipped(&self.store, snapshot).unwrap();
        skipped.iter().map(|each| format!("{}: {}", each.path.display(), each.reason)).collect()
    }
}

/// Each path's type and mode, and its content or target.
pub type Picture = BTreeMap<PathBuf, (u32, Vec<u8>)>;

pub fn picture(root: &Path) -> Picture {
    let (mut found, mut folders) = (Picture::new(), vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let about = path.symlink_metadata().unwrap();
            let mut content = Vec::new();
            if about.is_symlink() {
                content = fs::read_link(&path).unwrap().into_os_string().into_encoded_bytes();
            } else if about.is_file() {
                content = fs::read(&path).unwrap();
            } else if about.is_dir() {
                folders.push(path.clone());
            }
            found.insert(path.strip_prefix(root).unwrap().to_owned(), (about.permissions().mode(), content));
        }
    }
    found
}

pub fn names<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Vec<&'a str> {
    paths.into_iter().map(|path| path.to_str().unwrap()).collect()
}

/// A store that counts its calls and the objects offered to it, and fails every call from the `fail_from`th.
pub struct Watched<'a> {
    store: &'a LocalStore,
    fail_from: usize,
    pub calls: AtomicUsize,
    pub offered: AtomicUsize,
}

impl<'a> Watched<'a> {
    pub fn new(store: &'a LocalStore, fail_from: usize) -> Self {
        Self { store, fail_from, calls: AtomicUsize::new(0), offered: AtomicUsize::new(0) }
    }

    fn call(&self) -> Result<()> {
        if self.calls.fetch_add(1, Relaxed) < self.fail_from { Ok(()) } else { Err(Error::Store("down".into())) }
    }
}

impl Store for Watched<'_> {
    fn has(&self, ids: &[Id]) -> Result<Vec<bool>> {
        self.offered.fetch_add(ids.len(), Relaxed);
        self.call().and_then(|()| self.store.has(ids))
    }

    fn get(&self, ids: &[Id]) -> Result<Vec<Option<Vec<u8>>>> {
        self.call().and_then(|()| self.store.get(ids))
    }

    fn put(&self, objects: Vec<(Id, Vec<u8>)>) -> Result<()> {
        self.call().and_then(|()| self.store.put(objects))
    }
}
