//! What the threads of a session share: the budget, the taint, the workspace and the effects of the current step.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::{Effect, Limit, Note, Outcome, Plan, Spent, Stop, Stretch, Text, Ticket, TraceParent, Work};
use crate::{Ref, Risk};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Turn {
    pub number: u64,
    pub plan: Plan,
    /// Set while the turn is not running.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop: Option<Stop>,
    /// Set once the turn is to stop: nothing new starts, and work in flight may end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub halt: Option<Stop>,
    /// Set during a compaction that a person asked for: how the turn had stopped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compacting: Option<Stop>,
    /// Prompts that have not passed their hooks yet.
    #[serde(skip_serializing_if = "VecDeque::is_empty")]
    pub inbox: VecDeque<Ref>,
    /// How many of those, at the front, are left from earlier turns.
    #[serde(skip_serializing_if = "super::is_default")]
    pub carried: usize,
    /// Why a hook refused the turn's prompt, which leaves nothing to ask the model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub barred: Option<Ref>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<Ref>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub aside: Option<Text>,
    pub briefing: Option<Ref>,

    pub steps: u64,
    pub spent: Spent,
    /// What counts against the limits. It starts afresh when a turn goes on after reaching one.
    pub counted: Counted,
    now: u64,
    began: u64,
    went_on: u64,
    tickets: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    trace_parent: Option<TraceParent>,

    #[serde(skip_serializing_if = "Option::is_none")]
    pub tainted_by: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<String>,

    pub prepared: bool,
    /// Whether this stretch of the turn has had its snapshot, or has found that it cannot have one.
    snapshot_tried: bool,
    /// The `Prepare` or `Snapshot` in flight. No call starts beside it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chore: Option<Ticket>,
    #[serde(skip_serializing_if = "Option::is_none")]
    chore_work: Option<Work>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub span_start: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub spans: Vec<(String, String)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<String>,
    /// Whether some stretch of the turn went without one of its snapshots.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub gap: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changed: Option<Ref>,

    #[serde(skip)]
    pub effects: Vec<Effect>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Counted {
    /// Replies, and requests in flight.
    pub steps: u64,
    pub tokens: u64,
    pub nano_usd: u64,
    pub millis: u64,
    pub misfits: u64,
}

impl Turn {
    /// Counts the time since the last input, unless the turn was stopped or its driver dead meanwhile.
    pub fn clock(&mut self, now: u64, was_dead: bool) {
        if self.stop.is_none() && !was_dead {
            self.counted.millis = self.counted.millis.saturating_add(now.saturating_sub(self.now));
        }
        self.now = now;
    }

    pub fn begin(&mut self, prompt: Ref, mut plan: Plan) {
        self.trace_parent = plan.trace_parent.take();
        (self.number, self.began) = (self.number + 1, self.now);
        self.output_schema = plan.output_schema.take();
        self.barred = None;
        // A turn that failed under an older plan may still hold the very message that a hook refused.
        let may_hold_refused = !self.plan.keeps_inbox && matches!(self.stop, Some(Stop::Failed { .. }));
        if !plan.keeps_inbox || may_hold_refused {
            self.inbox.clear();
        }
        self.carried = self.inbox.len();
        self.inbox.push_back(prompt);
        (self.steps, self.spent, self.counted) = Default::default();
        self.spans.clear();
        self.gap = false;
        self.changed = None;
        self.go_on(plan);
    }

    pub fn go_on(&mut self, plan: Plan) {
        if matches!(self.stop, Some(Stop::Limit(_))) {
            self.counted = Counted::default();
        }
        (self.counted.misfits, self.went_on) = (0, self.now);
        (self.plan, self.stop, self.halt, self.prepared) = (plan, None, None, false);
        self.snapshot_tried = self.span_start.is_some();
    }

    /// Removes the message that has been through its hooks, and says whether it was left from an earlier turn.
    pub fn pop_inbox(&mut self) -> bool {
        self.inbox.pop_front();
        let was_carried = self.carried > 0;
        self.carried = self.carried.saturating_sub(1);
        was_carried
    }

    pub fn stretch(&self) -> Stretch {
        Stretch { turn: self.number, turn_began: self.began, began: self.went_on, trace_parent: self.trace_parent }
    }

    pub fn start(&mut self, work: Work) -> Ticket {
        self.tickets += 1;
        self.effects.push(Effect::Start(Ticket(self.tickets), work));
        Ticket(self.tickets)
    }

    pub fn tell(&mut self, note: Note) {
        self.effects.push(Effect::Tell(note));
    }

    /// Winds the turn down. The first reason stands.
    pub fn halt(&mut self, stop: Stop) {
        self.halt.get_or_insert(stop);
    }

    /// Whether work in flight has been dropped, so that the clock no longer matters.
    pub fn aborted(&self) -> bool {
        matches!(self.halt, Some(Stop::Cancelled | Stop::Limit(Limit::Millis(_))))
    }

    pub fn spend(&mut self, spent: Spent) {
        self.spent.add(spent);
        self.counted.tokens = self.counted.tokens.saturating_add(spent.usage.total());
        self.counted.nano_usd = self.counted.nano_usd.saturating_add(spent.nano_usd);
    }

    /// The limit that forbids another request.
    pub fn out_of_budget(&self) -> Option<Limit> {
        let reached = |limit: Option<u64>, used| limit.filter(|&limit| used >= limit);
        (reached(Some(self.plan.steps), self.counted.steps).map(Limit::Steps))
            .or(reached(self.plan.tokens, self.counted.tokens).map(Limit::Tokens))
            .or(reached(self.plan.nano_usd, self.counted.nano_usd).map(Limit::NanoUsd))
    }

    pub fn out_of_time(&self) -> Option<Limit> {
        self.plan.millis.filter(|&limit| self.counted.millis >= limit).map(Limit::Millis)
    }

    pub fn deadline(&self) -> Option<u64> {
        self.plan.millis.map(|limit| self.now.saturating_add(limit.saturating_sub(self.counted.millis)))
    }

    /// Spreads the retries of sessions that failed together, without a source of randomness.
    pub fn jitter(&self) -> u64 {
        self.now.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56
    }

    /// Untrusted text has entered the session, so nothing that was approved before it is approved any more.
    pub fn taint(&mut self, tool: String) {
        self.tainted_by.get_or_insert(tool);
        self.grants.clear();
    }

    /// Whether the workspace is ready for a call of this risk. If it is not, it is being made so.
    pub fn workspace_ready(&mut self, risk: Risk) -> bool {
        if risk == Risk::Read && !self.leave_span() {
            return false;
        }
        let snapshot = risk != Risk::Read && !self.snapshot_tried;
        if self.plan.workspace && self.chore.is_none() && (snapshot || !self.prepared) {
            self.start_chore(Work::Prepare { snapshot });
        }
        self.chore.is_none()
    }

    /// Whether work that changes no file may start. If a span is open, it is being ended first, so that what a person
    /// saves while the model thinks is not taken for the turn's. A call that can write runs alone, so none is running.
    pub fn leave_span(&mut self) -> bool {
        if !self.plan.call_spans {
            return true;
        }
        if self.span_start.is_some() && self.chore.is_none() {
            self.start_chore(Work::Snapshot);
        }
        self.chore.is_none()
    }

    pub fn start_chore(&mut self, work: Work) {
        self.chore = Some(self.start(work.clone()));
        self.chore_work = Some(work);
    }

    pub fn finish_chore(&mut self, outcome: Outcome) {
        self.chore = None;
        match (self.chore_work.take(), outcome) {
            (Some(Work::Prepare { snapshot: asked }), Outcome::Ready { snapshot }) => {
                self.prepared = true;
                if asked {
                    self.snapshot_tried = true;
                    self.gap |= snapshot.is_none();
                    self.span_start.clone_from(&snapshot);
                    self.snapshot = snapshot.or(self.snapshot.take());
                }
            }
            (Some(Work::Prepare { .. }), Outcome::Failed { reason, .. }) => self.halt(Stop::Failed { reason }),
            (Some(Work::Snapshot), Outcome::Ready { snapshot }) => self.end_span(snapshot),
            (Some(Work::Snapshot), Outcome::Failed { reason, .. }) => {
                self.tell(Note::Warning { reason });
                self.end_span(None);
            }
            _ => {}
        }
    }

    pub fn end_span(&mut self, after: Option<String>) {
        self.gap |= after.is_none();
        self.snapshot_tried = false;
        if let (Some(before), Some(after)) = (self.span_start.take(), after) {
            self.add_span(before, after);
        }
    }

    pub fn add_span(&mut self, before: String, after: String) {
        self.snapshot = Some(after.clone());
        match self.spans.last_mut() {
            Some(last) if last.1 == before => last.1 = after,
            _ => self.spans.push((before, after)),
        }
    }
}
