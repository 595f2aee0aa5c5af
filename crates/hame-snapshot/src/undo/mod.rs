//! Takes back what changed between snapshots, and nothing else.

mod git;
mod moves;

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::io::Errno;

use crate::changes::{Change, Changes, is_folder, is_in_git, is_skipped_folder, or_dot};
use crate::disk::{self, Place, Root};
use crate::error::Doing;
use crate::store::Download;
use crate::tree::{Node, Reason};
use crate::{Error, Id, Result, Skipped, Span, Store, listing};
use git::GitFolders;

/// What to take back.
#[derive(Clone, Debug)]
pub struct Undo {
    /// The spans, oldest first.
    pub spans: Vec<Span>,
    /// A time before the first span. A file that is older, and that appeared in a span, was moved in, and stays.
    pub since: Option<SystemTime>,
    /// A snapshot from just before the first try of this undo.
    pub start: Id,
}

/// What an undo did and did not do. Paths are below the root, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// What was put back or removed.
    pub restored: Vec<PathBuf>,
    /// Those of `restored` that were removed, git's references aside.
    pub removed: Vec<PathBuf>,
    /// What stays, since it changed between the spans or after them, or was moved in from elsewhere.
    pub kept: Vec<PathBuf>,
    /// The new names of files that were in the way, and that may be the only copy.
    pub set_aside: Vec<PathBuf>,
    /// What the spans changed and no snapshot holds. It is left as it is.
    pub unrestored: Vec<Skipped>,
    /// Skipped folders that may have changed further down, where no snapshot looks.
    pub unwatched: Vec<PathBuf>,
    /// What the system would not let be put back, with its reason.
    pub failed: Vec<(PathBuf, String)>,
}

enum Outcome {
    /// It is as it was before the spans already.
    Untouched,
    /// It is a new folder, and holds something that stays.
    Occupied,
    Restored,
    Kept,
    Unrestored(Reason),
}

/// Does the undo, given a snapshot of `folder` as it is `now`. Also gives the paths that are as before the spans.
pub(crate) fn run(store: &dyn Store, folder: &Path, undo: &Undo, now: Id) -> Result<(Report, BTreeSet<PathBuf>)> {
    let Changes { paths: mut changes, lost } = Changes::during(store, &undo.spans)?;
    let mut root = Root::open(folder)?;
    let git = GitFolders::adjust(store, &mut changes, now)?;
    let moved = moves::move_back(&mut root, &mut changes);
    let saved = moves::set_aside(&mut root, &mut changes, undo.since);
    add_files_lost_from_view(store, &mut root, &mut changes)?;

    let mut report = Report { kept: saved.kept, set_aside: saved.set_aside, ..Report::default() };
    let mut undone: BTreeSet<PathBuf> = report.set_aside.iter().cloned().collect();
    for (origin, path) in moved {
        report.restored.push(origin.clone());
        undone.extend([origin, path]);
    }
    for (path, outcome) in apply(store, &mut root, &changes)? {
        if matches!(outcome, Ok(Outcome::Restored | Outcome::Untouched)) {
            undone.insert(path.into());
        }
        match outcome {
            Ok(Outcome::Unrestored(reason)) => report.unrestored.push(Skipped { path: path.into(), reason }),
            Ok(Outcome::Kept) => report.kept.push(path.into()),
            Ok(_) if changes[path].edited => report.kept.push(path.into()),
            Ok(Outcome::Restored) => report.restored.push(path.into()),
            Ok(Outcome::Untouched | Outcome::Occupied) => {}
            Err(Error::Damaged(_)) => report.unrestored.push(Skipped { path: path.into(), reason: Reason::Lost }),
            Err(error) => report.failed.push((path.into(), error.to_string())),
        }
    }
    report.unrestored.extend(lost.iter().map(|path| Skipped { path: or_dot(path), reason: Reason::Lost }));

    // What changed between spans may be the work of a job that a span started, so it is named.
    let gaps: Vec<Span> = undo.spans.windows(2).map(|pair| (pair[0].1, pair[1].0)).collect();
    let between = Changes::during(store, &gaps)?;
    let doubtful: BTreeSet<&PathBuf> = between.files().collect();
    report.restored.retain(|path| !doubtful.contains(path));
    report.kept.extend(doubtful.into_iter().cloned());
    report.kept.extend(git.kept.iter().cloned());
    report.unwatched = unwatched(store, now)?;
    tidy(&mut report, &git);
    for path in &report.restored {
        let is_new = changes.get(path).is_some_and(|change| change.before.is_none());
        // A reference whose file is new may have been a packed one before, and so is still there.
        if is_new && !path.parent().is_some_and(is_in_git) {
            report.removed.push(path.clone());
        }
    }
    Ok((report, undone))
}

