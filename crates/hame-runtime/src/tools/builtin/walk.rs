//! Goes through a folder's files as git would see them, nearest first, without following links.

use std::collections::{BTreeMap, VecDeque};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::anyhow;
use globset::{GlobBuilder, GlobMatcher};
use hame_core::count;
use hame_core::rules::{Mode, Rules};
use hame_sandbox::{Entry, EntryKind, Workspace};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::files::Target;
use super::text_file::TextFile;
use crate::Context;

const MAX_IGNORE_FILE: usize = 1 << 20;
const MAX_GLOB: usize = 1024;
/// How many skipped paths of each kind are named.
const NAMED: usize = 3;

/// The ignore files that apply in a folder, outermost first.
type Ignores = Vec<Arc<Gitignore>>;

pub(super) struct Walk<'a> {
    pub workspace: Arc<dyn Workspace>,
    rules: &'a Rules,
    tool: &'static str,
    root: PathBuf,
    start: PathBuf,
    /// Whether an `ask` rule covers the start, in which case a person has approved this call.
    is_approved: bool,
    glob: Option<GlobMatcher>,
    /// The start, if that is no folder.
    single_file: Option<PathBuf>,
    folders: VecDeque<(PathBuf, Ignores)>,
    ignored: usize,
    withheld: usize,
    /// For each reason, how many paths, and the first few of them.
    skipped: BTreeMap<Skipped, (usize, Vec<String>)>,
}

/// Why a path that the model may know of was not looked into.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Skipped {
    Unreadable,
    Binary,
    Link,
}

/// Something in a folder that is not itself a folder with more to walk.
pub(super) struct Found {
    pub path: PathBuf,
    pub kind: EntryKind,
}

/// Whether the rules leave this file's text open to the model.
pub(super) async fn may_read(context: &Context, target: &Target<'_>) -> bool {
    let workspace = &target.workspace;
    match (workspace.resolve(workspace.root()).await, workspace.resolve(target.path).await) {
        (Ok(root), Ok(path)) => restriction(&context.scope.agent.rules, "read_file", &root, &path).is_none(),
        _ => false,
    }
}

fn restriction(rules: &Rules, tool: &str, root: &Path, path: &Path) -> Option<Mode> {
    let relative = path.strip_prefix(root).ok().map(Path::to_string_lossy);
    rules.restriction(tool, &path.to_string_lossy(), relative.as_deref())
}

impl<'a> Walk<'a> {
    pub async fn new(
        context: &'a Context,
        tool: &'static str,
        path: Option<&str>,
        glob: Option<&str>,
    ) -> anyhow::Result<Self> {
        let glob = glob.filter(|glob| !glob.is_empty()).map(compile_glob).transpose()?;
        let target = Target::new(context, path.filter(|path| !path.is_empty()).unwrap_or(".")).await?;
        let workspace = Arc::clone(&target.workspace);
        let root = workspace.resolve(workspace.root()).await?;
        let opened = async {
            let start = workspace.resolve(target.path).await?;
            match workspace.list(&start).await {
                Ok(_) => Ok((start, true)),
                Err(error) if error.kind() == ErrorKind::NotADirectory => {
                    workspace.read(&start, 0).await.map(|_| (start, false))
                }
                Err(error) => Err(error),
            }
        };
        let (start, is_folder) = match opened.await {
            Ok(opened) => opened,
            Err(error) => return Err(target.explain("open", error).await),
        };

        let mut folders = VecDeque::new();
        if is_folder {
            let mut ignores = Ignores::from_iter(read_ignores(&*workspace, &root, ".git/info/exclude").await);
            let above: Vec<_> = start.ancestors().skip(1).take_while(|folder| folder.starts_with(&root)).collect();
            for folder in above.into_iter().rev() {
                ignores.extend(read_ignores(&*workspace, folder, ".gitignore").await);
            }
            folders.push_back((start.clone(), ignores));
        }
        let rules = &context.scope.agent.rules;
        Ok(Self {
            is_approved: restriction(rules, tool, &root, &start) == Some(Mode::Ask),
            single_file: (!is_folder).then(|| start.clone()),
            workspace,
            rules,
            tool,
            root,
            start,
            glob,
            folders,
            ignored: 0,
            withheld: 0,
            skipped: BTreeMap::new(),
        })
    }

