//! Records a folder in a store.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::time::{Duration, SystemTime};

use crate::cache::{self, Cache, Draft, Key, Known};
use crate::chunks::Chunker;
use crate::disk::{self, Root};
use crate::error::Doing;
use crate::scan::{self, Entry, Folder, Found};
use crate::store::{Upload, fetch};
use crate::tree::{self, Chunk, Content, Node, Reason};
use crate::{Id, Options, Result, Skipped, Store, budget};

/// How much a spot check reads.
const CHECKED_OBJECTS: usize = 1000;
const CHECKED_BYTES: u64 = 4 << 20;

/// A snapshot that has just been taken.
#[derive(Clone, Debug)]
pub struct Taken {
    /// Its id.
    pub id: Id,
    /// What did not fit its limits or could not be read, in the order of paths.
    pub dropped: Vec<Skipped>,
}

/// Records `folder` in `store`, and returns the snapshot's id.
///
/// The snapshot holds files with their modes and times, links and folders, empty ones included, and names what it
/// skips. Only what the store lacks is sent to it.
pub fn take(store: &dyn Store, folder: &Path, options: &Options) -> Result<Id> {
    record(store, folder, options).map(|taken| taken.id)
}

pub(crate) fn record(store: &dyn Store, folder: &Path, options: &Options) -> Result<Taken> {
    let started = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let path = folder.canonicalize().doing("open the folder", folder)?;
    let location = options.cache.as_deref().map(|folder| cache::location(folder, &path));
    let mut cache = location.as_deref().and_then(Cache::load).unwrap_or_default();
    if !is_backed(store, &cache, options)? {
        cache = Cache::default();
    }

    let mut found = scan::scan(&path, options, &cache, started)?;
    budget::fit(&mut found, options);
    let mut dropped = Vec::new();
    budget::list_dropped(&found, Path::new(""), &mut dropped);
    if let Some(known) = cache.folder(&path).filter(|known| known.digest == found.digest) {
        return Ok(Taken { id: known.tree, dropped });
    }

    let mut recorder = Recorder {
        root: Root::open(&path)?,
        path: &path,
        upload: Upload::new(store, options.local),
        options,
        started,
        cache: &cache,
        draft: Draft::default(),
        dropped,
    };
    let (id, _) = recorder.folder(&path, &found)?;
    recorder.upload.flush()?;
    if let Some(location) = location {
        // Without a cache the next snapshot is slower, and no less right.
        let _ = recorder.draft.save(&location, id);
    }
    recorder.dropped.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(Taken { id, dropped: recorder.dropped })
}

/// Whether the store holds what the cache names, which may since have been collected, or be in another store.
fn is_backed(store: &dyn Store, cache: &Cache, options: &Options) -> Result<bool> {
    let Some(snapshot) = cache.snapshot else { return Ok(false) };
    if !options.spot_check {
        return Ok(store.has(&[snapshot])? == [true]);
    }
    let mut sample = vec![snapshot];
    let mut bytes = 0;
    for object in cache.objects().take(CHECKED_OBJECTS) {
        sample.push(object.id);
        bytes += u64::from(object.size);
        if bytes >= CHECKED_BYTES {
            break;
        }
    }
    let mut is_sound = true;
    fetch(store, &sample, |_, bytes| {
        is_sound &= bytes.is_some();
        Ok(())
    })?;
    Ok(is_sound)
}

struct Recorder<'a> {
    root: Root,
    /// The root's real path.
    path: &'a Path,
    upload: Upload<'a>,
    options: &'a Options,
    started: Duration,
    cache: &'a Cache,
    draft: Draft,
    dropped: Vec<Skipped>,
}

