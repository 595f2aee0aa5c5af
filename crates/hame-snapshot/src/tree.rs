//! The stored form of a folder.
//!
//! A tree is `hame-tree`, a version byte, and its entries in the order of their names. Numbers are 64-bit
//! little-endian, and byte strings have their length in front. An entry is its name, a tag, and then:
//!
//! | Tag | Kind | Fields |
//! |---|---|---|
//! | `f` | file | mode, size, the id of each 4 MB chunk |
//! | `t` | file with its time | modification time in nanoseconds since 1970, then as `f` |
//! | `l` | link | target |
//! | `d` | folder | mode, the id of its tree |
//! | `s` | skipped | reason (a byte), whether it is a folder (a byte), size, modification time |

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::store::fetch;
use crate::{Error, Id, Result, Store};

const MAGIC: &[u8] = b"hame-tree";
const VERSION: u8 = 1;

/// Files are stored in pieces of this size, which bounds memory and lets a file that grows share its start.
pub(crate) const CHUNK: u64 = 4 << 20;
/// The most files, links and folders in a snapshot; ignored ones that it stores may number as many again.
pub(crate) const ENTRIES: u64 = 1_000_000;

/// Why something is not in a snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// An ignore file lists it.
    Ignored = 0,
    /// It is hidden.
    Hidden = 1,
    /// It is over the limit for one file.
    Oversized = 2,
    /// It is a `.git` folder or file.
    Git = 3,
    /// It is a FIFO, a socket or a device.
    Special = 4,
    /// It could not be read.
    Unreadable = 5,
    /// It is nested too deeply.
    TooDeep = 6,
    /// It changed after the moment that the snapshot stands for.
    Later = 7,
    /// It holds the value of a secret.
    Secret = 8,
}

impl Reason {
    const ALL: [Self; 9] = [
        Self::Ignored,
        Self::Hidden,
        Self::Oversized,
        Self::Git,
        Self::Special,
        Self::Unreadable,
        Self::TooDeep,
        Self::Later,
        Self::Secret,
    ];
}

impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Ignored => "ignored",
            Self::Hidden => "hidden",
            Self::Oversized => "too large",
            Self::Git => "git's own data",
            Self::Special => "not a regular file",
            Self::Unreadable => "unreadable",
            Self::TooDeep => "nested too deeply",
            Self::Later => "changed later",
            Self::Secret => "holds a secret",
        })
    }
}

/// A file or folder that a snapshot names and does not hold.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Skipped {
    /// Its path below the root.
    pub path: PathBuf,
    /// Why it was left out.
    pub reason: Reason,
}

/// A file's bytes, by reference.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Content {
    pub size: u64,
    pub chunks: Vec<Id>,
}

impl Content {
    pub fn sized_chunks(&self) -> impl Iterator<Item = (Id, usize)> {
        self.chunks.iter().zip(0..).map(|(id, index)| (*id, (self.size - index * CHUNK).min(CHUNK) as usize))
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.extend(self.size.to_le_bytes());
        self.chunks.iter().for_each(|id| out.extend(id.0));
    }
}

/// Enough about something that is skipped to tell whether it changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Trace {
    pub folder: bool,
    pub size: u64,
    pub modified: u64,
}

/// One entry of a folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Node {
    File { mode: u32, content: Content, modified: Option<u64> },
    Link(OsString),
    Folder { mode: u32, tree: Id },
    Skipped(Reason, Trace),
}

impl Node {
    pub fn content(&self) -> Option<&Content> {
        if let Self::File { content, .. } = self { Some(content) } else { None }
    }

    /// Appends this entry to a tree.
    pub fn encode(&self, name: &OsStr, out: &mut Vec<u8>) {
        encode_bytes(name.as_bytes(), out);
        match self {
            Self::File { mode, content, modified } => {
                out.push(if modified.is_some() { b't' } else { b'f' });
                out.extend(modified.iter().flat_map(|time| time.to_le_bytes()));
                out.extend(u64::from(*mode).to_le_bytes());
                content.encode(out);
            }
            Self::Link(target) => {
                out.push(b'l');
                encode_bytes(target.as_bytes(), out);
            }
            Self::Folder { mode, tree } => {
                out.push(b'd');
                out.extend(u64::from(*mode).to_le_bytes());
                out.extend(tree.0);
            }
            Self::Skipped(reason, trace) => {
                out.extend([b's', *reason as u8, trace.folder.into()]);
                out.extend(trace.size.to_le_bytes());
                out.extend(trace.modified.to_le_bytes());
            }
        }
    }
}

/// A tree with no entries yet.
pub(crate) fn start() -> Vec<u8> {
    [MAGIC, &[VERSION]].concat()
}

pub(crate) fn encode_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend((bytes.len() as u64).to_le_bytes());
    out.extend(bytes);
}

