//! Which of a workspace's files may hold secrets, and which of those have changed.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use hame_sandbox::{Finder, settled_change_time};

use super::recognise::{Format, Secret, secrets_in};
use crate::real;
use crate::text::decode::decode;

pub(crate) const LARGEST_SETTINGS_FILE: u64 = 1 << 20;
/// Room for the longest key with a chain of certificates.
const LARGEST_KEY_FILE: u64 = 32 << 10;
/// A data set may have millions of JSON files. Those nearest the root are read.
const MOST_DISMISSED: usize = 10_000;
const MOST_SECRETS: usize = 50_000;
/// How deep a submodule's folder may lie under `.git/modules`.
const MOST_MODULE_DEPTH: usize = 12;

const SETTINGS_NAMES: [&str; 8] =
    [".npmrc", ".yarnrc.yml", ".pypirc", ".netrc", ".git-credentials", ".dockercfg", "credentials", "auth.json"];
const SETTINGS_EXTENSIONS: [&str; 8] = ["json", "yaml", "yml", "toml", "ini", "properties", "local", "txt"];
const KEY_EXTENSIONS: [&str; 13] =
    ["pem", "key", "p8", "pk", "priv", "private", "rsa", "asc", "json", "txt", "bak", "old", "orig"];
const TEMPLATE_WORDS: [&str; 5] = ["example", "sample", "template", "dist", "defaults"];

pub(super) struct SecretFiles {
    root: PathBuf,
    finder: Finder,
    /// When each file that was read had last changed.
    read: HashMap<PathBuf, SystemTime>,
    /// Files that only might have been keys, and were not. There are too many to look at again.
    dismissed: HashSet<PathBuf>,
    count: usize,
}

impl SecretFiles {
    pub fn new(folder: &Path) -> Self {
        let root = real(folder);
        let finder = Finder::new(&root, |name| name == ".git" || format_of(name).is_some());
        Self { root, finder, read: HashMap::new(), dismissed: HashSet::new(), count: 0 }
    }

    /// The secrets in the files that are new or have changed since the last time.
    pub fn read_changed(&mut self) -> Vec<Secret> {
        let mut found = Vec::new();
        for path in self.finder.find() {
            let name = path.file_name().unwrap_or_default();
            if name == ".git" {
                for config in git_configs(&path) {
                    found.extend(self.read_file(config, Format::Settings));
                }
            } else if let Some(format) = format_of(name)
                && (format != Format::Key || self.may_be_key(&path))
            {
                found.extend(self.read_file(path, format));
            }
        }
        found.truncate(MOST_SECRETS - self.count);
        self.count += found.len();
        found
    }

    fn may_be_key(&self, path: &Path) -> bool {
        let has_room = self.dismissed.len() < MOST_DISMISSED && !self.dismissed.contains(path);
        has_room || is_named_as_key(path) || self.read.contains_key(path)
    }

    fn read_file(&mut self, path: PathBuf, format: Format) -> Vec<Secret> {
        // A command must not learn anything about a file outside by linking to it.
        if path.is_symlink() && !real(&path).starts_with(&self.root) {
            return Vec::new();
        }
        let Ok(metadata) = path.metadata() else { return Vec::new() };
        let changed = settled_change_time(&metadata);
        if changed.is_some() && self.read.get(&path) == changed.as_ref() {
            return Vec::new();
        }
        let largest = if format == Format::Key { LARGEST_KEY_FILE } else { LARGEST_SETTINGS_FILE };
        let is_readable = metadata.is_file() && (format != Format::Key || metadata.len() <= largest);
        let text = if is_readable { read_text(&path, largest) } else { None };
        let secrets = secrets_in(&text.unwrap_or_default(), format);
        if let Some(changed) = changed {
            if format == Format::Key && secrets.is_empty() && metadata.len() > 0 && !is_named_as_key(&path) {
                self.dismissed.insert(path);
            } else {
                self.read.insert(path, changed);
            }
        }
        secrets
    }
}

/// Whether a file of this name and size is worth reading.
#[cfg(feature = "store")]
pub(crate) fn may_hold_secrets(path: &Path, size: u64) -> bool {
    match path.file_name().and_then(format_of) {
        Some(Format::Key) => size <= LARGEST_KEY_FILE,
        Some(_) => size <= LARGEST_SETTINGS_FILE,
        None => false,
    }
}

fn is_named_as_key(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "pem" || extension == "key")
}

pub(super) fn format_of(name: &OsStr) -> Option<Format> {
    let name = name.to_str()?.to_ascii_lowercase();
    let extension = Path::new(&name).extension().and_then(OsStr::to_str);
    let has_word = |words: &[&str]| name.split(['.', '-', '_']).any(|word| words.contains(&word));
    let is_variables = name.starts_with(".env")
        || name.starts_with(".dev.vars")
        || name.contains(".env.") && has_word(&["local", "bak", "old"])
        || matches!(extension, Some("env"))
        || matches!(name.as_str(), ".flaskenv" | ".secrets");
    let is_settings = SETTINGS_NAMES.contains(&name.as_str())
        || matches!(extension, Some("tfvars"))
        || has_word(&["secret", "secrets", "credentials"])
            && extension.is_some_and(|it| SETTINGS_EXTENSIONS.contains(&it));
    if (is_variables || is_settings) && has_word(&TEMPLATE_WORDS) {
        Some(Format::Template)
    } else if is_variables {
        Some(Format::Variables)
    } else if is_settings {
        Some(Format::Settings)
    } else if extension.is_none_or(|it| KEY_EXTENSIONS.contains(&it)) || name.starts_with("id_") || has_word(&["key"]) {
        Some(Format::Key)
    } else {
        None
    }
}

/// The config files of the repository whose `.git` is at `path`, and of its submodules.
fn git_configs(path: &Path) -> Vec<PathBuf> {
    let mut folder = path.to_owned();
    // A linked worktree's `.git` is a file that names its own folder, which lies in the main repository's.
    if let Some(pointer) = read_text(path, 4096)
        && let Some(own) = pointer.trim_end().strip_prefix("gitdir: ")
    {
        folder = real(&path.with_file_name(own));
        if folder.join("commondir").is_file() {
            folder = real(&folder.join("../.."));
        }
    }
    let mut configs = Vec::new();
    let mut folders = vec![(folder, 0)];
    while let Some((mut folder, depth)) = folders.pop() {
        // A submodule's name may have slashes, so not every folder under `modules` is a repository.
        if folder.join("config").is_file() {
            configs.extend([folder.join("config"), folder.join("config.worktree")]);
            folder.push("modules");
        } else if depth == 0 {
            continue;
        }
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            if depth < MOST_MODULE_DEPTH && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push((entry.path(), depth + 1));
            }
        }
    }
    configs
}

/// The start of a regular file. Opening a pipe would wait for ever.
fn read_text(path: &Path, limit: u64) -> Option<String> {
    let mut bytes = Vec::new();
    if path.is_file() {
        File::open(path).ok()?.take(limit).read_to_end(&mut bytes).ok()?;
    }
    (!bytes.is_empty()).then(|| decode(&bytes))
}
