//! Visits every protected file. Each is settled before what it names or links to is visited, so a command cannot
//! choose which files count as protected.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::judge::Outcome;
use super::{Author, Change, Kind, Protected, Repository, disk, identity};
use crate::policy::git::config::Setting;
use crate::policy::git::folders;
use crate::policy::git::history::History;
use crate::policy::real;
use crate::{files, settled_change_time};

/// What editors, shells and agents on the host execute when they open a folder.
const OPENED: [(&str, Kind); 3] = [(".envrc", Kind::Script), (".mcp.json", Kind::Script), (".vscode", Kind::Editor)];
/// Git's own limit.
const MOST_INCLUDE_DEPTH: usize = 10;
/// How many links and folders may lie between a protected place and a file in it.
const MOST_DEPTH: usize = 40;

pub(super) struct Survey<'a> {
    protected: &'a mut Protected,
    /// None if changes are only listed.
    author: Option<Author>,
    read_only: &'a [PathBuf],
    /// For each file that was visited, whether it now holds what it should.
    visited: HashMap<PathBuf, bool>,
    visited_folders: HashSet<PathBuf>,
    /// The values of `core.hooksPath` in each git folder that was visited.
    hooks_paths: HashMap<PathBuf, Vec<PathBuf>>,
    trees: HashMap<PathBuf, PathBuf>,
    places: Vec<(PathBuf, Kind)>,
    changes: Vec<Change>,
}

impl<'a> Survey<'a> {
    pub fn review(protected: &'a mut Protected, author: Author, read_only: &'a [PathBuf]) {
        let Self { protected, visited, hooks_paths, trees, places, .. } = Self::run(protected, Some(author), read_only);
        protected.files.retain(|path, _| visited.contains_key(path));
        protected.repositories.retain(|folder, _| hooks_paths.contains_key(folder));
        protected.trees = trees;
        protected.places = places;
    }

    pub fn changes(protected: &'a mut Protected, read_only: &'a [PathBuf]) -> Vec<Change> {
        Self::run(protected, None, read_only).changes
    }

    fn run(protected: &'a mut Protected, author: Option<Author>, read_only: &'a [PathBuf]) -> Self {
        let mut survey = Self {
            protected,
            author,
            read_only,
            visited: HashMap::new(),
            visited_folders: HashSet::new(),
            hooks_paths: HashMap::new(),
            trees: HashMap::new(),
            places: Vec::new(),
            changes: Vec::new(),
        };
        survey.visit_all();
        survey
    }

    fn visit_all(&mut self) {
        let layout = self.protected.layout.clone();
        let mut found = self.protected.found.clone();
        // What is known stays protected, even if a command moves it out of the search's sight.
        found.extend(self.protected.trees.keys().map(|tree| tree.join(".git")));
        found.extend(self.protected.repositories.keys().chain(&layout.git_folders).map(|folder| folder.join("HEAD")));
        found.extend(layout.shared.iter().chain([&layout.root]).map(|folder| folder.join(".git")));
        found.sort();
        found.dedup();
        if self.author.is_some() {
            self.follow_moves(&found);
        }
        for path in &layout.protected {
            self.visit(path, Kind::Named);
        }
        for path in &found {
            let folder = path.parent().unwrap_or(path);
            if path.ends_with(".git") {
                self.visit_tree(folder);
            } else {
                self.visit_git_folder(folder);
            }
        }
        for (name, kind) in OPENED {
            self.visit(&layout.root.join(name), kind);
        }
    }

    /// Lets a repository that was moved keep its hooks and settings, and forgets one that was removed.
    fn follow_moves(&mut self, found: &[PathBuf]) {
        let Protected { repositories, files, trees, .. } = &mut *self.protected;
        let gone: Vec<_> =
            repositories.extract_if(.., |folder, known| identity(folder) != Some(known.identity)).collect();
        if gone.is_empty() {
            return;
        }
        let folders =
            found.iter().map(|path| if path.ends_with(".git") { path } else { path.parent().unwrap_or(path) });
        let folders = folders.flat_map(|folder| folders::inner(folder).into_iter().chain([folder.to_owned()]));
        let now: HashMap<_, _> = folders.filter_map(|folder| Some((identity(&folder)?, folder))).collect();
        for (old, repository) in gone {
            let new = now.get(&repository.identity);
            let (from, to) = match new {
                // The work tree has moved along, unless it is still there.
                Some(new) if old.ends_with(".git") && new.ends_with(".git") && !old.with_file_name("").exists() => {
                    (old.with_file_name(""), Some(new.with_file_name("")))
                }
                _ => (old.clone(), new.cloned()),
            };
            let left: Vec<_> = files.extract_if(.., |path, _| path.starts_with(&from)).collect();
            if let Some((new, to)) = new.zip(to) {
                files.extend(
                    left.into_iter().filter_map(|(path, kept)| Some((to.join(path.strip_prefix(&from).ok()?), kept))),
                );
                repositories.insert(new.clone(), repository);
            }
            trees.retain(|_, folder| *folder != old);
        }
    }

