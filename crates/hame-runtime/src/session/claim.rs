//! The right to change one session.

use std::sync::Arc;

use hame_core::Status;
use hame_core::state::State;
use hame_store::{Commit, Head, Header, now_millis};

use super::host::{Change, Host};
use crate::Result;
use crate::records::Records;

/// Dropping it gives it up.
pub(crate) struct Claim {
    host: Arc<dyn Host>,
    head: Head,
    header_changed: bool,
    /// The status and the number of turns, as last stored.
    listed: (Status, u64),
    is_released: bool,
}

/// What goes with a commit.
#[derive(Default)]
pub(crate) struct CommitOptions {
    /// It must outlast a power cut.
    pub flush: bool,
    /// The command in the store that it carries out.
    pub taken: Option<u64>,
}

impl Claim {
    pub async fn take(host: Arc<dyn Host>, id: &str, change: Change) -> Result<Self> {
        let head = host.claim(id, change).await?;
        Ok(Self { host, listed: listed(&head), head, header_changed: false, is_released: false })
    }

    pub fn head(&self) -> &Head {
        &self.head
    }

    pub fn state(&mut self) -> &mut State {
        &mut self.head.state
    }

    /// The header, to be changed by the next commit.
    pub fn header(&mut self) -> &mut Header {
        self.header_changed = true;
        &mut self.head.header
    }

    /// Its records, which take new ones for the next commit.
    pub fn records(&self) -> Records {
        Records::new(self.host.store().reader(), self.head.next)
    }

    /// Stores the head, with its journal and the new ones among `records`.
    pub async fn commit(&mut self, records: &Records, options: CommitOptions) -> Result<()> {
        let (head, store) = (&mut self.head, self.host.store());
        let written = records.put_journal(&head.state.journal);
        head.state.journal.mark_written(written);
        let unsaved = records.unsaved_batch(store.alignment());
        head.next = records.next();

        let summary_changed = self.header_changed || self.listed != listed(head);
        if summary_changed {
            head.updated = now_millis();
        }
        let CommitOptions { flush, taken } = options;
        store.commit(Commit { head, records: unsaved, summary_changed, taken, flush }).await?;

        records.saved(head.next.number);
        head.version += 1;
        self.header_changed = false;
        self.listed = listed(head);
        Ok(())
    }

    pub async fn release(mut self) {
        self.is_released = true;
        self.host.release(&self.head).await;
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if !self.is_released {
            drop(self.host.release(&self.head));
        }
    }
}

fn listed(head: &Head) -> (Status, u64) {
    (head.state.machine.status(), head.state.machine.turns())
}
