//! Makes a folder match a snapshot.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use rustix::fs::{AtFlags, Mode};
use rustix::io::Errno;

use crate::disk::{self, Place, Root};
use crate::error::Doing;
use crate::store::Download;
use crate::tree::{self, Listing, Node};
use crate::{Error, Id, Result, Skipped, Store};

/// Bounds the stack and the open folders while clearing out what a sandbox made.
const DEPTH: usize = 200;

/// Writes `snapshot` into `folder`, which must be new or empty. Returns what the snapshot skipped.
pub fn write_out(store: &dyn Store, snapshot: Id, folder: &Path) -> Result<Vec<Skipped>> {
    let listing = tree::list(store, snapshot)?;
    std::fs::create_dir_all(folder).doing("make the folder", folder)?;
    if !disk::names(disk::open_root(folder)?.as_fd(), 1).doing("list", folder)?.is_empty() {
        return Err(Error::Invalid(format!("{folder:?} is not empty; name a new folder")));
    }
    fill(store, &listing, folder)
}

/// Makes `folder` match `snapshot`, writing only what differs. Returns what the snapshot skipped.
///
/// This is for a private copy: it deletes everything that the snapshot does not name. What the snapshot names
/// as skipped stays as it is, so a worker keeps its build folder. After a crash it can run again.
pub fn sync(store: &dyn Store, snapshot: Id, folder: &Path) -> Result<Vec<Skipped>> {
    let listing = tree::list(store, snapshot)?;
    std::fs::create_dir_all(folder).doing("make the folder", folder)?;
    prune(disk::open_root(folder)?.as_fd(), Path::new(""), &listing, 0)?;
    fill(store, &listing, folder)
}

/// Deletes what `listing` lacks, and what is a folder on one side only.
fn prune(folder: BorrowedFd<'_>, path: &Path, listing: &Listing, depth: usize) -> Result<()> {
    if depth > DEPTH {
        return Err(Error::Invalid(format!("{path:?} is nested too deeply to clear; use a new folder")));
    }
    for name in disk::names(folder, usize::MAX).doing("list", path)? {
        let path = path.join(&name);
        let place = Place { folder, name: &name, path: &path };
        let wanted = listing.get(&path);
        let Some(status) = place.status()?.filter(|_| !matches!(wanted, Some(Node::Skipped(..)))) else { continue };
        if status.kind.is_dir() {
            let mut open = disk::open_folder(folder, &name);
            if open.as_ref().is_err_and(|error| *error == Errno::ACCESS) || status.mode & 0o500 != 0o500 {
                // Linux cannot refuse to follow a link here, but nothing runs in a copy while it is synced.
                rustix::fs::chmodat(folder, &name, Mode::RWXU, AtFlags::empty()).doing("open", &path)?;
                open = disk::open_folder(folder, &name);
            }
            prune(open.doing("open", &path)?.as_fd(), &path, listing, depth + 1)?;
        }
        if wanted.is_none_or(|node| matches!(node, Node::Folder { .. }) != status.kind.is_dir()) {
            place.remove(status.kind.is_dir()).doing("remove", &path)?;
        }
    }
    Ok(())
}

fn fill(store: &dyn Store, listing: &Listing, folder: &Path) -> Result<Vec<Skipped>> {
    let mut root = Root::open(folder)?;
    let mut lacking = Vec::new();
    for (path, node) in listing.iter().filter(|(_, node)| !matches!(node, Node::Skipped(..))) {
        if !root.place(path).map_or(Ok(false), |place| place.holds(Some(node)))? {
            lacking.push((path, node));
        }
    }
    let mut download = Download::new(store, lacking.iter().filter_map(|(_, node)| node.content()));
    for (path, node) in lacking {
        root.place(path).doing("write", path)?.write(node, &mut download)?;
    }
    Ok(tree::skipped_in(listing))
}
