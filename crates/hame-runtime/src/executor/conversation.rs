//! One thread's live context: loaded once, then extended by what each step adds.

use std::sync::Arc;

use hame_core::Ref;
use hame_core::machine::{Piece, ThreadView, Transcript};
use hame_core::message::{Message, ToolSpec};
use hame_models::RequestCache;
use serde_json::Value;

use super::Executor;
use super::briefing::{Briefing, Told};
use super::clear::clearable_tokens;
use crate::agent::toolbox::{self, Toolbox};
use crate::executor::WorkContext;
use crate::executor::hooks::guarded;
use crate::records::{Entry, Link, Records};
use crate::tools::tool::SHELL;
use crate::{Error, Result, lock, text};

/// One message of a conversation, and what it is stored as.
pub(super) type Item = (Piece, Arc<Entry>);

#[derive(Default)]
pub(super) struct Conversation {
    /// The transcript that it reflects.
    at: Transcript,
    /// The link that holds all of `at`, once one has been written.
    linked: Option<Ref>,
    pub items: Vec<Item>,
    pub messages: Vec<Arc<Message>>,
    pub message_tokens: u64,
    /// The part of those that clearing could free.
    pub clearable_tokens: u64,
    pub told: Told,
    pub unlocked: Vec<String>,
    pub archived_ids: Vec<(Ref, usize)>,
    pub prefix: Prefix,
    pub cache: RequestCache,
}

/// What comes before the messages in a request, and what it was made from.
#[derive(Default)]
pub(super) struct Prefix {
    pub instructions: String,
    pub tools: Vec<Arc<ToolSpec>>,
    pub output_schema: Option<Value>,
    pub tokens: u64,
    made_from: Option<(Arc<Toolbox>, Arc<str>, usize)>,
    /// The record of `output_schema`, if that is the turn's own.
    schema_record: Option<Ref>,
}

pub(super) fn id_digest(id: &str) -> u64 {
    crate::digest(&[id])
}

impl Conversation {
    /// Reads the links back to the last compaction, or to the start.
    async fn load(records: &Records, head: Option<Ref>) -> Result<Self> {
        let mut conversation = Self { at: Transcript { head, tail: Vec::new() }, ..Self::default() };
        let (mut stretches, mut next) = (Vec::new(), head);
        while let Some(record) = next.take() {
            let link: Link = records.get(record).await?;
            stretches.push(match link.floor {
                Some(floor) => {
                    (conversation.unlocked, conversation.archived_ids) = (floor.unlocked, floor.ids);
                    floor.context
                }
                None => {
                    next = link.parent;
                    link.pieces
                }
            });
        }
        for piece in stretches.into_iter().rev().flatten() {
            conversation.push(records, piece).await?;
        }
        Ok(conversation)
    }

    async fn push(&mut self, records: &Records, piece: Piece) -> Result<()> {
        let entry = records.piece(&piece).await?;
        for name in entry.call.iter().flat_map(|call| &call.unlocks) {
            if !self.unlocked.contains(name) {
                self.unlocked.push(name.clone());
            }
        }
        self.insert(self.items.len(), (piece, entry));
        Ok(())
    }

    fn insert(&mut self, at: usize, (piece, entry): Item) {
        self.message_tokens += entry.tokens();
        self.clearable_tokens += clearable_tokens(&entry);
        self.messages.insert(at, Arc::clone(&entry.message));
        self.items.insert(at, (piece, entry));
    }

    /// Adds a note from hame, which is stored with the next link. It goes before a prompt that has not been sent yet,
    /// so that the person's own words stay last, for the model and for `pre_llm_call` hooks.
    pub fn add_note(&mut self, note: Item) {
        let after = usize::from(!self.at.tail.is_empty() && self.items.last().is_some_and(|last| last.1.is_prompt()));
        self.at.tail.insert(self.at.tail.len() - after, note.0.clone());
        self.insert(self.items.len() - after, note);
    }

