//! Messages for a turn that is running, and taking back those that it never reached.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use hame_core::Prompt;
use hame_core::machine::{Input, Refusal};
use hame_store::now_millis;

use super::Session;
use super::claim::{Claim, CommitOptions};
use super::controls::Control;
use super::host::{Change, client_executor};
use crate::{Error, Result, lock};

impl Session {
    /// Adds a message to the running turn, whoever began it. The model sees it at its next step, and does not answer
    /// without it. It is refused if no turn is running. If the turn stops short of that step, the message goes with a
    /// resume or before the next prompt.
    pub fn steer(&self, message: impl Into<Prompt>) -> BoxFuture<'static, Result<()>> {
        let message = self.checked(message.into());
        let was_own = message.as_ref().is_ok_and(|message| self.tell_own_run(Control::Steer(message.clone())));
        let session = self.clone();
        Box::pin(async move { if was_own { Ok(()) } else { session.steer_through_host(message?).await } })
    }

    pub(super) async fn steer_through_host(&self, message: Prompt) -> Result<()> {
        let message = self.redacted_for_elsewhere(message).await?;
        if !self.0.store.host().control(self.id(), Control::Steer(message)).await? {
            return Err(Error::refused(self.id(), Refusal::NoTurn));
        }
        Ok(())
    }

    /// Takes back the steering that the last turn stopped short of showing to the model, and gives it, so that a person
    /// can change or drop it. It is refused while a turn runs.
    pub async fn withdraw_steering(&self) -> Result<Vec<Prompt>> {
        let mut messages = Vec::new();
        if !self.head().await?.state.machine.unseen_steering().is_empty() {
            let mut claim = Claim::take(self.0.store.host(), self.id(), Change::State).await?;
            let records = claim.records();
            let unseen = claim.head().state.machine.unseen_steering();
            for &record in &unseen {
                messages.push(records.prompt(record).await?);
            }
            let stepped = claim.state().step(now_millis(), Input::WithdrawSteering, None);
            stepped.map_err(|why| Error::refused(self.id(), why))?;
            claim.commit(&records, CommitOptions::default()).await?;
            // No hook has seen them.
            for record in unseen {
                records.erase_prompt(record).await?;
            }
            claim.release().await;
        }
        messages.append(&mut lock(&self.0.unstored_steering));
        Ok(messages)
    }

    /// A message as it may be stored on its way to whoever runs the turn. A worker could not redact it, since the
    /// workspace's files of secrets never reach one.
    pub(super) async fn redacted_for_elsewhere(&self, message: Prompt) -> Result<Prompt> {
        let head = self.0.store.host().store().head(self.id()).await?;
        let head = head.ok_or_else(|| hame_store::Error::NotFound(self.id().into()))?;
        let executor = client_executor(self, &head, Arc::new(self.0.store.records(&head)))?;
        // Without its agent the workspace may be unknown, so each file is taken to come from there.
        #[cfg(feature = "store")]
        if self.0.given.lacks_agent {
            for part in message.parts() {
                if let hame_core::Part::TextFile { name, text } = part {
                    executor.workspace_secrets().learn(name.as_ref(), text.as_bytes());
                }
            }
        }
        Ok(executor.redacted_after_search(message).await)
    }
}
