//! Finds what in `/etc` only root may read. Root owns those files, so it needs no capability to read them inside.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::thread::{Builder, JoinHandle};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, open, statat};

use super::real;

/// The search takes as long as all the other preparations together, so it runs beside them.
pub(crate) enum RootOnly {
    Searching(JoinHandle<Vec<PathBuf>>),
    Found(Vec<PathBuf>),
}

impl RootOnly {
    pub fn search() -> Self {
        if !rustix::process::geteuid().is_root() {
            return Self::Found(Vec::new());
        }
        Builder::new().spawn(search).map_or_else(|_| Self::Found(search()), Self::Searching)
    }

    pub(super) fn paths(self) -> Vec<PathBuf> {
        match self {
            Self::Searching(thread) => thread.join().unwrap_or_else(|_| search()),
            Self::Found(paths) => paths,
        }
    }
}

fn search() -> Vec<PathBuf> {
    let (mut found, mut folders) = (Vec::new(), vec![real(Path::new("/etc"))]);
    while let Some(folder) = folders.pop() {
        let opened = open(&folder, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
        let Ok(mut entries) = opened.and_then(Dir::new) else { continue };
        while let Some(Ok(entry)) = entries.read() {
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if entry.file_type() == FileType::Symlink || name == "." || name == ".." {
                continue;
            }
            let Ok(stat) = entries.fd().and_then(|fd| statat(fd, name, AtFlags::SYMLINK_NOFOLLOW)) else { continue };
            match (FileType::from_raw_mode(stat.st_mode), stat.st_mode & 0o005) {
                (FileType::Directory, 0o005) => folders.push(folder.join(name)),
                (FileType::Directory, _) | (_, 0 | 0o001) => found.push(folder.join(name)),
                _ => {}
            }
        }
    }
    found
}
