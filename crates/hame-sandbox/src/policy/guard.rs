//! Watches the paths inside a sandbox's folders that must stay hidden or unchanged.
//!
//! A path that exists is covered with a mount. The host replacing the file drops that mount, so each is looked at
//! again before a command. A path that does not exist cannot be covered without leaving a placeholder in the user's
//! folder, so it is looked for after a command, and set aside if it has appeared.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use tokio::sync::watch;

use super::layout::real;
use super::{Facts, Layout, Region, git, quarantine};
use crate::files;

/// What editors, shells and agents on the host execute when they open a folder.
const EXECUTED: [&str; 3] = [".envrc", ".vscode", ".mcp.json"];
/// How many of the workspace's own entries are looked into for repositories.
const MOST_NEIGHBOURS: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Hidden,
    /// A granted path inside a writable one. Moving it would let a command choose what the next session is granted.
    Granted,
    /// No command may make this.
    Executed,
    /// A command may make these, as `git init` does, with harmless content.
    GitFolder,
    Hooks,
    Config,
    Commondir,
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
    /// Made inside and found harmless, with the time of its last change. It stays writable, and is vetted each time.
    Vetted((i64, i64)),
}

/// Covers that are due. Hand it back to [`Guard::covered`] once they are in place.
#[derive(Default)]
pub(crate) struct Due {
    pub covers: BTreeSet<(PathBuf, Cover)>,
    identities: Vec<(PathBuf, Identity)>,
}

pub(crate) struct Guard {
    layout: Layout,
    pub facts: Facts,
    fixed: Vec<(PathBuf, Kind)>,
    git_folders: Vec<PathBuf>,
    seen: Mutex<HashMap<PathBuf, Seen>>,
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
        let root = &layout.root;
        let entries = fs::read_dir(root).into_iter().flatten().flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).take(MOST_NEIGHBOURS);
        let mut git_folders: Vec<_> =
            folders.map(|entry| entry.path().join(".git")).filter(|git| git.is_dir()).collect();
        git_folders.push(root.join(".git"));

        let mut executed: Vec<_> = EXECUTED.iter().map(|name| root.join(name)).collect();
        executed
            .extend(git_folders.iter().flat_map(|folder| git::referred_to(folder, folder.parent().unwrap_or(root))));
        executed.extend(layout.git_folders.iter().flat_map(|folder| git::referred_to(folder, root)));
        executed.extend(layout.protected.iter().cloned());
        executed.retain(|path| layout.is_writable(path) || layout.is_writable(&real(path)));
        git_folders.extend(layout.git_folders.iter().cloned());

        let granted = layout.regions.keys().chain(layout.links.keys());
        let granted = granted.filter(|path| path.parent().is_some_and(|parent| layout.is_writable(parent)));
        let mut fixed: Vec<_> = layout.hidden.iter().map(|path| (path.clone(), Kind::Hidden)).collect();
        fixed.extend(executed.into_iter().map(|path| (path, Kind::Executed)));
        fixed.extend(granted.map(|path| (path.clone(), Kind::Granted)));
        fixed.extend(git_folders.iter().map(|path| (path.clone(), Kind::GitFolder)));
        // A path is tracked once, as the strictest of its kinds.
        let mut paths = BTreeSet::new();
        fixed.retain(|(path, _)| paths.insert(path.clone()));
        Self {
            layout,
            facts,
            fixed,
            git_folders,
            seen: Mutex::default(),
            running: 0.into(),
            lingering: watch::Sender::new(0),
        }
    }

    pub fn root(&self) -> &Path {
        &self.layout.root
    }

    pub fn watch(self: &Arc<Self>) -> Watch {
        self.running.fetch_add(1, Ordering::SeqCst);
        Watch { guard: self.clone(), left_nothing: false }
    }

    #[cfg_attr(not(helper), allow(dead_code, reason = "only the helper can tell when all processes have ended"))]
    pub fn lingering(&self) -> &watch::Sender<usize> {
        &self.lingering
    }

    pub fn is_busy(&self) -> bool {
        self.running.load(Ordering::SeqCst) > 0 || *self.lingering.borrow() > 0
    }

    fn survey(&self) -> Vec<(PathBuf, Kind)> {
        let mut found = Vec::new();
        self.git_folders.iter().filter(|folder| folder.is_dir()).for_each(|folder| git::survey(folder, &mut found));
        found.retain(|(path, _)| !self.layout.hidden.iter().any(|hidden| path.starts_with(hidden)));
        found
    }

    /// Sets aside what commands have planted, and says what needs covering.
    pub fn inspect(&self, scope: Scope) -> Due {
        let mut seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut due, surveyed) = (Due::default(), if scope == Scope::Hidden { Vec::new() } else { self.survey() });
        let (watched, busy) = (self.fixed.iter().chain(&surveyed), self.is_busy());
        for (path, kind) in watched.filter(|(_, kind)| scope != Scope::Hidden || *kind == Kind::Hidden) {
            let metadata = match path.symlink_metadata() {
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                    seen.remove(path);
                    continue;
                }
                // A folder that a command has locked may still hold it.
                metadata => metadata.ok(),
            };
            let identity = identity(path, metadata.as_ref());
            match seen.get(path) {
                Some(Seen::Users(covered)) if *covered == Some(identity) => continue,
                Some(Seen::Users(_)) => {}
                _ if busy && !matches!(kind, Kind::Hidden | Kind::Granted) => {
                    let place = path.parent().map(real).zip(path.file_name()).map(|(parent, name)| parent.join(name));
                    if let Some(place) = place.filter(|place| self.layout.is_writable(place)) {
                        quarantine::vet(&place, *kind).into_iter().for_each(|fact| self.facts.add(fact));
                    }
                    match path.symlink_metadata() {
                        Ok(metadata) => seen.insert(path.clone(), Seen::Vetted(changed(&metadata))),
                        Err(_) => seen.remove(path),
                    };
                    continue;
                }
                Some(Seen::Vetted(then)) if metadata.as_ref().map(changed) == Some(*then) => continue,
                _ => {}
            }
            seen.insert(path.clone(), Seen::Users(None));
            self.add_covers(path, *kind, &mut due.covers);
            due.identities.push((path.clone(), identity));
        }
        due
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

    /// Refuses a write to a real path that is sensitive, whether or not it exists yet.
    pub fn check_write(&self, path: &Path) -> std::io::Result<()> {
        let surveyed = self.survey();
        let refused = self.fixed.iter().chain(&surveyed).find(|(watched, kind)| match kind {
            Kind::Granted => false,
            Kind::GitFolder => path == watched,
            Kind::Hidden => path.starts_with(real(watched)) && !self.layout.root.starts_with(real(watched)),
            _ => path.starts_with(real(watched)),
        });
        let why = match refused {
            None => return Ok(()),
            Some((_, Kind::Hidden)) => "it is hidden in this sandbox",
            Some(_) => "it is read-only in this sandbox, since programs on the host would execute it",
        };
        Err(std::io::Error::new(ErrorKind::PermissionDenied, why))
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

fn changed(metadata: &Metadata) -> (i64, i64) {
    (metadata.ctime(), metadata.ctime_nsec())
}