/// Snapshots stop looking into a folder once it holds a virtual environment, say, or too many files. What it held
/// until then is added as deleted, so that whatever is missing now is put back and nothing else is touched.
fn add_files_lost_from_view(store: &dyn Store, root: &mut Root, changes: &mut BTreeMap<PathBuf, Change>) -> Result<()> {
    let mut earlier = Vec::new();
    for (path, change) in changes.iter() {
        let Some(tree) = change.before.as_ref().and_then(Node::tree) else { continue };
        let is_out_of_view = matches!(change.after, Some(Node::Skipped(Reason::Rebuilt | Reason::Crowded, _)));
        if is_out_of_view && moves::holds(root, path, change.before.as_ref()) {
            earlier.extend(Changes::emptying(store, path, tree, change.seen)?.paths);
        }
    }
    for (path, change) in earlier {
        // A missing file of git's may be a reference that has been packed and moved since.
        let is_held = !is_in_git(&path) && !matches!(change.before, Some(Node::Skipped(..)));
        let is_missing = !root.place(&path).is_ok_and(|place| matches!(place.status(), Ok(Some(_))));
        if is_held && is_missing {
            changes.entry(path).or_insert(change);
        }
    }
    Ok(())
}

fn unwatched(store: &dyn Store, snapshot: Id) -> Result<Vec<PathBuf>> {
    let mut skipped = match listing::skipped(store, snapshot) {
        Err(Error::Damaged(_)) => Vec::new(),
        skipped => skipped?,
    };
    skipped.retain(|each| matches!(each.reason, Reason::Rebuilt | Reason::Crowded));
    Ok(skipped.into_iter().map(|each| each.path).collect())
}

/// Puts a report in order, and leaves out what would only bury the rest.
fn tidy(report: &mut Report, git: &GitFolders) {
    // Python makes one beside whatever it imports, and notices by itself when it is stale.
    let is_noise = |path: &Path| git.is_detail(path) || path.ends_with("__pycache__");
    for paths in [&mut report.restored, &mut report.kept, &mut report.unwatched] {
        paths.retain(|path| !is_noise(path));
        paths.sort();
        paths.dedup();
    }
    let whole: Vec<PathBuf> = report.restored.iter().filter(|path| path.ends_with(".git")).cloned().collect();
    report.restored.retain(|path| !whole.iter().any(|folder| path != folder && path.starts_with(folder)));
    report.unrestored.retain(|each| !each.path.ends_with("__pycache__"));
    report.unrestored.sort_by(|a, b| a.path.cmp(&b.path));
    report.unwatched.retain(|path| report.unrestored.binary_search_by(|each| each.path.cmp(path)).is_err());
}

/// Makes each path as it was before its change, if it is as the change left it.
fn apply<'a>(
    store: &dyn Store,
    root: &mut Root,
    changes: &'a BTreeMap<PathBuf, Change>,
) -> Result<BTreeMap<&'a Path, Result<Outcome>>> {
    let mut outcomes = BTreeMap::new();
    let mut note = |path: &'a Path, outcome| match outcome {
        Err(error) if !is_about_one_path(&error) => Err(error),
        outcome => {
            outcomes.insert(path, outcome);
            Ok(())
        }
    };

    // Deepest first, so that a folder is empty by the time its turn comes.
    let mut to_write = Vec::new();
    for (path, change) in changes.iter().rev() {
        let cleared = match root.place(path) {
            Ok(place) => clear(&place, change),
            Err(error) if disk::vanished(error) => Ok(without_parent(change)),
            Err(error) => Err(error).doing("reach", path),
        };
        match cleared.transpose() {
            Some(outcome) => note(path, outcome)?,
            None => to_write.extend(change.before.as_ref().map(|node| (path, change, node))),
        }
    }

    to_write.reverse();
    let mut download = Download::new(store, to_write.iter().filter_map(|(_, _, node)| node.content()));
    for (path, change, node) in to_write {
        let outcome = match root.place(path) {
            Ok(place) => put_back(&place, change, node, &mut download),
            Err(error) if disk::vanished(error) => Ok(Outcome::Kept),
            Err(error) => Err(error).doing("reach", path),
        };
        note(path, outcome)?;
    }
    Ok(outcomes)
}

