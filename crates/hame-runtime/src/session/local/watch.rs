//! Follows a local turn: directly if it runs through this store in this process, and otherwise by asking the store.

use std::sync::Arc;

use tokio::sync::broadcast::Receiver;

use super::LocalHost;
use super::running::POLL;
use crate::event::Events;
use crate::records::Records;
use crate::session::host::{Cursor, Host};
use crate::{Event, Result};

pub(super) async fn watch(host: &LocalHost, id: &str, after: Option<u64>, out: &Events) -> Result<()> {
    let first = host.head(id).await?;
    let mut cursor = Cursor::new(&first, Arc::new(Records::new(host.store().reader(), first.next)), after);
    let mut is_first = true;
    let last = loop {
        // Before the head is read, so that nothing falls between the two.
        let live = host.running.find(first.key).map(|turn| turn.subscribe());
        let head = host.head(id).await?;
        if head.key != first.key {
            return Err(hame_store::Error::NotFound(id.into()).into());
        }
        if let Some(result) = cursor.read(&head.state.journal, out).await? {
            break Some(result);
        }
        if !head.is_claimed || !head.state.is_under_way() {
            break cursor.unstored_end(&head).await?;
        }
        match live {
            Some((so_far, live)) => {
                let is_new = std::mem::take(&mut is_first);
                for (_, event) in so_far.into_iter().filter(|(position, _)| is_new && *position == cursor.position) {
                    out.send(event).await;
                }
                follow(live, &mut cursor, out).await;
            }
            None => tokio::time::sleep(POLL).await,
        }
    };
    if let Some(result) = last {
        out.send(Event::Finished(result)).await;
    }
    Ok(())
}

/// Passes events on until the run ends, or one is missed.
async fn follow(mut live: Receiver<(u64, Event)>, cursor: &mut Cursor, out: &Events) {
    while let Ok((position, event)) = live.recv().await {
        let follows = position - u64::from(event.seq().is_some());
        if follows > cursor.position {
            return;
        }
        if follows == cursor.position {
            cursor.position = position;
            out.send(event).await;
        }
    }
}
