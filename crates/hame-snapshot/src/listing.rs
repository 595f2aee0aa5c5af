//! Reads what a snapshot holds by its paths, and makes one that differs at some of them.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use crate::store::{damaged, fetch};
use crate::tree::{self, ENTRIES, Entries, Node};
use crate::{Error, Id, Result, Skipped, Store};

/// Everything in a snapshot by its path, so that a folder comes just before what it holds.
pub(crate) type Listing = BTreeMap<PathBuf, Node>;

/// The entries of those of these trees that are sound.
pub(crate) fn trees(store: &dyn Store, ids: impl Iterator<Item = Id>) -> Result<HashMap<Id, Entries>> {
    let mut ids: Vec<Id> = ids.collect();
    ids.sort_unstable();
    ids.dedup();
    let mut found = HashMap::new();
    fetch(store, &ids, |id, bytes| {
        if let Some(bytes) = bytes {
            found.insert(id, tree::decode(id, &bytes)?);
        }
        Ok(())
    })?;
    Ok(found)
}

pub(crate) fn entries(store: &dyn Store, id: Id) -> Result<Entries> {
    trees(store, [id].into_iter())?.remove(&id).ok_or_else(|| damaged(id))
}

/// The tree of the folder at `path`, if the snapshot holds one there.
pub(crate) fn tree_at(store: &dyn Store, snapshot: Id, path: &Path) -> Result<Option<Id>> {
    let mut tree = snapshot;
    for name in path {
        let found = entries(store, tree)?.into_iter().find(|(each, _)| each == name);
        let Some(below) = found.and_then(|(_, node)| node.tree()) else { return Ok(None) };
        tree = below;
    }
    Ok(Some(tree))
}

/// Reads a snapshot's trees, with one round trip for each level.
pub(crate) fn list(store: &dyn Store, snapshot: Id) -> Result<Listing> {
    let mut all = Vec::new();
    let mut level = vec![(PathBuf::new(), snapshot)];
    while !level.is_empty() {
        let found = trees(store, level.iter().map(|(_, id)| *id))?;
        for (folder, id) in std::mem::take(&mut level) {
            for (name, node) in found.get(&id).ok_or_else(|| damaged(id))? {
                let path = folder.join(name);
                if let Some(tree) = node.tree() {
                    level.push((path.clone(), tree));
                }
                all.push((path, node.clone()));
            }
            check_length(all.len(), snapshot)?;
        }
    }
    Ok(all.into_iter().collect())
}

/// A few trees that name each other many times could otherwise fill the memory.
pub(crate) fn check_length(paths: usize, snapshot: Id) -> Result<()> {
    if paths as u64 > 2 * ENTRIES {
        return Err(Error::Damaged(format!("snapshot {snapshot} lists more files than one can hold")));
    }
    Ok(())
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

/// Stores a copy of the tree `base` in which each of these paths has the entry beside it, or none. A folder's entry
/// gives only its mode: what it holds has paths of its own.
pub(crate) fn edited(store: &dyn Store, base: Option<Id>, edits: &[(&Path, Option<&Node>)]) -> Result<Id> {
    let mut folder: BTreeMap<OsString, Node> = BTreeMap::new();
    if let Some(base) = base {
        folder.extend(entries(store, base)?);
    }
    let mut below: BTreeMap<&OsStr, Vec<(&Path, Option<&Node>)>> = BTreeMap::new();
    let mut bases: HashMap<&OsStr, Option<Id>> = HashMap::new();
    for &(path, node) in edits {
        let mut parts = path.iter();
        let Some(name) = parts.next() else { continue };
        bases.entry(name).or_insert_with(|| folder.get(name).and_then(Node::tree));
        let inner = below.entry(name).or_default();
        if !parts.as_path().as_os_str().is_empty() {
            inner.push((parts.as_path(), node));
        } else if let Some(node) = node {
            folder.insert(name.to_owned(), node.clone());
        } else {
            folder.remove(name);
        }
    }
    for (name, inner) in below {
        if let Some(Node::Folder { tree, .. }) = folder.get_mut(name) {
            *tree = edited(store, bases[name], &inner)?;
        }
    }
    let mut bytes = tree::start();
    for (name, node) in &folder {
        node.encode(name, &mut bytes);
    }
    let id = Id::of(&bytes);
    store.put(vec![(id, bytes)])?;
    Ok(id)
}
