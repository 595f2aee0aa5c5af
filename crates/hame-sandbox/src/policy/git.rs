//! What git, run later on the host, would take orders from.

use std::fs;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::guard::Kind;
use super::layout::real;

/// The largest configuration file that is read.
pub(super) const MOST_BYTES: u64 = 1 << 20;
/// Bounds on the search for submodules, which a command could otherwise make endless.
const MOST_DEPTH: usize = 12;
const MOST_FOLDERS: usize = 1_000;

/// Settings that start no program. `*` stands for a subsection.
const HARMLESS: &str = "core.repositoryformatversion core.filemode core.bare core.logallrefupdates core.ignorecase \
    core.precomposeunicode core.symlinks core.autocrlf core.eol core.safecrlf core.quotepath core.worktree \
    core.sparsecheckout core.sparsecheckoutcone index.sparse extensions.objectformat extensions.refstorage \
    extensions.worktreeconfig extensions.partialclone extensions.relativeworktrees user.name user.email \
    init.defaultbranch remote.*.url remote.*.pushurl remote.*.fetch remote.*.tagopt remote.*.promisor \
    remote.*.partialclonefilter remote.*.mirror branch.*.remote branch.*.merge branch.*.rebase pull.rebase pull.ff \
    push.default push.autosetupremote fetch.prune rebase.autostash merge.conflictstyle color.ui commit.gpgsign \
    tag.gpgsign gc.auto advice.detachedhead submodule.active submodule.*.url submodule.*.active";

/// A small regular file as text. Never waits, even if the path is a pipe.
pub(super) fn read_small(path: &Path) -> Option<String> {
    let file = fs::File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path).ok()?;
    let mut bytes = Vec::new();
    file.metadata().ok().filter(fs::Metadata::is_file)?;
    file.take(MOST_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
}

/// One line of a configuration file.
pub(super) enum Line<'a> {
    /// A comment, a blank, or the start of a section.
    Inert,
    /// The key is in lower case, with `*` for its subsection.
    Setting { key: String, value: &'a str },
    /// Something that git may read differently, such as a continued line.
    Unclear,
}

pub(super) fn lines(text: &str) -> impl Iterator<Item = (&str, Line<'_>)> {
    let is_name =
        |name: &str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    let mut section = None;
    text.lines().map(move |raw| {
        let line = raw.trim_ascii();
        if line.is_empty() || line.starts_with(['#', ';']) {
            return (raw, Line::Inert);
        }
        if let Some(header) = line.strip_prefix('[') {
            section = header.strip_suffix(']').and_then(|header| match header.split_once(" \"") {
                Some((name, sub)) => {
                    let plain = sub.strip_suffix('"').is_some_and(|sub| !sub.contains(['"', '\\']));
                    (plain && is_name(name)).then(|| format!("{name}.*"))
                }
                None => is_name(header).then(|| header.to_owned()),
            });
            return (raw, if section.is_some() { Line::Inert } else { Line::Unclear });
        }
        let (name, value) = line.split_once('=').unwrap_or((line, "true"));
        match (&section, name.trim_ascii()) {
            (Some(section), name) if is_name(name) && !line.ends_with('\\') => (
                raw,
                Line::Setting { key: format!("{section}.{name}").to_ascii_lowercase(), value: value.trim_ascii() },
            ),
            _ => (raw, Line::Unclear),
        }
    })
}

/// The values that a file gives `wanted`, as paths.
pub(super) fn paths(text: &str, wanted: &str) -> Vec<PathBuf> {
    let values = lines(text).filter_map(|(_, line)| match line {
        Line::Setting { key, value } if key == wanted => Some(value.trim_matches('"').into()),
        _ => None,
    });
    values.collect()
}

/// The file without the lines that could start a program, or none if it has no such line.
pub(super) fn made_harmless(text: &str) -> Option<String> {
    let kept = lines(text).filter(|(_, line)| match line {
        Line::Inert => true,
        Line::Setting { key, .. } => HARMLESS.split(' ').any(|harmless| harmless == key),
        Line::Unclear => false,
    });
    let kept: Vec<_> = kept.map(|(raw, _)| raw).collect();
    (kept.len() != text.lines().count()).then(|| kept.join("\n") + "\n")
}

/// The git folder of a linked worktree or a submodule. It must point back, or a `.git` file could name any folder.
pub(super) fn folder_elsewhere(root: &Path) -> Option<PathBuf> {
    let follow = |from: &Path, text: &str| real(&from.join(text.trim_end_matches(['\r', '\n'])));
    let folder = follow(root, read_small(&root.join(".git"))?.strip_prefix("gitdir: ")?);
    if folder.starts_with(root) {
        return None;
    }
    if let Some(back) = read_small(&folder.join("gitdir")) {
        let common = folder.parent().filter(|parent| parent.ends_with("worktrees"))?.parent()?;
        return (follow(&folder, &back) == root.join(".git")).then(|| common.to_owned());
    }
    let back = paths(&read_small(&folder.join("config"))?, "core.worktree").pop()?;
    (real(&folder.join(back)) == root).then_some(folder)
}

