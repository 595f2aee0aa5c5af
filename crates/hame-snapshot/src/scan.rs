//! Lists a workspace and decides what to store, reading no file but ignore files and git's index.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::FileType;
use rustix::io::Errno;

use crate::cache::Cache;
use crate::disk::{self, Status};
use crate::error::Doing;
use crate::filter::{Hidden, IGNORE_FILES, Ignores, Patterns, Tracked};
use crate::tree::{ENTRIES, Node, Reason, Trace, encode_bytes, encode_number};
use crate::{Error, Id, Options, Result};

/// Bounds the stack, and the folders that are open at once.
const DEPTH: usize = 100;
/// Asking for the number of cores reads several files.
static THREADS: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from).min(8));
/// A thread takes longer to start than a small workspace to scan, so none starts before this time has passed.
const ALONE: Duration = Duration::from_millis(1);
/// The most entries in one ignored folder. Each is examined before and after every call that can write.
const IGNORED_ENTRIES: u64 = 200_000;

/// Folders that a tool makes again, by their names, and by a name that they hold.
const REBUILT_NAMES: [&str; 2] = ["node_modules", "__pycache__"];
const REBUILT_MARKERS: [&str; 3] = ["CACHEDIR.TAG", "pyvenv.cfg", "conda-meta"];
/// A folder of git's loose objects with this many is not listed again while its own times stand. Git never changes
/// an object in place, and usually packs them before there are so many.
const MANY_OBJECTS: u64 = 32;

/// A folder as it was found.
pub(crate) struct Folder {
    pub entries: Vec<Entry>,
    /// Differs whenever anything at or below this folder does, as far as `lstat` can tell.
    pub digest: Id,
    /// The size of the files to store, and the number of entries, at any depth.
    pub bytes: u64,
    pub count: u64,
}

/// One entry as it was found.
pub(crate) struct Entry {
    pub name: OsString,
    pub status: Status,
    pub ignored: bool,
    pub found: Found,
}

pub(crate) enum Found {
    File,
    Folder(Folder),
    Link(OsString),
    Skipped(Reason),
}

impl Folder {
    /// `entries` are in the order of their names.
    pub fn new(entries: Vec<Entry>) -> Self {
        let mut stamps = Vec::with_capacity(entries.len() * 80);
        for entry in &entries {
            entry.stamp(&mut stamps);
        }
        let bytes = entries.iter().map(Entry::bytes).fold(0, u64::saturating_add);
        let count = entries.iter().map(Entry::count).sum();
        Self { entries, digest: Id::of(&stamps), bytes, count }
    }
}

impl Entry {
    pub fn bytes(&self) -> u64 {
        match &self.found {
            Found::File => self.status.size,
            Found::Folder(folder) => folder.bytes,
            Found::Link(_) | Found::Skipped(_) => 0,
        }
    }

    pub fn count(&self) -> u64 {
        if let Found::Folder(folder) = &self.found { 1 + folder.count } else { 1 }
    }

    /// What a snapshot says of it if it is skipped.
    pub fn skipped(&self, reason: Reason) -> Node {
        // A hidden folder may be hame's own state, which changes all the time.
        if reason == Reason::Hidden && self.status.kind.is_dir() {
            return Node::Skipped(reason, Trace { folder: true, inode: self.status.inode, ..Trace::default() });
        }
        Node::Skipped(reason, self.status.trace())
    }

    /// Appends what changes whenever the entry does.
    pub fn stamp(&self, out: &mut Vec<u8>) {
        match &self.found {
            Found::Skipped(reason) => self.skipped(*reason).encode(&self.name, out),
            Found::Folder(folder) => {
                Node::Folder { mode: self.status.mode, tree: folder.digest }.encode(&self.name, out)
            }
            Found::File | Found::Link(_) => {
                encode_bytes(self.name.as_bytes(), out);
                out.push(self.ignored.into());
                stamp(&self.status, out);
                if let Found::Link(target) = &self.found {
                    encode_bytes(target.as_bytes(), out);
                }
            }
        }
    }
}

fn stamp(status: &Status, out: &mut Vec<u8>) {
    for number in [status.mode.into(), status.size, status.inode, status.modified, status.changed] {
        encode_number(number, out);
    }
}

