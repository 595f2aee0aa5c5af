//! Saves from an undo what no snapshot holds, or held before the spans, since the workspace may have the only copy.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::io::Errno;

use crate::changes::{Change, is_folder, is_in_git};
use crate::disk::Root;
use crate::tree::{Node, Reason, Trace};

/// The clock that stamps files lags behind the real one by up to a tick.
const CLOCK_LAG: Duration = Duration::from_millis(20);
const SUFFIX: &str = ".rewound";

/// Moves back what was skipped, and has been moved. Gives each one's old path and the path that it had been given.
pub(super) fn move_back(root: &mut Root, changes: &mut BTreeMap<PathBuf, Change>) -> Vec<(PathBuf, PathBuf)> {
    let mut arrivals: HashMap<u64, (&PathBuf, Trace)> = HashMap::new();
    for (path, change) in changes.iter() {
        if let Some(trace) = change.after.as_ref().and_then(Node::trace).filter(|trace| trace.inode != 0) {
            arrivals.insert(trace.inode, (path, trace));
        }
    }
    // A folder may be skipped under its old name alone, and snapshots keep no inode of a folder that they hold.
    for (path, change) in changes.iter() {
        if change.before.is_none()
            && is_folder(change.after.as_ref())
            && let Some(trace) = trace_of(root, path).filter(|trace| trace.folder)
        {
            arrivals.entry(trace.inode).or_insert((path, trace));
        }
    }
    let mut moves = Vec::new();
    for (origin, change) in changes.iter() {
        let Some(Node::Skipped(_, trace)) = &change.before else { continue };
        // An inode is used again once it is free, so it proves nothing by itself.
        let arrival = arrivals.remove(&trace.inode).filter(|(path, found)| *path != origin && found.matches(trace));
        let Some((path, _)) = arrival else { continue };
        let is_back = holds(root, origin, change.before.as_ref());
        if !is_back {
            if !holds(root, path, changes[path].after.as_ref()) {
                continue;
            }
            if change.after.as_ref().is_some_and(|node| node.content().is_some())
                && holds(root, origin, change.after.as_ref())
            {
                // If this fails, so does the move.
                let _ = root.place(origin).and_then(|place| place.remove(false));
            }
        }
        if is_back || root.rename(path, origin).is_ok() {
            moves.push((origin.clone(), path.clone()));
        }
    }
    for (origin, path) in &moves {
        changes.remove(origin);
        if let Some(change) = changes.get_mut(path) {
            change.after = None;
        }
    }
    moves
}

/// What [`set_aside`] did.
#[derive(Default)]
pub(super) struct Saved {
    /// Files that came from elsewhere, and stay where they are.
    pub kept: Vec<PathBuf>,
    /// The new names of those that were in the way of an earlier version.
    pub set_aside: Vec<PathBuf>,
}

/// Keeps each file that was skipped, or that was moved in from where no snapshot looks, under a new name if need be.
pub(super) fn set_aside(root: &mut Root, changes: &mut BTreeMap<PathBuf, Change>, since: Option<SystemTime>) -> Saved {
    let earlier = || changes.values().flat_map(|change| change.before.iter().chain(&change.original));
    let inodes: HashSet<u64> =
        earlier().filter(|node| node.content().is_some()).filter_map(Node::trace).map(|trace| trace.inode).collect();
    let contents: HashSet<_> = earlier().filter_map(Node::content).collect();
    let since = since.and_then(|time| time.checked_sub(CLOCK_LAG));

    let mut only_copies = Vec::new();
    for (path, change) in changes.iter().filter(|(path, _)| !is_in_git(path)) {
        let is_only_copy = match (&change.before, &change.after) {
            (Some(Node::Skipped(..)), _) | (_, Some(Node::Skipped(Reason::Later | Reason::Hidden, _))) => false,
            (Some(before), Some(Node::Skipped(_, trace))) => !(trace.folder && is_folder(Some(before))),
            (_, Some(Node::File { content, inode, .. })) => {
                let is_known = *inode == 0 || inodes.contains(inode) || contents.contains(content);
                !is_known && since.is_some_and(|time| root.place(path).is_ok_and(|place| place.predates(time)))
            }
            _ => false,
        };
        if is_only_copy && holds(root, path, change.after.as_ref()) {
            only_copies.push(path.clone());
        }
    }

    let mut saved = Saved::default();
    for path in only_copies {
        let Some(mut change) = changes.remove(&path) else { continue };
        match change.before.as_ref().and_then(|_| rename_aside(root, &path)) {
            Some(aside) => {
                saved.set_aside.push(aside);
                change.after = None;
                changes.insert(path, change);
            }
            None => saved.kept.push(path),
        }
    }
    saved
}

fn rename_aside(root: &mut Root, path: &Path) -> Option<PathBuf> {
    for number in 1.. {
        let mut aside = path.as_os_str().to_owned();
        aside.push(SUFFIX);
        if number > 1 {
            aside.push(format!("-{number}"));
        }
        match root.rename(path, aside.as_ref()) {
            Ok(()) => return Some(aside.into()),
            Err(Errno::EXIST) => {}
            Err(_) => break,
        }
    }
    None
}

fn trace_of(root: &mut Root, path: &Path) -> Option<Trace> {
    let status = root.place(path).ok()?.status().ok()??;
    Some(status.trace())
}

pub(super) fn holds(root: &mut Root, path: &Path, node: Option<&Node>) -> bool {
    root.place(path).is_ok_and(|place| place.holds(node).unwrap_or(false))
}