    fn visit_tree(&mut self, tree: &Path) {
        let pointer = tree.join(".git");
        // Without its pointer, a workspace that is a linked worktree would belong to no repository.
        let is_linked_root = tree == self.protected.layout.root && !self.protected.layout.git_folders.is_empty();
        if self.follow(&pointer, if is_linked_root { Kind::Named } else { Kind::Pointer }).is_none() {
            return;
        }
        let Some(folder) = folders::of_tree(tree).filter(|folder| self.visit_git_folder(folder)) else { return };
        self.places.extend(pointer.is_file().then_some((pointer, Kind::Pointer)));
        self.trees.insert(tree.to_owned(), folder.clone());
        self.protected.trees.insert(tree.to_owned(), folder.clone());

        let common = folders::common(&folder);
        let mut hooks_paths = Vec::from_iter(self.protected.layout.git_hooks.clone());
        hooks_paths.extend([&folder, &common].into_iter().filter_map(|it| self.hooks_paths.get(it)).flatten().cloned());
        self.visit_hooks_paths(tree, hooks_paths);
        // What a command cloned is as much its own work as any script that it writes.
        if self.protected.repositories.get(&common).is_some_and(|repository| repository.history.is_some()) {
            for (name, kind) in OPENED {
                self.visit(&tree.join(name), kind);
            }
        }
    }

    fn visit_hooks_paths(&mut self, base: &Path, paths: Vec<PathBuf>) {
        for mut path in paths.into_iter().map(|path| base.join(path)) {
            // Husky's hooks are in `_`, and run the scripts beside it.
            if path.ends_with(".husky/_") {
                path.pop();
            }
            // An empty value must not protect the whole tree.
            if !base.starts_with(real(&path)) {
                self.visit(&path, Kind::Script);
            }
        }
    }

    /// Returns whether it is a git folder that commands can write to.
    fn visit_git_folder(&mut self, folder: &Path) -> bool {
        if self.hooks_paths.contains_key(folder) {
            return true;
        }
        // Removing `refs` for a while must not make the user's repository one that a command made.
        let is_known = self.protected.repositories.contains_key(folder);
        let is_git_folder = is_known || folder.ends_with(".git") || folders::is_git_folder(folder);
        if !is_git_folder || !self.protected.layout.is_exposed(folder) || !folder.is_dir() || real(folder) != folder {
            return false;
        }
        if !is_known {
            let Some((author, identity)) = self.author.zip(identity(folder)) else { return false };
            let history = (author == Author::User).then(|| History::record(folder));
            self.protected.repositories.insert(folder.to_owned(), Repository { identity, history });
        }
        self.hooks_paths.insert(folder.to_owned(), Vec::new());

        let mut settings = Vec::new();
        for name in ["config", "config.worktree"] {
            self.visit_config(&folder.join(name), Kind::Config, MOST_INCLUDE_DEPTH, &mut settings);
        }
        let hooks_paths = settings.iter().filter(|setting| setting.is("core.hookspath"));
        let hooks_paths: Vec<_> = hooks_paths.map(|setting| self.protected.layout.expand(setting.value())).collect();
        if settings.iter().any(|setting| setting.is("core.bare") && setting.value() == "true") {
            self.visit_hooks_paths(folder, hooks_paths.clone());
        }
        self.hooks_paths.insert(folder.to_owned(), hooks_paths);
        self.visit(&folder.join("hooks"), Kind::Hook);
        self.visit(&folder.join("rebase-merge/git-rebase-todo"), Kind::Rebase);
        self.visit(&folder.join("commondir"), Kind::Pointer);
        self.visit_git_folder(&folders::common(folder));
        for inner in folders::inner(folder) {
            if let Some(inner) = self.follow(&inner, Kind::Pointer) {
                self.visit_git_folder(&inner);
            }
        }
        true
    }

