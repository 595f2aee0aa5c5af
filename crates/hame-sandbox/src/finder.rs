//! Finds files by name anywhere in a workspace, again and again, reading only the folders that have changed.

use std::collections::{HashMap, VecDeque};
use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// The folders nearest the root are searched first.
const MOST_FOLDERS: usize = 100_000;
/// In a folder with more, dotfiles and short names are found, which a data set's are not.
const MOST_FOUND_IN_A_FOLDER: usize = 1_000;
/// What marks a folder that a build tool or a package manager fills.
const REBUILT_MARKS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];

/// A search that can be repeated for the price of one `stat` a folder.
///
/// It follows no link, and enters neither `.git` nor the subfolders of `node_modules`, a cache or a virtual environment.
pub struct Finder {
    root: PathBuf,
    is_wanted: fn(&OsStr) -> bool,
    listings: HashMap<OsString, Listing>,
}

struct Listing {
    /// When the folder had last changed. None if it could have changed again within the same tick of the clock.
    changed: Option<SystemTime>,
    wanted: Vec<PathBuf>,
    subfolders: Vec<PathBuf>,
}

impl Finder {
    /// Will search under `root` for the entries whose names `is_wanted` accepts.
    pub fn new(root: impl Into<PathBuf>, is_wanted: fn(&OsStr) -> bool) -> Self {
        Self { root: root.into(), is_wanted, listings: HashMap::new() }
    }

    /// The paths that have such a name now.
    pub fn find(&mut self) -> Vec<PathBuf> {
        let mut earlier = std::mem::take(&mut self.listings);
        let mut found = Vec::new();
        let mut queue = VecDeque::from([self.root.clone()]);
        while let Some(folder) = queue.pop_front() {
            if self.listings.len() == MOST_FOLDERS {
                break;
            }
            let Ok(metadata) = folder.symlink_metadata() else { continue };
            let changed = settled_change_time(&metadata);
            let listing = match earlier.remove(folder.as_os_str()) {
                Some(listing) if changed.is_some() && listing.changed == changed => listing,
                _ => self.list(&folder, changed),
            };
            found.extend(listing.wanted.iter().cloned());
            queue.extend(listing.subfolders.iter().cloned());
            self.listings.insert(folder.into_os_string(), listing);
        }
        found
    }

    fn list(&self, folder: &Path, changed: Option<SystemTime>) -> Listing {
        let mut listing = Listing { changed, wanted: Vec::new(), subfolders: Vec::new() };
        let mut is_rebuilt = folder.ends_with("node_modules");
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let name = entry.file_name();
            is_rebuilt |= REBUILT_MARKS.iter().any(|mark| name == *mark);
            if (self.is_wanted)(&name) {
                listing.wanted.push(entry.path());
            }
            if name != ".git" && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                listing.subfolders.push(entry.path());
            }
        }
        if listing.wanted.len() > MOST_FOUND_IN_A_FOLDER {
            listing.wanted.sort_by_cached_key(|path| {
                let name = path.file_name().unwrap_or_default().as_encoded_bytes();
                (!name.starts_with(b"."), name.len())
            });
            listing.wanted.truncate(MOST_FOUND_IN_A_FOLDER);
            listing.wanted.shrink_to_fit();
        }
        if is_rebuilt && folder != self.root {
            listing.subfolders.clear();
        }
        listing
    }
}

/// When a file last changed, unless that is so recent that a further change might carry the same time.
pub fn settled_change_time(metadata: &Metadata) -> Option<SystemTime> {
    // A program can set the time of modification, but not the time of change.
    #[cfg(unix)]
    let since_epoch = {
        use std::os::unix::fs::MetadataExt;
        Duration::new(metadata.ctime().try_into().ok()?, metadata.ctime_nsec().try_into().ok()?)
    };
    #[cfg(not(unix))]
    let since_epoch = metadata.modified().ok()?.duration_since(SystemTime::UNIX_EPOCH).ok()?;
    let tick = if since_epoch.subsec_nanos() == 0 { Duration::from_secs(2) } else { Duration::from_millis(30) };
    let changed = SystemTime::UNIX_EPOCH.checked_add(since_epoch)?;
    (changed.elapsed().ok()? > tick).then_some(changed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_search_follows_changes_at_any_depth_but_not_in_rebuilt_folders() {
        let root = tempfile::tempdir().unwrap();
        let put = |name: &str| {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, "").unwrap();
            path
        };
        for name in
            ["node_modules/a/wanted", "target/CACHEDIR.TAG", "target/debug/wanted", ".git/wanted", "a/b/c/other"]
        {
            put(name);
        }
        let first = put("a/wanted");
        while settled_change_time(&root.path().join("a").metadata().unwrap()).is_none() {
            std::thread::sleep(Duration::from_millis(10));
        }
        let mut finder = Finder::new(root.path(), |name| name == "wanted");
        assert_eq!(finder.find(), std::slice::from_ref(&first));
        let second = put("a/b/c/wanted");
        fs::remove_file(first).unwrap();
        assert_eq!(finder.find(), [second]);
    }
}
