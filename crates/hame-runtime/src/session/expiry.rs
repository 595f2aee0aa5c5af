//! Lets a session go on past calls whose time for approval is over. No timer runs: whoever comes next finds them so.

use super::Session;
use super::host::Start;
use crate::{Decision, PendingCall, Result};

impl Session {
    /// A resume denies an expired call, and a prompt withdraws the calls that wait if all of them have expired.
    pub(super) async fn pass_expired(&self, start: &mut Start) -> Result<()> {
        match start {
            Start::Resume => {
                if let Some(expired) = self.pending().await?.into_iter().find(PendingCall::has_expired) {
                    *start = Start::Decide(Some(expired.call), Decision::expired());
                }
            }
            // Only an agent that sets a time pays for looking.
            Start::Prompt { .. }
                if self.0.given.lacks_agent || self.0.agent.assembly()?.limits.approval_seconds.is_some() =>
            {
                let pending = self.pending().await?;
                if !pending.is_empty() && pending.iter().all(PendingCall::has_expired) {
                    self.cancel_waiting().await?;
                }
            }
            _ => {}
        }
        Ok(())
    }
}
