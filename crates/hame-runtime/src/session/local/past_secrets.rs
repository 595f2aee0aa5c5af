//! Learns again the secrets whose files a session's earlier turns changed or removed, since no value is stored.

use std::sync::Arc;

use hame_core::state::State;

use super::LocalHost;
use crate::Result;
use crate::executor::Executor;
use crate::records::Records;
use crate::session::rewind::state_before_turn;

/// How many of a session's latest snapshots are searched, besides its first.
const LATEST_SEARCHED: usize = 100;

/// Does nothing for an executor that has worked already. What cannot be read is passed over.
pub(super) async fn learn(host: &LocalHost, executor: &Executor, state: &State) {
    if executor.folder().is_none() || executor.workspace_secrets().has_searched() {
        return;
    }
    if let Err(error) = search(host, executor, state).await {
        tracing::warn!(%error, "earlier snapshots cannot be searched for secrets");
    }
}

async fn search(host: &LocalHost, executor: &Executor, state: &State) -> Result<()> {
    let Some(snapshots) = &host.snapshots else { return Ok(()) };
    let ids = snapshots_to_search(executor.records(), state).await;
    if ids.len() < 2 {
        return Ok(());
    }
    snapshots.reader().await?.learn_former_secrets(&ids, Arc::clone(executor.workspace_secrets())).await
}

/// The session's first snapshot and its latest ones, oldest first.
async fn snapshots_to_search(records: &Records, state: &State) -> Vec<String> {
    let mut ids: Vec<String> = Vec::new();
    let mut next = Some(state.clone());
    while let Some(state) = next {
        for id in state.machine.spans().iter().rev().flat_map(|(before, after)| [after, before]) {
            if ids.last() != Some(id) {
                ids.truncate(LATEST_SEARCHED);
                ids.push(id.clone());
            }
        }
        if state.machine.turns() <= 1 {
            break;
        }
        next = state_before_turn(records, &state).await.ok().flatten();
    }
    ids.reverse();
    ids
}
