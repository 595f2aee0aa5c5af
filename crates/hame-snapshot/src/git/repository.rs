//! A repository's references and index, as a snapshot holds them.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::index::{self, Index};
use crate::listing::{self, Listing};
use crate::tree::Node;
use crate::{Id, Result, Store, store};

pub(crate) const HEAD: &str = "HEAD";
pub(crate) const INDEX: &str = "index";
pub(crate) const PACKED_REFS: &str = "packed-refs";
pub(crate) const REFS: &str = "refs";
pub(crate) const REFTABLE: &str = "reftable";

/// The object or the other reference that a reference names.
pub(crate) type Target = Vec<u8>;

/// The files at the top of a git folder and those of its references, by their paths below it.
#[derive(Clone, Default)]
pub(crate) struct Files(pub Listing);

impl Files {
    pub fn read(store: &dyn Store, snapshot: Id, git_folder: &Path) -> Result<Self> {
        let mut files = Listing::new();
        let Some(tree) = listing::tree_at(store, snapshot, git_folder)? else { return Ok(Self(files)) };
        for (name, node) in listing::entries(store, tree)? {
            if let Some(tree) = node.tree().filter(|_| name == REFS || name == REFTABLE) {
                let below = listing::list(store, tree)?;
                files.extend(below.into_iter().map(|(path, node)| (Path::new(&name).join(path), node)));
            }
            files.insert(name.into(), node);
        }
        Ok(Self(files))
    }

    pub fn get(&self, path: impl AsRef<Path>) -> Option<&Node> {
        self.0.get(path.as_ref())
    }

    pub fn set(&mut self, path: &Path, node: Option<&Node>) {
        match node {
            Some(node) => self.0.insert(path.into(), node.clone()),
            None => self.0.remove(path),
        };
    }
}

/// What the files of a git folder say.
pub(crate) struct Repository {
    pub files: Files,
    /// `HEAD`, and each reference that has a file of its own.
    pub loose: BTreeMap<PathBuf, Target>,
    pub packed: BTreeMap<PathBuf, Target>,
    index: Option<Index>,
}

impl Repository {
    pub fn read(store: &dyn Store, files: Files) -> Result<Self> {
        let bytes = |node: Option<&Node>| match node.and_then(Node::content) {
            Some(content) if content.size <= index::LONGEST => store::read(store, content).map(Some),
            _ => Ok(None),
        };
        let mut loose = BTreeMap::new();
        for (path, node) in &files.0 {
            let is_reference = path == Path::new(HEAD) || (path.starts_with(REFS) && !is_lock(path));
            if is_reference && let Some(bytes) = bytes(Some(node))? {
                loose.insert(path.clone(), bytes.trim_ascii().to_vec());
            }
        }
        let mut packed = BTreeMap::new();
        for line in bytes(files.get(PACKED_REFS))?.unwrap_or_default().split(|byte| *byte == b'\n') {
            let Some(space) = memchr::memchr(b' ', line) else { continue };
            let name = Path::new(OsStr::from_bytes(line[space + 1..].trim_ascii()));
            // The file may have been written in a sandbox, and its names become paths.
            if name.starts_with(REFS) && name.iter().all(|part| part != "..") {
                packed.insert(name.to_owned(), line[..space].to_vec());
            }
        }
        let index = bytes(files.get(INDEX))?.and_then(|bytes| Index::parse(&bytes));
        Ok(Self { files, loose, packed, index })
    }

    /// What a reference names, whether it is loose or packed.
    pub fn target(&self, name: &Path) -> Option<&Target> {
        self.loose.get(name).or_else(|| self.packed.get(name))
    }

    /// The branch that is checked out.
    pub fn branch(&self) -> Option<&Path> {
        let name = self.loose.get(Path::new(HEAD))?.strip_prefix(b"ref: ")?;
        Some(Path::new(OsStr::from_bytes(name)))
    }

    /// Whether the same things are staged in both.
    pub fn stages_as(&self, other: &Self) -> bool {
        let is_same_file =
            self.files.get(INDEX).and_then(Node::content) == other.files.get(INDEX).and_then(Node::content);
        is_same_file || (self.index.is_some() && self.index == other.index)
    }
}

/// Whether it is the file with which a running git holds another. One that came back would stop every later git.
pub(crate) fn is_lock(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "lock")
}
