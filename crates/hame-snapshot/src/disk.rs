//! Reads and writes below a root without ever following a link.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;

use crate::error::Doing;
use crate::store::Download;
use crate::tree::{CHUNK, Content, Node, Trace};
use crate::{Id, Result};

const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// What `lstat` says, with times in nanoseconds.
#[derive(Clone, Copy)]
pub(crate) struct Status {
    pub kind: FileType,
    /// A file loses set-user-id and its like: hame must not grant them to content that a sandbox wrote.
    pub mode: u32,
    pub size: u64,
    pub inode: u64,
    pub modified: u64,
    pub changed: u64,
}

impl Status {
    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between platforms")]
    pub fn of(folder: BorrowedFd<'_>, name: &OsStr) -> rustix::io::Result<Self> {
        let stat = fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let time = |seconds: u64, nanos: u64| seconds.wrapping_mul(1_000_000_000).wrapping_add(nanos);
        let kind = FileType::from_raw_mode(stat.st_mode);
        Ok(Self {
            kind,
            mode: stat.st_mode as u32 & if kind.is_dir() { 0o7777 } else { 0o777 },
            size: stat.st_size as u64,
            inode: stat.st_ino as u64,
            modified: time(stat.st_mtime as u64, stat.st_mtime_nsec as u64),
            changed: time(stat.st_ctime as u64, stat.st_ctime_nsec as u64),
        })
    }

    pub fn trace(&self) -> Trace {
        Trace { folder: self.kind.is_dir(), size: self.size, modified: self.modified }
    }
}

/// Whether an error says that the name is gone, or now belongs to something of another kind.
pub(crate) fn vanished(error: Errno) -> bool {
    matches!(error, Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::INVAL | Errno::NXIO)
}

/// Whether an error is about this process or machine, and says nothing about the file.
pub(crate) fn exhausted(error: Errno) -> bool {
    matches!(error, Errno::MFILE | Errno::NFILE | Errno::NOMEM)
}

/// Opens the folder that the caller named, which alone may be reached through links.
pub(crate) fn open_root(path: &Path) -> Result<OwnedFd> {
    fs::open(path, FOLDER, Mode::empty()).doing("open the folder", path)
}

pub(crate) fn open_folder(parent: BorrowedFd<'_>, name: &OsStr) -> rustix::io::Result<OwnedFd> {
    fs::openat(parent, name, FOLDER | OFlags::NOFOLLOW, Mode::empty())
}

pub(crate) fn descend(from: BorrowedFd<'_>, path: &Path) -> rustix::io::Result<OwnedFd> {
    path.iter().try_fold(open_folder(from, ".".as_ref())?, |folder, name| open_folder(folder.as_fd(), name))
}

/// Opens a regular file. `NONBLOCK` keeps a FIFO that has just taken its place from hanging us.
pub(crate) fn open_file(folder: BorrowedFd<'_>, name: &OsStr) -> rustix::io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = fs::openat(folder, name, flags, Mode::empty())?;
    if FileType::from_raw_mode(fs::fstat(&file)?.st_mode).is_file() { Ok(file.into()) } else { Err(Errno::INVAL) }
}

pub(crate) fn read_link(folder: BorrowedFd<'_>, name: &OsStr) -> rustix::io::Result<OsString> {
    Ok(OsString::from_vec(fs::readlinkat(folder, name, Vec::new())?.into_bytes()))
}

/// The names in a folder, sorted, or the first `limit` that it gives.
pub(crate) fn names(folder: BorrowedFd<'_>, limit: usize) -> rustix::io::Result<Vec<OsString>> {
    let mut names = Vec::new();
    for entry in fs::Dir::read_from(folder)?.take(limit.saturating_add(2)) {
        match entry?.file_name().to_bytes() {
            b"." | b".." => {}
            name => names.push(OsStr::from_bytes(name).to_owned()),
        }
    }
    names.sort_unstable();
    Ok(names)
}

/// The first `size` bytes of a file, a chunk at a time. Only the last chunk is short.
pub(crate) fn chunks(file: File, size: u64) -> impl Iterator<Item = io::Result<Vec<u8>>> {
    let mut left = size;
    std::iter::from_fn(move || {
        let wanted = left.min(CHUNK);
        let mut bytes = Vec::with_capacity(wanted as usize);
        let read = (&file).take(wanted).read_to_end(&mut bytes);
        left = if bytes.len() as u64 == wanted { left - wanted } else { 0 };
        read.map(|count| (count > 0).then_some(bytes)).transpose()
    })
}

/// Finds places below a root, keeping the last folder open since neighbours come together.
pub(crate) struct Root {
    folder: OwnedFd,
    last: Option<(PathBuf, OwnedFd)>,
}

impl Root {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self { folder: open_root(path)?, last: None })
    }

    pub fn place<'a>(&'a mut self, path: &'a Path) -> rustix::io::Result<Place<'a>> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        let last = match self.last.take().filter(|(open, _)| open.as_os_str() == parent.as_os_str()) {
            Some(last) => last,
            None => (parent.to_owned(), descend(self.folder.as_fd(), parent)?),
        };
        Ok(Place { folder: self.last.insert(last).1.as_fd(), name, path })
    }
}

/// A name in an open folder.
pub(crate) struct Place<'a> {
    pub folder: BorrowedFd<'a>,
    pub name: &'a OsStr,
    /// For messages only.
    pub path: &'a Path,
}

