//! Reads and writes below a root without ever following a link.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;

use crate::chunks;
use crate::error::Doing;
use crate::store::Download;
use crate::tree::{Content, Node, Trace};
use crate::{Id, Result};

const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// What `lstat` says, with times in nanoseconds.
#[derive(Clone, Copy, PartialEq)]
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
        Trace { folder: self.kind.is_dir(), size: self.size, modified: self.modified, inode: self.inode }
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

/// The first `limit` bytes of the regular file at `path` below `folder`.
pub(crate) fn read_start(folder: BorrowedFd<'_>, path: &Path, limit: u64) -> Option<Vec<u8>> {
    let parent = descend(folder, path.parent()?).ok()?;
    let file = open_file(parent.as_fd(), path.file_name()?).ok()?;
    let mut bytes = Vec::with_capacity(file.metadata().ok()?.len().min(limit) as usize);
    file.take(limit).read_to_end(&mut bytes).ok()?;
    Some(bytes)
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

    /// Gives something a name that is free, making the folders above that name.
    pub fn rename(&mut self, from: &Path, to: &Path) -> rustix::io::Result<()> {
        self.last = None;
        let (parent, name) = to.parent().zip(to.file_name()).ok_or(Errno::INVAL)?;
        let mut target = descend(self.folder.as_fd(), Path::new(""))?;
        for part in parent {
            match fs::mkdirat(&target, part, Mode::from_raw_mode(0o777)) {
                Ok(()) | Err(Errno::EXIST) => target = open_folder(target.as_fd(), part)?,
                Err(error) => return Err(error),
            }
        }
        let source = self.place(from)?;
        match fs::renameat_with(source.folder, source.name, &target, name, fs::RenameFlags::NOREPLACE) {
            // Some file systems cannot check and rename in one step.
            Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) if Status::of(target.as_fd(), name).is_err() => {
                fs::renameat(source.folder, source.name, &target, name)
            }
            renamed => renamed,
        }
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
            Node::Link { target, .. } => read_link(self.folder, self.name).is_ok_and(|found| found == *target),
            Node::Folder { mode, .. } => status.kind.is_dir() && status.mode == *mode,
            Node::Skipped(_, trace) => status.trace().matches(trace),
        })
    }

    fn reads_as(&self, content: &Content) -> bool {
        open_file(self.folder, self.name).is_ok_and(|file| chunks::matches(&file, content))
    }

    /// Whether this is the only name of a file that was made before `time`.
    pub fn predates(&self, time: SystemTime) -> bool {
        let Some(about) = open_file(self.folder, self.name).ok().and_then(|file| file.metadata().ok()) else {
            return false;
        };
        let born = about.created().or_else(|_| about.modified());
        about.nlink() == 1 && born.is_ok_and(|born| born < time)
    }

    /// Removes a file or link, or an empty folder.
    pub fn remove(&self, folder: bool) -> rustix::io::Result<()> {
        let flags = if folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        self.insisting(|| fs::unlinkat(self.folder, self.name, flags))
    }

    /// Puts `node` here. A file or link appears whole or not at all, and replaces what `replaces` describes. If
    /// anything else is here by then, that stays, and the answer is `false`.
    pub fn write(&self, node: &Node, replaces: Option<Status>, download: &mut Download<'_>) -> Result<bool> {
        // The same name every time, so that a second try clears what a crash left.
        let draft = format!(".hame-{:.16}", Id::of(self.name.as_bytes()).to_string());
        let clear = || self.insisting(|| fs::unlinkat(self.folder, &draft, AtFlags::empty()));
        let create = |make: &dyn Fn() -> rustix::io::Result<Option<OwnedFd>>| match self.insisting(make) {
            Err(Errno::EXIST) => clear().and_then(|()| self.insisting(make)).doing("write", self.path),
            other => other.doing("write", self.path),
        };
        let drafted = match node {
            Node::Skipped(..) => return Ok(false),
            Node::Folder { mode, .. } => {
                return self.make_folder(*mode).map(|()| true).doing("make the folder", self.path);
            }
            Node::Link { target, .. } => {
                create(&|| fs::symlinkat(target, self.folder, &draft).map(|()| None)).map(drop)
            }
            Node::File { mode, content, modified, .. } => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let file = create(&|| fs::openat(self.folder, &draft, flags, Mode::RUSR | Mode::WUSR).map(Some))?;
                file.map_or(Ok(()), |file| self.fill(file.into(), *mode, content, *modified, download))
            }
        };
        let written = drafted.and_then(|()| {
            if self.status()? != replaces {
                return Ok(false);
            }
            self.insisting(|| fs::renameat(self.folder, &draft, self.folder, self.name)).doing("write", self.path)?;
            Ok(true)
        });
        if !matches!(written, Ok(true)) {
            let _ = clear();
        }
        written
    }

    fn fill(&self, file: File, mode: u32, content: &Content, modified: u64, download: &mut Download<'_>) -> Result<()> {
        let mut offset = 0;
        for chunk in &content.chunks {
            if chunk.id == *chunks::HOLE {
                file.set_len(offset + u64::from(chunk.size)).doing("write", self.path)?;
            } else {
                file.write_all_at(download.chunk(chunk.id)?, offset).doing("write", self.path)?;
            }
            offset += u64::from(chunk.size);
        }
        if modified != 0 {
            // A time before 1970 has wrapped round, and would otherwise come back centuries ahead.
            let time = UNIX_EPOCH + Duration::from_nanos(modified.cast_signed().max(0).cast_unsigned());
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
