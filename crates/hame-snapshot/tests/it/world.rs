//! A workspace and a store for one test, and a reading of a folder that owes nothing to the code under test.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::SystemTime;

use hame_snapshot::{Id, LocalStore, Options, Report, Result, Span, Store, Undo};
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
        self.output(script);
    }

    pub fn output(&self, script: &str) -> String {
        let output = self.shell(script).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into()
    }

    /// A shell in the workspace, whose git knows nothing of the user's settings.
    pub fn shell(&self, script: &str) -> Command {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(&self.work);
        shell.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_TEMPLATE_DIR", "");
        for role in ["AUTHOR", "COMMITTER"] {
            shell.env(format!("GIT_{role}_NAME"), "test").env(format!("GIT_{role}_EMAIL"), "test@example.com");
        }
        shell
    }

    pub fn take(&self) -> Id {
        self.take_with(&Options::new())
    }

    pub fn take_with(&self, options: &Options) -> Id {
        self.store.take("test", &self.work, options).unwrap().id
    }

    pub fn span(&self, script: &str) -> (Id, Id) {
        let before = self.take();
        self.sh(script);
        (before, self.take())
    }

    pub fn undo(&self, spans: &[(Id, Id)]) -> Report {
        self.undo_with(spans, None, &Options::new()).0
    }

    /// Also gives the span that takes the undo back.
    pub fn undo_with(&self, spans: &[Span], since: Option<SystemTime>, options: &Options) -> (Report, Span) {
        let undo = Undo { spans: spans.into(), since, start: self.take_with(options) };
        self.store.undo("test", &self.work, options, &undo).unwrap()
    }

    /// Changes a byte in each copy of `text` that the store holds.
    pub fn damage(self, text: &[u8]) -> Self {
        let Self { top, work, store } = self;
        drop(store);
        let folder = top.path().join("store");
        let mut copies = 0;
        for (path, (_, mut bytes)) in picture(&folder) {
            while let Some(at) = bytes.windows(text.len()).position(|window| window == text) {
                bytes[at] ^= 1;
                fs::write(folder.join(&path), &bytes).unwrap();
                copies += 1;
            }
        }
        assert!(copies > 0);
        Self { store: LocalStore::open(folder).unwrap(), top, work }
    }

    pub fn store_size(&self) -> usize {
        let files = picture(&self.top.path().join("store"));
        files.values().map(|(_, bytes)| bytes.len()).sum()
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

/// A store that counts its calls and the objects offered to it.
pub struct Watched<'a> {
    store: &'a LocalStore,
    pub calls: AtomicUsize,
    pub offered: AtomicUsize,
}

impl<'a> Watched<'a> {
    pub fn new(store: &'a LocalStore) -> Self {
        Self { store, calls: AtomicUsize::new(0), offered: AtomicUsize::new(0) }
    }

    fn call(&self) {
        self.calls.fetch_add(1, Relaxed);
    }
}

impl Store for Watched<'_> {
    fn has(&self, ids: &[Id]) -> Result<Vec<bool>> {
        self.offered.fetch_add(ids.len(), Relaxed);
        self.call();
        self.store.has(ids)
    }

    fn get(&self, ids: &[Id]) -> Result<Vec<Option<Vec<u8>>>> {
        self.call();
        self.store.get(ids)
    }

    fn put(&self, objects: Vec<(Id, Vec<u8>)>) -> Result<()> {
        self.call();
        self.store.put(objects)
    }
}
