//! Records a folder in a store.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use crate::cache::{self, Key, Known};
use crate::disk::{self, Root, Status};
use crate::error::Doing;
use crate::scan::{self, Found};
use crate::store::Upload;
use crate::tree::{self, Content, Node, Reason};
use crate::{Id, Options, Result, Store};

/// Records `folder` in `store`, and returns the snapshot's id.
///
/// The snapshot holds files with their modes, links and folders, empty ones included, and names what it skips.
/// Only what the store lacks is sent to it.
pub fn take(store: &dyn Store, folder: &Path, options: &Options) -> Result<Id> {
    let started = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let root = folder.canonicalize().doing("open the folder", folder)?;
    let found = scan::scan(disk::open_root(&root)?.as_fd(), &root, options)?;

    let cache = options.cache.as_deref().map(|folder| cache::location(folder, &root));
    let mut old = Known::default();
    // The cache's objects may since have been collected, or be in another store.
    if let Some((head, rest)) = cache.as_deref().and_then(cache::open)
        && store.has(&[head.snapshot])? == [true]
    {
        if head.scan == found.digest {
            return Ok(head.snapshot);
        }
        old = cache::load(&head, rest).unwrap_or_default();
    }

    let (root, upload) = (Root::open(&root)?, Upload::new(store));
    let mut recorder = Recorder { root, upload, options, started, old, new: Known::default(), settled: true };
    let snapshot = recorder.folder(Path::new(""), found.entries)?;
    recorder.upload.flush()?;
    if let Some(cache) = cache {
        let scan = if recorder.settled { found.digest } else { Id([0; 32]) };
        // Without a cache the next snapshot is slower, and no less right.
        let _ = cache::save(&cache, snapshot, scan, &recorder.new);
    }
    Ok(snapshot)
}

struct Recorder<'a> {
    root: Root,
    upload: Upload<'a>,
    options: &'a Options,
    started: Duration,
    old: Known,
    new: Known,
    /// Whether every file went into the cache.
    settled: bool,
}

impl Recorder<'_> {
    fn folder(&mut self, path: &Path, entries: Vec<(OsString, Found)>) -> Result<Id> {
        let mut bytes = tree::start();
        for (name, found) in entries {
            let node = match found {
                Found::Known(node) => Some(node),
                Found::File(status) => self.file(&path.join(&name), &status)?,
                Found::Folder(mode, folder) => {
                    Some(Node::Folder { mode, tree: self.folder(&path.join(&name), folder.entries)? })
                }
            };
            if let Some(node) = node {
                node.encode(&name, &mut bytes);
            }
        }
        let id = Id::of(&bytes);
        if !self.old.trees.contains(&id) {
            self.upload.add(id, bytes)?;
        }
        self.new.trees.insert(id);
        Ok(id)
    }

    fn file(&mut self, path: &Path, status: &Status) -> Result<Option<Node>> {
        let key = key(path, status);
        let node = match self.old.files.remove(&key) {
            Some(content) => Some(self.node(status, content)),
            None => self.read(path, status)?,
        };
        match node.as_ref().and_then(Node::content).filter(|_| !racy(status, self.started)) {
            Some(content) => _ = self.new.files.insert(key, content.clone()),
            None => self.settled = false,
        }
        Ok(node)
    }

    fn read(&mut self, path: &Path, status: &Status) -> Result<Option<Node>> {
        let file = match self.root.place(path).and_then(|place| disk::open_file(place.folder, place.name)) {
            Ok(file) => file,
            Err(error) => return scan::unreadable(error, path, status.trace()),
        };
        let (mut content, mut seam) = (Content::default(), Vec::new());
        for chunk in disk::chunks(file, status.size) {
            let Ok(bytes) = chunk else { return Ok(Some(Node::Skipped(Reason::Unreadable, status.trace()))) };
            if holds_secret(&self.options.secrets, &mut seam, &bytes) {
                return Ok(Some(Node::Skipped(Reason::Secret, status.trace())));
            }
            let id = Id::of(&bytes);
            content.size += bytes.len() as u64;
            content.chunks.push(id);
            self.upload.add(id, bytes)?;
        }
        Ok(Some(self.node(status, content)))
    }

    fn node(&self, status: &Status, content: Content) -> Node {
        Node::File { mode: status.mode, content, modified: self.options.times.then_some(status.modified) }
    }
}

/// Whether a secret ends in `chunk`. `seam` carries the end of one chunk to the next.
fn holds_secret(secrets: &[String], seam: &mut Vec<u8>, chunk: &[u8]) -> bool {
    let reach = secrets.iter().map(String::len).max().unwrap_or(0).min(chunk.len());
    seam.extend(&chunk[..reach]);
    let holds = |bytes: &[u8]| secrets.iter().any(|secret| memchr::memmem::find(bytes, secret.as_bytes()).is_some());
    let found = holds(seam) || holds(chunk);
    *seam = chunk[chunk.len() - reach..].into();
    found
}

fn key(path: &Path, status: &Status) -> Key {
    let mut bytes = Vec::with_capacity(128);
    scan::stamp(status, &mut bytes);
    bytes.extend(path.as_os_str().as_bytes());
    let hash = Id::of(&bytes).0;
    std::array::from_fn(|index| hash[index])
}

/// Whether a file changed so shortly before `started` that it could change again within the same tick of the
/// file system's clock, and so keep its stamp. Times in whole seconds mean a clock that may tick every two.
fn racy(status: &Status, started: Duration) -> bool {
    let changed = Duration::from_nanos(status.changed);
    changed + Duration::from_millis(if changed.subsec_nanos() == 0 { 2050 } else { 50 }) >= started
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_wherever_the_chunks_part() {
        let (secrets, text) = (["0123456789".to_owned()], b"some text, then 0123456789, then more");
        for at in 10..text.len() {
            let mut seam = Vec::new();
            assert!([&text[..at], &text[at..]].iter().any(|chunk| holds_secret(&secrets, &mut seam, chunk)), "{at}");
        }
        assert!(!holds_secret(&secrets, &mut Vec::new(), b"012345678 9"));
    }

    #[test]
    fn a_file_changed_within_a_tick_of_the_scan_is_not_trusted() {
        let kind = rustix::fs::FileType::RegularFile;
        let cases = [(9_990, true), (9_900, false), (8_000, true), (7_000, false), (60_001, true)];
        for (millis, expected) in cases {
            let status = Status { kind, mode: 0, size: 0, inode: 0, modified: 0, changed: millis * 1_000_000 };
            assert_eq!(racy(&status, Duration::from_secs(10)), expected, "{millis}");
        }
    }
}
