//! Where a repository keeps its own files, and how its folders point to each other.

use std::fs;
use std::path::{Path, PathBuf};

use super::config;
use crate::policy::{read_small, real};

/// Bounds on the search for submodules, which a command could otherwise make endless.
const MOST_DEPTH: usize = 12;
const MOST_FOLDERS: usize = 10_000;

/// Whether git would take this folder for a repository's own, if it were told to or found itself in it.
pub(crate) fn is_git_folder(folder: &Path) -> bool {
    let has = |name| folder.join(name).symlink_metadata().is_ok();
    has("HEAD") && has("commondir") || has("objects") && has("refs")
}

/// Where the text of a `.git` file or a `commondir` file at `path` leads.
pub(crate) fn pointed_to(path: &Path, text: &str) -> Option<PathBuf> {
    let target = if path.ends_with(".git") { text.strip_prefix("gitdir: ")? } else { text };
    let target = target.trim_end_matches(['\r', '\n']);
    (!target.contains(['\0', '\n'])).then(|| real(&path.with_file_name("").join(target)))
}

/// The git folder of the work tree `tree`.
pub(crate) fn of_tree(tree: &Path) -> Option<PathBuf> {
    let path = tree.join(".git");
    if path.is_dir() { Some(real(&path)) } else { pointed_to(&path, &read_small(&path)?) }
}

/// The folder with the config, hooks and objects, which a linked worktree shares with the main one.
pub(crate) fn common(folder: &Path) -> PathBuf {
    let pointer = folder.join("commondir");
    read_small(&pointer).and_then(|text| pointed_to(&pointer, &text)).unwrap_or_else(|| folder.to_owned())
}

/// The git folder of a linked worktree or a submodule. It must point back, or a `.git` file could name any folder.
pub(crate) fn elsewhere(root: &Path) -> Option<PathBuf> {
    let folder = of_tree(root).filter(|folder| !folder.starts_with(root) && root.join(".git").is_file())?;
    if let Some(back) = read_small(&folder.join("gitdir")) {
        let common = folder.parent().filter(|parent| parent.ends_with("worktrees"))?.parent()?;
        return (real(&folder.join(back.trim_end_matches(['\r', '\n']))) == root.join(".git"))
            .then(|| common.to_owned());
    }
    let back = config::read(&folder.join("config")).into_iter().rfind(|setting| setting.is("core.worktree"))?;
    (real(&folder.join(back.value())) == root).then_some(folder)
}

/// The git folders of a repository's linked worktrees and submodules, and the links that stand in a folder's place.
pub(crate) fn inner(folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    let mut queue = vec![(folder.join("worktrees"), 0), (folder.join("modules"), 0)];
    for _ in 0..MOST_FOLDERS {
        let Some((path, depth)) = queue.pop() else { break };
        let Ok(metadata) = path.symlink_metadata() else { continue };
        if metadata.is_symlink() || is_git_folder(&path) {
            found.push(path.clone());
        }
        // A submodule's name may have slashes, so not every folder under `modules` is a git folder.
        if metadata.is_dir() && depth < MOST_DEPTH && (depth == 0 || !is_git_folder(&path)) {
            queue.extend(fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| (entry.path(), depth + 1)));
        }
    }
    found
}
