//! Decides what an undo does inside git's folders, where files depend on each other.
//!
//! - An object is never removed, since a commit that someone made later may need it.
//! - A reference goes back unless someone has moved it. Packing it is no move.
//! - `HEAD`, the index and the state of a merge or a rebase stay together if someone has moved `HEAD` or its branch.
//! - A repository that the spans made is removed whole, or not at all.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::changes::{Change, alike, is_folder};
use crate::git::repository::{Files, HEAD, INDEX, PACKED_REFS, REFS, REFTABLE, Repository, is_lock};
use crate::tree::Node;
use crate::{Error, Id, Result, Store, listing, store};

/// Folders whose files are named after their content.
const OBJECTS: [&str; 3] = ["objects", "lfs", "annex"];
/// Folders that hold the git folders of submodules and of other work trees.
const NESTING: [&str; 2] = ["modules", "worktrees"];
/// What describes the checkout, beside the files whose names are in capitals.
const CHECKOUT: [&str; 6] = [INDEX, "logs/HEAD", "rebase-merge", "rebase-apply", "sequencer", REFTABLE];

/// Changes by their paths.
type Plan = BTreeMap<PathBuf, Change>;

/// The git folders that an undo touches.
#[derive(Default)]
pub(super) struct GitFolders {
    folders: BTreeSet<PathBuf>,
    /// What stays because someone has moved it.
    pub kept: Vec<PathBuf>,
}

impl GitFolders {
    /// Rewrites the changes that lie in git folders. `now` is a snapshot of the workspace as it is.
    pub fn adjust(store: &dyn Store, changes: &mut Plan, now: Id) -> Result<Self> {
        let mut heads: BTreeMap<PathBuf, bool> = BTreeMap::new();
        let mut has_head = |folder: &Path| {
            *heads.entry(folder.into()).or_insert_with(|| {
                let tree = listing::tree_at(store, now, folder).ok().flatten();
                let entries = tree.and_then(|tree| listing::entries(store, tree).ok()).unwrap_or_default();
                changes.contains_key(&folder.join(HEAD)) || entries.iter().any(|(name, _)| name == HEAD)
            })
        };
        let inside: Vec<(PathBuf, PathBuf)> =
            changes.keys().filter_map(|path| Some((git_folder(path, &mut has_head)?, path.clone()))).collect();

        let mut plans: BTreeMap<PathBuf, Plan> = BTreeMap::new();
        for (folder, path) in inside {
            if let Some((change, below)) = changes.remove(&path).zip(path.strip_prefix(&folder).ok()) {
                plans.entry(folder).or_default().insert(below.into(), change);
            }
        }
        let mut adjusted = Self::default();
        for (folder, mut plan) in plans {
            let is_new = changes.get(&folder).is_some_and(|change| change.before.is_none());
            let kept = match adjust(store, &folder, &mut plan, is_new, now) {
                // With no way to tell what was moved, each file is judged by itself, and nothing is removed.
                Err(Error::Damaged(_)) => {
                    plan.retain(|_, change| change.before.is_some());
                    Vec::new()
                }
                kept => kept?,
            };
            adjusted.kept.extend(kept.iter().map(|name| folder.join(name)));
            changes.extend(plan.into_iter().map(|(below, change)| (folder.join(below), change)));
            adjusted.folders.insert(folder);
        }
        Ok(adjusted)
    }

    /// Whether a person would not want to hear of this path: it is one of git's objects, logs or scratch files.
    pub fn is_detail(&self, path: &Path) -> bool {
        let Some(folder) = path.ancestors().skip(1).find(|above| self.folders.contains(*above)) else { return false };
        let below = path.strip_prefix(folder).unwrap_or(path);
        ![HEAD, INDEX, PACKED_REFS, REFS, "config", "hooks", "info"].iter().any(|name| below.starts_with(name))
    }
}

/// The innermost git folder above `path`.
fn git_folder(path: &Path, has_head: &mut impl FnMut(&Path) -> bool) -> Option<PathBuf> {
    let mut above = PathBuf::new();
    let mut found: Option<PathBuf> = None;
    for name in path.parent()? {
        above.push(name);
        let is_one = match &found {
            None => name == ".git" || (above.extension().is_some_and(|it| it == "git") && has_head(&above)),
            Some(outer) => NESTING.iter().any(|nest| above.starts_with(outer.join(nest))) && has_head(&above),
        };
        if is_one {
            found = Some(above.clone());
        }
    }
    found
}

