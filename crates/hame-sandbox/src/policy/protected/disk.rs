//! Reads, sets aside and puts back protected files. Nothing is deleted.
//!
//! This runs with the host's rights in folders that commands can change, so it never follows a link.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;

use crate::policy::git::config::{self, Setting};

const SUFFIX: &str = ".quarantined";
const READ: OFlags = OFlags::RDONLY.union(OFlags::NOFOLLOW).union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);

/// What is at a path, if that is not a folder.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Content {
    File {
        bytes: Vec<u8>,
        mode: u32,
    },
    Link(PathBuf),
    /// Too large to keep, unreadable, or no regular file. Only a change to it can be told.
    Unkept {
        inode: u64,
        changed: (i64, i64),
    },
}

impl Content {
    /// None if there is nothing, or a folder.
    pub fn read(path: &Path, most_bytes: u64) -> Option<Self> {
        let metadata = path.symlink_metadata().ok().filter(|metadata| !metadata.is_dir())?;
        let read = || {
            let (folder, name) = open_parent(path, false).ok()?;
            if metadata.is_symlink() {
                let target = fs::readlinkat(&folder, name, Vec::new()).ok()?;
                return Some(Self::Link(OsString::from_vec(target.into_bytes()).into()));
            }
            if !metadata.is_file() || metadata.len() > most_bytes {
                return None;
            }
            let file = File::from(fs::openat(&folder, name, READ, Mode::empty()).ok()?);
            let mut bytes = Vec::new();
            file.take(most_bytes + 1).read_to_end(&mut bytes).ok().filter(|length| *length as u64 <= most_bytes)?;
            Some(Self::File { bytes, mode: metadata.mode() & 0o777 })
        };
        Some(
            read()
                .unwrap_or(Self::Unkept { inode: metadata.ino(), changed: (metadata.ctime(), metadata.ctime_nsec()) }),
        )
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::File { bytes, .. } => Some(bytes),
            _ => None,
        }
    }

    pub fn text(&self) -> Option<&str> {
        str::from_utf8(self.bytes()?).ok()
    }

    /// As a git config, in which a name may be spelt in any encoding.
    pub fn settings(&self) -> Option<Vec<Setting>> {
        config::parse(&String::from_utf8_lossy(self.bytes()?))
    }

    /// Makes it at a path where there is nothing, with the folders that lead there.
    pub fn put(&self, path: &Path) -> io::Result<()> {
        let (folder, name) = open_parent(path, true)?;
        match self {
            Self::File { bytes, mode } => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mut file = File::from(unlocked(&folder, || fs::openat(&folder, name, flags, Mode::RUSR))?);
                file.write_all(bytes)?;
                file.set_permissions(std::fs::Permissions::from_mode(*mode))
            }
            Self::Link(target) => unlocked(&folder, || fs::symlinkat(target, &folder, name)),
            Self::Unkept { .. } => Err(io::Error::other("it was too large to keep a copy of")),
        }
    }
}

pub(super) fn is_set_aside(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    name.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '-').ends_with(SUFFIX)
}

/// Renames what is at `path`, and returns where it is now. None if there was nothing.
pub(super) fn set_aside(path: &Path) -> io::Result<Option<PathBuf>> {
    if path.symlink_metadata().is_err() {
        return Ok(None);
    }
    let (folder, name) = open_parent(path, false)?;
    let candidates = (1_u64..).map(|count| {
        let mut new = name.to_owned();
        new.push(if count == 1 { SUFFIX.to_owned() } else { format!("{SUFFIX}-{count}") });
        new
    });
    let mut free = candidates.filter(|new| fs::statat(&folder, new, AtFlags::SYMLINK_NOFOLLOW).is_err());
    let new = free.next().ok_or(Errno::EXIST)?;
    unlocked(&folder, || fs::renameat(&folder, name, &folder, &new))?;
    Ok(Some(path.with_file_name(new)))
}

/// The entries of a folder. With `may_unlock`, a mode that keeps its owner from listing it is changed.
pub(super) fn list(path: &Path, may_unlock: bool) -> Vec<PathBuf> {
    let mut entries = std::fs::read_dir(path);
    // Git can run a hook in a folder that nobody may list.
    if may_unlock
        && entries.as_ref().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
        && open_folder(path, false).and_then(|folder| unlock(&folder)).is_ok()
    {
        entries = std::fs::read_dir(path);
    }
    entries.into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// Does `action` in a folder that a command may have locked behind it.
fn unlocked<T>(folder: &OwnedFd, action: impl Fn() -> rustix::io::Result<T>) -> io::Result<T> {
    match action() {
        Err(Errno::ACCESS) => unlock(folder).and_then(|()| Ok(action()?)),
        outcome => Ok(outcome?),
    }
}

fn unlock(folder: &OwnedFd) -> io::Result<()> {
    let locked = Mode::from_raw_mode(fs::fstat(folder)?.st_mode);
    Ok(fs::chmodat(folder, ".", locked | Mode::RWXU, AtFlags::empty())?)
}

fn open_parent(path: &Path, make: bool) -> io::Result<(OwnedFd, &OsStr)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
    Ok((open_folder(parent, make)?, name))
}

fn open_folder(path: &Path, make: bool) -> io::Result<OwnedFd> {
    #[cfg(target_os = "linux")]
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    #[cfg(not(target_os = "linux"))]
    let flags = READ | OFlags::DIRECTORY;
    let mut folder = fs::open("/", flags, Mode::empty())?;
    for name in path.iter().skip(1) {
        if make && matches!(fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW), Err(Errno::NOENT)) {
            unlocked(&folder, || fs::mkdirat(&folder, name, Mode::from_raw_mode(0o777)))?;
        }
        folder = fs::openat(&folder, name, flags, Mode::empty())?;
    }
    Ok(folder)
}