    /// Takes these messages in place of its own. The link `head` holds them as its floor.
    pub fn start_from(&mut self, head: Ref, items: Vec<Item>, unlocked: Vec<String>) {
        *self = Self {
            at: Transcript { head: Some(head), tail: Vec::new() },
            unlocked,
            archived_ids: std::mem::take(&mut self.archived_ids),
            prefix: std::mem::take(&mut self.prefix),
            told: std::mem::take(&mut self.told),
            ..Self::default()
        };
        for item in items {
            self.insert(self.items.len(), item);
        }
    }

    pub fn transcript(&self) -> &Transcript {
        &self.at
    }

    /// Whether `transcript` is this conversation with nothing but more at its end.
    fn continues_into(&mut self, transcript: &Transcript) -> bool {
        if self.linked.is_some() && self.linked == transcript.head {
            self.at = Transcript { head: self.linked, tail: Vec::new() };
        }
        self.linked = None;
        self.at.head == transcript.head && transcript.tail.starts_with(&self.at.tail)
    }

    /// Writes the link that holds the transcript's tail, and gives the new head.
    pub fn link(&mut self, records: &Records) -> Ref {
        let link = Link { parent: self.at.head, pieces: self.at.tail.clone(), floor: None };
        *self.linked.insert(records.put_value(Arc::new(link)))
    }

    pub fn tokens(&self) -> u64 {
        self.prefix.tokens + self.message_tokens
    }

    pub fn call_ids(&self) -> impl Iterator<Item = u64> {
        self.items.iter().flat_map(|(_, entry)| ids_in(entry))
    }
}

/// The deferred tools that results have put on offer in this transcript.
pub(super) async fn unlocked_tools(records: &Records, transcript: &Transcript) -> Result<Vec<String>> {
    let mut conversation = Conversation::load(records, transcript.head).await?;
    for piece in &transcript.tail {
        conversation.push(records, piece.clone()).await?;
    }
    Ok(conversation.unlocked)
}

fn ids_in(entry: &Entry) -> impl Iterator<Item = u64> {
    let inner = entry.call.iter().flat_map(|call| call.inner_ids.iter().copied());
    entry.calls().iter().map(|call| id_digest(&call.id)).chain(inner)
}

impl Executor {
    /// Takes a thread's conversation out of the cache, brought up to date.
    pub(super) async fn conversation(&self, thread: &ThreadView) -> Result<Conversation> {
        let cached = lock(&self.conversations).remove(&thread.id);
        let current = cached.and_then(|mut cached| cached.continues_into(&thread.transcript).then_some(cached));
        if let Some(conversation) = current {
            return self.extend(conversation, &thread.transcript).await;
        }
        let conversation = Box::pin(self.reload(thread.id, &thread.transcript)).await?;
        // A subagent that goes on in a new process must also keep clear of its parent's call ids.
        let mut tasks = conversation.items.iter().filter(|(_, entry)| matches!(*entry.message, Message::User(_)));
        let parent = tasks.find_map(|(_, entry)| entry.call.as_ref()?.thread.as_ref());
        if let Some(parent) = parent.filter(|_| !lock(&self.conversations).contains_key(&0)) {
            Box::pin(self.reload(0, parent)).await?;
        }
        Ok(conversation)
    }

    async fn reload(&self, thread: u64, transcript: &Transcript) -> Result<Conversation> {
        let conversation = Conversation::load(self.records(), transcript.head).await?;
        let mut archives = Vec::new();
        for &(archive, _) in &conversation.archived_ids {
            archives.push(self.records().bytes(archive).await?);
        }
        lock(&self.ids).set_archives(thread, archives);
        lock(&self.ids).extend(conversation.call_ids());
        self.extend(conversation, transcript).await
    }

