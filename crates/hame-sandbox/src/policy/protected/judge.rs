//! Decides whether a command's change to a protected file may stay, and undoes one that may not.

use std::collections::HashSet;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::disk::{self, Content};
use super::{Change, Kind, Protected, editor};
use crate::policy::git::config::{self, Setting};
use crate::policy::git::folders;
use crate::policy::git::history::{Access, History, Version};
use crate::policy::real;

const CONFLICT_MARKS: [&str; 4] = ["<<<<<<<", "|||||||", "=======", ">>>>>>>"];
const ADVICE: &str =
    "Ask the user if it is needed. If they made this change themselves just now, tell them where it is.";

pub(super) enum Outcome {
    Stays,
    Undone,
    /// It may not stay, and could not be undone.
    Stuck,
}

impl Protected {
    pub(super) fn judge(&mut self, change: Change) -> Outcome {
        let Change { path, kind, content } = &change;
        let may_stay = match content {
            Some(content) => self.is_harmless(path, *kind, content) || self.is_users_own(path, *kind, content),
            None if *kind == Kind::Named => self.ask_git_now(path, History::predates) && self.was_committed(path),
            None => !matches!(kind, Kind::Hook | Kind::Config),
        };
        if may_stay {
            self.keep(change);
            return Outcome::Stays;
        }
        // The next command may go on with the rebase, or bring the file back from the stash.
        let is_stashed = *kind == Kind::Named && content.is_none() && self.ask_git_now(path, History::has_stashed);
        if is_stashed || *kind == Kind::Rebase && content.as_ref().is_some_and(|it| it.text().is_some()) {
            self.files.entry(change.path).or_default().tolerated = Some(change.content);
            return Outcome::Stays;
        }
        self.undo(change)
    }

    /// Undoes what could stay only while commands might follow.
    pub fn close(&mut self) {
        let tolerated = self.files.iter_mut().filter_map(|(path, kept)| Some((path.clone(), kept.tolerated.take()?)));
        for (path, content) in tolerated.collect::<Vec<_>>() {
            if self.read(&path) == content {
                let kind = if content.is_some() { Kind::Rebase } else { Kind::Named };
                self.undo(Change { path, kind, content });
            }
        }
    }

    /// Whether the content has the host execute nothing that it would not have executed before.
    pub(super) fn is_harmless(&self, path: &Path, kind: Kind, content: &Content) -> bool {
        if matches!(kind, Kind::Config | Kind::Included) {
            return content.settings().is_some_and(|new| self.vet(path, &new).is_none());
        }
        let Some(text) = content.text() else { return false };
        let old = self.kept(path).and_then(Content::text);
        match kind {
            Kind::Editor => editor::is_harmless(path, old, text),
            // Git writes this only in `worktrees/NAME`, where it leads to the repository's own folder.
            Kind::Pointer if path.ends_with("commondir") => {
                text == "../..\n" && path.ancestors().nth(2).is_some_and(|folder| folder.ends_with("worktrees"))
            }
            Kind::Pointer => folders::pointed_to(path, text).is_some_and(|folder| self.is_own_folder(&folder)),
            Kind::Rebase => !text.lines().any(|step| is_new_command(step, old)),
            _ => false,
        }
    }

    /// Whether this is in the workspace or in a repository that is granted with it.
    fn is_own_folder(&self, folder: &Path) -> bool {
        let shared = self.layout.shared.iter().filter(|shared| self.trees.contains_key(*shared));
        shared.chain(&self.layout.git_folders).chain([&self.layout.root]).any(|own| folder.starts_with(own))
    }

    /// The harmless part of a git config's new settings, unless that is all of them.
    fn vet(&self, path: &Path, new: &[Setting]) -> Option<Vec<Setting>> {
        let old = self.kept(path).and_then(Content::settings).unwrap_or_default();
        // Git would check out files wherever `core.worktree` says.
        config::vet(&old, new, &|tree| {
            !tree.starts_with('~') && self.is_own_folder(&real(&path.with_file_name("").join(tree)))
        })
    }

    /// Whether the file held this earlier in the session, or in a commit from before it.
    fn is_users_own(&mut self, path: &Path, kind: Kind, content: &Content) -> bool {
        let kept = self.files.get(path);
        let mut seen: Vec<_> = kept.iter().flat_map(|kept| kept.earlier.iter().chain(&kept.content)).cloned().collect();
        if seen.contains(content) {
            return true;
        }
        let versions = self.committed_versions(path);
        if versions.iter().any(|version| is_same(version, content)) {
            return true;
        }
        // A merge mixes the lines of versions. In a named file, leaving out a line could lift a rule.
        let Some(text) = content.text().filter(|_| matches!(kind, Kind::Script | Kind::Editor)) else { return false };
        if versions.is_empty() {
            return false;
        }
        seen.extend(versions.iter().map(|version| Content::File { bytes: version.bytes.clone(), mode: 0 }));
        let lines: HashSet<_> = seen.iter().filter_map(Content::text).flat_map(str::lines).collect();
        text.lines().all(|line| lines.contains(line) || is_conflict_mark(line))
    }

