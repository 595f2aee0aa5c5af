//! Lists a workspace and decides what to store, reading no file but the ignore files.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Mutex, PoisonError};
use std::thread;

use rustix::fs::FileType;
use rustix::io::Errno;

use crate::disk::{self, Status};
use crate::error::Doing;
use crate::filter::{Hidden, IGNORE_FILES, Ignores, Patterns};
use crate::tree::{ENTRIES, Node, Reason, Trace, encode_bytes};
use crate::{Error, Id, Options, Result};

/// Bounds the stack, and the folders that are open at once.
const DEPTH: usize = 100;
const THREADS: usize = 8;

/// A folder as it was found.
pub(crate) struct Folder {
    pub entries: Vec<(OsString, Found)>,
    /// Differs whenever anything at or below this folder does, as far as `lstat` can tell.
    pub digest: Id,
}

/// One entry as it was found.
pub(crate) enum Found {
    File(Status),
    Folder(u32, Folder),
    /// Needs no more reading: a link, or something skipped.
    Known(Node),
}

/// Lists the folder that is open as `folder` and whose real path is `root`.
pub(crate) fn scan(folder: BorrowedFd<'_>, root: &Path, options: &Options) -> Result<Folder> {
    // With threads, which ignored files fit their allowance would be a matter of chance.
    let threads = if options.ignored_bytes > 0 { 1 } else { thread::available_parallelism().map_or(1, usize::from) };
    let scanner = Scanner {
        options,
        hidden: Hidden::new(root, &options.hidden)?,
        idle: AtomicUsize::new(threads.min(THREADS) - 1),
        ignored: Allowance::new(options.ignored_bytes, ENTRIES),
    };
    let ignores = Ignores { own: Patterns::above(root), outer: None };
    let allowance = Allowance::new(options.total_bytes, ENTRIES);
    scanner.folder(folder, root, Scope { ignores: Some(&ignores), allowance: &allowance, in_git: false, depth: 0 })
}

/// How much may be stored, and how much of that is used.
struct Allowance {
    limits: [u64; 2],
    used: [AtomicU64; 2],
}

impl Allowance {
    fn new(bytes: u64, entries: u64) -> Self {
        Self { limits: [bytes, entries], used: Default::default() }
    }

    fn spend(&self, bytes: u64, entries: u64) -> Result<()> {
        let over = |which: usize, amount: u64| {
            self.used[which].fetch_add(amount, Relaxed).saturating_add(amount) > self.limits[which]
        };
        if over(0, bytes) {
            return Err(Error::TooBig(format!("{} MB", self.limits[0] >> 20)));
        }
        if over(1, entries) { Err(Error::TooBig(format!("{} files", self.limits[1]))) } else { Ok(()) }
    }

    fn used(&self) -> [u64; 2] {
        self.used.each_ref().map(|used| used.load(Relaxed))
    }
}

/// What holds for everything in one folder.
#[derive(Clone, Copy)]
struct Scope<'a> {
    /// `None` where ignore files do not count.
    ignores: Option<&'a Ignores<'a>>,
    allowance: &'a Allowance,
    in_git: bool,
    depth: usize,
}

struct Scanner<'a> {
    options: &'a Options,
    hidden: Hidden,
    /// How many more threads may run.
    idle: AtomicUsize,
    ignored: Allowance,
}

