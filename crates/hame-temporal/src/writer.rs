//! Writes to the store for one session: records ahead of the workflow, and the head behind it.

use std::sync::Arc;

use hame_core::state::State;
use hame_runtime::Result;
use hame_runtime::host::Records;
use hame_store::objects::{Objects, PACK};
use hame_store::{Commit, Error, Head, Store, now_millis};

/// A session's records, with a name of its own for the new ones. Which of them make up the session is known to its
/// workflow alone, so a late write changes nothing.
pub(crate) struct Writer {
    pub records: Arc<Records>,
    objects: Arc<Objects>,
    session: String,
    key: u64,
    generation: Option<u64>,
    saving: tokio::sync::Mutex<()>,
}

impl Writer {
    pub fn new(objects: &Arc<Objects>, head: &Head) -> Self {
        Self {
            records: Arc::new(Records::new(Arc::clone(objects).reader(), head.next)),
            objects: Arc::clone(objects),
            session: head.id.clone(),
            key: head.key,
            generation: head.header.generation,
            saving: Default::default(),
        }
    }

    pub fn id(&self) -> u64 {
        self.records.next().writer
    }

    /// Stores every record so far. After a failure it can be called again, and writes the same packs.
    pub async fn save(&self) -> Result<()> {
        let _alone = self.saving.lock().await;
        let unsaved = self.records.unsaved_batch(PACK);
        let Some(&(last, _)) = unsaved.last() else { return Ok(()) };
        self.objects.append(self.key, unsaved).await?;
        self.records.saved(last.number + 1);
        Ok(())
    }

    /// Copies the workflow's state to the head, unless that has a later one. Says whether the workflow still speaks for
    /// the session. Since this is a commit, either it or a rewind that began before it fails.
    pub async fn publish(&self, state: &State) -> Result<bool> {
        let change = |head: &mut Head| {
            if head.state.journal.length <= state.journal.length {
                head.state = state.clone();
            }
        };
        self.change_head(change).await
    }

    /// Says whether the session is still the one that this writer was made for.
    pub async fn change_head(&self, change: impl Fn(&mut Head)) -> Result<bool> {
        loop {
            let head = self.objects.head(&self.session).await?;
            let is_ours = |head: &Head| head.key == self.key && head.header.generation == self.generation;
            let Some(mut head) = head.filter(is_ours) else { return Ok(false) };
            change(&mut head);
            head.updated = now_millis();
            let commit = Commit { head: &head, records: Vec::new(), summary_changed: true, taken: None, flush: true };
            match self.objects.commit(commit).await {
                Err(Error::Conflict(_)) => {}
                committed => return Ok(committed.map(|()| true)?),
            }
        }
    }
}
