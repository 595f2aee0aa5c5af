//! Turns a person's answer to a waiting call into an input of the machine.

use hame_core::Ref;
use hame_core::machine::{self, Input, Machine, Plan};

use crate::Decision;
use crate::executor::pending_calls;
use crate::records::{DecisionNote, Records, Request, now_millis};
use crate::{Error, ErrorKind, Result, text};

const LONGEST_REASON: usize = 30_000;

impl Decision {
    /// The machine's input for this decision on `call`, or on the one call that waits.
    pub(crate) async fn into_input(
        mut self,
        records: &Records,
        machine: &Machine,
        call: Option<&str>,
        plan: Plan,
    ) -> Result<Input> {
        let request = find(records, machine, call).await?;
        if self.kind != machine::Decision::Deny && records.get::<Request>(request).await?.pending.has_expired() {
            self = Self::expired().by(self.by);
        }
        let (approved, reason) =
            (self.kind != machine::Decision::Deny, text::clip(&self.reason, LONGEST_REASON).into());
        let note = records.put(&DecisionNote {
            approved,
            by: text::clip(&self.by, 1_000).into(),
            at: now_millis(),
            reason,
            is_expiry: self.is_expiry,
        });
        let mut grants = Vec::new();
        if self.with_patterns {
            grants
                .extend(records.get::<Request>(request).await?.pending.patterns.iter().map(|pattern| pattern.digest()));
        }
        Ok(Input::Decide { request, decision: self.kind, note, plan, grants })
    }

    pub(crate) fn redacted(mut self, secrets: &crate::text::redact::Secrets) -> Self {
        secrets.scrub(&mut self.reason);
        self
    }
}

async fn find(records: &Records, machine: &Machine, call: Option<&str>) -> Result<Ref> {
    let (requests, pending) = (machine.waiting(), pending_calls(records, machine).await?);
    let place = match call {
        Some(call) => pending.iter().position(|pending| pending.call == call),
        None => (pending.len() == 1).then_some(0),
    };
    let waiting = || pending.iter().map(|it| format!("{} ({})", it.call, it.tool)).collect::<Vec<_>>().join(", ");
    let problem = match (place, call) {
        (Some(place), _) => return Ok(requests[place]),
        _ if pending.is_empty() => "no call is waiting for approval".into(),
        (_, Some(call)) => format!("call {call:?} is not waiting for approval; these are: {}", waiting()),
        (_, None) => format!("several calls are waiting, so name one: {}", waiting()),
    };
    Err(Error::new(ErrorKind::Refused, problem))
}
