//! Watches the paths inside a sandbox's folders that must stay hidden or unchanged.
//!
//! What is hidden, and the few protected paths that git never writes, are covered with mounts where the sandbox has
//! them. The host replacing a file drops its mount, so each is looked at again before a command. [`Protected`] looks
//! after the rest, and after everything where there are no mounts.

use std::collections::{BTreeSet, HashMap};
use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use tokio::sync::{Notify, watch};

use super::layout::real;
use super::protected::{Author, Change, Protected};
use super::{Facts, Layout, Region};
use crate::files;

/// A project's config is often tracked, so git must be able to write it. hame reads it only when it starts.
const PROJECT_CONFIG: &str = "hame.toml";

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Hidden,
    /// A granted path inside a writable one. Moving it would let a command choose what the next session is granted.
    Granted,
    /// Named by the harness. The host may run it at any moment, so putting it back afterwards could be too late.
    Named,
    /// The workspace's `.git`.
    GitFolder,
    Hooks,
}

/// A mount to make over a path. Sorted by path, they are in the order to make them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cover {
    /// It cannot be renamed or removed.
    Pin,
    Protect,
    Hide,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    /// Only what is hidden, which is all that matters to a read.
    Hidden,
    All,
}

/// A file, and the one that it leads to. Inode numbers are reused at once, so the time of birth counts too.
type Identity = [Option<(u64, u64, Option<SystemTime>)>; 2];

enum Seen {
    /// The user's, with what it was when it was last covered.
    Users(Option<Identity>),
    /// It stays writable, so that a command can remove a repository that it made.
    MadeInside,
}

/// Covers that are due. Hand it back to [`Guard::covered`] once they are in place.
#[derive(Default)]
pub(crate) struct Due {
    pub covers: BTreeSet<(PathBuf, Cover)>,
    identities: Vec<(PathBuf, Identity)>,
}

/// How the protected files differed, at one moment, from what they should hold.
pub(crate) struct Glance {
    started: usize,
    changes: Vec<Change>,
}

impl Glance {
    #[cfg_attr(not(helper), allow(dead_code, reason = "only the helper can tell whether its processes have run"))]
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }
}

pub(crate) struct Guard {
    layout: Arc<Layout>,
    pub facts: Facts,
    mountable: Vec<(PathBuf, Kind)>,
    hidden_in_writable: Vec<PathBuf>,
    seen: Mutex<HashMap<PathBuf, Seen>>,
    has_mounts: AtomicBool,
    protected: Mutex<Protected>,
    /// How many commands have started.
    started: AtomicUsize,
    starting: Notify,
    /// While a command is running, or may have left something running, what is new cannot be taken for the user's.
    running: AtomicUsize,
    /// How many commands may have left something.
    lingering: watch::Sender<usize>,
}

/// Lasts while one command runs. One that is dropped early, by a timeout or a cancel, may have left anything.
pub(crate) struct Watch {
    guard: Arc<Guard>,
    left_nothing: bool,
}

impl Watch {
    pub fn end(mut self, left_nothing: bool) {
        self.left_nothing = left_nothing;
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.guard.inspect(Scope::All);
        if !self.left_nothing {
            self.guard.lingering.send_modify(|count| *count += 1);
        }
        self.guard.running.fetch_sub(1, Ordering::SeqCst);
    }
}

impl Guard {
    pub fn new(layout: Layout, facts: Facts) -> Self {
        let mut mountable: Vec<_> = layout.hidden.iter().map(|path| (path.clone(), Kind::Hidden)).collect();
        let named = layout.protected.iter().filter(|path| !path.ends_with(PROJECT_CONFIG));
        let named = named.filter(|path| layout.is_writable(path) || layout.is_writable(&real(path)));
        mountable.extend(named.map(|path| (path.clone(), Kind::Named)));
        let granted = layout.regions.keys().chain(layout.links.keys());
        let granted = granted.filter(|path| path.parent().is_some_and(|parent| layout.is_writable(parent)));
        mountable.extend(granted.map(|path| (path.clone(), Kind::Granted)));
        for folder in layout.git_folders.iter().cloned().chain([layout.root.join(".git")]) {
            mountable.push((folder.join("hooks"), Kind::Hooks));
            mountable.push((folder, Kind::GitFolder));
        }
        // A path is tracked once, as the strictest of its kinds.
        let mut paths = BTreeSet::new();
        mountable.retain(|(path, _)| paths.insert(path.clone()));
        let layout = Arc::new(layout);
        Self {
            hidden_in_writable: layout
                .hidden
                .iter()
                .map(|path| real(path))
                .filter(|path| layout.is_writable(path))
                .collect(),
            protected: Mutex::new(Protected::new(layout.clone(), facts.clone())),
            layout,
            facts,
            mountable,
            seen: Mutex::default(),
            has_mounts: false.into(),
            started: 0.into(),
            starting: Notify::new(),
            running: 0.into(),
            lingering: watch::Sender::new(0),
        }
    }

