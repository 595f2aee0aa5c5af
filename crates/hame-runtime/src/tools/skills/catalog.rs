//! Finds the skills in folders, and says what is wrong with those that do not load.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use hame_core::size;

use super::parse::{self, Document};

pub(super) const FILE: &str = "SKILL.md";
/// A body is kept whole through compaction, so it must fit a context with room to spare.
const LARGEST_FILE: usize = 256 << 10;
/// How far below a named folder skills are looked for, and in how many folders.
const DEEPEST: usize = 6;
const MOST_FOLDERS: usize = 100_000;
/// The specification's limits, in characters.
const LONGEST_NAME: usize = 64;
const LONGEST_DESCRIPTION: usize = 1024;

/// The skills of an agent, by name.
#[derive(Default)]
pub(super) struct Catalog {
    pub skills: BTreeMap<String, Entry>,
    /// Those that opt out of the model's choice, which only a person can start.
    pub for_people: BTreeMap<String, Entry>,
    /// Why each skill that does not load does not.
    pub skipped: Vec<String>,
    /// What is odd about skills that load all the same.
    pub warnings: Vec<String>,
    visited: HashSet<PathBuf>,
}

pub(super) struct Entry {
    pub description: String,
    /// With its links resolved.
    pub folder: PathBuf,
    pub file: PathBuf,
}

impl Catalog {
    /// Adds the skill at `path`, or every skill below it.
    pub fn add(&mut self, path: &Path) {
        let is_skill_file = path.is_file() && path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(FILE));
        let folder = if is_skill_file { path.with_file_name(".") } else { path.into() };
        let seen_before = folder.canonicalize().is_ok_and(|folder| self.visited.contains(&folder));
        if self.search(&folder, DEEPEST) == 0 && !seen_before {
            self.skipped.push(format!("{} has no {FILE}, in it or below it", path.display()));
        }
        if self.visited.len() >= MOST_FOLDERS {
            self.skipped
                .push(format!("the search for skills stopped in {}, after {MOST_FOLDERS} folders", path.display()));
        }
    }

    /// Gives how many skills it met, broken or not.
    fn search(&mut self, path: &Path, depth: usize) -> usize {
        let Ok(folder) = path.canonicalize() else { return 0 };
        if self.visited.len() >= MOST_FOLDERS || !self.visited.insert(folder.clone()) {
            return 0;
        }
        let entries = match entries(&folder) {
            Ok(entries) => entries,
            Err(error) => {
                self.skipped.push(format!("cannot look for skills in {}: {error}", path.display()));
                return 1;
            }
        };
        if let Some(file) =
            entries.iter().find(|entry| entry.file_name().is_some_and(|name| name.eq_ignore_ascii_case(FILE)))
        {
            let folder_name =
                path.file_name().or(folder.file_name()).unwrap_or_default().to_string_lossy().into_owned();
            if let Err(problem) = self.load(folder, file, &folder_name) {
                self.skipped.push(format!("the skill {} is skipped: {problem}", file.display()));
            }
            return 1;
        }
        entries.iter().filter(|entry| depth > 0 && entry.is_dir()).map(|entry| self.search(entry, depth - 1)).sum()
    }

    fn load(&mut self, folder: PathBuf, file: &Path, folder_name: &str) -> Result<(), String> {
        let Document { name, mut description, opts_out, .. } = read(file)?;
        let name = name.unwrap_or_else(|| folder_name.into());
        if opts_out {
            self.for_people.entry(name).or_insert(Entry { description, folder, file: file.into() });
            return Ok(());
        }
        if let Some(first) = self.skills.get(&name) {
            return Err(format!("its name {name:?} is taken by {}", first.file.display()));
        }
        let is_part =
            |part: &str| !part.is_empty() && part.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit());
        let mut warn = |problem: String| self.warnings.push(format!("the skill {}: {problem}", file.display()));
        if name.len() > LONGEST_NAME || !name.split('-').all(is_part) {
            warn(format!("its name should be at most {LONGEST_NAME} lower-case letters, digits and single hyphens"));
        } else if name != folder_name {
            warn(format!("its name {name:?} is not its folder's"));
        }
        if description.chars().count() > LONGEST_DESCRIPTION {
            warn(format!("its description is longer than {LONGEST_DESCRIPTION} characters"));
            // It is in every request. Those just over the limit are kept whole, since the end says when to use them.
            description = description.chars().take(2 * LONGEST_DESCRIPTION).collect();
        }
        self.skills.insert(name, Entry { description, folder, file: file.into() });
        Ok(())
    }
}

pub(super) fn read(file: &Path) -> Result<Document, String> {
    parse::parse(&read_bytes(file, LARGEST_FILE)?)
}

pub(super) fn read_bytes(file: &Path, limit: usize) -> Result<Vec<u8>, String> {
    // Opening a pipe would wait for ever.
    if !file.metadata().map_err(|error| error.to_string())?.is_file() {
        return Err("it is not a regular file".into());
    }
    let mut bytes = Vec::new();
    fs::File::open(file)
        .and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes))
        .map_err(|e| e.to_string())?;
    if bytes.len() > limit {
        Err(format!("it is larger than the limit of {}", size::describe(limit)))
    } else {
        Ok(bytes)
    }
}

/// What a folder holds, in order, without what tools and systems leave there.
pub(super) fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    const CLUTTER: [&str; 6] = [".git", "node_modules", "__pycache__", ".venv", ".DS_Store", "__MACOSX"];
    let entries =
        fs::read_dir(folder)?.flatten().filter(|entry| !CLUTTER.iter().any(|name| entry.file_name() == *name));
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    Ok(paths)
}
