//! What differs between snapshots. Only the folders that differ are read.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::store::Download;
use crate::tree::{Content, Entries, Node, Reason};
use crate::{Error, Id, Result, Store, listing};

/// The snapshots before and after a time in which files could change.
pub type Span = (Id, Id);

/// What happened to one path.
#[derive(Clone, Debug)]
pub(crate) struct Change {
    pub before: Option<Node>,
    pub after: Option<Node>,
    /// Someone else changed it between two spans, and `before` is their version.
    pub edited: bool,
    /// What it was before the first span that changed it.
    pub original: Option<Node>,
    /// What it was before and after each change that someone else made between two spans.
    pub interruptions: Vec<[Option<Node>; 2]>,
    /// The end of the last span that changed it, with that span's place in their order.
    pub seen: (usize, Id),
}

impl Change {
    pub fn new(before: Option<Node>, after: Option<Node>, seen: (usize, Id)) -> Self {
        Self { original: before.clone(), before, after, edited: false, interruptions: Vec::new(), seen }
    }
}

/// What happened in some spans.
#[derive(Default)]
pub(crate) struct Changes {
    pub paths: BTreeMap<PathBuf, Change>,
    /// Folders whose listing is damaged or gone, so that what happened inside is unknown.
    pub lost: BTreeSet<PathBuf>,
}

impl Changes {
    /// The net change of each path.
    ///
    /// Undoing one span after another would pass through states that a second try could not tell from a user's edit.
    pub fn during(store: &dyn Store, spans: &[Span]) -> Result<Self> {
        let mut changes = Self::default();
        for (index, &(before, after)) in spans.iter().enumerate() {
            changes.compare(store, vec![(PathBuf::new(), Some(before), Some(after))], (index, after))?;
        }
        changes.keep_folders_of_others();
        changes.paths.retain(|_, change| change.edited || !alike(change.before.as_ref(), change.after.as_ref()));
        Ok(changes)
    }

    /// Someone may have put a file into a folder that an earlier span made, and a later span have changed that file.
    /// Their version can only come back if the folder stays.
    fn keep_folders_of_others(&mut self) {
        let mut needed = BTreeSet::new();
        for (path, _) in self.paths.iter().filter(|(_, change)| change.before.is_some()) {
            let is_new = |folder: &&Path| {
                let before = self.paths.get(*folder).map(|change| change.before.as_ref());
                before.is_some_and(|before| !is_folder(before) && !is_skipped_folder(before))
            };
            needed.extend(path.ancestors().skip(1).filter(is_new).map(Path::to_owned));
        }
        for folder in needed {
            if let Some(change) = self.paths.get_mut(&folder) {
                let existing = change.after.clone().filter(|node| node.tree().is_some());
                change.edited |= change.before.is_some();
                change.before = Some(existing.unwrap_or(Node::NEW_FOLDER));
            }
        }
    }

    /// The changes that deleting all that `tree` holds at `folder` would make.
    pub fn emptying(store: &dyn Store, folder: &Path, tree: Id, seen: (usize, Id)) -> Result<Self> {
        let mut changes = Self::default();
        changes.compare(store, vec![(folder.to_owned(), Some(tree), None)], seen)?;
        Ok(changes)
    }