/// Whether something changed so shortly before `started` that it could change again within the same tick of the
/// file system's clock, and so keep its stamp. Times in whole seconds mean a clock that may tick every two.
pub(crate) fn racy(status: &Status, started: Duration) -> bool {
    let changed = Duration::from_nanos(status.changed);
    changed + Duration::from_millis(if changed.subsec_nanos() == 0 { 2050 } else { 50 }) >= started
}

/// Lists the folder whose real path is `root`. `started` is the time since 1970.
pub(crate) fn scan(root: &Path, options: &Options, cache: &Cache, started: Duration) -> Result<Folder> {
    let hidden = Hidden::new(root, &options.hidden)?;
    let idle = AtomicUsize::new(*THREADS - 1);
    let scanner = Scanner { options, hidden, cache, started, idle, shares_from: Instant::now() + ALONE };
    let ignores = Ignores { own: Patterns::above(root), outer: None };
    let tracked = Tracked::above(root);
    let room = Room::new(ENTRIES);
    let scope = Scope { ignores: Some(&ignores), tracked: tracked.as_ref(), ignored: false, room: &room, depth: 0 };
    let folder = disk::open_root(root)?;
    let names = disk::names(folder.as_fd(), ENTRIES as usize + 1).doing("list", root)?;
    room.spend(names.len())?;
    scanner.folder(folder.as_fd(), root, names, scope).map(Option::unwrap_or_default)
}

impl Default for Folder {
    fn default() -> Self {
        Self::new(Vec::new())
    }
}

/// How many entries a folder may hold at any depth, and how many have been found.
struct Room {
    limit: u64,
    used: AtomicU64,
}

impl Room {
    fn new(limit: u64) -> Self {
        Self { limit, used: AtomicU64::new(0) }
    }

    fn spend(&self, entries: usize) -> Result<()> {
        if self.used.fetch_add(entries as u64, Relaxed) + entries as u64 > self.limit {
            return Err(Error::TooBig(format!("{} files", self.limit)));
        }
        Ok(())
    }
}

/// What holds for everything in one folder.
#[derive(Clone, Copy)]
struct Scope<'a> {
    /// `None` inside `.git`, where nothing is ignored.
    ignores: Option<&'a Ignores<'a>>,
    tracked: Option<&'a Tracked>,
    /// A pattern covers the folder, so that only what git tracks in it is not ignored.
    ignored: bool,
    room: &'a Room,
    depth: usize,
}

struct Scanner<'a> {
    options: &'a Options,
    hidden: Hidden,
    cache: &'a Cache,
    started: Duration,
    /// How many more threads may run.
    idle: AtomicUsize,
    shares_from: Instant,
}