/// Adds what is sensitive in a git folder, and in those of its worktrees and submodules.
pub(super) fn survey(top: &Path, found: &mut Vec<(PathBuf, Kind)>) {
    let (mut folders, mut budget) = (vec![(top.to_owned(), 0)], MOST_FOLDERS);
    while let Some((folder, depth)) = folders.pop() {
        // A submodule's name may have slashes, so not every folder under `modules` is a git folder.
        let modules = if depth == 0 || folder.join("HEAD").symlink_metadata().is_ok() {
            let own = [("hooks", Kind::Hooks), ("config", Kind::Config), ("config.worktree", Kind::Config)];
            found.extend(own.map(|(name, kind)| (folder.join(name), kind)));
            found.push((folder.join("commondir"), Kind::Executed));
            for worktree in subfolders(&folder.join("worktrees"), found, &mut budget) {
                found.push((worktree.join("commondir"), Kind::Commondir));
                found.push((worktree.join("config.worktree"), Kind::Config));
            }
            folder.join("modules")
        } else {
            folder
        };
        if depth < MOST_DEPTH {
            folders.extend(subfolders(&modules, found, &mut budget).into_iter().map(|module| (module, depth + 1)));
        }
    }
}

/// A link in place of a folder leads git somewhere unwatched, so it is sensitive itself.
fn subfolders(parent: &Path, found: &mut Vec<(PathBuf, Kind)>, budget: &mut usize) -> Vec<PathBuf> {
    let Ok(metadata) = parent.symlink_metadata() else { return Vec::new() };
    if metadata.is_symlink() {
        found.push((parent.to_owned(), Kind::Executed));
        return Vec::new();
    }
    let mut folders = Vec::new();
    for entry in fs::read_dir(parent).into_iter().flatten().flatten().take(*budget) {
        *budget -= 1;
        match entry.file_type() {
            Ok(kind) if kind.is_dir() => folders.push(entry.path()),
            Ok(kind) if kind.is_symlink() => found.push((entry.path(), Kind::Executed)),
            _ => {}
        }
    }
    folders
}

/// The files elsewhere to which a git folder points: linked hooks, `core.hooksPath`, includes, a submodule's `.git`.
pub(super) fn referred_to(folder: &Path, tree: &Path) -> Vec<PathBuf> {
    let (mut surveyed, mut found) = (Vec::new(), Vec::new());
    survey(folder, &mut surveyed);
    for (path, kind) in surveyed {
        if kind == Kind::Hooks {
            let hooks = fs::read_dir(&path).into_iter().flatten().flatten();
            found.extend(
                hooks.filter(|hook| hook.file_type().is_ok_and(|kind| kind.is_symlink())).map(|hook| hook.path()),
            );
        } else if let (Kind::Config, Some(text), Some(here)) = (kind, read_small(&path), path.parent()) {
            let own_tree = paths(&text, "core.worktree").pop().map(|own| real(&here.join(own)));
            let hooks = paths(&text, "core.hookspath").into_iter();
            found.extend(hooks.map(|hooks| own_tree.as_deref().unwrap_or(tree).join(hooks)));
            let includes = ["include.path", "includeif.*.path"].into_iter().flat_map(|key| paths(&text, key));
            found.extend(includes.map(|include| here.join(include)));
            found.extend(own_tree.map(|own| own.join(".git")).filter(|pointer| pointer.is_file()));
        }
    }
    // An empty `core.hooksPath` must not freeze the whole tree.
    found.retain(|path| !tree.starts_with(real(path)));
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_settings_that_start_no_program_are_kept() {
        let plain = "[core]\r\n\tbare = false\r\n# note\r\n[remote \"origin\"]\r\n\turl = https://example.com/a\r\n";
        assert_eq!(made_harmless(plain), None);
        for planted in [
            "[core]\nfsmonitor = evil",
            "[CORE]\nPager=evil",
            "[core] pager = evil",
            "[core]\nbare = \\\npager = evil",
            "[include]\npath = evil",
            "[remote \"a\"]\nuploadpack = evil",
            "[user \"a\"][core]pager = evil\"]",
            "[core.x]\nbare = evil",
        ] {
            assert!(!made_harmless(planted).unwrap().contains("evil"), "{planted}");
        }
    }

    #[test]
    fn a_file_made_harmless_is_harmless() {
        let mut random = fastrand::Rng::with_seed(3);
        let pieces =
            ["[core]", "[user", " \"", "\"]", "\n", "\n", "\r", "\\", "bare", "pager", "=", " ", "#", "é", "]"];
        for _ in 0..20_000 {
            let text: String = (0..random.usize(..12)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            if let Some(kept) = made_harmless(&text) {
                assert_eq!(made_harmless(&kept), None, "{text:?}");
            }
        }
    }
}