    /// What the next folder holds that fits the glob, by name. An empty folder gives itself.
    pub async fn next_folder(&mut self) -> Option<Vec<Found>> {
        if let Some(path) = self.single_file.take() {
            return Some(vec![Found { path, kind: EntryKind::File }]);
        }
        let (folder, mut ignores) = self.folders.pop_front()?;
        let Ok(mut entries) = self.workspace.list(&folder).await else {
            self.skip(Skipped::Unreadable, &folder);
            return Some(Vec::new());
        };
        if entries.is_empty() && folder != self.start && self.glob.is_none() {
            return Some(vec![Found { path: folder, kind: EntryKind::Folder }]);
        }
        if entries.iter().any(|entry| entry.name == ".gitignore") {
            ignores.extend(read_ignores(&*self.workspace, &folder, ".gitignore").await);
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        let mut found = Vec::new();
        for Entry { name, kind, .. } in entries.into_iter().filter(|entry| entry.name != ".git") {
            let (path, is_folder) = (folder.join(name), kind == EntryKind::Folder);
            let applying = ignores.iter().rev().filter(|ignore| path.starts_with(ignore.path()));
            let verdict = applying.map(|ignore| ignore.matched(&path, is_folder)).find(|it| !it.is_none());
            if verdict.is_some_and(|verdict| verdict.is_ignore()) {
                self.ignored += 1;
            } else if self.is_withheld(&path) {
                self.withheld += 1;
            } else if is_folder {
                self.folders.push_back((path, ignores.clone()));
            } else if self.fits_glob(&path) {
                found.push(Found { path, kind });
            }
        }
        Some(found)
    }

    /// The folders that have been seen but not opened.
    pub fn unopened(&self) -> impl Iterator<Item = &Path> {
        self.folders.iter().map(|(folder, _)| folder.as_path())
    }

    /// A path as the other tools take it, on one line.
    pub fn show(&self, path: &Path) -> String {
        let text = path.strip_prefix(&self.root).unwrap_or(path).to_string_lossy();
        if text.contains(char::is_control) { format!("{text:?}") } else { text.into_owned() }
    }

    pub fn skip(&mut self, why: Skipped, path: &Path) {
        let shown = self.show(path);
        let (number, named) = self.skipped.entry(why).or_default();
        *number += 1;
        if named.len() < NAMED {
            named.push(shown);
        }
    }

    /// A line for each kind of path that was passed over. Ignored files matter only when nothing else was found.
    pub fn omissions(&self, found_nothing: bool) -> String {
        let mut lines = String::new();
        if found_nothing && self.ignored > 0 {
            lines += &format!("[skipped {} that .gitignore lists]\n", count(self.ignored, "path"));
        }
        if self.withheld > 0 {
            lines += &format!("[skipped {} that the permission rules withhold]\n", count(self.withheld, "path"));
        }
        for (why, (number, named)) in &self.skipped {
            let what = match why {
                Skipped::Unreadable => format!("{} that cannot be read", count(*number, "path")),
                Skipped::Binary => count(*number, "binary file"),
                Skipped::Link => count(*number, "link"),
            };
            lines += &format!("[skipped {what}: {}{}]\n", named.join(", "), if *number > NAMED { ", …" } else { "" });
        }
        lines
    }

    fn is_withheld(&self, path: &Path) -> bool {
        restriction(self.rules, self.tool, &self.root, path).is_some_and(|mode| mode == Mode::Deny || !self.is_approved)
    }

    /// Models write a glob from the start, from the root, or for a bare name, and mean the same by each.
    fn fits_glob(&self, path: &Path) -> bool {
        let spellings = [path.strip_prefix(&self.start).ok(), path.strip_prefix(&self.root).ok(), Some(path)];
        self.glob.as_ref().is_none_or(|glob| spellings.into_iter().flatten().any(|path| glob.is_match(path)))
    }
}

fn compile_glob(glob: &str) -> anyhow::Result<GlobMatcher> {
    anyhow::ensure!(glob.len() <= MAX_GLOB && glob.matches('{').count() <= 32, "the glob is too long; simplify it");
    let full = match glob.strip_prefix("./").unwrap_or(glob) {
        folder if folder.ends_with('/') => format!("{folder}**"),
        name if !glob.contains('/') => format!("**/{name}"),
        path => path.into(),
    };
    let built = GlobBuilder::new(&full).literal_separator(true).build();
    Ok(built.map_err(|error| anyhow!("the glob {glob:?} is invalid: {}", error.kind()))?.compile_matcher())
}

async fn read_ignores(workspace: &dyn Workspace, folder: &Path, name: &str) -> Option<Arc<Gitignore>> {
    let file = TextFile::decode(workspace.read(&folder.join(name), MAX_IGNORE_FILE).await.ok()?)?;
    let mut builder = GitignoreBuilder::new(folder);
    for line in file.text.lines() {
        // Git passes over a line that it cannot use, and so does this.
        builder.add_line(None, line).ok();
    }
    builder.build().ok().map(Arc::new)
}
