//! One conversation's loop: ask the model, run its calls, and ask again until it answers.

use serde::{Deserialize, Serialize};

use super::calls::Calls;
use super::turn::Turn;
use super::{Approval, CallRef, Decision, Fault, Limit, Note, Outcome, Piece, Replied, Stop, Text};
use super::{ThreadView, Ticket, Transcript, Work};
use crate::Ref;

const RETRIES: u32 = 4;
const FIRST_BACKOFF_MILLIS: u64 = 500;
const LONGEST_WAIT_MILLIS: u64 = 120_000;
/// By how much each compaction in a row divides the budget, before the context counts as too small. The steps grow
/// since a session can move to a model whose context is a small part of the last one's.
const SQUEEZES: [u64; 4] = [1, 2, 8, 48];
const MISFITS: u64 = 3;
const CIRCLES_TO_WARN: u64 = 5;
const CIRCLES_TO_STOP: u64 = 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Thread {
    id: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    agent: Option<String>,
    pub transcript: Transcript,
    /// The prompt of this turn, which compaction keeps.
    pub task: Option<Ref>,
    /// The estimated size of the next request.
    tokens: u64,
    phase: Phase,
    /// The thread's own work in flight, and whether that is a request which counts as a step.
    #[serde(skip_serializing_if = "Option::is_none")]
    awaited: Option<(Ticket, bool)>,
    trouble: Trouble,
    /// The digest of the latest calls and results, and how many times in a row it has come.
    circle: (u64, u64),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Phase {
    #[default]
    Asking,
    Calling(Calls),
    Checking(Ref),
    Answered(Ref),
}

/// What has gone wrong since the last reply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Trouble {
    retries: u32,
    delay_millis: u64,
    squeezes: u32,
    /// The provider refused the request as too long, and no compaction has followed yet.
    overflowed: bool,
}

impl Thread {
    pub fn child(id: u64, agent: String, task: Text) -> Self {
        let mut thread = Self { id, agent: Some(agent), task: Some(task.record), ..Self::default() };
        thread.push(task);
        thread
    }

    pub fn begin(&mut self) {
        (self.phase, self.task) = (Phase::Asking, None);
        self.forgive();
    }

    /// Forgets past retries and repeats, here and below.
    pub fn forgive(&mut self) {
        (self.trouble, self.circle) = Default::default();
        self.calls_mut().into_iter().flat_map(Calls::children_mut).for_each(Self::forgive);
    }

    pub fn view(&self, turn: &Turn) -> ThreadView {
        let (agent, transcript) = (self.agent.clone(), self.transcript.clone());
        ThreadView { id: self.id, agent, briefing: turn.briefing, transcript, stretch: turn.stretch() }
    }

