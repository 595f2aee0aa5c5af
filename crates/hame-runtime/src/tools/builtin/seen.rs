//! What the model has seen of each file, so that it never writes over a change that it knows nothing of.
//!
//! Each result of a file tool records it. It is therefore right after a restart, a fork and a rewind, and a subagent
//! has its own.

use std::collections::HashMap;

use anyhow::bail;
use hame_core::machine::Piece;

use super::files::{Target, diff};
use crate::records::{Link, Seen};
use crate::{Context, Result, lock, text};

/// The text of a longer file is not stored, so a refusal cannot show how it changed.
const LONGEST_KEPT: usize = 256 << 10;
const LONGEST_DIFF: usize = 8_000;
/// How far back a process reads when it takes a session up. A file last seen before that counts as never seen.
const STEPS_READ: usize = 2_000;

/// What a conversation knows of one file.
pub(super) struct Knowledge<'a> {
    context: &'a Context,
    path: String,
    last: Option<Seen>,
}

impl<'a> Knowledge<'a> {
    pub async fn of(context: &'a Context, target: &Target<'_>) -> Result<Self> {
        let path = target.name().await;
        Ok(Self { last: last_seen(context, &path).await?, context, path })
    }

    /// Whether the model has seen the file, and it then read otherwise than `shown`, its text after redaction.
    pub fn is_stale(&self, shown: &str) -> bool {
        self.last.as_ref().is_some_and(|last| last.digest != crate::digest(&[shown]))
    }

    /// The file as the model last saw it, if that was stored.
    pub async fn text(&self) -> Result<Option<String>> {
        match self.last.as_ref().and_then(|last| last.text) {
            Some(record) => self.context.scope.records.text(record).await.map(Some),
            None => Ok(None),
        }
    }

    /// The error for a write to a file that is stale.
    pub async fn refuse<T>(&self, target: &Target<'_>, shown: &str) -> anyhow::Result<T> {
        let path = target.path.display().to_string();
        let mut changes = String::new();
        if let Some(old) = self.text().await?
            && super::walk::may_read(self.context, target).await
            && let Some(diff) = diff(path.clone(), old, shown.into()).await
        {
            changes = format!(" This is what changed:\n{}", text::clip(&diff, LONGEST_DIFF));
        }
        bail!(
            "{path} has changed since you last read it, so nothing was written. Someone may be working on it: \
             read it again with read_file, and keep their changes.{changes}"
        )
    }

    /// For the result of a call after which the model knows the file as `shown`.
    pub fn note(self, shown: &str) -> Option<Seen> {
        if self.last.is_some() && !self.is_stale(shown) {
            return self.last;
        }
        let text = (shown.len() <= LONGEST_KEPT).then(|| self.context.scope.records.put_text(shown));
        Some(Seen { path: self.path, digest: crate::digest(&[shown]), text })
    }
}

async fn last_seen(context: &Context, path: &str) -> Result<Option<Seen>> {
    let Some(call) = &context.call else { return Ok(None) };
    let mut latest = HashMap::new();
    gather(context, &call.transcript.tail, &mut latest).await?;
    if let Some(seen) = latest.remove(path) {
        return Ok(Some(seen));
    }

    let indexes = &context.scope.seen_files.0;
    let thread = context.subagent().map(str::to_owned);
    let indexed = lock(indexes).get(&thread).and_then(|index| index.head);
    let mut files = HashMap::new();
    let mut next = call.transcript.head;
    for _ in 0..STEPS_READ {
        let Some(record) = next.filter(|record| Some(*record) != indexed) else { break };
        let link: Link = context.scope.records.get(record).await?;
        gather(context, &link.pieces, &mut files).await?;
        next = link.parent;
    }
    let mut indexes = lock(indexes);
    let index = indexes.entry(thread).or_default();
    if next != indexed {
        index.files.clear();
    }
    index.files.extend(files);
    index.head = call.transcript.head;
    Ok(index.files.get(path).cloned())
}

/// Adds what `pieces` saw to `files`, which holds what later ones saw.
async fn gather(context: &Context, pieces: &[Piece], files: &mut HashMap<String, Seen>) -> Result<()> {
    for piece in pieces.iter().rev() {
        let Piece::Stored(record) = piece else { continue };
        let entry = context.scope.records.entry(*record).await?;
        if let Some(seen) = entry.call.as_ref().and_then(|call| call.seen.as_ref()) {
            files.entry(seen.path.clone()).or_insert_with(|| seen.clone());
        }
    }
    Ok(())
}
