//! What the briefing could not say: a restarted sandbox, another setting, and an `AGENTS.md` that is new or has just become relevant.
//!
//! Each is a message at the end of the conversation, so the provider's cache still holds.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use hame_core::machine::{Piece, ThreadView};
use hame_core::message::{CallStatus, Message};
use hame_core::rules::Subject;

use super::{Briefing, agents_md, setting};
use crate::Result;
use crate::executor::Executor;
use crate::executor::WorkContext;
use crate::executor::conversation::{Conversation, Item};
use crate::records::{Author, Entry};

/// How much of a shell line is searched for the names of folders.
const MOST_WORDS: usize = 64;

const RESTARTED: &str = "The sandbox has restarted. The jobs and processes that you started have ended, and temporary \
    files may be gone. The workspace's files were kept.";

/// How far one conversation has been looked through. It starts afresh whenever the conversation is read from the store.
#[derive(Default)]
pub(in crate::executor) struct Told {
    items: usize,
    /// The folders in which `AGENTS.md` has been looked for since the last prompt.
    folders: HashSet<PathBuf>,
}

impl Executor {
    pub(in crate::executor) async fn tell_news(
        &self,
        context: &WorkContext,
        thread: &ThreadView,
        conversation: &mut Conversation,
    ) -> Result<()> {
        let agent = &self.scope.agent;
        let mut news = Vec::new();
        if conversation.told.items == 0 {
            news.extend(self.restart(&conversation.items));
            news.extend(self.new_setting(context, thread, &conversation.items).await?);
        }
        // Before the first reply, the briefing has just been made.
        if agent.agents_md && (thread.transcript.head.is_some() || conversation.items.len() > 1) {
            for folder in new_folders(context, conversation) {
                if let Some(text) = agents_md::inside(context, &folder).await?
                    && !has_aside(&conversation.items, &text)
                    && !Briefing::load(self.records(), thread.briefing).await?.agents_md.contains(&text)
                {
                    news.push(Entry::aside(text));
                }
            }
        }
        for entry in news {
            conversation.add_note(self.stored(entry));
        }
        conversation.told.items = conversation.items.len();
        Ok(())
    }

    /// The note that is due if a command ran in an earlier sandbox, and the model has not been told that it is gone.
    fn restart(&self, items: &[Item]) -> Option<Entry> {
        let told_until = items.iter().filter_map(|(_, entry)| entry.restarted_at).max().unwrap_or(0);
        let is_lost = |(piece, entry): &Item| {
            let ran = match &*entry.message {
                // The record of an interrupted call says nothing of it but its tool.
                Message::Tool(result) if matches!(piece, Piece::Closed { .. }) => {
                    result.tool == crate::tools::tool::SHELL && result.status == CallStatus::Error
                }
                _ => matches!(subject(entry), Some(Subject::Command(_))),
            };
            ran && (told_until..self.began_at).contains(&entry.at)
        };
        items.iter().any(is_lost).then(|| Entry { restarted_at: Some(self.began_at), ..Entry::aside(RESTARTED) })
    }

    /// A worker has the files in a folder of its own, and a person may name another workspace or allow a host.
    async fn new_setting(&self, context: &WorkContext, thread: &ThreadView, items: &[Item]) -> Result<Option<Entry>> {
        let briefed = Briefing::load(self.records(), thread.briefing).await?.setting;
        if briefed.is_empty() || !self.scope.agent.briefing {
            return Ok(None);
        }
        let setting = setting::describe(context).await?;
        let told = items.iter().rev().find_map(|(_, entry)| entry.setting.as_ref()).unwrap_or(&briefed);
        let note = Entry::aside(format!("This has changed since you were last told:\n{setting}"));
        Ok((*told != setting).then_some(Entry { setting: Some(setting), ..note }))
    }
}

fn has_aside(items: &[Item], text: &str) -> bool {
    items.iter().any(|(_, entry)| entry.author == Author::Harness && entry.message.text() == text)
}

/// What a call acted on, if it was let through.
fn subject(entry: &Entry) -> Option<&Subject> {
    let Message::Tool(result) = &*entry.message else { return None };
    let judgement = entry.call.as_ref()?.judgement.as_ref()?;
    (result.status != CallStatus::Blocked).then_some(&judgement.facts.subject)
}

/// The folders that the latest calls worked in for the first time since the last prompt, outermost first.
fn new_folders(context: &WorkContext, conversation: &mut Conversation) -> BTreeSet<PathBuf> {
    let (told, mut folders) = (&mut conversation.told, BTreeSet::new());
    for (_, entry) in &conversation.items[told.items..] {
        let paths: Vec<&str> = match subject(entry) {
            Some(Subject::Path { relative: Some(path), .. }) => vec![path],
            // Only on this machine is it cheap to try each word.
            Some(Subject::Command(line)) if context.scope.folder().is_some() => words(line).collect(),
            // A file may have been added or changed since the last turn.
            _ if entry.is_prompt() => {
                told.folders.clear();
                folders.clear();
                vec![""]
            }
            _ => continue,
        };
        for path in paths {
            let inside = context.scope.folder().and_then(|root| Path::new(path).strip_prefix(root).ok());
            folders.extend(agents_md::folders_down_to(inside.unwrap_or(Path::new(path))));
        }
    }
    folders.retain(|folder| told.folders.insert(folder.clone()));
    folders
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    let words = line.split(|character: char| character.is_whitespace() || "\"'`;|&()<>=".contains(character));
    words.filter(|word| !word.is_empty() && !word.starts_with('-')).take(MOST_WORDS)
}