impl Recorder<'_> {
    /// Stores the folder with this absolute path. Gives its tree, and whether its digest can be trusted next time.
    fn folder(&mut self, path: &Path, folder: &Folder) -> Result<(Id, bool)> {
        let known = self.cache.folder(path);
        if let Some(known) = known.filter(|known| known.digest == folder.digest) {
            self.carry_over(path, folder);
            return Ok((known.tree, true));
        }
        let mut old_files: HashMap<Key, Content> = known.iter().flat_map(Known::files).collect();
        let mut new_files = Vec::new();
        let mut bytes = tree::start();
        let mut is_settled = true;
        for entry in &folder.entries {
            let node = match &entry.found {
                Found::Skipped(reason) => self.skipped(entry, *reason),
                Found::Link(target) => Node::Link { target: target.clone(), ignored: entry.ignored },
                Found::Folder(inner) => {
                    let (tree, is_inner_settled) = self.folder(&path.join(&entry.name), inner)?;
                    is_settled &= is_inner_settled;
                    Node::Folder { mode: entry.status.mode, tree }
                }
                Found::File => {
                    let key = file_key(entry);
                    let node = match old_files.remove(&key) {
                        Some(content) => Some(self.file(entry, content)),
                        None => self.read(&path.join(&entry.name), entry)?,
                    };
                    match node.as_ref().and_then(Node::content) {
                        Some(content) if !scan::racy(&entry.status, self.started) => {
                            new_files.extend_from_slice(&key);
                            content.encode(&mut new_files);
                        }
                        _ => is_settled = false,
                    }
                    let Some(node) = node else { continue };
                    node
                }
            };
            node.encode(&entry.name, &mut bytes);
        }
        let tree = Id::of(&bytes);
        if known.is_none_or(|known| known.tree != tree) {
            self.upload.add(tree, bytes)?;
        }
        let digest = if is_settled { folder.digest } else { Id([0; 32]) };
        self.draft.add(path, Known { digest, tree, bytes: folder.bytes, count: folder.count, files: &new_files });
        Ok((tree, is_settled))
    }

    /// Puts into the new cache what the old one knows of an unchanged folder, and of those below it.
    fn carry_over(&mut self, path: &Path, folder: &Folder) {
        if let Some(known) = self.cache.folder(path) {
            self.draft.add(path, known);
        }
        for entry in &folder.entries {
            if let Found::Folder(inner) = &entry.found {
                self.carry_over(&path.join(&entry.name), inner);
            }
        }
    }

    /// Stores a file. `None` means that it has vanished.
    fn read(&mut self, absolute: &Path, entry: &Entry) -> Result<Option<Node>> {
        let path = absolute.strip_prefix(self.path).unwrap_or(absolute);
        let file = match self.root.place(path).and_then(|place| disk::open_file(place.folder, place.name)) {
            Ok(file) => file,
            Err(error) => return Ok(scan::is_still_there(error, path)?.then(|| self.unreadable(path, entry))),
        };
        // Before any of it is sent, since one chunk may hold the start of a secret and the next one its end.
        if !self.options.local && holds_secret(&self.options.secrets, &file, entry.status.size) {
            return Ok(Some(self.skipped(entry, Reason::Secret)));
        }
        let mut content = Content::default();
        let mut chunker = Chunker::new(&file, entry.status.size);
        loop {
            match chunker.next() {
                Ok(Some((id, bytes))) => {
                    content.push(Chunk { id, size: bytes.len() as u32 });
                    self.upload.add(id, bytes)?;
                }
                Ok(None) => return Ok(Some(self.file(entry, content))),
                Err(_) => return Ok(Some(self.unreadable(path, entry))),
            }
        }
    }

    fn file(&self, entry: &Entry, content: Content) -> Node {
        let Entry { status, ignored, .. } = *entry;
        // Each copy of a shared snapshot has other inodes, which would make all of its trees differ.
        let inode = if self.options.local { status.inode } else { 0 };
        Node::File { mode: status.mode, content, modified: status.modified, inode, ignored }
    }

    fn skipped(&self, entry: &Entry, reason: Reason) -> Node {
        let mut node = entry.skipped(reason);
        if let Node::Skipped(_, trace) = &mut node
            && !self.options.local
        {
            trace.inode = 0;
        }
        node
    }

    fn unreadable(&mut self, path: &Path, entry: &Entry) -> Node {
        self.dropped.push(Skipped { path: path.into(), reason: Reason::Unreadable });
        self.skipped(entry, Reason::Unreadable)
    }
}

fn holds_secret(secrets: &[String], file: &File, size: u64) -> bool {
    let Some(longest) = secrets.iter().map(String::len).max() else { return false };
    let mut chunker = Chunker::new(file, size);
    let mut window = Vec::new();
    while let Ok(Some((_, chunk))) = chunker.next() {
        window.drain(..window.len().saturating_sub(longest));
        window.extend_from_slice(chunk);
        if secrets.iter().any(|secret| memchr::memmem::find(&window, secret.as_bytes()).is_some()) {
            return true;
        }
    }
    false
}

fn file_key(entry: &Entry) -> Key {
    let mut bytes = Vec::with_capacity(128);
    entry.stamp(&mut bytes);
    cache::key(&bytes)
}
