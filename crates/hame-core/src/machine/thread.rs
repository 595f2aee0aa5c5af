//! One conversation's loop: ask the model, run its calls, and ask again until it answers.

use serde::{Deserialize, Serialize};

use super::calls::Calls;
use super::trouble::{Remedy, SQUEEZES, Trouble};
use super::turn::Turn;
use super::{Approval, CallRef, Decision, Incomplete, Limit, Note, Outcome, Piece, Replied, Stop, Text};
use super::{Setback, ThreadView, Ticket, Transcript, Unanswered, Work};
use crate::Ref;

/// How often in a row a reply that is no whole answer goes back to the model.
const INCOMPLETES: u32 = 3;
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
    /// How many replies in a row were no whole answer.
    #[serde(skip_serializing_if = "super::is_default")]
    incompletes: u32,
    /// The model that it asks: 0 for its own, and then the fallbacks.
    #[serde(skip_serializing_if = "super::is_default")]
    model: usize,
    /// The size to stay under with that model, as its replies and refusals have shown it.
    #[serde(skip_serializing_if = "Option::is_none")]
    window: Option<u64>,
    /// The size that the last compaction left, if even that was too much for the window.
    #[serde(skip_serializing_if = "super::is_default")]
    incompressible: u64,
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

    /// Forgets past retries and repeats, and goes back to the first model, here and below.
    pub fn forgive(&mut self) {
        self.trouble = Trouble::default();
        self.circle = (0, 0);
        self.incompletes = 0;
        self.use_model(0);
        self.calls_mut().into_iter().flat_map(Calls::children_mut).for_each(Self::forgive);
    }

    fn use_model(&mut self, model: usize) {
        self.model = model;
        self.window = None;
        self.incompressible = 0;
    }

    pub fn view(&self, turn: &Turn) -> ThreadView {
        let (agent, transcript) = (self.agent.clone(), self.transcript.clone());
        ThreadView {
            id: self.id,
            agent,
            briefing: turn.briefing,
            transcript,
            stretch: turn.stretch(),
            model: self.model,
            output_schema: turn.output_schema.filter(|_| self.id == 0),
        }
    }

    pub fn answer(&self) -> Option<Ref> {
        match self.phase {
            Phase::Answered(answer) => Some(answer),
            _ => None,
        }
    }

    pub fn import(&mut self, head: Ref, tokens: u64) {
        self.transcript = Transcript { head: Some(head), tail: Vec::new() };
        self.tokens = tokens;
    }

    /// Whether it is running a call that a cancel lets finish.
    pub fn must_finish(&self) -> bool {
        self.calls().is_some_and(Calls::must_finish)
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
            _ if turn.compacting.is_some() => self.compact(turn),
            _ if !turn.leave_span() => {}
            _ if steered => {
                self.phase = Phase::Asking;
                let work = Work::Open { prompt: turn.inbox[0], briefing: turn.briefing };
                self.awaited = Some((turn.start(work), false));
            }
            Phase::Asking => self.ask(turn),
            Phase::Checking(answer) => {
                let work = Work::Check { answer, output_schema: turn.output_schema };
                self.awaited = Some((turn.start(work), false));
            }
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
        if let Some(reason) = turn.barred {
            return turn.halt(Stop::Failed { reason });
        }
        if let Some(limit) = turn.out_of_budget() {
            return turn.halt(Stop::Limit(limit));
        }
        if let Some(aside) = turn.aside.take_if(|_| self.id == 0) {
            self.push(aside);
        }
        let (thread, delay_millis) = (self.view(turn), std::mem::take(&mut self.trouble.delay_millis));
        let work = match self.compaction_budget(turn) {
            Some(_) if self.trouble.is_squeezed_out() => {
                return turn.halt(Stop::Limit(Limit::Context));
            }
            Some(budget) => Work::Compact { thread, task: self.task, budget, delay_millis },
            None => Work::Ask { thread, delay_millis },
        };
        let is_step = matches!(work, Work::Ask { .. });
        turn.counted.steps += u64::from(is_step);
        self.awaited = Some((turn.start(work), is_step));
    }

    /// Compacts to a third, though the context may be far from full.
    fn compact(&mut self, turn: &mut Turn) {
        if self.trouble.is_squeezed_out() {
            return turn.halt(Stop::Limit(Limit::Context));
        }
        let budget =
            self.tokens.min(turn.plan.window().unwrap_or(u64::MAX)) / 3 / SQUEEZES[self.trouble.squeezes as usize];
        let delay_millis = std::mem::take(&mut self.trouble.delay_millis);
        let work = Work::Compact { thread: self.view(turn), task: self.task, budget, delay_millis };
        self.awaited = Some((turn.start(work), false));
    }

    /// The size to compact to, if the next request is or may be too long.
    fn compaction_budget(&self, turn: &Turn) -> Option<u64> {
        let Trouble { squeezes, overflowed, .. } = self.trouble;
        let limit = turn.plan.context_tokens.unwrap_or(u64::MAX);
        let window = self.window(turn).map(|window| window.max(self.incompressible.saturating_add(window / 2)));
        let ceiling = limit.min(window.unwrap_or(u64::MAX));
        // Sizes are estimates and the reply needs room, so the first compaction comes early. After it, only the
        // user's own limit stands in the way of a try.
        let threshold = if squeezes == 0 { ceiling - ceiling / 10 } else { limit };
        let budget = if overflowed { (self.tokens / 4 * 3).min(ceiling) } else { ceiling };
        (overflowed || self.tokens > threshold).then_some(budget / SQUEEZES.get(squeezes as usize).unwrap_or(&1))
    }

    fn window(&self, turn: &Turn) -> Option<u64> {
        self.window.or(turn.plan.default_context_tokens.filter(|_| self.id == 0 && self.model == 0))
    }

    fn narrow_window(&mut self, tokens: Option<u64>) {
        self.window = self.window.into_iter().chain(tokens).min();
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
                if !turn.pop_inbox() {
                    self.task.get_or_insert(prompt.record);
                    turn.barred = None;
                }
                turn.briefing = Some(briefing);
                self.push(prompt);
            }
            Outcome::Barred { reason, stand_in } => self.bar(reason, stand_in, turn),
            Outcome::Replied(replied) => self.take_reply(replied, turn),
            Outcome::Compacted { head, tokens, spent } => {
                turn.spend(spent);
                turn.tell(Note::Compacted { agent: self.agent.clone(), from_tokens: self.tokens, to_tokens: tokens });
                self.transcript = Transcript { head: Some(head), tail: Vec::new() };
                self.tokens = tokens;
                self.trouble.compacted();
                if let Some(earlier) = turn.compacting.take().filter(|stop| !matches!(stop, Stop::Completed { .. })) {
                    turn.halt(earlier);
                }
                let is_too_much = self.window(turn).is_some_and(|window| tokens > window - window / 10);
                self.incompressible = if is_too_much { tokens } else { 0 };
            }
            Outcome::Accepted { answer } => self.phase = Phase::Answered(answer),
            Outcome::Replaced { reply } => {
                self.transcript.tail = vec![Piece::Stored(reply)];
                self.phase = Phase::Answered(reply);
                turn.tell(Note::Replaced { reply });
            }
            Outcome::Rejected { feedback, misfit } => {
                self.retract(feedback, turn);
                self.push(feedback);
                self.phase = Phase::Asking;
                turn.counted.misfits += u64::from(misfit);
                if turn.counted.misfits > MISFITS {
                    turn.halt(Stop::Failed { reason: feedback.record });
                }
            }
            Outcome::Unanswered(attempt) => self.take_setback(&attempt, turn),
            Outcome::Failed { fault, reason } => {
                let remedy = self.trouble.remedy_for_fault(fault, turn);
                self.follow(remedy, reason, turn);
            }
            // Lost work starts again at the next advance.
            _ => {}
        }
    }

    fn bar(&mut self, reason: Ref, stand_in: Text, turn: &mut Turn) {
        if turn.pop_inbox() {
            // A new prompt does not fail for an earlier turn's message.
            return turn.tell(Note::Warning { reason });
        }
        match self.task {
            // The transcript may end with an answer, and a resume must leave the model something to reply to.
            Some(_) => self.push(stand_in),
            None => turn.barred = Some(reason),
        }
        turn.halt(Stop::Failed { reason });
    }

    fn take_reply(&mut self, replied: Replied, turn: &mut Turn) {
        let Replied { head, reply, tokens, spent, calls, finishing, refusal, check, incomplete, context_tokens } =
            replied;
        turn.steps += 1;
        turn.counted.steps += 1;
        turn.spend(spent);
        turn.tell(Note::Reply { agent: self.agent.clone(), reply });
        if let Some(feedback) = refusal {
            self.retract(feedback, turn);
        }
        self.transcript = Transcript { head: Some(head), tail: vec![Piece::Stored(reply)] };
        self.tokens = tokens;
        self.narrow_window(context_tokens);
        // A compaction's estimate can be far too low, as for a long PDF. Without this, every step would compact again.
        if self.trouble.squeezes > 0 && self.window(turn).is_some_and(|window| tokens > window) {
            self.incompressible = tokens;
        }
        self.trouble = Trouble::default();
        let earlier_incompletes = std::mem::take(&mut self.incompletes);
        if !calls.is_empty() {
            self.phase = Phase::Calling(Calls::new(reply, calls, &finishing, refusal));
        } else if let Some(feedback) = refusal {
            self.push(feedback);
        } else if let Some(Incomplete { feedback, reason }) = incomplete {
            self.push(feedback);
            self.incompletes = earlier_incompletes + 1;
            if self.incompletes > INCOMPLETES {
                turn.halt(Stop::Failed { reason });
            }
        } else if check {
            self.phase = Phase::Checking(reply);
        } else {
            self.phase = Phase::Answered(reply);
        }
    }

    fn retract(&self, feedback: Text, turn: &mut Turn) {
        if turn.plan.retractions {
            turn.tell(Note::Refused { agent: self.agent.clone(), feedback: feedback.record });
        }
    }

    fn take_setback(&mut self, attempt: &Unanswered, turn: &mut Turn) {
        turn.spend(attempt.spent);
        if let Setback::Overflow { context_tokens } = attempt.setback {
            self.narrow_window(context_tokens);
            // Whoever watches may have been shown part of a reply, which this makes void.
            if attempt.spent.usage.output_tokens > 0 {
                self.tell_of_retry(attempt.reason, turn);
            }
        }
        let remedy = self.trouble.remedy(attempt, self.model, turn);
        self.follow(remedy, attempt.reason, turn);
    }

    fn follow(&mut self, remedy: Remedy, reason: Ref, turn: &mut Turn) {
        match remedy {
            Remedy::Shrink => {}
            Remedy::Wait => self.tell_of_retry(reason, turn),
            Remedy::Move(model) => {
                self.use_model(model);
                self.tell_of_retry(reason, turn);
            }
            Remedy::Guess => {
                self.trouble.before_guess.get_or_insert_with(|| (self.transcript.clone(), self.tokens));
                self.tell_of_retry(reason, turn);
            }
            Remedy::GiveUp => {
                if let Some((transcript, tokens)) = self.trouble.before_guess.take()
                    && transcript != self.transcript
                {
                    self.transcript = transcript;
                    self.tokens = tokens;
                    turn.tell(Note::Restored { agent: self.agent.clone() });
                }
                turn.halt(Stop::Failed { reason });
            }
        }
    }

    fn tell_of_retry(&self, reason: Ref, turn: &mut Turn) {
        turn.tell(Note::Retrying { agent: self.agent.clone(), reason, delay_millis: self.trouble.delay_millis });
    }

    fn push(&mut self, text: Text) {
        if let Some((transcript, tokens)) = &mut self.trouble.before_guess {
            transcript.tail.push(Piece::Stored(text.record));
            *tokens = tokens.saturating_add(text.tokens);
        }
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
