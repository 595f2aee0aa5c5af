//! The stat cache: what the last snapshot of a folder found, so that the next reads only what changed.
//!
//! It can always be rebuilt, so one that is damaged, of another version or unwritable is simply not used.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::Id;
use crate::tree::{Chunk, Content, Reader, encode_bytes, encode_number};

/// A cache file is this, the id of its snapshot, the hash of all that follows, and then its folders.
const MAGIC: [u8; 8] = *b"hamestc2";
const HEAD: usize = MAGIC.len() + 2 * 32;

/// Stands for a folder's path, or for a file's name and stamp.
pub(crate) type Key = [u8; 16];

pub(crate) fn key(bytes: &[u8]) -> Key {
    let hash = Id::of(bytes).0;
    std::array::from_fn(|index| hash[index])
}

/// What is known of one folder.
#[derive(Clone, Copy)]
pub(crate) struct Known<'a> {
    /// That of the scan which gave `tree`, or zeros if a file at or below the folder could change unnoticed.
    pub digest: Id,
    pub tree: Id,
    /// The size and the number of all that is below it.
    pub bytes: u64,
    pub count: u64,
    /// The key and the content of each of its own files. They are decoded only if the folder has changed.
    pub files: &'a [u8],
}

impl<'a> Known<'a> {
    fn read(reader: &mut Reader<'a>) -> Option<Self> {
        let (digest, tree) = (reader.id()?, reader.id()?);
        Some(Self { digest, tree, bytes: reader.number()?, count: reader.number()?, files: reader.bytes()? })
    }

    pub fn files(&self) -> impl Iterator<Item = (Key, Content)> + use<'a> {
        let mut reader = Reader(self.files);
        std::iter::from_fn(move || Some((reader.array()?, reader.content()?)))
    }
}

/// The cache that a snapshot left.
#[derive(Default)]
pub(crate) struct Cache {
    /// The snapshot that holds every object that the cache names.
    pub snapshot: Option<Id>,
    bytes: Vec<u8>,
    folders: HashMap<Key, Range<usize>>,
}

impl Cache {
    pub fn load(path: &Path) -> Option<Self> {
        let bytes = fs::read(path).ok()?;
        let mut reader = Reader(bytes.strip_prefix(&MAGIC)?);
        let snapshot = reader.id()?;
        if reader.id()? != checksum(snapshot, reader.0) {
            return None;
        }
        let mut folders = HashMap::new();
        while let Some(key) = reader.array() {
            let start = bytes.len() - reader.0.len();
            Known::read(&mut reader)?;
            folders.insert(key, start..bytes.len() - reader.0.len());
        }
        Some(Self { snapshot: Some(snapshot), bytes, folders })
    }

    /// What is known of the folder with this absolute path.
    pub fn folder(&self, path: &Path) -> Option<Known<'_>> {
        self.at(self.folders.get(&key(path.as_os_str().as_bytes()))?)
    }

    fn at(&self, range: &Range<usize>) -> Option<Known<'_>> {
        Known::read(&mut Reader(&self.bytes[range.clone()]))
    }

    /// Every object that it names, folder by folder, in an order that differs from one call of `load` to the next.
    pub fn objects(&self) -> impl Iterator<Item = Chunk> {
        self.folders.values().filter_map(|range| self.at(range)).flat_map(|known| {
            let tree = Chunk { id: known.tree, size: known.files.len() as u32 };
            known.files().flat_map(|(_, content)| content.chunks).chain([tree])
        })
    }
}

/// The cache that a snapshot is making.
#[derive(Default)]
pub(crate) struct Draft(Vec<u8>);

impl Draft {
    pub fn add(&mut self, path: &Path, known: Known<'_>) {
        self.0.extend_from_slice(&key(path.as_os_str().as_bytes()));
        self.0.extend_from_slice(&known.digest.0);
        self.0.extend_from_slice(&known.tree.0);
        encode_number(known.bytes, &mut self.0);
        encode_number(known.count, &mut self.0);
        encode_bytes(known.files, &mut self.0);
    }

    pub fn save(&self, path: &Path, snapshot: Id) -> io::Result<()> {
        let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(&[&MAGIC[..], &snapshot.0, &checksum(snapshot, &self.0).0].concat())?;
        draft.write_all(&self.0)?;
        // Renaming onto a file that exists makes ext4 write the new one out at once, which a cache does not need.
        let _ = fs::remove_file(path);
        draft.persist(path)?;
        Ok(())
    }
}

/// The cache file of the workspace at `root`.
pub(crate) fn location(folder: &Path, root: &Path) -> PathBuf {
    folder.join(&Id::of(root.as_os_str().as_bytes()).to_string()[..32])
}

/// The snapshot that the cache file at `path` rests on.
pub(crate) fn snapshot_of(path: &Path) -> Option<Id> {
    let mut head = [0; HEAD];
    File::open(path).ok()?.read_exact(&mut head).ok()?;
    Reader(head.strip_prefix(&MAGIC)?).id()
}

fn checksum(snapshot: Id, body: &[u8]) -> Id {
    Id(*blake3::keyed_hash(&snapshot.0, body).as_bytes())
}