    /// Notes what differs at any depth in the folders of `level`, each of which has its old and its new tree.
    fn compare(
        &mut self,
        store: &dyn Store,
        mut level: Vec<(PathBuf, Option<Id>, Option<Id>)>,
        (index, after): (usize, Id),
    ) -> Result<()> {
        let mut visited = 0;
        loop {
            level.retain(|(_, old, new)| old != new);
            if level.is_empty() {
                return Ok(());
            }
            let trees = listing::trees(store, level.iter().flat_map(|(_, old, new)| [*old, *new]).flatten())?;
            let empty = Entries::new();
            let entries = |tree: Option<Id>| tree.map_or(Some(&empty), |id| trees.get(&id));
            for (folder, old, new) in std::mem::take(&mut level) {
                let (Some(old), Some(new)) = (entries(old), entries(new)) else {
                    self.lost.insert(folder);
                    continue;
                };
                for (name, [from, to]) in side_by_side(old, new) {
                    // That a skipped folder lists nothing does not mean that it holds nothing.
                    let is_unseen = is_skipped_folder(from) || is_skipped_folder(to);
                    if !is_unseen && (is_folder(from) || is_folder(to)) {
                        level.push((folder.join(name), from.and_then(Node::tree), to.and_then(Node::tree)));
                    }
                    if !alike(from, to) {
                        visited += 1;
                        self.note(folder.join(name), from, to, (index, after));
                    }
                }
                listing::check_length(visited.max(level.len()), after)?;
            }
        }
    }

    fn note(&mut self, path: PathBuf, from: Option<&Node>, to: Option<&Node>, seen: (usize, Id)) {
        let Some(change) = self.paths.get_mut(&path) else {
            self.paths.insert(path, Change::new(from.cloned(), to.cloned(), seen));
            return;
        };
        if !alike(change.after.as_ref(), from) {
            change.interruptions.push([change.after.take(), from.cloned()]);
            change.before = from.cloned();
            change.edited = true;
        }
        change.after = to.cloned();
        change.seen = seen;
    }

    /// The files and links that git would show as changed, each with its first and its last version.
    pub fn visible(&self) -> impl Iterator<Item = (&Path, Option<&Node>, Option<&Node>)> {
        self.paths.iter().filter_map(|(path, change)| {
            let old = change.original.as_ref().filter(|node| is_file(node) && !is_in_no_copy(node));
            let new = change.after.as_ref().filter(|node| is_file(node));
            let is_shown = !is_in_git(path) && !alike(old, new) && !old.into_iter().chain(new).any(is_private);
            is_shown.then_some((path.as_path(), old, new))
        })
    }

    /// The files and links that changed, ignored ones included, `.git` aside.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        let has_file = |change: &Change| change.before.iter().chain(&change.after).any(is_file);
        self.paths.iter().filter(move |(path, change)| !is_in_git(path) && has_file(change)).map(|(path, _)| path)
    }
}

/// The files and links that changed during `spans`, in order. Ignored and hidden ones and `.git` are left out.
pub fn changed(store: &dyn Store, spans: &[Span]) -> Result<Vec<PathBuf>> {
    Ok(Changes::during(store, spans)?.visible().map(|(path, ..)| path.to_owned()).collect())
}

/// The files and links that differ between two snapshots, in order, ignored ones included and `.git` aside. A folder
/// that cannot be compared counts as one that differs.
pub fn differing(store: &dyn Store, span: Span) -> Result<Vec<PathBuf>> {
    let mut changes = Changes::during(store, &[span])?;
    let is_hidden = |node: &Node| matches!(node, Node::Skipped(Reason::Hidden, _));
    changes.paths.retain(|_, change| !change.before.iter().chain(&change.after).any(is_hidden));
    let lost = changes.lost.iter().filter(|path| !is_in_git(path)).map(|path| or_dot(path));
    Ok(changes.files().cloned().chain(lost).collect())
}

/// Passes to `each` the first and the last version of every file that changed during `spans`, ignored ones included,
/// unless it is longer than `longest` or damaged.
pub fn each_version(store: &dyn Store, spans: &[Span], longest: u64, each: impl FnMut(&Path, &[u8])) -> Result<()> {
    let changes = Changes::during(store, spans)?;
    let mut versions = Vec::new();
    for (path, change) in &changes.paths {
        let contents = change.original.iter().chain(&change.after).filter_map(Node::content);
        versions.extend(contents.filter(|content| content.size <= longest).map(|content| (path, content)));
    }
    read_each(store, versions, each)
}