impl Scanner<'_> {
    /// Examines the `names` of a folder. `None` means that it is ignored and that a tool makes it again.
    fn folder(
        &self,
        folder: BorrowedFd<'_>,
        path: &Path,
        names: Vec<OsString>,
        scope: Scope<'_>,
    ) -> Result<Option<Folder>> {
        let present = |name: &str| names.binary_search_by(|each| each.as_os_str().cmp(name.as_ref())).is_ok();
        let has_rules = scope.ignores.is_some() && !scope.ignored;
        let files = IGNORE_FILES.iter().filter(|(sign, _)| has_rules && present(sign));
        let own = files.filter_map(|(_, file)| Patterns::read(folder, path, file)).collect();
        // As in git, a repository inside another is not bound by the outer one's rules.
        let is_repository = has_rules && present(".git");
        let ignores = Ignores { own, outer: scope.ignores.filter(|_| !is_repository) };
        let tracked = if is_repository { Tracked::new(folder, path) } else { None };
        let scope = Scope {
            ignores: scope.ignores.and(Some(&ignores)),
            tracked: tracked.as_ref().or(scope.tracked),
            depth: scope.depth + 1,
            ..scope
        };

        // A virtual environment or a cache often ignores itself, with a file that says `*`.
        let is_marker = |marker: &&str| present(marker) && is_covered(scope, &path.join(marker), false);
        let may_skip = self.options.local && scope.depth > 1 && !present(".git");
        if may_skip && REBUILT_MARKERS.iter().any(is_marker) && !is_tracked(scope, path, true) {
            return Ok(None);
        }

        let mut entries = Vec::with_capacity(names.len());
        let mut folders = Vec::new();
        let mut child = path.join("").into_os_string().into_encoded_bytes();
        let stem = child.len();
        for name in names {
            child.truncate(stem);
            child.extend_from_slice(name.as_bytes());
            let child = Path::new(OsStr::from_bytes(&child));
            match Status::of(folder, &name) {
                Ok(status) if status.kind.is_dir() => folders.push((name, status)),
                Ok(status) => entries.extend(self.entry(folder, name, child, status, scope)?),
                Err(error) if is_still_there(error, child)? => {
                    let status =
                        Status { kind: FileType::Unknown, mode: 0, size: 0, inode: 0, modified: 0, changed: 0 };
                    entries.push(Entry { name, status, ignored: false, found: Found::Skipped(Reason::Unreadable) });
                }
                Err(_) => {}
            }
        }
        if !folders.is_empty() {
            entries.extend(self.subfolders(folder, path, &folders, scope)?);
            entries.sort_by(|a, b| a.name.cmp(&b.name));
        }
        Ok(Some(Folder::new(entries)))
    }

    /// Scans `folders`, sharing them with other threads whenever one may start.
    fn subfolders(
        &self,
        parent: BorrowedFd<'_>,
        path: &Path,
        folders: &[(OsString, Status)],
        scope: Scope<'_>,
    ) -> Result<Vec<Entry>> {
        let (next, done) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
        let step = || {
            let Some((name, status)) = folders.get(next.fetch_add(1, Relaxed)) else { return false };
            let entry = self.entry(parent, name.clone(), &path.join(name), *status, scope);
            let go_on = entry.is_ok();
            done.lock().unwrap_or_else(PoisonError::into_inner).extend(entry.transpose());
            go_on
        };
        let claim = || self.idle.fetch_update(Relaxed, Relaxed, |idle| idle.checked_sub(1)).is_ok();
        let mut shared = false;
        thread::scope(|threads| {
            loop {
                if next.load(Relaxed) + 1 < folders.len() && Instant::now() >= self.shares_from && claim() {
                    let help = || {
                        while step() {}
                        self.idle.fetch_add(1, Relaxed);
                    };
                    // If no thread can start, this one does the work.
                    shared |= thread::Builder::new().spawn_scoped(threads, help).is_ok();
                }
                if !step() {
                    break;
                }
            }
            // This thread now only waits, so those that it waits for may start another.
            self.idle.fetch_add(shared.into(), Relaxed);
        });
        if shared {
            claim();
        }
        done.into_inner().unwrap_or_else(PoisonError::into_inner).into_iter().collect()
    }

    /// Decides about one entry. `None` means that it has vanished.
    fn entry(
        &self,
        parent: BorrowedFd<'_>,
        name: OsString,
        path: &Path,
        status: Status,
        mut scope: Scope<'_>,
    ) -> Result<Option<Entry>> {
        let is_folder = status.kind.is_dir();
        let is_outermost = !scope.ignored;
        if name == ".git" && !scope.ignored {
            scope.ignores = None;
        }
        scope.ignored = is_covered(scope, path, is_folder);
        let ignored = scope.ignored && !is_tracked(scope, path, is_folder);
        let is_later = u128::from(status.changed) > self.options.until;
        let found = match status.kind {
            _ if self.hidden.covers(path) => Ok(Found::Skipped(Reason::Hidden)),
            _ if ignored && !self.options.local && self.options.ignored_bytes == 0 => {
                Ok(Found::Skipped(Reason::Ignored))
            }
            FileType::RegularFile | FileType::Symlink if is_later => Ok(Found::Skipped(Reason::Later)),
            FileType::RegularFile => Ok(Found::File),
            FileType::Symlink => disk::read_link(parent, &name).map(Found::Link),
            // Moving a folder changes its status and not its content, and leaves the times of its files as they were.
            FileType::Directory if is_later && u128::from(status.modified) <= self.options.until => {
                Ok(Found::Skipped(Reason::Later))
            }
            FileType::Directory if scope.depth > DEPTH => Ok(Found::Skipped(Reason::TooDeep)),
            FileType::Directory if ignored && self.options.local && REBUILT_NAMES.iter().any(|it| name == *it) => {
                Ok(Found::Skipped(Reason::Rebuilt))
            }
            // These have a room of their own, so that one crowded folder does not cost the others their snapshot.
            FileType::Directory if (ignored && is_outermost) || scope.depth == 1 => {
                let room = Room::new(if ignored { IGNORED_ENTRIES } else { ENTRIES });
                match self.subfolder(parent, &name, path, &status, Scope { room: &room, ..scope }) {
                    Err(Error::TooBig(_)) => Ok(Found::Skipped(Reason::Crowded)),
                    found => found?,
                }
            }
            FileType::Directory => self.subfolder(parent, &name, path, &status, scope)?,
            _ => Ok(Found::Skipped(Reason::Special)),
        };
        let found = match found {
            Ok(found) => found,
            Err(error) if is_still_there(error, path)? => Found::Skipped(Reason::Unreadable),
            Err(_) => return Ok(None),
        };
        Ok(Some(Entry { name, status, ignored, found }))
    }

    /// The inner error is the system's reason why this one folder cannot be listed.
    fn subfolder(
        &self,
        parent: BorrowedFd<'_>,
        name: &OsStr,
        path: &Path,
        status: &Status,
        scope: Scope<'_>,
    ) -> Result<rustix::io::Result<Found>> {
        let digest = self.loose_objects_digest(path, status);
        if let Some(digest) = digest
            && let Some(known) = self.cache.folder(path).filter(|known| known.digest == digest)
        {
            return Ok(Ok(Found::Folder(Folder {
                entries: Vec::new(),
                digest,
                bytes: known.bytes,
                count: known.count,
            })));
        }
        let opened = disk::open_folder(parent, name);
        let listed = opened.and_then(|open| Ok((disk::names(open.as_fd(), scope.room.limit as usize + 1)?, open)));
        let (names, open) = match listed {
            Ok(listed) => listed,
            Err(error) => return Ok(Err(error)),
        };
        scope.room.spend(names.len())?;
        let Some(mut folder) = self.folder(open.as_fd(), path, names, scope)? else {
            return Ok(Ok(Found::Skipped(Reason::Rebuilt)));
        };
        if folder.count >= MANY_OBJECTS && folder.entries.iter().all(|entry| matches!(entry.found, Found::File)) {
            folder.digest = digest.unwrap_or(folder.digest);
        }
        Ok(Ok(Found::Folder(folder)))
    }

    /// For a folder such as `.git/objects/4b`, a digest that needs no listing.
    fn loose_objects_digest(&self, path: &Path, status: &Status) -> Option<Id> {
        let is_loose = path.file_name()?.len() == 2 && path.parent()?.ends_with(".git/objects");
        if !is_loose || racy(status, self.started) || self.options.until != u128::MAX {
            return None;
        }
        let mut bytes = Vec::new();
        stamp(status, &mut bytes);
        Some(Id::of(&bytes))
    }
}

/// Whether an ignore pattern covers `path`, or a folder above it.
fn is_covered(scope: Scope<'_>, path: &Path, folder: bool) -> bool {
    scope.ignored || scope.ignores.is_some_and(|ignores| ignores.cover(path, folder))
}

fn is_tracked(scope: Scope<'_>, path: &Path, folder: bool) -> bool {
    scope.tracked.is_some_and(|tracked| tracked.covers(path, folder))
}

/// Whether an entry that could not be read exists. It is an error if the fault lies with this process or machine.
pub(crate) fn is_still_there(error: Errno, path: &Path) -> Result<bool> {
    if disk::exhausted(error) {
        return Err(error).doing("read", path);
    }
    Ok(error != Errno::NOENT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_changed_within_a_tick_of_the_scan_is_not_trusted() {
        let kind = FileType::RegularFile;
        let cases = [(9_990, true), (9_900, false), (8_000, true), (7_000, false), (60_001, true)];
        for (millis, expected) in cases {
            let status = Status { kind, mode: 0, size: 0, inode: 0, modified: 0, changed: millis * 1_000_000 };
            assert_eq!(racy(&status, Duration::from_secs(10)), expected, "{millis}");
        }
    }
}
