//! The events of work that is still running, on their way through the store.

use hame_core::machine::Ticket;
use hame_runtime::Event;
use hame_store::objects::{Bucket, Path};

/// Names the events of one piece of work.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Feed {
    pub writer: u64,
    pub ticket: Ticket,
}

impl Feed {
    /// One batch. Each is also in the work's record, so one that is missed only comes later.
    pub async fn get(self, bucket: &Bucket, batch: usize) -> Option<Vec<Event>> {
        serde_json::from_slice(&bucket.get(&self.path(batch)).await.ok()??).ok()
    }

    pub async fn put(self, bucket: &Bucket, batch: usize, events: &[Event]) {
        if let Ok(bytes) = serde_json::to_vec(events) {
            bucket.put_unflushed(&self.path(batch), bytes).await;
        }
    }

    pub async fn delete(self, bucket: &Bucket, batches: usize) {
        let _ = bucket.delete((0..batches).map(|batch| self.path(batch)).collect()).await;
    }

    fn path(self, batch: usize) -> Path {
        format!("live/{:x}-{}-{batch}", self.writer, self.ticket.0).into()
    }
}