/// Takes values off the front of stored bytes.
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    pub fn number(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    pub fn id(&mut self) -> Option<Id> {
        self.array().map(Id)
    }

    pub fn content(&mut self) -> Option<Content> {
        let size = self.number()?;
        Some(Content { size, chunks: (0..size.div_ceil(CHUNK)).map(|_| self.id()).collect::<Option<_>>()? })
    }

    fn text(&mut self) -> Option<&'a OsStr> {
        let length = usize::try_from(self.number()?).ok()?;
        self.0.split_off(..length).map(OsStr::from_bytes)
    }

    fn entry(&mut self) -> Option<(OsString, Node)> {
        let name = self.text()?;
        // A store may be shared, so a name in it is not trusted to stay inside the folder.
        if matches!(name.as_bytes(), b"" | b"." | b"..") || name.as_bytes().iter().any(|byte| b"/\0".contains(byte)) {
            return None;
        }
        let node = match self.array()? {
            [tag @ (b'f' | b't')] => {
                let modified = if tag == b't' { Some(self.number()?) } else { None };
                Node::File { modified, mode: self.number()? as u32 & 0o777, content: self.content()? }
            }
            [b'l'] => Node::Link(self.text()?.to_owned()),
            [b'd'] => Node::Folder { mode: self.number()? as u32 & 0o7777, tree: self.id()? },
            [b's'] => {
                let [reason, folder] = self.array()?;
                let trace = Trace { folder: folder != 0, size: self.number()?, modified: self.number()? };
                Node::Skipped(*Reason::ALL.get(usize::from(reason))?, trace)
            }
            _ => return None,
        };
        Some((name.to_owned(), node))
    }
}

pub(crate) fn decode(id: Id, bytes: &[u8]) -> Result<Vec<(OsString, Node)>> {
    let damaged = || Error::Damaged(format!("object {id} is not a folder's listing"));
    let mut reader = Reader(bytes.strip_prefix(MAGIC).ok_or_else(damaged)?);
    if reader.array::<1>().ok_or_else(damaged)?[0] > VERSION {
        return Err(Error::Newer(format!("snapshot {id}")));
    }
    let mut entries: Vec<(OsString, Node)> = Vec::new();
    while !reader.0.is_empty() {
        let entry = reader.entry().filter(|(name, _)| entries.last().is_none_or(|(last, _)| last < name));
        entries.push(entry.ok_or_else(damaged)?);
    }
    Ok(entries)
}

/// Everything in a snapshot by its path, so that a folder comes just before what it holds.
pub(crate) type Listing = BTreeMap<PathBuf, Node>;

/// Reads a snapshot's trees, with one round trip for each level.
pub(crate) fn list(store: &dyn Store, snapshot: Id) -> Result<Listing> {
    let mut all = Vec::new();
    let mut level = HashMap::from([(snapshot, vec![PathBuf::new()])]);
    while !level.is_empty() {
        let mut next: HashMap<Id, Vec<PathBuf>> = HashMap::new();
        fetch(store, &level.keys().copied().collect::<Vec<_>>(), |id, bytes| {
            for (name, node) in decode(id, &bytes)? {
                for path in level[&id].iter().map(|folder| folder.join(&name)) {
                    if let Node::Folder { tree, .. } = node {
                        next.entry(tree).or_default().push(path.clone());
                    }
                    all.push((path, node.clone()));
                }
                if all.len() as u64 > 2 * ENTRIES {
                    return Err(Error::Damaged(format!("snapshot {snapshot} lists more files than one can hold")));
                }
            }
            Ok(())
        })?;
        level = next;
    }
    Ok(all.into_iter().collect())
}

/// What `snapshot` names and does not hold, in the order of paths.
pub fn skipped(store: &dyn Store, snapshot: Id) -> Result<Vec<Skipped>> {
    Ok(skipped_in(&list(store, snapshot)?))
}

pub(crate) fn skipped_in(listing: &Listing) -> Vec<Skipped> {
    let skipped = listing.iter().filter_map(|(path, node)| match node {
        Node::Skipped(reason, _) => Some(Skipped { path: path.clone(), reason: *reason }),
        _ => None,
    });
    skipped.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree_of(name: &str) -> Vec<u8> {
        let mut bytes = start();
        let content = Content { size: CHUNK + 1, chunks: vec![Id::of(b"a"), Id::of(b"b")] };
        Node::File { mode: 0o644, content, modified: None }.encode(name.as_ref(), &mut bytes);
        Node::Link("target".into()).encode("y".as_ref(), &mut bytes);
        Node::Skipped(Reason::Git, Trace { folder: true, size: 0, modified: 1 }).encode("z".as_ref(), &mut bytes);
        bytes
    }

    #[test]
    fn a_name_that_leaves_its_folder_or_repeats_is_refused() {
        assert_eq!(decode(Id::of(b""), &tree_of("a")).unwrap().len(), 3);
        for name in ["", ".", "..", "a/b", "/etc", "a\0", "y"] {
            assert!(matches!(decode(Id::of(b""), &tree_of(name)), Err(Error::Damaged(_))), "{name:?}");
        }
    }

    #[test]
    fn a_file_with_its_time_keeps_its_stored_form() {
        let bytes = b"hame-tree\x01\x01\0\0\0\0\0\0\0at\x07\0\0\0\0\0\0\0\xa4\x01\0\0\0\0\0\0\0\0\0\0\0\0\0\0";
        let file = Node::File { mode: 0o644, content: Content::default(), modified: Some(7) };
        assert_eq!(decode(Id::of(b""), bytes).unwrap(), [("a".into(), file)]);
    }

    #[test]
    fn a_newer_tree_is_refused() {
        let mut bytes = tree_of("a");
        bytes[MAGIC.len()] += 1;
        assert!(matches!(decode(Id::of(b""), &bytes), Err(Error::Newer(_))));
    }

    #[test]
    fn mangled_trees_give_an_error_or_safe_names() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..5000 {
            let mut bytes = tree_of("a");
            let at = random.usize(..bytes.len());
            bytes[at] = random.u8(..);
            bytes.truncate(random.usize(at..2 * bytes.len()));
            for (name, _) in decode(Id::of(b""), &bytes).unwrap_or_default() {
                assert_eq!(std::path::Path::new(&name).file_name(), Some(&*name));
            }
        }
    }
}
