//! Which paths are hidden, and which are ignored.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::git::index::{self, Index};
use crate::{Error, Result, disk};

/// What is read of one ignore file.
const IGNORE_FILE_BYTES: u64 = 1 << 20;

/// The paths and globs that are never stored, matched against real absolute paths.
pub(crate) struct Hidden {
    paths: HashSet<OsString>,
    globs: GlobSet,
}

impl Hidden {
    pub fn new(root: &Path, patterns: &[PathBuf]) -> Result<Self> {
        let (mut paths, mut globs) = (HashSet::new(), GlobSetBuilder::new());
        for pattern in patterns {
            let whole: PathBuf = root.join(pattern).components().collect();
            let anywhere = if pattern.as_os_str().as_bytes().contains(&b'/') { "" } else { "**/" };
            // A hidden link hides what it leads to as well.
            paths.extend(whole.canonicalize().map(PathBuf::into_os_string));
            let (real, rest) = split_at_what_exists(&whole);
            paths.insert(real.join(rest).into_os_string());
            if let Some(rest) = rest.to_str().filter(|rest| rest.contains(['*', '?', '[', '{'])) {
                let start = globset::escape(real.to_string_lossy().trim_end_matches('/'));
                // What is no valid glob, such as `a[`, still counts as a path.
                if let Ok(glob) = GlobBuilder::new(&format!("{start}/{anywhere}{rest}")).literal_separator(true).build()
                {
                    globs.add(glob);
                }
            }
        }
        paths.retain(|path| Path::new(path).starts_with(root));
        let globs = globs.build().map_err(|error| Error::Invalid(format!("cannot use the hidden paths: {error}")))?;
        Ok(Self { paths, globs })
    }

    pub fn covers(&self, path: &Path) -> bool {
        self.paths.contains(path.as_os_str()) || (!self.globs.is_empty() && self.globs.is_match(path))
    }
}

/// The real path of the deepest folder above `path` that exists, and the rest of `path`.
fn split_at_what_exists(path: &Path) -> (PathBuf, &Path) {
    let mut splits = path.ancestors().skip(1).map(|above| (above.canonicalize().ok(), path.strip_prefix(above).ok()));
    splits.find_map(|(real, rest)| real.zip(rest)).unwrap_or_else(|| (Component::RootDir.as_os_str().into(), path))
}

/// The patterns of one ignore file.
pub(crate) struct Patterns {
    /// The length of its folder's path, with the slash that follows.
    start: usize,
    matcher: Gitignore,
}

impl Patterns {
    /// Reads `file` below `folder`, whose absolute path is `path`.
    pub fn read(folder: BorrowedFd<'_>, path: &Path, file: &str) -> Option<Self> {
        let bytes = disk::read_start(folder, file.as_ref(), IGNORE_FILE_BYTES)?;
        let mut builder = GitignoreBuilder::new(".");
        for line in String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines() {
            // Like git, pass over a line that is no pattern.
            let _ = builder.add_line(None, line);
        }
        Some(Self { start: path.join("").as_os_str().len(), matcher: builder.build().ok()? })
    }

    /// The ignore files that bind `root` from the repository around it, outermost first.
    pub fn above(root: &Path) -> Vec<Self> {
        let Some(depth) = root.ancestors().position(|folder| folder.join(".git").exists()) else { return Vec::new() };
        let mut folders: Vec<&Path> = root.ancestors().take(depth + 1).collect();
        folders.reverse();
        let mut found: Vec<Self> = Vec::new();
        for path in folders {
            // A workspace that its repository ignores is not part of it, and would otherwise have no files.
            if found.iter().rev().find_map(|patterns| patterns.verdict(path, true)) == Some(true) {
                return Vec::new();
            }
            if let Some(folder) = disk::open_root(path).ok().filter(|_| path != root) {
                found.extend(IGNORE_FILES.iter().filter_map(|(_, file)| Self::read(folder.as_fd(), path, file)));
            }
        }
        found
    }

    /// Whether `path` is ignored, if any pattern speaks of it.
    fn verdict(&self, path: &Path, folder: bool) -> Option<bool> {
        let below = OsStr::from_bytes(path.as_os_str().as_bytes().get(self.start..)?);
        let found = self.matcher.matched(below, folder);
        (!found.is_none()).then(|| found.is_ignore())
    }
}

/// The ignore files of a folder, weakest first, each with the name whose presence makes it worth looking for.
pub(crate) const IGNORE_FILES: [(&str, &str); 2] = [(".git", ".git/info/exclude"), (".gitignore", ".gitignore")];

/// The ignore files that bind one folder: its own, then those of the folders above.
pub(crate) struct Ignores<'a> {
    pub own: Vec<Patterns>,
    pub outer: Option<&'a Ignores<'a>>,
}

impl Ignores<'_> {
    pub fn cover(&self, path: &Path, folder: bool) -> bool {
        let levels = std::iter::successors(Some(self), |level| level.outer);
        levels.flat_map(|level| level.own.iter().rev()).find_map(|patterns| patterns.verdict(path, folder))
            == Some(true)
    }
}

/// The files that a repository tracks, which no pattern makes ignored. Its index is read when first needed.
pub(crate) struct Tracked {
    folder: OwnedFd,
    /// The length of the repository's path, with the slash that follows.
    start: usize,
    index: OnceLock<Option<Index>>,
}

impl Tracked {
    /// For the repository whose top folder is open as `folder`, and has the absolute path `path`.
    pub fn new(folder: BorrowedFd<'_>, path: &Path) -> Option<Self> {
        let folder = folder.try_clone_to_owned().ok()?;
        Some(Self { folder, start: path.join("").as_os_str().len(), index: OnceLock::new() })
    }

    /// For the repository around `root`, if there is one.
    pub fn above(root: &Path) -> Option<Self> {
        let top = root.ancestors().find(|folder| folder.join(".git").exists())?;
        Self::new(disk::open_root(top).ok()?.as_fd(), top)
    }

    /// Whether `path` is a tracked file, or a folder that holds one.
    pub fn covers(&self, path: &Path, folder: bool) -> bool {
        let read = || Index::parse(&disk::read_start(self.folder.as_fd(), ".git/index".as_ref(), index::LONGEST)?);
        let Some(index) = self.index.get_or_init(read) else { return false };
        path.as_os_str().as_bytes().get(self.start..).is_some_and(|below| index.tracks(below, folder))
    }
}
