//! Earlier prompts, for Up and Ctrl-R. They are read from the stored sessions, so deleting a session erases its own.

use std::io;
use std::path::PathBuf;

use futures_util::stream::{self, BoxStream, StreamExt};
use hame::{HistoryItem, SessionFilter, Store};

const SESSIONS: usize = 200;
/// What parts a prompt's words from its first attached file.
const ATTACHMENT: &str = "\n\n<file name=";

pub struct PromptHistory {
    /// The latest first.
    entries: Vec<String>,
    /// The prompts of one session after another. Each is read only once the person has gone back that far.
    older: BoxStream<'static, Vec<String>>,
}

impl PromptHistory {
    pub fn new(store: Store) -> Self {
        let listing = stream::once(async move {
            let sessions = store.sessions(SessionFilter::new().limit(SESSIONS)).await.unwrap_or_default();
            stream::iter(sessions).then(move |session| prompts(store.clone(), session.id))
        });
        let older = listing.flatten().chain(stream::once(async { read_old_file().unwrap_or_default() }));
        Self { entries: Vec::new(), older: older.fuse().boxed() }
    }

    pub fn add(&mut self, text: &str) {
        self.entries.retain(|entry| entry != text);
        self.entries.insert(0, text.into());
    }

    pub fn remove(&mut self, text: &str) {
        self.entries.retain(|entry| entry.trim() != text.trim());
    }

    pub fn entry(&self, index: usize) -> &str {
        &self.entries[index]
    }

    /// The first entry from `start` on that holds `query`, which is in lower case. Dropping this loses nothing.
    pub async fn find(&mut self, mut start: usize, query: &str) -> Option<usize> {
        loop {
            let found = self.entries.iter().skip(start).position(|entry| entry.to_lowercase().contains(query));
            if let Some(offset) = found {
                return Some(start + offset);
            }
            start = start.max(self.entries.len());
            for prompt in self.older.next().await?.into_iter().rev() {
                if !self.entries.contains(&prompt) {
                    self.entries.push(prompt);
                }
            }
        }
    }
}

/// A stored prompt as it was typed, without the files that went with it.
pub fn typed_part(prompt: &str) -> &str {
    prompt.split(ATTACHMENT).next().unwrap_or(prompt)
}

async fn prompts(store: Store, id: String) -> Vec<String> {
    let items = store.history(&id).await.map(|history| history.items).unwrap_or_default();
    let typed = |item: &HistoryItem| match item {
        HistoryItem::Prompt { text, .. } => Some(typed_part(text).to_owned()),
        _ => None,
    };
    items.iter().filter_map(typed).collect()
}

/// Where hame 0.1 kept a second copy of the prompts. Nothing says which session each came from.
fn old_file() -> Option<PathBuf> {
    Some(Store::default_folder().ok()?.join("history"))
}

fn read_old_file() -> Option<Vec<String>> {
    let text = std::fs::read_to_string(old_file()?).ok()?;
    let unescape = |line: &str| line.split(r"\\").map(|part| part.replace(r"\n", "\n")).collect::<Vec<_>>().join(r"\");
    Some(text.strip_prefix("#V2\n")?.lines().map(unescape).collect())
}

/// Removes that copy, as deleting any session must. The sessions that stay still have their prompts.
pub fn remove_old_file() -> io::Result<()> {
    match old_file() {
        Some(file) if read_old_file().is_some() => std::fs::remove_file(file),
        _ => Ok(()),
    }
}
