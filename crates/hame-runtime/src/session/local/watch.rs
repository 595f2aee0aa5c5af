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
    let key = first.key;
    let mut first = Some(first);
    let mut fell_behind_at = None;
    let last = loop {
        // Before the head is read, so that nothing falls between the two.
        let live = host.running.find(key).map(|turn| turn.subscribe());
        let head = match first.take() {
            Some(first) if live.is_none() && !first.state.is_under_way() => first,
            _ => host.head(id).await?,
        };
        if head.key != key {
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
                // The rest of a reply that the reader has lost a piece of would be a text with a hole in it.
                let muted = fell_behind_at.filter(|position| *position == cursor.position);
                for (position, event) in so_far {
                    if position == cursor.position && muted.is_none() {
                        out.send(event).await;
                    }
                }
                follow(live, &mut cursor, muted, out).await;
                fell_behind_at = Some(cursor.position);
            }
            None => tokio::time::sleep(POLL).await,
        }
    };
    if let Some(result) = last {
        out.send(Event::Finished(result)).await;
    }
    Ok(())
}

/// Passes events on until the run ends, or one is missed. What is live only is left out at the position `muted`.
async fn follow(mut live: Receiver<(u64, Event)>, cursor: &mut Cursor, muted: Option<u64>, out: &Events) {
    while let Ok((position, event)) = live.recv().await {
        let follows = position - u64::from(event.seq().is_some());
        if follows > cursor.position {
            return;
        }
        if follows == cursor.position && Some(position) != muted {
            cursor.position = position;
            out.send(event).await;
        }
    }
}