/// Whether an error is about one path and would come again, so that the rest should go on without it.
fn is_about_one_path(error: &Error) -> bool {
    match error {
        Error::Damaged(_) => true,
        Error::Io { cause, .. } => {
            let is_full = matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
            !is_full && !Errno::from_io_error(cause).is_some_and(disk::exhausted)
        }
        _ => false,
    }
}

/// The outcome for a path whose folder is gone, or `None` if that folder may yet be put back.
fn without_parent(change: &Change) -> Option<Outcome> {
    match change.before {
        None => Some(Outcome::Untouched),
        Some(Node::Skipped(reason, _)) => Some(Outcome::Unrestored(reason)),
        Some(_) => None,
    }
}

/// Removes what the spans made. Gives `None` if there is something to write in its place.
fn clear(place: &Place<'_>, change: &Change) -> Result<Option<Outcome>> {
    let (before, after) = (change.before.as_ref(), change.after.as_ref());
    match (before, after) {
        (Some(Node::Skipped(reason, _)), _) | (_, Some(Node::Skipped(reason, _))) => {
            let is_opened_up = is_skipped_folder(before) && is_folder(after);
            if place.holds(before)? && !is_opened_up && !(is_folder(before) && is_skipped_folder(after)) {
                return Ok(Some(Outcome::Untouched));
            }
            // An earlier try has set aside what was here.
            if !matches!(before, Some(Node::Skipped(..))) && !is_folder(before) && place.status()?.is_none() {
                return Ok(None);
            }
            let is_later = matches!(after, Some(Node::Skipped(Reason::Later, _)));
            return Ok(Some(if is_later { Outcome::Kept } else { Outcome::Unrestored(*reason) }));
        }
        (Some(_), None) => return Ok(None),
        (Some(_), _) if is_folder(before) == is_folder(after) => return Ok(None),
        _ => {}
    }
    let is_last_step = before.is_none();
    let Some(status) = place.status()? else { return Ok(is_last_step.then_some(Outcome::Untouched)) };
    if !place.holds(after)? {
        return Ok(is_last_step.then_some(Outcome::Kept));
    }
    match place.remove(status.kind.is_dir()) {
        // It holds something that stays, which is named in its own right or is the user's.
        Err(Errno::NOTEMPTY | Errno::EXIST) => Ok(Some(if is_last_step { Outcome::Occupied } else { Outcome::Kept })),
        removed => removed.map(|()| is_last_step.then_some(Outcome::Restored)).doing("remove", place.path),
    }
}

fn put_back(place: &Place<'_>, change: &Change, node: &Node, download: &mut Download<'_>) -> Result<Outcome> {
    let status = place.status()?;
    if place.holds(Some(node))? {
        return Ok(Outcome::Untouched);
    }
    let after = change.after.as_ref().filter(|node| !matches!(node, Node::Skipped(..)));
    let is_free = if is_folder(Some(node)) == is_folder(after) {
        place.holds(after)?
    } else {
        // What was here is removed by now. A folder without its mode is one that a crash left half made.
        status.is_none_or(|status| status.kind.is_dir() && is_folder(Some(node)))
    };
    if !is_free {
        return Ok(Outcome::Kept);
    }
    let mut node = node.clone();
    if let Node::File { modified, .. } = &mut node {
        // With its old time, a build tool would take it for older than what was built from the newer version.
        *modified = 0;
    }
    Ok(if place.write(&node, status, download)? { Outcome::Restored } else { Outcome::Kept })
}