    /// Says that covers are really made, so that a change under one can only be the user's.
    pub fn rely_on_covers(&self) {
        self.has_mounts.store(true, Ordering::SeqCst);
    }

    /// What the person should be told if the workspace is only a part of a repository.
    pub fn notice(&self) -> Option<String> {
        let tree = self.layout.root.ancestors().find(|folder| folder.join(".git").exists())?;
        (self.layout.region(&tree.join(".git")) == Region::Empty).then(|| {
            format!(
                "git does not work in the sandbox, since the workspace is only a folder of the repository {}. \
                 Make that the workspace, or add its .git to `read` in [sandbox].",
                tree.display()
            )
        })
    }

    pub fn root(&self) -> &Path {
        &self.layout.root
    }

    pub fn watch(self: &Arc<Self>) -> Watch {
        self.started.fetch_add(1, Ordering::SeqCst);
        self.running.fetch_add(1, Ordering::SeqCst);
        self.starting.notify_one();
        Watch { guard: self.clone(), left_nothing: false }
    }

    #[cfg_attr(not(helper), allow(dead_code, reason = "only the helper can tell whether its processes have run"))]
    pub fn lingering(&self) -> &watch::Sender<usize> {
        &self.lingering
    }

    /// Notices each time that what commands left running has ended, since a change after that is the user's again.
    /// It runs until it is dropped.
    pub async fn await_lingering<F: Future<Output = bool>>(&self, is_quiet: impl Fn() -> F) {
        let mut lingering = self.lingering.subscribe();
        let mut pause = FIRST_PAUSE;
        while let Ok(count) = lingering.wait_for(|count| *count > 0).await.map(|count| *count) {
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
            if is_quiet().await {
                self.inspect(Scope::All);
                self.lingering.send_modify(|now| *now -= count);
                pause = FIRST_PAUSE;
            }
        }
    }

    pub fn is_busy(&self) -> bool {
        self.running.load(Ordering::SeqCst) > 0 || *self.lingering.borrow() > 0
    }

    #[cfg_attr(not(helper), allow(dead_code, reason = "only the helper can tell whether its processes have run"))]
    pub async fn until_busy(&self) {
        while !self.is_busy() {
            self.starting.notified().await;
        }
    }

    fn protected(&self) -> MutexGuard<'_, Protected> {
        self.protected.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The real paths that commands cannot write to, for a cover.
    fn read_only(&self) -> Vec<PathBuf> {
        if !self.has_mounts.load(Ordering::SeqCst) {
            return Vec::new();
        }
        let seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        let covered = self.mountable.iter().filter(|(path, kind)| {
            matches!(kind, Kind::Named | Kind::Hooks) && matches!(seen.get(path), Some(Seen::Users(Some(_))))
        });
        covered
            .flat_map(|(path, kind)| [Some(path.clone()), (*kind == Kind::Named).then(|| real(path))])
            .flatten()
            .collect()
    }

