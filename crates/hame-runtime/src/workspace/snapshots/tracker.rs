//! Tells which changes are a hook's.
//!
//! The machine asks for a snapshot before and after calls that can write. Hooks run inside other work, such as a
//! request to the model, so theirs are taken here.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use super::{Snapshots, Span};
use crate::{Context, Result, lock};

/// Takes a session's snapshots, if it has any, and holds its hooks' spans until the machine is told of them.
pub(crate) struct Tracker {
    pub snapshots: Option<Arc<dyn Snapshots>>,
    /// How many calls are running inside a span of the machine's.
    writing: AtomicUsize,
    /// Hooks of calls that run side by side take turns, so that their spans are in order.
    one_hook: tokio::sync::Mutex<()>,
    hook_spans: Mutex<Vec<Span>>,
}

/// While it lasts, the machine has a span open.
pub(crate) struct Writing<'a>(&'a Tracker);

impl Drop for Writing<'_> {
    fn drop(&mut self) {
        self.0.writing.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Tracker {
    pub fn new(snapshots: Option<Arc<dyn Snapshots>>) -> Self {
        Self { snapshots, writing: AtomicUsize::new(0), one_hook: Default::default(), hook_spans: Mutex::default() }
    }

    pub async fn take(&self, context: &Context) -> Result<Option<String>> {
        match (&self.snapshots, context.scope.folder()) {
            (Some(snapshots), Some(folder)) => snapshots.take(context, folder).await,
            _ => Ok(None),
        }
    }

    pub fn writing(&self) -> Writing<'_> {
        self.writing.fetch_add(1, Ordering::Relaxed);
        Writing(self)
    }

    /// Runs a hook between two snapshots, unless it runs as part of a call that has its own.
    pub async fn around_hook<T>(&self, context: &Context, hook: impl Future<Output = T>) -> Result<T> {
        if self.snapshots.is_none() || context.scope.folder().is_none() || self.writing.load(Ordering::Relaxed) > 0 {
            return Ok(hook.await);
        }
        let _alone = self.one_hook.lock().await;
        let before = self.take(context).await?;
        let outcome = hook.await;
        let span = before.zip(self.take(context).await?);
        lock(&self.hook_spans).extend(span.filter(|(before, after)| before != after));
        Ok(outcome)
    }

    /// The spans in which hooks have changed files since this was last called, oldest first.
    pub fn drain_hook_spans(&self) -> Vec<Span> {
        std::mem::take(&mut lock(&self.hook_spans))
    }
}
