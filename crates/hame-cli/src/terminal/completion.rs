//! Offers commands after `/` and the workspace's files after `@`.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use super::line::Line;
use super::streams::{CYAN, DIM, PLAIN};
use crate::chat::attachments::mention;
use crate::chat::commands::CommandInfo;

const SHOWN: usize = 6;
const MOST_FILES: usize = 200_000;
const LISTING_TIME: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Completion {
    pub commands: Vec<CommandInfo>,
    workspace: Option<PathBuf>,
    files: Files,
    /// Where the word that is being completed begins.
    start: usize,
    /// Each text that could take its place, with a description.
    choices: Vec<(String, String)>,
    /// The one that the person has moved to.
    selected: Option<usize>,
}

#[derive(Default)]
enum Files {
    #[default]
    Unlisted,
    Listing(Receiver<Vec<String>>),
    Listed(Vec<String>),
}

impl Completion {
    /// Sets the folder whose files are offered. They are listed when the next `@` is typed.
    pub fn look_in(&mut self, workspace: Option<PathBuf>) {
        self.workspace = workspace;
        self.files = Files::Unlisted;
    }

    pub fn is_listing(&self) -> bool {
        matches!(self.files, Files::Listing(_))
    }

    pub fn is_open(&self) -> bool {
        !self.choices.is_empty()
    }

    pub fn has_selection(&self) -> bool {
        self.selected.is_some()
    }

    pub fn close(&mut self) {
        self.choices.clear();
        self.selected = None;
    }

    /// Finds the choices for the word that `typed` ends with.
    pub fn update(&mut self, typed: &str) {
        self.close();
        self.collect_files(Duration::ZERO);
        let word = typed.rsplit(char::is_whitespace).next().unwrap_or_default();
        self.start = typed.len() - word.len();
        if let Some(name) = word.strip_prefix('/').filter(|_| self.start == 0) {
            let fitting = self.commands.iter().filter(|command| command.name.starts_with(name));
            self.choices = fitting.map(|command| (format!("/{}", command.name), command.description.clone())).collect();
        } else if let Some(query) = word.strip_prefix('@') {
            match (&self.files, self.workspace.clone()) {
                (Files::Listed(files), _) => {
                    self.choices = best_files(files, query).map(|file| (mention(file), String::new())).collect();
                }
                (Files::Unlisted, Some(workspace)) => {
                    let (sender, listing) = channel();
                    let _ = std::thread::Builder::new().spawn(move || sender.send(list_files(&workspace)));
                    self.files = Files::Listing(listing);
                }
                _ => {}
            }
        }
    }

    /// Moves the selection down, or up.
    pub fn select(&mut self, down: bool) {
        let count = self.choices.len();
        self.selected = Some((self.selected.unwrap_or(0) + if down { 1 } else { count - 1 }) % count);
    }

    /// Where the word begins, and the choice to put in its place.
    pub fn accept(&mut self, typed: &str) -> Option<(usize, String)> {
        if !self.is_open() {
            self.update(typed);
            self.collect_files(2 * LISTING_TIME);
            self.update(typed);
        }
        let (text, _) = self.choices.get(self.selected.unwrap_or(0))?;
        Some((self.start, format!("{text} ")))
    }

    pub fn rows(&self) -> Vec<Line> {
        let selected = self.selected.unwrap_or(0);
        let shown = self.choices.iter().enumerate().skip((selected + 1).saturating_sub(SHOWN)).take(SHOWN);
        let row = |(index, (text, description)): (usize, &(String, String))| {
            let (style, mark) = if index == selected { (CYAN, '›') } else { (PLAIN, ' ') };
            Line::new(style, format!("{mark} {text:10} ")).with(DIM, description)
        };
        shown.map(row).collect()
    }

    fn collect_files(&mut self, patience: Duration) {
        if let Files::Listing(listing) = &self.files {
            match listing.recv_timeout(patience) {
                Ok(files) => self.files = Files::Listed(files),
                Err(_) if !patience.is_zero() => self.files = Files::Listed(Vec::new()),
                Err(_) => {}
            }
        }
    }
}

/// The files that git would not ignore.
fn list_files(workspace: &Path) -> Vec<String> {
    let began = Instant::now();
    let mut walk = ignore::WalkBuilder::new(workspace);
    walk.hidden(false).require_git(false).filter_entry(|entry| entry.file_name() != ".git");
    let entries = walk.build().take_while(|_| began.elapsed() < LISTING_TIME).flatten();
    let files = entries.filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
    files.filter_map(|file| Some(file.path().strip_prefix(workspace).ok()?.to_str()?.into())).take(MOST_FILES).collect()
}

/// First those whose name or path begins with `query`, then those that hold it, then those that hold its letters in order.
fn best_files<'a>(files: &'a [String], query: &str) -> impl Iterator<Item = &'a String> {
    let query = query.to_lowercase();
    let rank = |file: &str| {
        let path = file.to_lowercase();
        let mut letters = path.chars();
        if path.starts_with(&query) || path.rsplit('/').next().is_some_and(|name| name.starts_with(&query)) {
            Some(0)
        } else if path.contains(&query) {
            Some(1)
        } else {
            query.chars().all(|wanted| letters.any(|letter| letter == wanted)).then_some(2)
        }
    };
    let mut ranked: Vec<_> = files.iter().filter_map(|file| Some((rank(file)?, file.len(), file))).collect();
    ranked.sort_unstable();
    ranked.into_iter().take(5 * SHOWN).map(|(.., file)| file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_closest_files_come_first() {
        let files = ["docs/domain.md", "src/make_install.rs", "other.rs", "src/deep/Main.rs"].map(String::from);
        let best: Vec<_> = best_files(&files, "main").collect();
        assert_eq!(best, ["src/deep/Main.rs", "docs/domain.md", "src/make_install.rs"]);
    }
}
