//! The stored form of a folder.
//!
//! A tree is `hame-tree`, a version byte, and its entries in the order of their names. Numbers are 64-bit
//! little-endian, and byte strings have their length in front. An entry is its name, a tag, and then:
//!
//! | Tag | Kind | Fields |
//! |---|---|---|
//! | `F` | file | whether it is ignored (a byte), mode, time, inode, how many chunks, each one's size (32 bits) and id |
//! | `L` | link | whether it is ignored (a byte), target |
//! | `d` | folder | mode, the id of its tree |
//! | `S` | skipped | reason (a byte), whether it is a folder (a byte), size, time, inode |
//! | `f` | file, in version 1 | mode, size, the id of each 4 MB chunk |
//! | `t` | file, in version 1 | time, then as `f` |
//! | `l` | link, in version 1 | target |
//! | `s` | skipped, in version 1 | as `S`, without the inode |
//!
//! A time is that of the last modification, in nanoseconds since 1970. A time or an inode of 0 is unknown.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::{Error, Id, Result};

const MAGIC: &[u8] = b"hame-tree";
const VERSION: u8 = 2;
/// The size of version 1's chunks, which no later chunk exceeds.
const FIXED_CHUNK: u64 = 4 << 20;

/// The most files, links and folders in a snapshot.
pub(crate) const ENTRIES: u64 = 1_000_000;

/// Why something is not in a snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// An ignore file lists it.
    Ignored = 0,
    /// It is hidden.
    Hidden = 1,
    /// It did not fit the budget.
    Oversized = 2,
    /// It is a `.git` folder or file, in a snapshot of version 1.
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
    /// It is an ignored folder that a tool makes again, such as `node_modules`.
    Rebuilt = 9,
    /// It is a folder with too many entries.
    Crowded = 10,
    /// What was stored of it is damaged, or has been dropped.
    Lost = 11,
}

impl Reason {
    const ALL: [Self; 12] = [
        Self::Ignored,
        Self::Hidden,
        Self::Oversized,
        Self::Git,
        Self::Special,
        Self::Unreadable,
        Self::TooDeep,
        Self::Later,
        Self::Secret,
        Self::Rebuilt,
        Self::Crowded,
        Self::Lost,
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
            Self::Rebuilt => "can be rebuilt",
            Self::Crowded => "too many files",
            Self::Lost => "its snapshot is damaged or was dropped",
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

/// A piece of a file, by reference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Chunk {
    pub id: Id,
    pub size: u32,
}

/// A file's bytes, by reference.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Content {
    pub size: u64,
    pub chunks: Vec<Chunk>,
}

impl Content {
    pub fn push(&mut self, chunk: Chunk) {
        self.size += u64::from(chunk.size);
        self.chunks.push(chunk);
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        encode_number(self.chunks.len() as u64, out);
        for chunk in &self.chunks {
            out.extend_from_slice(&chunk.size.to_le_bytes());
            out.extend_from_slice(&chunk.id.0);
        }
    }
}

/// Enough about something that is skipped to tell whether it changed, and where it was moved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Trace {
    pub folder: bool,
    pub size: u64,
    pub modified: u64,
    pub inode: u64,
}

impl Trace {
    /// The inode does not count, since a copy of the workspace has others.
    pub fn matches(&self, other: &Self) -> bool {
        (self.folder, self.size, self.modified) == (other.folder, other.size, other.modified)
    }
}

/// One entry of a folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Node {
    File { mode: u32, content: Content, modified: u64, inode: u64, ignored: bool },
    Link { target: OsString, ignored: bool },
    Folder { mode: u32, tree: Id },
    Skipped(Reason, Trace),
}

impl Node {
    /// A folder to make where no snapshot says how it was.
    pub const NEW_FOLDER: Self = Self::Folder { mode: 0o755, tree: Id([0; 32]) };

    pub fn content(&self) -> Option<&Content> {
        if let Self::File { content, .. } = self { Some(content) } else { None }
    }

    pub fn tree(&self) -> Option<Id> {
        if let Self::Folder { tree, .. } = self { Some(*tree) } else { None }
    }

    /// What tells a file, or something skipped, from others without reading it.
    pub fn trace(&self) -> Option<Trace> {
        match *self {
            Self::File { ref content, modified, inode, .. } => {
                Some(Trace { folder: false, size: content.size, modified, inode })
            }
            Self::Skipped(_, trace) => Some(trace),
            Self::Link { .. } | Self::Folder { .. } => None,
        }
    }

    /// Appends this entry to a tree.
    pub fn encode(&self, name: &OsStr, out: &mut Vec<u8>) {
        encode_bytes(name.as_bytes(), out);
        match self {
            Self::File { mode, content, modified, inode, ignored } => {
                out.extend_from_slice(&[b'F', (*ignored).into()]);
                for number in [u64::from(*mode), *modified, *inode] {
                    encode_number(number, out);
                }
                content.encode(out);
            }
            Self::Link { target, ignored } => {
                out.extend_from_slice(&[b'L', (*ignored).into()]);
                encode_bytes(target.as_bytes(), out);
            }
            Self::Folder { mode, tree } => {
                out.push(b'd');
                encode_number((*mode).into(), out);
                out.extend_from_slice(&tree.0);
            }
            Self::Skipped(reason, trace) => {
                out.extend_from_slice(&[b'S', *reason as u8, trace.folder.into()]);
                for number in [trace.size, trace.modified, trace.inode] {
                    encode_number(number, out);
                }
            }
        }
    }
}

