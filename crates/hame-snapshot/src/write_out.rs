//! Writes a snapshot into a new folder.

use std::os::fd::AsFd;
use std::path::Path;

use crate::disk::{self, Root};
use crate::error::Doing;
use crate::store::Download;
use crate::tree::Node;
use crate::{Error, Id, Result, Skipped, Store, listing};

/// Writes `snapshot` into `folder`, which must be new or empty. Returns what the snapshot skipped.
pub fn write_out(store: &dyn Store, snapshot: Id, folder: &Path) -> Result<Vec<Skipped>> {
    let listing = listing::list(store, snapshot)?;
    std::fs::create_dir_all(folder).doing("make the folder", folder)?;
    if !disk::names(disk::open_root(folder)?.as_fd(), 1).doing("list", folder)?.is_empty() {
        return Err(Error::Invalid(format!("{folder:?} is not empty; name a new folder")));
    }
    let (mut root, mut download) =
        (Root::open(folder)?, Download::new(store, listing.values().filter_map(Node::content)));
    for (path, node) in listing.iter().filter(|(_, node)| !matches!(node, Node::Skipped(..))) {
        root.place(path).doing("write", path)?.write(node, None, &mut download)?;
    }
    Ok(listing::skipped_in(&listing))
}