/// Passes to `each` what every file that changed or went during `span` held before, ignored ones included and `.git`
/// aside, if it is not damaged and `is_wanted` accepts its path and size.
pub fn each_former_version(
    store: &dyn Store,
    span: Span,
    is_wanted: impl Fn(&Path, u64) -> bool,
    each: impl FnMut(&Path, &[u8]),
) -> Result<()> {
    let changes = Changes::during(store, &[span])?;
    let mut versions = Vec::new();
    for (path, change) in &changes.paths {
        if let Some(content) = change.original.as_ref().and_then(Node::content)
            && !is_in_git(path)
            && is_wanted(path, content.size)
        {
            versions.push((path, content));
        }
    }
    read_each(store, versions, each)
}

fn read_each(store: &dyn Store, versions: Vec<(&PathBuf, &Content)>, mut each: impl FnMut(&Path, &[u8])) -> Result<()> {
    let mut download = Download::new(store, versions.iter().map(|(_, content)| *content));
    for (path, content) in versions {
        match download.file(content) {
            Err(Error::Damaged(_)) => {}
            bytes => each(path, &bytes?),
        }
    }
    Ok(())
}

/// A path as a person is shown it.
pub(crate) fn or_dot(path: &Path) -> PathBuf {
    if path.as_os_str().is_empty() { ".".into() } else { path.into() }
}

fn side_by_side<'a>(old: &'a Entries, new: &'a Entries) -> BTreeMap<&'a OsStr, [Option<&'a Node>; 2]> {
    let mut pairs: BTreeMap<&OsStr, [Option<&Node>; 2]> = BTreeMap::new();
    for (side, entries) in [old, new].into_iter().enumerate() {
        for (name, node) in entries {
            pairs.entry(name).or_default()[side] = Some(node);
        }
    }
    pairs
}

/// Whether two entries are the same, leaving aside times and what folders hold.
pub(crate) fn alike(a: Option<&Node>, b: Option<&Node>) -> bool {
    let (Some(a), Some(b)) = (a, b) else { return a.is_none() && b.is_none() };
    match (a, b) {
        (Node::Folder { mode: a, .. }, Node::Folder { mode: b, .. }) => a == b,
        (Node::Link { target: a, .. }, Node::Link { target: b, .. }) => a == b,
        (Node::File { mode, content, .. }, Node::File { mode: other_mode, content: other_content, .. }) => {
            mode == other_mode && content == other_content
        }
        // A file can pass in and out of the budget, or of what is ignored, without changing.
        _ => a.trace().zip(b.trace()).is_some_and(|(a, b)| a.matches(&b)),
    }
}

pub(crate) fn is_folder(node: Option<&Node>) -> bool {
    matches!(node, Some(Node::Folder { .. }))
}

pub(crate) fn is_skipped_folder(node: Option<&Node>) -> bool {
    matches!(node, Some(Node::Skipped(_, trace)) if trace.folder)
}

/// Whether it is a file or a link, held or not.
fn is_file(node: &Node) -> bool {
    match node {
        Node::File { .. } | Node::Link { .. } => true,
        Node::Folder { .. } => false,
        Node::Skipped(reason, trace) => !trace.folder && *reason != Reason::Special,
    }
}

/// What a shared snapshot skips is missing from each copy that is made of it, though nobody has deleted it.
fn is_in_no_copy(node: &Node) -> bool {
    matches!(node, Node::Skipped(_, trace) if trace.inode == 0) && !is_private(node)
}

fn is_private(node: &Node) -> bool {
    match node {
        Node::File { ignored, .. } | Node::Link { ignored, .. } => *ignored,
        Node::Skipped(reason, _) => matches!(reason, Reason::Ignored | Reason::Hidden | Reason::Later),
        Node::Folder { .. } => false,
    }
}

pub(crate) fn is_in_git(path: &Path) -> bool {
    path.iter().any(|name| name == ".git")
}
