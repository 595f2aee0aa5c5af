//! The stat cache: what the last snapshot of a folder found, so that the next reads only what changed.
//!
//! It can always be rebuilt, so one that is damaged, of another version or unwritable is simply not used.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use crate::Id;
use crate::tree::{Content, Reader};

const MAGIC: [u8; 8] = *b"hamestc1";

/// Stands for a file's path and stamp.
pub(crate) type Key = [u8; 16];

/// The start of a cache file, which is all that an unchanged folder needs.
pub(crate) struct Head {
    /// The snapshot that holds every object that the cache names.
    pub snapshot: Id,
    /// The digest of the scan that gave it.
    pub scan: Id,
    body: Id,
}

/// The objects of one snapshot.
#[derive(Default)]
pub(crate) struct Known {
    pub files: HashMap<Key, Content>,
    pub trees: HashSet<Id>,
}

/// The cache file of the workspace at `root`.
pub(crate) fn location(folder: &Path, root: &Path) -> PathBuf {
    folder.join(&Id::of(root.as_os_str().as_bytes()).to_string()[..32])
}

pub(crate) fn open(path: &Path) -> Option<(Head, File)> {
    let mut file = File::open(path).ok()?;
    let mut bytes = [0; MAGIC.len() + 4 * 32];
    file.read_exact(&mut bytes).ok()?;
    let (fields, sum) = bytes.split_last_chunk::<32>()?;
    let mut reader = Reader(fields.strip_prefix(&MAGIC).filter(|_| Id::of(fields).0 == *sum)?);
    Some((Head { snapshot: reader.id()?, scan: reader.id()?, body: reader.id()? }, file))
}

/// Reads the rest of a file that [`open`] gave.
pub(crate) fn load(head: &Head, mut file: File) -> Option<Known> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).ok().filter(|_| Id::of(&bytes) == head.body)?;
    let mut reader = Reader(&bytes);
    let trees = (0..reader.number()?).map(|_| reader.id()).collect::<Option<_>>()?;
    let files = (0..reader.number()?).map(|_| reader.array().zip(reader.content())).collect::<Option<_>>()?;
    Some(Known { files, trees })
}

pub(crate) fn save(path: &Path, snapshot: Id, scan: Id, known: &Known) -> io::Result<()> {
    static DRAFTS: AtomicU64 = AtomicU64::new(0);
    let mut body = (known.trees.len() as u64).to_le_bytes().to_vec();
    known.trees.iter().for_each(|id| body.extend(id.0));
    body.extend((known.files.len() as u64).to_le_bytes());
    for (key, content) in &known.files {
        body.extend(key);
        content.encode(&mut body);
    }
    let head = [&MAGIC[..], &snapshot.0, &scan.0, &Id::of(&body).0].concat();
    if let Some(folder) = path.parent() {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    }
    let draft = path.with_extension(format!("{}-{}", std::process::id(), DRAFTS.fetch_add(1, Ordering::Relaxed)));
    let written = fs::write(&draft, [&head[..], &Id::of(&head).0, &body].concat());
    written.and_then(|()| fs::rename(&draft, path)).inspect_err(|_| _ = fs::remove_file(&draft))
}