    /// Adds the file's settings to `settings`, with those of the files that it includes.
    fn visit_config(&mut self, path: &Path, kind: Kind, depth: usize, settings: &mut Vec<Setting>) {
        let Some(end) = self.follow(path, kind) else { return };
        self.places.push((end.clone(), kind));
        for setting in self.protected.kept(&end).and_then(disk::Content::settings).unwrap_or_default() {
            if setting.is("include.path includeif.*.path") && depth > 0 {
                let included = path.with_file_name("").join(self.protected.layout.expand(setting.value()));
                self.visit_config(&included, Kind::Included, depth - 1, settings);
            }
            settings.push(setting);
        }
    }

    /// Visits a file, or all the files in a folder.
    fn visit(&mut self, path: &Path, kind: Kind) {
        let mut queue = vec![(path.to_owned(), 0, true)];
        while let Some((path, depth, is_place)) = queue.pop() {
            let Some(end) = self.follow(&path, kind) else { continue };
            if !self.protected.layout.is_exposed(&end) || self.protected.layout.root.starts_with(&end) {
                continue;
            }
            if is_place || end != path {
                self.places.push((end.clone(), kind));
            }
            let is_covered = kind == Kind::Named && self.is_read_only(&end);
            if is_covered || depth == MOST_DEPTH || !self.visited_folders.insert(end.clone()) {
                continue;
            }
            let is_watched = |entry: &PathBuf| {
                let name = entry.file_name().unwrap_or_default();
                !disk::is_set_aside(name) && (kind == Kind::Named || entry.extension().is_none_or(|it| it != "sample"))
            };
            let mut entries = disk::list(&end, self.author == Some(Author::Command));
            entries.retain(is_watched);
            let known = self.protected.files.range(end.clone()..).map(|(path, _)| path);
            entries.extend(known.take_while(|path| path.starts_with(&end)).filter(|path| **path != end).cloned());
            entries.sort();
            entries.dedup();
            queue.extend(entries.into_iter().map(|entry| (entry, depth + 1, false)));
        }
    }

    /// Settles each link on the way to `path`, and what is at its end. Returns that end, unless one is still wrong.
    fn follow(&mut self, path: &Path, kind: Kind) -> Option<PathBuf> {
        loop {
            let mut stops = Vec::new();
            let end = files::resolve(path, |link| stops.push(link.to_owned())).ok();
            if let Some(end) = &end {
                // A link that was there may have been replaced with a folder.
                let were_links = end.ancestors().skip(1).filter(|folder| self.protected.kept(folder).is_some());
                stops.extend(were_links.map(Path::to_owned));
                stops.push(end.clone());
            }
            let mut was_undone = false;
            for stop in stops {
                if !self.visited.contains_key(&stop) {
                    was_undone = self.settle(&stop, kind);
                }
                if self.visited.get(&stop) == Some(&false) {
                    return None;
                }
                if was_undone {
                    break;
                }
            }
            if !was_undone {
                return end;
            }
        }
    }

    /// Deals with a change to one file. Returns whether it was undone.
    fn settle(&mut self, path: &Path, kind: Kind) -> bool {
        self.visited.insert(path.to_owned(), true);
        if !self.protected.layout.is_exposed(path) {
            return false;
        }
        // A named folder may hold many large files, so one is read only if its time has changed.
        let metadata = if kind == Kind::Named { path.symlink_metadata().ok() } else { None };
        let stamp = metadata.and_then(|metadata| Some((metadata.ino(), settled_change_time(&metadata)?)));
        if stamp.is_some() && self.protected.files.get(path).is_some_and(|kept| kept.stamp == stamp) {
            return false;
        }
        let content = self.protected.read(path);
        if let Some(kept) = self.protected.files.get_mut(path) {
            if kept.content == content {
                kept.stamp = stamp;
                kept.tolerated = None;
                return false;
            }
            if kept.tolerated.as_ref() == Some(&content) {
                return false;
            }
        } else if content.is_none() {
            return false;
        }
        let change = Change { path: path.to_owned(), kind, content };
        let author = if self.is_read_only(path) { Some(Author::User) } else { self.author };
        match author {
            Some(Author::User) => self.protected.keep(change),
            Some(Author::Command) => match self.protected.judge(change) {
                Outcome::Stays => {}
                Outcome::Undone => return true,
                Outcome::Stuck => drop(self.visited.insert(path.to_owned(), false)),
            },
            None => {
                self.visited.insert(path.to_owned(), false);
                self.changes.push(change);
            }
        }
        false
    }

    fn is_read_only(&self, path: &Path) -> bool {
        self.read_only.iter().any(|covered| path.starts_with(covered))
    }
}
