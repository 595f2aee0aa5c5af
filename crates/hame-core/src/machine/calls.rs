//! The calls of one reply: which may start, and their results in call order.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::thread::Thread;
use super::turn::Turn;
use super::{Approval, CallRef, CallWork, Closure, Decision, Note, Outcome, Piece, Stop, Text};
use super::{ThreadView, Ticket, Work};
use crate::{Ref, Risk};

/// How many `read` calls of one reply run side by side.
const SIDE_BY_SIDE: usize = 16;
/// The estimated size of a result that the machine makes.
const CLOSED_TOKENS: u64 = 40;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Calls {
    /// The calls whose results are not in the transcript yet.
    open: VecDeque<Slot>,
    /// The digests of those that are.
    digests: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Slot {
    call: CallRef,
    risk: Risk,
    announced: bool,
    /// Whether a cancel lets it finish.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    finishes: bool,
    state: State,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum State {
    Queued(Option<Approval>),
    /// Stored before the call starts, so that after a crash it is known that it may have.
    Running(Ticket, Option<Approval>),
    Parked {
        request: Ref,
        digest: String,
    },
    /// A subagent, and the ticket of the work that concludes it.
    Child(Box<Thread>, Option<Ticket>),
    Done {
        piece: Piece,
        tokens: u64,
        digest: u64,
    },
}

impl Calls {
    pub fn new(reply: Ref, risks: Vec<Risk>, finishing: &[usize], refusal: Option<Text>) -> Self {
        let slot = |(index, risk)| {
            let finishes = finishing.binary_search(&index).is_ok();
            let mut slot =
                Slot { call: CallRef { reply, index }, risk, announced: false, finishes, state: State::Queued(None) };
            if let Some(reason) = refusal {
                slot.close(Closure::Refused(reason.record));
            }
            slot
        };
        Self { open: risks.into_iter().enumerate().map(slot).collect(), digests: Vec::new() }
    }

    /// Starts what may start: `read` calls side by side, any other alone, and nothing after a waiting call.
    pub fn start(&mut self, thread: &ThreadView, turn: &mut Turn) {
        let (mut earlier, mut barred) = (0, false);
        for slot in self.open.iter_mut().filter(|slot| !matches!(slot.state, State::Done { .. })) {
            barred |= earlier >= SIDE_BY_SIDE || (earlier > 0 && slot.risk != Risk::Read);
            slot.advance(!barred, thread, turn);
            earlier += 1;
            barred |= slot.risk != Risk::Read || matches!(slot.state, State::Parked { .. } | State::Queued(_));
        }
    }

    /// The next result in call order and its size, if it has come.
    pub fn next_result(&mut self, agent: &Option<String>, turn: &mut Turn) -> Option<(Piece, u64)> {
        let mut slot = self.open.pop_front_if(|slot| matches!(slot.state, State::Done { .. }))?;
        slot.announce(agent, turn);
        let State::Done { piece, tokens, digest } = slot.state else { return None };
        self.digests.push(digest);
        turn.tell(Note::Result { agent: agent.clone(), piece: piece.clone() });
        Some((piece, tokens))
    }

    /// Once all results are in: a digest of the whole step, and how many repeats it stands for.
    pub fn outcome(&self) -> Option<(u64, u64)> {
        let first = *self.digests.first().filter(|_| self.open.is_empty())?;
        if self.digests.iter().all(|&digest| digest == first) {
            return Some((first, self.digests.len() as u64));
        }
        Some((self.digests.iter().fold(0, |all: u64, each| all.rotate_left(7).wrapping_mul(31) ^ each), 1))
    }

    pub fn receive(&mut self, ticket: Ticket, outcome: &mut Option<Outcome>, turn: &mut Turn) {
        for slot in &mut self.open {
            match &mut slot.state {
                State::Running(awaited, _) | State::Child(_, Some(awaited)) if *awaited == ticket => {
                    return outcome.take().into_iter().for_each(|outcome| slot.apply(ticket, outcome, turn));
                }
                State::Child(child, _) => child.receive(ticket, outcome, turn),
                _ => {}
            }
        }
    }

    pub fn decide(&mut self, approval: Approval, decision: Decision, turn: &mut Turn) {
        for slot in &mut self.open {
            match &mut slot.state {
                State::Parked { request, .. } if *request == approval.request && decision == Decision::Deny => {
                    slot.close(Closure::Denied(approval));
                }
                State::Parked { request, digest } if *request == approval.request => {
                    if decision == Decision::ForSession {
                        turn.grants.push(std::mem::take(digest));
                    }
                    slot.state = State::Queued(Some(approval));
                }
                State::Child(child, _) => child.decide(approval, decision, turn),
                _ => {}
            }
        }
    }

    pub fn abandon(&mut self, turn: &mut Turn) {
        for slot in &mut self.open {
            slot.lose();
            if let State::Child(child, _) = &mut slot.state {
                child.abandon(turn);
            }
        }
    }

    pub fn close(&mut self, turn: &mut Turn) {
        for slot in &mut self.open {
            match &mut slot.state {
                State::Done { .. } => {}
                &mut State::Running(_, approval) => slot.interrupt(approval),
                State::Queued(_) | State::Parked { .. } => slot.close(Closure::NeverStarted),
                State::Child(child, _) => {
                    child.close_calls(turn);
                    let transcript = std::mem::take(&mut child.transcript);
                    slot.close(Closure::Abandoned(transcript));
                }
            }
        }
    }

    pub fn unpark(&mut self) {
        for slot in &mut self.open {
            match &mut slot.state {
                State::Parked { .. } => slot.state = State::Queued(None),
                State::Child(child, _) => child.unpark(),
                _ => {}
            }
        }
    }

    pub fn is_busy(&self) -> bool {
        self.open.iter().any(|slot| match &slot.state {
            State::Running(..) => true,
            State::Child(child, concluding) => concluding.is_some() || child.is_busy(),
            _ => false,
        })
    }

    pub fn must_finish(&self) -> bool {
        self.open.iter().any(|slot| slot.finishes && matches!(slot.state, State::Running(..)))
    }

    pub fn parked(&self) -> impl Iterator<Item = Ref> {
        self.open.iter().filter_map(|slot| match slot.state {
            State::Parked { request, .. } => Some(request),
            _ => None,
        })
    }

    pub fn children(&self) -> impl Iterator<Item = (CallRef, &Thread)> {
        self.open.iter().filter_map(|slot| match &slot.state {
            State::Child(child, _) => Some((slot.call, &**child)),
            _ => None,
        })
    }

    pub fn children_mut(&mut self) -> impl Iterator<Item = &mut Thread> {
        self.open.iter_mut().filter_map(|slot| match &mut slot.state {
            State::Child(child, _) => Some(&mut **child),
            _ => None,
        })
    }
}

impl Slot {
    fn advance(&mut self, may_start: bool, thread: &ThreadView, turn: &mut Turn) {
        match &mut self.state {
            &mut State::Queued(approval) if may_start && turn.halt.is_none() && turn.workspace_ready(self.risk) => {
                self.announce(&thread.agent, turn);
                let (tainted_by, grants) = (turn.tainted_by.clone(), turn.grants.clone());
                let (thread, call, risk) = (thread.clone(), self.call, self.risk);
                let ticket = turn.start(Work::Call(CallWork { thread, call, risk, approval, tainted_by, grants }));
                self.state = State::Running(ticket, approval);
            }
            State::Child(child, concluding @ None) => {
                child.advance(turn);
                if let Some(answer) = child.answer().filter(|_| turn.halt.is_none()) {
                    let (thread, task, child) = (thread.clone(), child.task, child.view(turn));
                    *concluding = Some(turn.start(Work::Conclude { thread, call: self.call, task, answer, child }));
                }
            }
            _ => {}
        }
    }

    fn announce(&mut self, agent: &Option<String>, turn: &mut Turn) {
        if !std::mem::replace(&mut self.announced, true) {
            turn.tell(Note::Call { agent: agent.clone(), call: self.call });
        }
    }

    fn apply(&mut self, ticket: Ticket, outcome: Outcome, turn: &mut Turn) {
        match outcome {
            Outcome::Called { result, digest, untrusted } => {
                untrusted.into_iter().for_each(|tool| turn.taint(tool));
                self.state = State::Done { piece: Piece::Stored(result.record), tokens: result.tokens, digest };
            }
            Outcome::NeedsApproval { request, digest } => {
                turn.tell(Note::ApprovalNeeded { request });
                self.state = State::Parked { request, digest };
            }
            Outcome::Delegated { agent, task } => {
                self.state = State::Child(Box::new(Thread::child(ticket.0, agent, task)), None);
            }
            Outcome::Riskier(risk) => {
                self.risk = risk;
                self.put_back();
            }
            Outcome::Failed { reason, .. } => {
                turn.halt(Stop::Failed { reason });
                self.put_back();
            }
            _ => self.lose(),
        }
    }

    /// Its work is known not to have happened.
    fn put_back(&mut self) {
        match &mut self.state {
            &mut State::Running(_, approval) => self.state = State::Queued(approval),
            State::Child(_, concluding) => *concluding = None,
            _ => {}
        }
    }

    /// Its work may or may not have happened. An approval is good for one run, even of a `read`.
    fn lose(&mut self) {
        match self.state {
            State::Running(_, approval) if self.risk != Risk::Read || approval.is_some() => self.interrupt(approval),
            _ => self.put_back(),
        }
    }

    fn interrupt(&mut self, approval: Option<Approval>) {
        self.close(approval.map_or(Closure::Interrupted, Closure::InterruptedAfter));
    }

    fn close(&mut self, why: Closure) {
        // No two closed calls share a digest, since the model is not the one that is repeating itself.
        let digest = self.call.reply.number.rotate_left(16) ^ self.call.index as u64;
        self.state = State::Done { piece: Piece::Closed { call: self.call, why }, tokens: CLOSED_TOKENS, digest };
    }
}