    async fn extend(&self, mut conversation: Conversation, transcript: &Transcript) -> Result<Conversation> {
        let known = conversation.items.len();
        for piece in &transcript.tail[conversation.at.tail.len()..] {
            conversation.push(self.records(), piece.clone()).await?;
            conversation.at.tail.push(piece.clone());
        }
        lock(&self.ids).extend(conversation.items[known..].iter().flat_map(|(_, entry)| ids_in(entry)));
        Ok(conversation)
    }

    /// The conversation with its instructions and tools, ready to be sent.
    pub(super) async fn prepared(
        &self,
        context: &WorkContext,
        thread: &ThreadView,
    ) -> Result<(Conversation, Arc<Toolbox>)> {
        let toolbox = self.scope.toolbox(context).await?;
        let dynamic = self.dynamic_instructions(context).await?;
        let mut conversation = self.conversation(thread).await?;
        if self.scope.agent.sandbox.is_some() {
            Box::pin(self.tell_news(context, thread, &mut conversation)).await?;
            self.clear_if_it_pays(&mut conversation);
        }
        let unlocked = conversation.unlocked.len();
        let unchanged = (conversation.prefix.made_from.as_ref())
            .is_some_and(|old| Arc::ptr_eq(&old.0, &toolbox) && old.1 == dynamic && old.2 == unlocked);
        let schema_record = thread.output_schema;
        if !unchanged || conversation.prefix.schema_record != schema_record {
            let output_schema = match schema_record {
                Some(record) => Some(self.records().get(record).await?),
                None if thread.agent.is_none() => self.scope.agent.output_schema.clone(),
                None => None,
            };
            let instructions = self.instructions_for(thread, &dynamic, &toolbox, output_schema.as_ref()).await?;
            let tools = toolbox.offered(thread.agent.as_deref(), &conversation.unlocked);
            let tokens = text::tokens(instructions.len()) + tools.iter().map(|tool| toolbox::tokens(tool)).sum::<u64>();
            let made_from = Some((Arc::clone(&toolbox), dynamic, unlocked));
            conversation.prefix = Prefix { instructions, tools, output_schema, tokens, made_from, schema_record };
            conversation.cache = RequestCache::default();
        }
        Ok((conversation, toolbox))
    }

    async fn dynamic_instructions(&self, context: &WorkContext) -> Result<Arc<str>> {
        let agent = &self.scope.agent;
        let known = lock(&self.instructions).clone();
        let (None, Some(function)) = (&known, &agent.instructions_fn) else { return Ok(known.unwrap_or_default()) };
        let made = guarded(agent.limits.call_time(), async { function(context.public.clone()).await }).await;
        let made = made.map_err(|fault| Error::failed(format!("the function for instructions failed: {fault}")))?;
        Ok(Arc::clone(lock(&self.instructions).insert(made.into())))
    }

    async fn instructions_for(
        &self,
        thread: &ThreadView,
        dynamic: &str,
        toolbox: &Toolbox,
        schema: Option<&Value>,
    ) -> Result<String> {
        let agent = &self.scope.agent;
        let mut parts = match &thread.agent {
            None => vec![agent.instructions.clone(), dynamic.into()],
            Some(name) => {
                let subagent = agent.harness.subagents.iter().filter(|subagent| subagent.name == *name);
                subagent.map(|subagent| subagent.instructions.clone()).collect()
            }
        };
        let has_shell = toolbox.find(thread.agent.as_deref(), SHELL).is_some();
        parts.extend(Briefing::load(self.records(), thread.briefing).await?.parts(agent, has_shell));
        if thread.agent.is_none() || toolbox.find(thread.agent.as_deref(), "skill").is_some() {
            parts.extend(toolbox.instructions.iter().cloned());
        }
        parts.extend(
            schema.map(|schema| format!("Your final answer must be only JSON that fits this schema: {schema}")),
        );
        parts.retain(|part| !part.trim().is_empty());
        Ok(agent.secrets.redact(&parts.join("\n\n")).into_owned())
    }
}