    pub fn answer(&self) -> Option<Ref> {
        match self.phase {
            Phase::Answered(answer) => Some(answer),
            _ => None,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.awaited.is_some() || self.calls().is_some_and(Calls::is_busy)
    }

    /// Starts whatever this thread and those below it can start.
    pub fn advance(&mut self, turn: &mut Turn) {
        if matches!(self.phase, Phase::Calling(_)) {
            self.advance_calls(turn);
        }
        if self.awaited.is_some() || turn.halt.is_some() {
            return;
        }
        let steered = self.id == 0 && !turn.inbox.is_empty();
        match self.phase {
            Phase::Calling(_) => {}
            _ if !turn.leave_span() => {}
            _ if steered => {
                self.phase = Phase::Asking;
                let work = Work::Open { prompt: turn.inbox[0], briefing: turn.briefing };
                self.awaited = Some((turn.start(work), false));
            }
            Phase::Asking => self.ask(turn),
            Phase::Checking(answer) => self.awaited = Some((turn.start(Work::Check { answer }), false)),
            Phase::Answered(_) => {}
        }
    }

    fn advance_calls(&mut self, turn: &mut Turn) {
        self.collect_results(turn);
        let view = self.view(turn);
        if let Some(calls) = self.calls_mut() {
            calls.start(&view, turn);
        }
    }

    /// Moves finished results into the transcript, in call order, and ends the phase after the last.
    fn collect_results(&mut self, turn: &mut Turn) {
        let Phase::Calling(calls) = &mut self.phase else { return };
        while let Some((piece, tokens)) = calls.next_result(&self.agent, turn) {
            self.transcript.tail.push(piece);
            self.tokens = self.tokens.saturating_add(tokens);
        }
        let Some((digest, times)) = calls.outcome() else { return };
        self.phase = Phase::Asking;
        let before = if self.circle.0 == digest { self.circle.1 } else { 0 };
        self.circle = (digest, before + times);
        if self.circle.1 >= CIRCLES_TO_STOP {
            turn.halt(Stop::Limit(Limit::Circles(CIRCLES_TO_STOP)));
        } else if before < CIRCLES_TO_WARN && self.circle.1 >= CIRCLES_TO_WARN {
            self.transcript.tail.push(Piece::Circling(self.circle.1));
        }
    }

    fn ask(&mut self, turn: &mut Turn) {
        if let Some(limit) = turn.out_of_budget() {
            return turn.halt(Stop::Limit(limit));
        }
        if let Some(aside) = turn.aside.take_if(|_| self.id == 0) {
            self.push(aside);
        }
        let (thread, delay_millis) = (self.view(turn), std::mem::take(&mut self.trouble.delay_millis));
        let work = match self.compaction_budget(turn) {
            Some(_) if self.trouble.squeezes as usize >= SQUEEZES.len() => {
                return turn.halt(Stop::Limit(Limit::Context));
            }
            Some(budget) => Work::Compact { thread, task: self.task, budget, delay_millis },
            None => Work::Ask { thread, delay_millis },
        };
        let is_step = matches!(work, Work::Ask { .. });
        turn.counted.steps += u64::from(is_step);
        self.awaited = Some((turn.start(work), is_step));
    }

    /// The size to compact to, if the next request is or may be too long.
    fn compaction_budget(&self, turn: &Turn) -> Option<u64> {
        let Trouble { squeezes, overflowed, .. } = self.trouble;
        let ceiling = turn.plan.context_tokens.unwrap_or(u64::MAX);
        // Sizes are estimates and the reply needs room, so the first compaction comes early.
        let threshold = if squeezes == 0 { ceiling - ceiling / 10 } else { ceiling };
        let budget = if overflowed { (self.tokens / 4 * 3).min(ceiling) } else { ceiling };
        (overflowed || self.tokens > threshold).then_some(budget / SQUEEZES.get(squeezes as usize).unwrap_or(&1))
    }

    /// Takes `outcome` if this thread or one below it awaits `ticket`.
    pub fn receive(&mut self, ticket: Ticket, outcome: &mut Option<Outcome>, turn: &mut Turn) {
        if self.awaited.is_some_and(|(awaited, _)| awaited == ticket) {
            self.stop_awaiting(turn);
            outcome.take().into_iter().for_each(|outcome| self.apply(outcome, turn));
        } else if let Some(calls) = self.calls_mut() {
            calls.receive(ticket, outcome, turn);
        }
    }

    fn stop_awaiting(&mut self, turn: &mut Turn) {
        if let Some((_, true)) = self.awaited.take() {
            turn.counted.steps = turn.counted.steps.saturating_sub(1);
        }
    }

    fn apply(&mut self, outcome: Outcome, turn: &mut Turn) {
        match outcome {
            Outcome::Opened { prompt, briefing } => {
                turn.inbox.pop_front();
                turn.briefing = Some(briefing);
                self.task.get_or_insert(prompt.record);
                self.push(prompt);
            }
            Outcome::Replied(replied) => self.take_reply(replied, turn),
            Outcome::Compacted { head, tokens, spent } => {
                turn.spend(spent);
                turn.tell(Note::Compacted { agent: self.agent.clone(), from_tokens: self.tokens, to_tokens: tokens });
                self.transcript = Transcript { head: Some(head), tail: Vec::new() };
                self.tokens = tokens;
                self.trouble = Trouble { squeezes: self.trouble.squeezes + 1, ..Trouble::default() };
            }
            Outcome::Accepted { answer } => self.phase = Phase::Answered(answer),
            Outcome::Rejected { feedback, misfit } => {
                self.push(feedback);
                self.phase = Phase::Asking;
                turn.counted.misfits += u64::from(misfit);
                if turn.counted.misfits > MISFITS {
                    turn.halt(Stop::Failed { reason: feedback.record });
                }
            }
            Outcome::Failed { fault, reason } => self.take_fault(fault, reason, turn),
            // Lost work starts again at the next advance.
            _ => {}
        }
    }

    fn take_reply(&mut self, replied: Replied, turn: &mut Turn) {
        let Replied { head, reply, tokens, spent, calls, refusal, check } = replied;
        turn.steps += 1;
        turn.counted.steps += 1;
        turn.spend(spent);
        turn.tell(Note::Reply { agent: self.agent.clone(), reply });
        self.transcript = Transcript { head: Some(head), tail: vec![Piece::Stored(reply)] };
        (self.tokens, self.trouble) = (tokens, Trouble::default());
        match refusal {
            _ if !calls.is_empty() => self.phase = Phase::Calling(Calls::new(reply, calls, refusal)),
            Some(feedback) => self.push(feedback),
            None if check => self.phase = Phase::Checking(reply),
            None => self.phase = Phase::Answered(reply),
        }
    }

    fn take_fault(&mut self, fault: Fault, reason: Ref, turn: &mut Turn) {
        let trouble = &mut self.trouble;
        match fault {
            Fault::Passing { retry_after_millis: asked }
                if trouble.retries < RETRIES && asked.is_none_or(|wait| wait <= LONGEST_WAIT_MILLIS) =>
            {
                let delay_millis = asked.unwrap_or(0).max((FIRST_BACKOFF_MILLIS << trouble.retries) + turn.jitter());
                (trouble.retries, trouble.delay_millis) = (trouble.retries + 1, delay_millis);
                turn.tell(Note::Retrying { agent: self.agent.clone(), reason, delay_millis });
            }
            Fault::Overflow => {
                // With `overflowed` still set, it was the request for a summary that did not fit.
                trouble.squeezes += u32::from(trouble.overflowed);
                trouble.overflowed = true;
            }
            _ => turn.halt(Stop::Failed { reason }),
        }
    }

    fn push(&mut self, text: Text) {
        self.transcript.tail.push(Piece::Stored(text.record));
        self.tokens = self.tokens.saturating_add(text.tokens);
    }

    /// Gives up on all work in flight, here and below.
    pub fn abandon(&mut self, turn: &mut Turn) {
        self.stop_awaiting(turn);
        self.calls_mut().into_iter().for_each(|calls| calls.abandon(turn));
    }

    /// Gives every open call its result, here and below.
    pub fn close_calls(&mut self, turn: &mut Turn) {
        self.calls_mut().into_iter().for_each(|calls| calls.close(turn));
        self.collect_results(turn);
    }

    /// Withdraws the questions of waiting calls, which ask again if the turn goes on.
    pub fn unpark(&mut self) {
        self.calls_mut().into_iter().for_each(Calls::unpark);
    }

    pub fn decide(&mut self, approval: Approval, decision: Decision, turn: &mut Turn) {
        self.calls_mut().into_iter().for_each(|calls| calls.decide(approval, decision, turn));
    }

    /// Calls `visitor` on this thread and on each below it.
    pub fn visit(&self, visitor: &mut impl FnMut(&Self)) {
        visitor(self);
        self.calls().into_iter().flat_map(Calls::children).for_each(|(_, child)| child.visit(visitor));
    }

    pub fn parked(&self) -> impl Iterator<Item = Ref> {
        self.calls().into_iter().flat_map(Calls::parked)
    }

    pub fn children(&self, turn: &Turn) -> impl Iterator<Item = (CallRef, ThreadView)> {
        self.calls().into_iter().flat_map(Calls::children).map(|(call, child)| (call, child.view(turn)))
    }

    fn calls(&self) -> Option<&Calls> {
        if let Phase::Calling(calls) = &self.phase { Some(calls) } else { None }
    }

    fn calls_mut(&mut self) -> Option<&mut Calls> {
        if let Phase::Calling(calls) = &mut self.phase { Some(calls) } else { None }
    }
}