impl Scanner<'_> {
    fn folder(&self, folder: BorrowedFd<'_>, path: &Path, scope: Scope<'_>) -> Result<Folder> {
        let names = disk::names(folder, ENTRIES as usize + 1).doing("list", path)?;
        scope.allowance.spend(0, names.len() as u64)?;
        let present = |name: &str| names.binary_search_by(|each| each.as_os_str().cmp(name.as_ref())).is_ok();
        let files = IGNORE_FILES.iter().filter(|(sign, _)| scope.ignores.is_some() && present(sign));
        let own = files.filter_map(|(_, file)| Patterns::read(folder, path, file)).collect();
        // As in git, a repository inside another is not bound by the outer one's rules.
        let ignores = Ignores { own, outer: scope.ignores.filter(|_| !present(".git")) };
        let scope = Scope { ignores: scope.ignores.and(Some(&ignores)), depth: scope.depth + 1, ..scope };

        let (mut entries, mut folders) = (Vec::with_capacity(names.len()), Vec::new());
        let mut child = path.join("").into_os_string().into_encoded_bytes();
        let stem = child.len();
        for name in names {
            child.truncate(stem);
            child.extend(name.as_bytes());
            let child = Path::new(OsStr::from_bytes(&child));
            match Status::of(folder, &name) {
                Ok(status) if status.kind.is_dir() => folders.push((name, status)),
                Ok(status) => {
                    let found = self.entry(folder, &name, child, status, scope)?;
                    entries.extend(found.map(|found| (name, found)));
                }
                Err(error) => {
                    let unknown = Trace { folder: false, size: 0, modified: 0 };
                    entries.extend(unreadable(error, child, unknown)?.map(|node| (name, Found::Known(node))));
                }
            }
        }
        entries.extend(self.subfolders(folder, path, &folders, scope)?);
        entries.sort_by(|(a, _), (b, _)| a.cmp(b));
        Ok(Folder { digest: digest(&entries), entries })
    }

    /// Scans `folders`, sharing them with other threads whenever one may start.
    fn subfolders(
        &self,
        parent: BorrowedFd<'_>,
        path: &Path,
        folders: &[(OsString, Status)],
        scope: Scope<'_>,
    ) -> Result<Vec<(OsString, Found)>> {
        let (next, done) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
        let step = || {
            let Some((name, status)) = folders.get(next.fetch_add(1, Relaxed)) else { return false };
            let found = self.entry(parent, name, &path.join(name), *status, scope);
            let go_on = found.is_ok();
            let entry = found.map(|found| found.map(|found| (name.clone(), found)));
            done.lock().unwrap_or_else(PoisonError::into_inner).extend(entry.transpose());
            go_on
        };
        let claim = || self.idle.fetch_update(Relaxed, Relaxed, |idle| idle.checked_sub(1)).is_ok();
        let mut shared = false;
        thread::scope(|threads| {
            loop {
                if next.load(Relaxed) + 1 < folders.len() && claim() {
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
        name: &OsStr,
        path: &Path,
        status: Status,
        scope: Scope<'_>,
    ) -> Result<Option<Found>> {
        let skip = |reason| Ok(Some(Found::Known(Node::Skipped(reason, status.trace()))));
        let failed = |error| Ok(unreadable(error, path, status.trace())?.map(Found::Known));
        if self.hidden.covers(path) {
            // A hidden folder may be hame's own state, which changes all the time.
            let trace =
                if status.kind.is_dir() { Trace { folder: true, size: 0, modified: 0 } } else { status.trace() };
            return Ok(Some(Found::Known(Node::Skipped(Reason::Hidden, trace))));
        }
        let scope = match (name == ".git", self.options.git) {
            (true, false) => return Ok(Some(Found::Known(Node::Skipped(Reason::Git, git_trace(parent, &status))))),
            (true, true) => Scope { ignores: None, in_git: true, ..scope },
            (false, _) => scope,
        };
        if scope.ignores.is_some_and(|ignores| ignores.cover(path, status.kind.is_dir())) {
            if self.options.ignored_bytes == 0 {
                return skip(Reason::Ignored);
            }
            let [bytes, entries] = self.ignored.used();
            let trial = Allowance::new(self.options.ignored_bytes - bytes, ENTRIES - entries);
            return match self.entry(parent, name, path, status, Scope { ignores: None, allowance: &trial, ..scope }) {
                Err(Error::TooBig(_)) => skip(Reason::Ignored),
                found => self.ignored.spend(trial.used()[0], trial.used()[1]).and(found),
            };
        }
        match status.kind {
            FileType::RegularFile if status.size > self.options.file_bytes && !scope.in_git => skip(Reason::Oversized),
            FileType::RegularFile | FileType::Symlink if u128::from(status.changed) > self.options.until => {
                skip(Reason::Later)
            }
            FileType::RegularFile => scope.allowance.spend(status.size, 0).map(|()| Some(Found::File(status))),
            FileType::Symlink => match disk::read_link(parent, name) {
                Ok(target) => Ok(Some(Found::Known(Node::Link(target)))),
                Err(error) => failed(error),
            },
            FileType::Directory if scope.depth > DEPTH => skip(Reason::TooDeep),
            FileType::Directory => match disk::open_folder(parent, name) {
                Ok(open) => match self.folder(open.as_fd(), path, scope) {
                    Err(Error::Io { cause, .. })
                        if Errno::from_io_error(&cause).is_some_and(|e| !disk::exhausted(e)) =>
                    {
                        skip(Reason::Unreadable)
                    }
                    folder => Ok(Some(Found::Folder(status.mode, folder?))),
                },
                Err(error) => failed(error),
            },
            _ => skip(Reason::Special),
        }
    }
}

/// Changes with a commit, a checkout or a reset. The time of `.git` itself changes even with `git status`.
fn git_trace(parent: BorrowedFd<'_>, git: &Status) -> Trace {
    let log = disk::descend(parent, ".git/logs".as_ref()).and_then(|logs| Status::of(logs.as_fd(), "HEAD".as_ref()));
    let (size, modified) = log.map_or((0, 0), |log| (log.size, log.modified));
    Trace { folder: git.kind.is_dir(), size, modified }
}

/// What a snapshot says of an entry that could not be read: nothing if it is gone, else that it was skipped.
pub(crate) fn unreadable(error: Errno, path: &Path, trace: Trace) -> Result<Option<Node>> {
    if disk::exhausted(error) {
        return Err(error).doing("read", path);
    }
    Ok((error != Errno::NOENT).then_some(Node::Skipped(Reason::Unreadable, trace)))
}

/// Appends what changes whenever a file's content does.
pub(crate) fn stamp(status: &Status, out: &mut Vec<u8>) {
    for number in [status.mode.into(), status.size, status.inode, status.modified, status.changed] {
        out.extend(number.to_le_bytes());
    }
}

fn digest(entries: &[(OsString, Found)]) -> Id {
    let mut bytes = Vec::with_capacity(entries.len() * 80);
    for (name, found) in entries {
        match found {
            Found::Known(node) => node.encode(name, &mut bytes),
            Found::Folder(mode, folder) => Node::Folder { mode: *mode, tree: folder.digest }.encode(name, &mut bytes),
            Found::File(status) => {
                encode_bytes(name.as_bytes(), &mut bytes);
                bytes.push(b'f');
                stamp(status, &mut bytes);
            }
        }
    }
    Id::of(&bytes)
}
