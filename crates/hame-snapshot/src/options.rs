//! What a snapshot covers.

use std::path::PathBuf;
use std::time::SystemTime;

/// The most that one snapshot holds of files that are not ignored, or of all files if it is local.
pub(crate) const BUDGET: u64 = 4 << 30;
/// A shorter value occurs by chance, and no file should be left out for holding that.
const SHORTEST_SECRET: usize = 8;

/// What [`take`](crate::take) stores and what it skips.
#[derive(Clone)]
pub struct Options {
    pub(crate) hidden: Vec<PathBuf>,
    pub(crate) secrets: Vec<String>,
    /// The snapshot stays on this machine: it holds ignored files but for rebuilt folders, and notes inodes.
    pub(crate) local: bool,
    pub(crate) ignored_bytes: u64,
    pub(crate) budget: u64,
    /// In nanoseconds since the epoch.
    pub(crate) until: u128,
    pub(crate) cache: Option<PathBuf>,
    pub(crate) spot_check: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            hidden: Vec::new(),
            secrets: Vec::new(),
            local: false,
            ignored_bytes: 0,
            budget: BUDGET,
            until: u128::MAX,
            cache: None,
            spot_check: false,
        }
    }
}

impl Options {
    /// Stores all but ignored files, up to 4 GB. A [`LocalStore`](crate::LocalStore) keeps ignored files too.
    pub fn new() -> Self {
        Self::default()
    }

    /// Never stores these paths or globs. A relative one starts at the folder, and a glob with no `/` matches at
    /// any depth.
    pub fn hide(mut self, paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.hidden.extend(paths.into_iter().map(Into::into));
        self
    }

    /// Never stores a file that holds one of these values, unless the store is a [`LocalStore`](crate::LocalStore).
    pub fn secrets(mut self, values: impl IntoIterator<Item = String>) -> Self {
        self.secrets.extend(values.into_iter().filter(|value| value.len() >= SHORTEST_SECRET));
        self
    }

    /// Stores ignored files too, up to `bytes` in all. An ignored folder is stored whole or not at all.
    pub fn with_ignored(mut self, bytes: u64) -> Self {
        self.ignored_bytes = bytes;
        self
    }

    /// Drops the largest files, ignored ones first, until the rest hold no more than `bytes`.
    pub fn budget(mut self, bytes: u64) -> Self {
        self.budget = bytes;
        self
    }

    /// Skips what changed, or was moved in, after `time`.
    ///
    /// This gives the end of a span whose process died at `time`: what changed later is someone else's work,
    /// which an undo then keeps.
    pub fn until(mut self, time: SystemTime) -> Self {
        self.until = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos();
        self
    }

    /// Keeps a stat cache in `folder`, so that unchanged files are not read again. One cache folder serves
    /// any number of workspaces, and is never part of a snapshot.
    pub fn cache(mut self, folder: impl Into<PathBuf>) -> Self {
        let folder = folder.into();
        self.hidden.extend(std::path::absolute(&folder));
        self.cache = Some(folder);
        self
    }

    /// Reads back a sample of the objects that the stat cache names. If one is damaged, every file is read again.
    pub fn spot_check(mut self) -> Self {
        self.spot_check = true;
        self
    }
}
