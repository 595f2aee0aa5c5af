//! Keeps the files that programs on the host would execute as the user left them.
//!
//! A read-only mount would stop `git checkout` half way, and not every sandbox has mounts. So these files stay
//! writable, and a copy of each is kept. After a command, a change stays if it is harmless or comes from one of the
//! user's commits. Otherwise the new file is set aside and the old one is put back.

mod disk;
mod editor;
mod judge;
mod survey;

use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::git::history::History;
use super::{Facts, Layout};
use crate::Finder;
use disk::Content;
use survey::Survey;

const LARGEST_FILE: u64 = 4 << 20;
const MOST_KEPT_BYTES: u64 = 64 << 20;
const MOST_EARLIER_VERSIONS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    /// Named by the harness, such as its config and the scripts of privileged tools.
    Named,
    /// `.envrc`, `.mcp.json` and hooks that are kept in a work tree. Removing one runs nothing.
    Script,
    /// In `.vscode`.
    Editor,
    /// In a git folder's `hooks`.
    Hook,
    /// A git folder's config.
    Config,
    /// A file that a git config includes.
    Included,
    /// `.git` as a file, or `commondir`.
    Pointer,
    /// The steps that are left of a rebase, which may be commands.
    Rebase,
}

/// Who may have changed a file since the last review.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Author {
    User,
    Command,
}

/// What is known of one protected path.
#[derive(Default)]
struct Kept {
    content: Option<Content>,
    /// What it held before, which `git stash pop` may bring back.
    earlier: Vec<Content>,
    /// What a command left there, that may stay until the sandbox closes.
    tolerated: Option<Option<Content>>,
    /// The inode and its time of change, when it was last found to hold `content`.
    stamp: Option<(u64, SystemTime)>,
}

/// A file or folder, whatever its name. Inode numbers are reused at once, so the time of birth counts too.
type Identity = (u64, u64, Option<SystemTime>);

struct Repository {
    identity: Identity,
    /// Its commits when it was first seen. None if a command made it.
    history: Option<History>,
}

/// A protected file that no longer holds what it held.
#[derive(Clone, PartialEq)]
pub(crate) struct Change {
    path: PathBuf,
    kind: Kind,
    content: Option<Content>,
}

pub(super) struct Protected {
    layout: Arc<Layout>,
    facts: Facts,
    finder: Finder,
    /// Each `.git` and `HEAD` in the workspace, as of the last search.
    found: Vec<PathBuf>,
    /// By git folder.
    repositories: BTreeMap<PathBuf, Repository>,
    /// The git folder of each work tree.
    trees: HashMap<PathBuf, PathBuf>,
    files: BTreeMap<PathBuf, Kept>,
    kept_bytes: u64,
    /// The protected files and folders, whether or not they exist, as of the last review.
    places: Vec<(PathBuf, Kind)>,
}

impl Protected {
    pub fn new(layout: Arc<Layout>, facts: Facts) -> Self {
        Self {
            finder: Finder::new(&layout.root, |name| name == ".git" || name == "HEAD"),
            layout,
            facts,
            found: Vec::new(),
            repositories: BTreeMap::new(),
            trees: HashMap::new(),
            files: BTreeMap::new(),
            kept_bytes: 0,
            places: Vec::new(),
        }
    }

    /// Keeps what the user has changed, or undoes what a command may not change.
    /// Only the user can have changed what is under the `read_only` paths.
    pub fn review(&mut self, author: Author, read_only: &[PathBuf]) {
        self.found = self.finder.find();
        Survey::review(self, author, read_only);
    }

    /// What has changed in the repositories that are known. It is quick, and leaves everything as it is.
    pub fn changes(&mut self, read_only: &[PathBuf]) -> Vec<Change> {
        Survey::changes(self, read_only)
    }

    /// Undoes, while a command is still running, a change that git on the host could act on at any moment.
    pub fn undo_early(&mut self, change: Change) {
        let is_urgent = matches!(change.kind, Kind::Hook | Kind::Config) && change.content.is_some();
        // Git and the shell may be in the middle of writing or removing files.
        let is_settled = change.path.symlink_metadata().is_ok_and(|it| crate::settled_change_time(&it).is_some());
        if is_urgent && is_settled && self.read(&change.path) == change.content {
            self.judge(change);
        }
    }

    /// Whether a file tool may write `bytes` to the real path `path`.
    pub fn allows_write(&self, path: &Path, bytes: &[u8]) -> bool {
        let mut places = self.places.iter().filter(|(place, _)| path.starts_with(place));
        let content = Content::File { bytes: bytes.to_vec(), mode: 0o644 };
        places.all(|(_, kind)| self.is_harmless(path, *kind, &content))
    }

    /// Takes a change for the user's own.
    pub fn keep(&mut self, Change { path, content, .. }: Change) {
        let kept = self.files.entry(path).or_default();
        let size =
            |content: &Option<Content>| content.as_ref().and_then(Content::bytes).map_or(0, |it| it.len() as u64);
        self.kept_bytes = (self.kept_bytes + size(&content)).saturating_sub(size(&kept.content));
        kept.earlier.extend(std::mem::replace(&mut kept.content, content));
        if kept.earlier.len() > MOST_EARLIER_VERSIONS {
            // The first is what the session began with.
            kept.earlier.remove(1);
        }
        kept.tolerated = None;
        kept.stamp = None;
    }

    fn kept(&self, path: &Path) -> Option<&Content> {
        self.files.get(path)?.content.as_ref()
    }

    fn read(&self, path: &Path) -> Option<Content> {
        let has_room = match self.kept(path) {
            Some(Content::Unkept { .. }) => false,
            Some(_) => true,
            None => self.kept_bytes < MOST_KEPT_BYTES,
        };
        Content::read(path, if has_room { LARGEST_FILE } else { 0 })
    }
}

fn identity(folder: &Path) -> Option<Identity> {
    let metadata = folder.symlink_metadata().ok()?;
    Some((metadata.dev(), metadata.ino(), metadata.created().ok()))
}
