//! Where objects are kept, and how they travel there and back in batches.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::str::FromStr;

use crate::tree::{Chunk, Content};
use crate::{Error, Result};

/// The most objects in one call to a [`Store`].
const BATCH_OBJECTS: usize = 4096;
/// A batch is sent once it holds this many bytes.
const BATCH_BYTES: usize = 16 << 20;

/// The BLAKE3 hash of an object. A snapshot's id is that of its top folder. As text it is 64 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(pub(crate) [u8; 32]);

impl Id {
    /// The id of an object with this content.
    pub fn of(bytes: &[u8]) -> Self {
        Self(*blake3::hash(bytes).as_bytes())
    }
}

impl fmt::Display for Id {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&blake3::Hash::from_bytes(self.0).to_hex())
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl FromStr for Id {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let hash = blake3::Hash::from_hex(text);
        hash.map(|hash| Self(*hash.as_bytes())).map_err(|_| Error::Invalid(format!("{text:?} is not a snapshot id")))
    }
}

/// Keeps immutable objects by their hash.
///
/// A batch holds up to 4,096 objects and about 16 MB, so a remote store can pack it or send it side by side.
/// Callers check what they get against its id.
pub trait Store: Send + Sync {
    /// Whether each of `ids` is stored, in order.
    fn has(&self, ids: &[Id]) -> Result<Vec<bool>>;

    /// The content of each of `ids`, in order, or `None` for one that is not stored.
    fn get(&self, ids: &[Id]) -> Result<Vec<Option<Vec<u8>>>>;

    /// Stores every object, in place of any that has its id.
    fn put(&self, objects: Vec<(Id, Vec<u8>)>) -> Result<()>;
}

/// The error for an object that [`fetch`] gave as `None`.
pub(crate) fn damaged(id: Id) -> Error {
    Error::Damaged(format!("object {id} is missing, or does not match its hash"))
}

/// Passes each of `ids` to `each` with its content, or with `None` if that is missing or is not what was written.
pub(crate) fn fetch(
    store: &dyn Store,
    ids: &[Id],
    mut each: impl FnMut(Id, Option<Vec<u8>>) -> Result<()>,
) -> Result<()> {
    for batch in ids.chunks(BATCH_OBJECTS) {
        let mut found = store.get(batch)?.into_iter();
        for &id in batch {
            each(id, found.next().flatten().filter(|bytes| Id::of(bytes) == id))?;
        }
    }
    Ok(())
}

/// A whole file's bytes.
pub(crate) fn read(store: &dyn Store, content: &Content) -> Result<Vec<u8>> {
    Download::new(store, [content].into_iter()).file(content)
}

/// Stores a small file's bytes as one chunk.
pub(crate) fn write(store: &dyn Store, bytes: Vec<u8>) -> Result<Content> {
    let chunk = Chunk { id: Id::of(&bytes), size: bytes.len() as u32 };
    store.put(vec![(chunk.id, bytes)])?;
    Ok(Content { size: chunk.size.into(), chunks: vec![chunk] })
}

/// Gathers objects, and sends in the order given those that the store lacks.
pub(crate) struct Upload<'a> {
    store: &'a dyn Store,
    /// Whether to read back what the store says it has, so that a damaged object is stored afresh.
    verify: bool,
    seen: HashSet<Id>,
    waiting: Vec<(Id, Vec<u8>)>,
    bytes: usize,
}

impl<'a> Upload<'a> {
    pub fn new(store: &'a dyn Store, verify: bool) -> Self {
        Self { store, verify, seen: HashSet::new(), waiting: Vec::new(), bytes: 0 }
    }

    pub fn add(&mut self, id: Id, bytes: impl Into<Vec<u8>>) -> Result<()> {
        if self.seen.insert(id) {
            let bytes = bytes.into();
            self.bytes += bytes.len();
            self.waiting.push((id, bytes));
        }
        if self.bytes >= BATCH_BYTES || self.waiting.len() >= BATCH_OBJECTS { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<()> {
        let mut objects = std::mem::take(&mut self.waiting);
        self.bytes = 0;
        if objects.is_empty() {
            return Ok(());
        }
        let ids: Vec<Id> = objects.iter().map(|(id, _)| *id).collect();
        if self.verify {
            let mut stored = self.store.get(&ids)?.into_iter();
            objects.retain(|(_, bytes)| stored.next().flatten().as_ref() != Some(bytes));
        } else {
            let mut present = self.store.has(&ids)?.into_iter();
            objects.retain(|_| present.next() != Some(true));
        }
        if objects.is_empty() { Ok(()) } else { self.store.put(objects) }
    }
}

/// Reads files' chunks a batch ahead of their use.
pub(crate) struct Download<'a> {
    store: &'a dyn Store,
    upcoming: std::vec::IntoIter<Chunk>,
    ready: HashMap<Id, Option<Vec<u8>>>,
}

impl<'a> Download<'a> {
    /// `contents` are the files that may be asked for, in that order. Any of them may be passed over.
    pub fn new<'c>(store: &'a dyn Store, contents: impl Iterator<Item = &'c Content>) -> Self {
        let upcoming: Vec<Chunk> = contents.flat_map(|content| &content.chunks).copied().collect();
        Self { store, upcoming: upcoming.into_iter(), ready: HashMap::new() }
    }

    pub fn file(&mut self, content: &Content) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for chunk in &content.chunks {
            bytes.extend_from_slice(self.chunk(chunk.id)?);
        }
        Ok(bytes)
    }

    pub fn chunk(&mut self, wanted: Id) -> Result<&[u8]> {
        if !self.ready.contains_key(&wanted) {
            let mut ids = vec![wanted];
            let mut bytes = 0;
            for chunk in self.upcoming.by_ref().skip_while(|chunk| chunk.id != wanted) {
                ids.push(chunk.id);
                bytes += chunk.size as usize;
                if bytes >= BATCH_BYTES || ids.len() >= BATCH_OBJECTS {
                    break;
                }
            }
            ids.sort_unstable();
            ids.dedup();
            self.ready.clear();
            fetch(self.store, &ids, |id, bytes| {
                self.ready.insert(id, bytes);
                Ok(())
            })?;
        }
        self.ready[&wanted].as_deref().ok_or_else(|| damaged(wanted))
    }
}
