//! Reads and writes single files in a snapshot, with no folder on disk. No link is followed.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use crate::listing::{self, Listing};
use crate::store::{self, Upload};
use crate::tree::{Chunk, Content, Node, Reason};
use crate::{Error, Id, Result, Store};

const CHUNK_BYTES: usize = 1 << 20;
const LONGEST_NAME: usize = 255;
const DEEPEST: usize = 64;

/// The file at `path`, if there is anything there. One of more than `limit` bytes is an error.
pub fn read_file(store: &dyn Store, snapshot: Id, path: &Path, limit: u64) -> Result<Option<Vec<u8>>> {
    let path = relative(path)?;
    let listing = along(store, snapshot, &path)?;
    missing_folders(&listing, &path)?;
    match listing.get(&path) {
        None => Ok(None),
        Some(Node::File { content, .. }) if content.size <= limit => store::read(store, content).map(Some),
        Some(Node::File { .. }) => Err(Error::Invalid(format!("{path:?} is over the limit of {} MB", limit >> 20))),
        Some(other) => Err(in_the_way(&path, other)),
    }
}

/// Stores a copy of `snapshot` in which `path` is a file with these bytes.
pub fn with_file(store: &dyn Store, snapshot: Id, path: &Path, bytes: &[u8]) -> Result<Id> {
    let path = relative(path)?;
    let listing = along(store, snapshot, &path)?;
    let mode = match listing.get(&path) {
        Some(Node::File { mode, .. }) => *mode,
        Some(link @ Node::Link { .. }) => return Err(in_the_way(&path, link)),
        _ => 0o644,
    };
    let mut upload = Upload::new(store, false);
    let mut content = Content::default();
    for piece in bytes.chunks(CHUNK_BYTES) {
        let chunk = Chunk { id: Id::of(piece), size: piece.len() as u32 };
        upload.add(chunk.id, piece)?;
        content.push(chunk);
    }
    upload.flush()?;
    let file = Node::File { mode, content, modified: 0, inode: 0, ignored: false };
    with_files(store, snapshot, &listing, [(path, file)].into())
}

/// Stores a copy of `snapshot` with the files and links of `upload` that are new or changed since the `earlier` upload.
/// Without one, those that `snapshot` lacks are added. Nothing is removed, and `.git` is left alone.
pub fn with_upload(store: &dyn Store, snapshot: Id, earlier: Option<Id>, upload: Id) -> Result<Id> {
    let listing = listing::list(store, snapshot)?;
    let earlier = earlier.map(|earlier| listing::list(store, earlier)).transpose()?;
    let mut files = listing::list(store, upload)?;
    files.retain(|path, node| {
        let is_changed = match &earlier {
            Some(earlier) => !is_same(earlier.get(path), node) && !is_same(listing.get(path), node),
            None => !listing.contains_key(path),
        };
        is_changed && matches!(node, Node::File { .. } | Node::Link { .. }) && path.iter().all(|name| name != ".git")
    });
    with_files(store, snapshot, &listing, files)
}

fn is_same(old: Option<&Node>, new: &Node) -> bool {
    match (old, new) {
        (Some(Node::File { content: old, .. }), Node::File { content, .. }) => old == content,
        (Some(Node::Link { target: old, .. }), Node::Link { target, .. }) => old == target,
        _ => false,
    }
}

/// `listing` has at least what `snapshot` holds on the way to each of `files`.
fn with_files(store: &dyn Store, snapshot: Id, listing: &Listing, files: Listing) -> Result<Id> {
    if files.is_empty() {
        return Ok(snapshot);
    }
    let mut edits = BTreeMap::new();
    for (path, node) in files {
        for folder in missing_folders(listing, &path)? {
            edits.insert(folder, Node::NEW_FOLDER);
        }
        if let Some(old @ (Node::Folder { .. } | Node::Skipped(Reason::Hidden, _))) = listing.get(&path) {
            return Err(in_the_way(&path, old));
        }
        edits.insert(path, node);
    }
    let edits: Vec<_> = edits.iter().map(|(path, node)| (path.as_path(), Some(node))).collect();
    listing::edited(store, Some(snapshot), &edits)
}

/// What a snapshot holds at `path`, and at each folder above it.
fn along(store: &dyn Store, snapshot: Id, path: &Path) -> Result<Listing> {
    let mut found = Listing::new();
    let mut reached = PathBuf::new();
    let mut tree = Some(snapshot);
    for name in path {
        let Some(folder) = tree else { break };
        let Some((_, node)) = listing::entries(store, folder)?.into_iter().find(|(each, _)| each == name) else {
            break;
        };
        reached.push(name);
        tree = node.tree();
        found.insert(reached.clone(), node);
    }
    Ok(found)
}

/// The folders above `path` that do not exist. Anything else in a folder's place is an error.
fn missing_folders(listing: &Listing, path: &Path) -> Result<Vec<PathBuf>> {
    let mut missing = Vec::new();
    for folder in path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty()) {
        match listing.get(folder) {
            None => missing.push(folder.to_owned()),
            Some(Node::Folder { .. }) => {}
            Some(other) => return Err(in_the_way(folder, other)),
        }
    }
    Ok(missing)
}

fn in_the_way(path: &Path, node: &Node) -> Error {
    Error::Invalid(match node {
        Node::File { .. } => format!("{path:?} is a file, and no folder"),
        Node::Link { .. } => format!("{path:?} is a link, which is not followed"),
        Node::Folder { .. } => format!("{path:?} is a folder"),
        Node::Skipped(reason, _) => format!("the session's snapshot leaves out {path:?} ({reason})"),
    })
}

/// A path that a worker could not write out would make the whole snapshot useless.
fn relative(path: &Path) -> Result<PathBuf> {
    let parts = || path.components().filter(|part| *part != Component::CurDir);
    let is_name = |part| match part {
        Component::Normal(name) => name.len() <= LONGEST_NAME && !name.as_encoded_bytes().contains(&0),
        _ => false,
    };
    if !(1..=DEEPEST).contains(&parts().count()) || !parts().all(is_name) {
        let rule = format!("1 to {DEEPEST} names of up to {LONGEST_NAME} bytes, from the workspace and without `..`");
        return Err(Error::Invalid(format!("{path:?} cannot be used: a path is {rule}")));
    }
    Ok(parts().collect())
}