    /// Undoes what commands may not change, and says what needs covering.
    pub fn inspect(&self, scope: Scope) -> Due {
        if scope == Scope::All {
            let mut protected = self.protected();
            protected.review(if self.is_busy() { Author::Command } else { Author::User }, &self.read_only());
        }
        let is_busy = self.is_busy();
        let mut seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        let mut due = Due::default();
        for (path, kind) in self.mountable.iter().filter(|(_, kind)| scope == Scope::All || *kind == Kind::Hidden) {
            let metadata = match path.symlink_metadata() {
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                    seen.remove(path);
                    continue;
                }
                // Hooks that are kept in the work tree change with the branch.
                Ok(metadata) if *kind == Kind::Hooks && metadata.is_symlink() => {
                    seen.remove(path);
                    continue;
                }
                // A folder that a command has locked may still hold it.
                metadata => metadata.ok(),
            };
            let identity = identity(path, metadata.as_ref());
            match seen.get(path) {
                Some(Seen::Users(covered)) if *covered == Some(identity) => continue,
                Some(Seen::MadeInside) if is_busy || *kind != Kind::Named => continue,
                None if is_busy && !matches!(kind, Kind::Hidden | Kind::Granted) => {
                    seen.insert(path.clone(), Seen::MadeInside);
                    continue;
                }
                _ => {}
            }
            seen.insert(path.clone(), Seen::Users(None));
            self.add_covers(path, *kind, &mut due.covers);
            due.identities.push((path.clone(), identity));
        }
        due
    }

    /// Looks for changes to protected files, without acting on them.
    #[cfg_attr(not(helper), allow(dead_code, reason = "only the helper can tell whether its processes have run"))]
    pub fn glance(&self) -> Glance {
        let started = self.started.load(Ordering::SeqCst);
        Glance { started, changes: self.protected().changes(&self.read_only()) }
    }

    /// Acts on a glance that was taken while commands run. `quiet_since` is an earlier one, if no process inside has
    /// run from before that until after this one: what has changed between the two is then the user's.
    #[cfg_attr(not(helper), allow(dead_code, reason = "only the helper can tell whether its processes have run"))]
    pub fn act_on(&self, glance: &Glance, quiet_since: Option<&Glance>) {
        let mut protected = self.protected();
        let earlier = quiet_since.filter(|earlier| earlier.started == self.started.load(Ordering::SeqCst));
        for change in glance.changes.iter().cloned() {
            if earlier.is_some_and(|earlier| !earlier.changes.contains(&change)) {
                protected.keep(change);
            } else {
                protected.undo_early(change);
            }
        }
    }

    pub fn covered(&self, due: Due) {
        let covered = due.identities.into_iter().map(|(path, identity)| (path, Seen::Users(Some(identity))));
        self.seen.lock().unwrap_or_else(PoisonError::into_inner).extend(covered);
    }

    /// Makes every cover due again, for a sandbox that starts afresh.
    #[cfg_attr(not(helper), allow(dead_code, reason = "only containers restart"))]
    pub fn uncover(&self) {
        for seen in self.seen.lock().unwrap_or_else(PoisonError::into_inner).values_mut() {
            if let Seen::Users(covered) = seen {
                *covered = None;
            }
        }
    }

    /// Refuses a file tool what is hidden in a writable folder, for a sandbox that cannot cover it.
    #[cfg_attr(not(helper), allow(dead_code, reason = "only the rung without namespaces has no covers"))]
    pub fn check_read(&self, path: &Path) -> std::io::Result<()> {
        if self.hidden_in_writable.is_empty() {
            return Ok(());
        }
        let path = real(path);
        if self.hidden_in_writable.iter().any(|hidden| path.starts_with(hidden)) {
            self.check_hidden(&path)
        } else {
            Ok(())
        }
    }

    fn check_hidden(&self, path: &Path) -> std::io::Result<()> {
        if self.layout.is_hidden(path) {
            return Err(std::io::Error::new(ErrorKind::PermissionDenied, "it is hidden in this sandbox"));
        }
        Ok(())
    }

    /// Refuses a file tool a write to a real path that would be undone, whether or not the file exists yet.
    pub fn check_write(&self, path: &Path, content: &[u8]) -> std::io::Result<()> {
        self.check_hidden(path)?;
        if self.protected().allows_write(path, content) {
            return Ok(());
        }
        let why =
            "it is read-only in this sandbox, since programs on the host would execute it; ask the user to change it";
        Err(std::io::Error::new(ErrorKind::PermissionDenied, why))
    }

    /// For when the sandbox has ended, with every process in it.
    pub fn close(&self) {
        if self.is_busy() {
            self.inspect(Scope::All);
        }
        self.protected().close();
    }

    /// Covers where the path leads, and fixes every link and folder on the way, so it cannot be made to lead elsewhere.
    fn add_covers(&self, path: &Path, kind: Kind, covers: &mut BTreeSet<(PathBuf, Cover)>) {
        let mut found = Vec::new();
        let end = files::resolve(path, |link| found.push((link.to_owned(), Cover::Protect)));
        found.extend(end.ok().map(|end| match kind {
            Kind::Hidden => (end, Cover::Hide),
            Kind::Granted => (end, Cover::Pin),
            Kind::GitFolder if end.is_dir() => (end, Cover::Pin),
            _ => (end, Cover::Protect),
        }));
        for (path, cover) in found {
            let movable = |path: &&Path| path.parent().is_some_and(|parent| self.layout.is_writable(parent));
            let pinned = path.ancestors().skip(1).filter(movable);
            covers.extend(pinned.map(|ancestor| (ancestor.to_owned(), Cover::Pin)));
            let needed = match cover {
                Cover::Hide => self.layout.region(&path) != Region::Empty && !self.layout.root.starts_with(&path),
                Cover::Protect => self.layout.is_writable(&path) && !self.layout.root.starts_with(&path),
                Cover::Pin => movable(&path.as_path()),
            };
            if needed && !matches!(path.symlink_metadata(), Err(error) if error.kind() == ErrorKind::NotFound) {
                covers.insert((path, cover));
            }
        }
    }
}

fn identity(path: &Path, metadata: Option<&Metadata>) -> Identity {
    let of = |metadata: &Metadata| {
        let born = metadata.created().ok().or_else(|| metadata.modified().ok().filter(|_| !metadata.is_dir()));
        (metadata.dev(), metadata.ino(), born)
    };
    let target = metadata.filter(|metadata| metadata.is_symlink()).and_then(|_| path.metadata().ok());
    [metadata.map(of), target.as_ref().map(of)]
}