impl Place<'_> {
    pub fn status(&self) -> Result<Option<Status>> {
        match Status::of(self.folder, self.name) {
            Err(Errno::NOENT) => Ok(None),
            other => other.map(Some).doing("examine", self.path),
        }
    }

    /// Whether what is here now is `node`, leaving aside what a folder holds.
    pub fn holds(&self, node: Option<&Node>) -> Result<bool> {
        let (status, node) = match (self.status()?, node) {
            (Some(status), Some(node)) => (status, node),
            (status, node) => return Ok(status.is_none() && node.is_none()),
        };
        Ok(match node {
            Node::File { mode, content, .. } => {
                status.kind.is_file() && (status.mode, status.size) == (*mode, content.size) && self.reads_as(content)
            }
            Node::Link(target) => read_link(self.folder, self.name).is_ok_and(|found| found == *target),
            Node::Folder { mode, .. } => status.kind.is_dir() && status.mode == *mode,
            Node::Skipped(_, trace) => status.trace() == *trace,
        })
    }

    fn reads_as(&self, content: &Content) -> bool {
        open_file(self.folder, self.name).is_ok_and(|file| {
            let found = chunks(file, content.size).map(|chunk| chunk.ok().map(|bytes| Id::of(&bytes)));
            found.eq(content.chunks.iter().copied().map(Some))
        })
    }

    /// Removes a file or link, or an empty folder.
    pub fn remove(&self, folder: bool) -> rustix::io::Result<()> {
        let flags = if folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        self.insisting(|| fs::unlinkat(self.folder, self.name, flags))
    }

    /// Puts `node` here. A file or link appears whole or not at all, and replaces any other.
    pub fn write(&self, node: &Node, download: &mut Download<'_>) -> Result<()> {
        // The same name every time, so that a second try clears what a crash left.
        let draft = format!(".hame-{:.16}", Id::of(self.name.as_bytes()).to_string());
        let clear = || self.insisting(|| fs::unlinkat(self.folder, &draft, AtFlags::empty()));
        let create = |make: &dyn Fn() -> rustix::io::Result<Option<OwnedFd>>| match self.insisting(make) {
            Err(Errno::EXIST) => clear().and_then(|()| self.insisting(make)).doing("write", self.path),
            other => other.doing("write", self.path),
        };
        let drafted = match node {
            Node::Skipped(..) => return Ok(()),
            Node::Folder { mode, .. } => return self.make_folder(*mode).doing("make the folder", self.path),
            Node::Link(target) => create(&|| fs::symlinkat(target, self.folder, &draft).map(|()| None)).map(drop),
            Node::File { mode, content, modified } => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let file = create(&|| fs::openat(self.folder, &draft, flags, Mode::RUSR | Mode::WUSR).map(Some))?;
                file.map_or(Ok(()), |file| self.fill(file.into(), *mode, content, *modified, download))
            }
        };
        let rename = || self.insisting(|| fs::renameat(self.folder, &draft, self.folder, self.name));
        drafted.and_then(|()| rename().doing("write", self.path)).inspect_err(|_| _ = clear())
    }

    fn fill(
        &self,
        mut file: File,
        mode: u32,
        content: &Content,
        modified: Option<u64>,
        download: &mut Download<'_>,
    ) -> Result<()> {
        for &id in &content.chunks {
            file.write_all(download.chunk(id)?).doing("write", self.path)?;
        }
        if let Some(nanos) = modified {
            // A time before 1970 has wrapped round, and would otherwise come back centuries ahead.
            let time = UNIX_EPOCH + Duration::from_nanos(nanos.cast_signed().max(0).cast_unsigned());
            file.set_modified(time).doing("set the time of", self.path)?;
        }
        self.settle(file.as_fd(), mode).doing("set the mode of", self.path)
    }

    fn make_folder(&self, mode: u32) -> rustix::io::Result<()> {
        match self.insisting(|| fs::mkdirat(self.folder, self.name, Mode::RWXU)) {
            Ok(()) => self.settle(open_folder(self.folder, self.name)?.as_fd(), mode),
            Err(Errno::EXIST) => fs::fchmod(open_folder(self.folder, self.name)?, Mode::from_raw_mode(mode as _)),
            Err(error) => Err(error),
        }
    }

    /// Gives something new its mode. Under root it also gets its folder's owner, who could not edit it otherwise.
    fn settle(&self, new: BorrowedFd<'_>, mode: u32) -> rustix::io::Result<()> {
        if rustix::process::geteuid().is_root() {
            let folder = fs::fstat(self.folder)?;
            // Some file systems have no owners.
            let _ = fs::fchown(new, Some(Uid::from_raw(folder.st_uid)), Some(Gid::from_raw(folder.st_gid)));
        }
        fs::fchmod(new, Mode::from_raw_mode(mode as _))
    }

    /// Runs `change`, lending a read-only folder the right to be written if that is what stops it.
    fn insisting<T>(&self, change: impl Fn() -> rustix::io::Result<T>) -> rustix::io::Result<T> {
        match change() {
            Err(Errno::ACCESS) => {
                let mode = Mode::from_raw_mode(fs::fstat(self.folder)?.st_mode);
                fs::fchmod(self.folder, mode | Mode::RWXU).map_err(|_| Errno::ACCESS)?;
                let changed = change();
                fs::fchmod(self.folder, mode).and(changed)
            }
            other => other,
        }
    }
}
