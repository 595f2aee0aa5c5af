//! What a snapshot covers.

use std::path::PathBuf;
use std::time::SystemTime;

const MB: u64 = 1 << 20;
/// A shorter value may be a stand-in such as `not-needed`, and no file should be lost for holding that.
const SHORTEST_SECRET: usize = 16;

/// What [`take`](crate::take) stores and what it skips.
#[derive(Clone)]
pub struct Options {
    pub(crate) hidden: Vec<PathBuf>,
    pub(crate) secrets: Vec<String>,
    pub(crate) git: bool,
    pub(crate) times: bool,
    pub(crate) ignored_bytes: u64,
    pub(crate) file_bytes: u64,
    pub(crate) total_bytes: u64,
    /// In nanoseconds since the epoch.
    pub(crate) until: u128,
    pub(crate) cache: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            hidden: Vec::new(),
            secrets: Vec::new(),
            git: false,
            times: false,
            ignored_bytes: 0,
            file_bytes: 100 * MB,
            total_bytes: 4096 * MB,
            until: u128::MAX,
            cache: None,
        }
    }
}

impl Options {
    /// Stores all but `.git`, ignored files and files over 100 MB, up to 4 GB in all.
    pub fn new() -> Self {
        Self::default()
    }

    /// Never stores these paths or globs. A relative one starts at the folder, and a glob with no `/` matches at
    /// any depth.
    pub fn hide(mut self, paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.hidden.extend(paths.into_iter().map(Into::into));
        self
    }

    /// Never stores a file that holds one of these values.
    pub fn secrets(mut self, values: impl IntoIterator<Item = String>) -> Self {
        self.secrets.extend(values.into_iter().filter(|value| value.len() >= SHORTEST_SECRET));
        self
    }

    /// Stores `.git` too. Neither ignore files nor the limit on one file apply inside it: part of a
    /// repository is of no use.
    pub fn with_git(mut self) -> Self {
        self.git = true;
        self
    }

    /// Stores when each file was modified. Build tools compare those times, and in a copy without them a stale
    /// output can look newer than its source.
    pub fn with_times(mut self) -> Self {
        self.times = true;
        self
    }

    /// Stores ignored files too, up to `bytes` in all. An ignored folder is stored whole or not at all.
    pub fn with_ignored(mut self, bytes: u64) -> Self {
        self.ignored_bytes = bytes;
        self
    }

    /// Skips files larger than `bytes`.
    pub fn file_bytes(mut self, bytes: u64) -> Self {
        self.file_bytes = bytes;
        self
    }

    /// Fails, before storing anything, if the files that are not ignored hold more than `bytes`.
    pub fn total_bytes(mut self, bytes: u64) -> Self {
        self.total_bytes = bytes;
        self
    }

    /// Skips files and links that changed after `time`.
    ///
    /// This gives the end of a span whose process died at `time`: what changed later is someone else's work,
    /// which [`undo`](crate::undo) then keeps.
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
}