    fn was_committed(&mut self, path: &Path) -> bool {
        let Some(kept) = self.kept(path).cloned() else { return false };
        self.committed_versions(path).iter().any(|version| is_same(version, &kept))
    }

    fn committed_versions(&mut self, path: &Path) -> &[Version] {
        let Some((folder, inside, access)) = self.locate(path) else { return &[] };
        // A worktree that a command added shares the user's commits.
        let has_history = |folder: &PathBuf| self.repositories.get(folder).is_some_and(|it| it.history.is_some());
        let folder = [folder.clone(), folders::common(&folder)].into_iter().find(has_history);
        let history = folder.and_then(|folder| self.repositories.get_mut(&folder)?.history.as_mut());
        history.map_or(&[], |history| history.versions(&access, inside))
    }

    fn ask_git_now(&self, path: &Path, question: fn(&History, &Access, &Path) -> bool) -> bool {
        self.locate(path).is_some_and(|(folder, inside, access)| question(&History::record(&folder), &access, inside))
    }

    /// The git folder of the work tree that holds `path`, and the path within that tree.
    fn locate<'a>(&self, path: &'a Path) -> Option<(PathBuf, &'a Path, Access)> {
        let (tree, folder) = path.ancestors().find_map(|tree| Some((tree, self.trees.get(tree)?)))?;
        let inside = path.strip_prefix(tree).ok().filter(|inside| !inside.starts_with(".git"))?;
        let access = Access { git: self.layout.host_program("git")?, objects: folders::common(folder).join("objects") };
        Some((folder.clone(), inside, access))
    }

    fn undo(&mut self, change: Change) -> Outcome {
        let replacement = self.harmless_part(&change).or_else(|| self.kept(&change.path).cloned());
        let shown = self.shown(&change.path);
        let undone = disk::set_aside(&change.path).and_then(|aside| {
            replacement.as_ref().map_or(Ok(()), |content| content.put(&change.path))?;
            io::Result::Ok(aside.map(|aside| self.shown(&aside)))
        });
        let why = match change.kind {
            Kind::Named => "it is protected",
            Kind::Config | Kind::Included => "that setting could have git start a program on the host",
            _ => "programs on the host would execute it",
        };
        let is_tracked = replacement.is_some() && !self.committed_versions(&change.path).is_empty();
        let warning = if is_tracked { " If git now shows the file as modified, leave it out of commits." } else { "" };
        self.facts.add(match &undone {
            Ok(Some(aside)) if replacement.is_none() => {
                format!("The sandbox renamed a new file to {aside}, since {why}. {ADVICE}")
            }
            Ok(Some(aside)) => {
                format!("The sandbox undid a change to {shown} and kept it in {aside}, since {why}. {ADVICE}{warning}")
            }
            Ok(None) => format!("The sandbox put {shown} back, since only the user may remove it.{warning}"),
            Err(error) => {
                format!("The sandbox could not undo a change to {shown} ({error}), though {why}. Tell the user.")
            }
        });
        if undone.is_err() {
            return Outcome::Stuck;
        }
        if replacement.as_ref() != self.kept(&change.path) {
            self.keep(Change { content: replacement, ..change });
        }
        Outcome::Undone
    }

    /// A git config or a rebase without the lines that may not stay. None if the old file will do.
    fn harmless_part(&self, Change { path, kind, content }: &Change) -> Option<Content> {
        let Some(new @ Content::File { mode, .. }) = content else { return None };
        let old = self.kept(path).and_then(Content::text);
        let text = match kind {
            Kind::Config | Kind::Included => {
                let left = self.vet(path, &new.settings()?)?;
                if self.kept(path).and_then(Content::settings).as_ref() == Some(&left) {
                    return None;
                }
                config::render(&left)
            }
            Kind::Rebase => new.text()?.split_inclusive('\n').filter(|step| !is_new_command(step, old)).collect(),
            _ => return None,
        };
        Some(Content::File { bytes: text.into_bytes(), mode: *mode })
    }

    fn shown(&self, path: &Path) -> String {
        path.strip_prefix(&self.layout.root).unwrap_or(path).display().to_string().escape_debug().to_string()
    }
}

fn is_same(version: &Version, content: &Content) -> bool {
    match content {
        Content::Link(target) => version.is_link && target.as_os_str().as_bytes() == version.bytes,
        Content::File { bytes, .. } if *bytes == version.bytes => !version.is_link,
        // Git may change the ends of lines as it checks a file out.
        Content::File { .. } => {
            let committed = str::from_utf8(&version.bytes).ok().filter(|_| !version.is_link);
            content.text().zip(committed).is_some_and(|(text, committed)| text.lines().eq(committed.lines()))
        }
        Content::Unkept { .. } => false,
    }
}

/// A shell reads such a line as a command, so its label may hold nothing that a shell would expand.
fn is_conflict_mark(line: &str) -> bool {
    CONFLICT_MARKS
        .iter()
        .filter_map(|mark| line.strip_prefix(mark))
        .any(|label| !label.contains(['$', '`', ';', '&', '|']))
}

fn is_new_command(step: &str, old: Option<&str>) -> bool {
    matches!(step.split_whitespace().next(), Some("exec" | "x"))
        && !old.is_some_and(|old| old.lines().any(|line| line == step.trim_end_matches('\n')))
}