/// A tree with no entries yet.
pub(crate) fn start() -> Vec<u8> {
    [MAGIC, &[VERSION]].concat()
}

pub(crate) fn encode_number(number: u64, out: &mut Vec<u8>) {
    out.extend_from_slice(&number.to_le_bytes());
}

pub(crate) fn encode_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    encode_number(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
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

    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = usize::try_from(self.number()?).ok()?;
        self.0.split_off(..length)
    }

    pub fn content(&mut self) -> Option<Content> {
        let mut content = Content::default();
        for _ in 0..self.number()? {
            let size = self.array().map(u32::from_le_bytes).filter(|size| u64::from(*size) <= FIXED_CHUNK)?;
            content.push(Chunk { id: self.id()?, size });
        }
        Some(content)
    }

    fn fixed_content(&mut self) -> Option<Content> {
        let size = self.number()?;
        let mut content = Content::default();
        while content.size < size {
            content.push(Chunk { id: self.id()?, size: (size - content.size).min(FIXED_CHUNK) as u32 });
        }
        Some(content)
    }

    fn flag(&mut self) -> Option<bool> {
        self.array().map(|[byte]| byte != 0)
    }

    fn text(&mut self) -> Option<OsString> {
        self.bytes().map(|bytes| OsStr::from_bytes(bytes).to_owned())
    }

    fn entry(&mut self) -> Option<(OsString, Node)> {
        let name = self.text()?;
        // A store may be shared, so a name in it is not trusted to stay inside the folder.
        if matches!(name.as_bytes(), b"" | b"." | b"..") || memchr::memchr2(b'/', 0, name.as_bytes()).is_some() {
            return None;
        }
        let node = match self.array()? {
            [b'F'] => Node::File {
                ignored: self.flag()?,
                mode: self.number()? as u32 & 0o777,
                modified: self.number()?,
                inode: self.number()?,
                content: self.content()?,
            },
            [tag @ (b'f' | b't')] => Node::File {
                modified: if tag == b't' { self.number()? } else { 0 },
                mode: self.number()? as u32 & 0o777,
                content: self.fixed_content()?,
                inode: 0,
                ignored: false,
            },
            [b'L'] => Node::Link { ignored: self.flag()?, target: self.text()? },
            [b'l'] => Node::Link { ignored: false, target: self.text()? },
            [b'd'] => Node::Folder { mode: self.number()? as u32 & 0o7777, tree: self.id()? },
            [tag @ (b'S' | b's')] => {
                let [reason] = self.array()?;
                let trace = Trace {
                    folder: self.flag()?,
                    size: self.number()?,
                    modified: self.number()?,
                    inode: if tag == b'S' { self.number()? } else { 0 },
                };
                Node::Skipped(*Reason::ALL.get(usize::from(reason))?, trace)
            }
            _ => return None,
        };
        Some((name, node))
    }
}

/// A folder's entries, in the order of their names.
pub(crate) type Entries = Vec<(OsString, Node)>;

pub(crate) fn decode(id: Id, bytes: &[u8]) -> Result<Entries> {
    let damaged = || Error::Damaged(format!("object {id} is not a folder's listing"));
    let mut reader = Reader(bytes.strip_prefix(MAGIC).ok_or_else(damaged)?);
    if reader.array::<1>().ok_or_else(damaged)?[0] > VERSION {
        return Err(Error::Newer(format!("snapshot {id}")));
    }
    let mut entries = Entries::new();
    while !reader.0.is_empty() {
        let entry = reader.entry().filter(|(name, _)| entries.last().is_none_or(|(last, _)| last < name));
        entries.push(entry.ok_or_else(damaged)?);
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree_of(name: &str) -> Vec<u8> {
        let mut bytes = start();
        let content = Content { size: 2, chunks: [b"a", b"b"].map(|it| Chunk { id: Id::of(it), size: 1 }).into() };
        Node::File { mode: 0o644, content, modified: 3, inode: 4, ignored: true }.encode(name.as_ref(), &mut bytes);
        Node::Link { target: "target".into(), ignored: false }.encode("y".as_ref(), &mut bytes);
        Node::Skipped(Reason::Rebuilt, Trace::default()).encode("z".as_ref(), &mut bytes);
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
    fn a_file_of_version_1_keeps_its_time() {
        let bytes = b"hame-tree\x01\x01\0\0\0\0\0\0\0at\x07\0\0\0\0\0\0\0\xa4\x01\0\0\0\0\0\0\0\0\0\0\0\0\0\0";
        let file = Node::File { mode: 0o644, content: Content::default(), modified: 7, inode: 0, ignored: false };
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