/// Rewrites the plan of one git folder, and gives the names of what stays because it was moved.
fn adjust(store: &dyn Store, folder: &Path, plan: &mut Plan, is_new: bool, now: Id) -> Result<Vec<PathBuf>> {
    let is_object = |path: &Path| OBJECTS.iter().any(|name| path.starts_with(name));
    // `git status` rewrites the index, so that says little about when the references last moved.
    let latest = plan.iter().map(|(path, change)| (!is_object(path) && path != Path::new(INDEX), change.seen)).max();
    let Some((_, seen)) = latest else { return Ok(Vec::new()) };
    let mut after = Files::read(store, seen.1, folder)?;
    let mut before = after.clone();
    for (path, change) in plan.iter().filter(|(path, _)| !is_object(path)) {
        before.set(path, change.before.as_ref());
        after.set(path, change.after.as_ref());
    }
    let states = States {
        before: Repository::read(store, before)?,
        after: Repository::read(store, after)?,
        now: Repository::read(store, Files::read(store, now, folder)?)?,
        seen,
    };

    let is_head_moved = states.is_head_moved();
    let is_index_moved = !states.now.stages_as(&states.after) && !states.now.stages_as(&states.before);
    if is_new {
        let names = states.now.loose.keys().chain(states.now.packed.keys());
        let moved: Vec<PathBuf> = names.filter(|name| states.is_moved(name)).cloned().collect();
        if !moved.is_empty() || is_head_moved || is_index_moved {
            plan.clear();
            return Ok(if moved.is_empty() { vec![INDEX.into()] } else { moved });
        }
        states.replace(plan, INDEX.as_ref(), None);
        return Ok(Vec::new());
    }

    plan.retain(|path, change| {
        let is_removal = change.before.is_none();
        if is_lock(path) { is_removal } else { !(is_object(path) && is_removal) }
    });
    let mut kept = states.plan_references(store, plan, is_head_moved)?;
    if states.before.stages_as(&states.after) {
        plan.remove(Path::new(INDEX));
    } else if is_head_moved || is_index_moved {
        plan.remove(Path::new(INDEX));
        kept.push(INDEX.into());
    } else {
        states.replace(plan, INDEX.as_ref(), states.before.files.get(INDEX).cloned());
    }
    if is_head_moved {
        if plan.contains_key(Path::new(HEAD)) {
            kept.push(HEAD.into());
        }
        plan.retain(|path, _| !describes_checkout(path));
    }
    Ok(kept)
}

fn describes_checkout(path: &Path) -> bool {
    let in_capitals =
        path.to_str().is_some_and(|name| name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_'));
    in_capitals || CHECKOUT.iter().any(|name| path.starts_with(name))
}

/// One repository before the spans, as they left it, and as it is.
struct States {
    before: Repository,
    after: Repository,
    now: Repository,
    seen: (usize, Id),
}

impl States {
    /// Whether someone else has moved a reference. An undo that was killed leaves any mix of the two known states.
    fn is_moved(&self, name: &Path) -> bool {
        let known = [&self.before, &self.after];
        let mut mixes = known.iter().flat_map(|one| known.map(|other| one.loose.get(name).or(other.packed.get(name))));
        !mixes.any(|target| target == self.now.target(name))
    }

    fn is_head_moved(&self) -> bool {
        let tables = Path::new(REFTABLE).join("tables.list");
        let has_tables_of = |other: &Repository| alike(self.now.files.get(&tables), other.files.get(&tables));
        self.is_moved(HEAD.as_ref())
            || self.now.branch().is_some_and(|branch| self.is_moved(branch))
            || !(has_tables_of(&self.after) || has_tables_of(&self.before))
    }

    /// Plans to put `node` at `path`, in place of whatever is there now.
    fn replace(&self, plan: &mut Plan, path: &Path, node: Option<Node>) {
        plan.insert(path.into(), Change::new(node, self.now.files.get(path).cloned(), self.seen));
    }

    /// Plans each reference's way back, and gives the names of those that stay.
    fn plan_references(&self, store: &dyn Store, plan: &mut Plan, is_head_moved: bool) -> Result<Vec<PathBuf>> {
        let Self { before, after, now, .. } = self;
        let pinned = now.branch().filter(|_| is_head_moved);
        let is_packed_as_left = alike(now.files.get(PACKED_REFS), after.files.get(PACKED_REFS));
        if !is_packed_as_left {
            plan.remove(Path::new(PACKED_REFS));
        }
        let packed = if is_packed_as_left { &before.packed } else { &now.packed };

        let names = [before, after].into_iter().flat_map(|state| state.loose.keys().chain(state.packed.keys()));
        let mut kept = Vec::new();
        for name in names.filter(|name| name.starts_with(REFS)).collect::<BTreeSet<_>>() {
            if !plan.contains_key(name) && before.packed.get(name) == after.packed.get(name) {
                continue;
            }
            let stays = self.is_moved(name) || pinned == Some(name);
            let wanted = if stays { now.target(name) } else { before.target(name) };
            // A reference that someone has packed since cannot be removed without rewriting their file.
            let is_stuck = wanted.is_none() && packed.contains_key(name);
            if stays || is_stuck {
                plan.remove(&Path::new("logs").join(name));
                if before.target(name) != after.target(name) {
                    kept.push(name.clone());
                }
            }
            let state = if stays { now } else { before };
            let node = match wanted {
                _ if state.loose.contains_key(name) => state.files.get(name).cloned(),
                Some(target) if packed.get(name) != wanted => {
                    let content = store::write(store, [target, &b"\n"[..]].concat())?;
                    Some(Node::File { mode: 0o644, content, modified: 0, inode: 0, ignored: false })
                }
                _ => None,
            };
            if node.is_some() {
                self.plan_folders_above(plan, name);
            }
            self.replace(plan, name, node);
        }
        Ok(kept)
    }

    /// Git removes the folders of references once they are empty.
    fn plan_folders_above(&self, plan: &mut Plan, name: &Path) {
        for folder in name.ancestors().skip(1).filter(|folder| folder.starts_with(REFS)) {
            let is_planned = plan.get(folder).map(|change| is_folder(change.before.as_ref()));
            if !is_planned.unwrap_or(is_folder(self.now.files.get(folder))) {
                let existing = self.now.files.get(folder).filter(|node| node.tree().is_some()).cloned();
                self.replace(plan, folder, existing.or(Some(Node::NEW_FOLDER)));
            }
        }
    }
}
