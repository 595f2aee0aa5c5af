//! The one state machine. The local runner, the Temporal workflow and replay all drive it with [`Machine::step`].
//!
//! A driver stores the input and the new state, and only then carries out the effects.

mod calls;
mod protocol;
mod thread;
mod trouble;
mod turn;

use serde::{Deserialize, Serialize};

pub use protocol::*;

use crate::Ref;
use thread::Thread;
use turn::Turn;

/// The state of one session. Its size does not grow with the conversation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    root: Thread,
    turn: Turn,
}

impl Machine {
    /// Takes an input at `now`, in milliseconds on any steady scale, and says what to do.
    pub fn step(&mut self, now: u64, input: Input) -> Result<Vec<Effect>, Refusal> {
        self.admits(&input)?;
        let Self { root, turn } = self;
        turn.clock(now, matches!(input, Input::Planned { .. } | Input::Resume { .. } | Input::Sealed { .. }));
        match input {
            Input::Prompt { prompt, plan } => {
                root.close_calls(turn);
                root.begin();
                turn.begin(prompt, plan);
            }
            Input::Resume { .. } if matches!(turn.stop, Some(Stop::Completed { .. })) => {}
            Input::Resume { plan } => {
                abandon_work(root, turn);
                root.forgive();
                go_on(root, turn, plan);
            }
            Input::Compact { plan } => {
                root.close_calls(turn);
                root.forgive();
                turn.compacting = turn.stop.clone();
                turn.go_on(plan);
            }
            Input::Decide { request, decision, note, plan, grants } => {
                turn.grants.extend(grants);
                root.decide(Approval { request, note }, decision, turn);
                if turn.stop.is_some() {
                    go_on(root, turn, plan);
                }
            }
            Input::Steer { prompt } => {
                turn.inbox.push_back(prompt);
                // A message that crossed with the answer is not lost: the turn opens again.
                if matches!(turn.stop, Some(Stop::Completed { .. })) {
                    turn.go_on(turn.plan.clone());
                }
            }
            Input::WithdrawSteering => {
                turn.inbox.truncate(steering_start(root, turn));
                return Ok(Vec::new());
            }
            Input::Cancel => {
                abandon_work(root, turn);
                root.unpark();
                turn.stop = None;
                turn.halt = Some(Stop::Cancelled);
            }
            Input::WindDown => turn.halt = Some(Stop::Cancelled),
            Input::Imported { head, tokens } => {
                root.import(head, tokens);
                return Ok(Vec::new());
            }
            Input::Withdraw => {
                abandon_work(root, turn);
                root.close_calls(turn);
                turn.halt = None;
                if turn.number > 0 && matches!(turn.stop, None | Some(Stop::Waiting)) {
                    turn.stop = turn.compacting.take().or(Some(Stop::Cancelled));
                }
            }
            Input::Tick => {}
            Input::Done { ticket, outcome } if turn.chore == Some(ticket) => turn.finish_chore(outcome),
            Input::Done { ticket, outcome } => root.receive(ticket, &mut Some(outcome), turn),
            Input::Planned { plan } => turn.plan = plan,
            Input::Moved { note } => {
                turn.prepared = false;
                turn.aside = note.or(turn.aside);
            }
            Input::Sealed { end, latest } => {
                turn.end_span(end);
                turn.snapshot = latest.or(turn.snapshot.take());
                return Ok(Vec::new());
            }
            Input::Spanned { before, after } => {
                turn.add_span(before, after);
                return Ok(Vec::new());
            }
            Input::Listed { turn: number, files } => {
                if number == turn.number {
                    turn.changed = Some(files);
                }
                return Ok(Vec::new());
            }
            Input::Rewound { tainted_by } => {
                if let Some(tool) = tainted_by {
                    turn.taint(tool);
                }
            }
        }
        if turn.stop.is_none() {
            self.advance();
        }
        Ok(std::mem::take(&mut self.turn.effects))
    }

    /// Whether [`step`](Self::step) would take this input.
    pub fn admits(&self, input: &Input) -> Result<(), Refusal> {
        let begun = self.turn.number > 0;
        let cancellable = begun && matches!(self.turn.stop, None | Some(Stop::Waiting));
        match input {
            Input::Prompt { .. } | Input::Compact { .. } if self.is_running() => Err(Refusal::Running),
            Input::Prompt { .. } | Input::Compact { .. } if self.turn.stop == Some(Stop::Waiting) => {
                Err(Refusal::Waiting)
            }
            Input::Decide { request, .. } if !self.waiting().contains(request) => Err(Refusal::NotWaiting),
            Input::Resume { .. } | Input::Steer { .. } | Input::Tick | Input::Done { .. } if !begun => {
                Err(Refusal::NoTurn)
            }
            Input::Compact { .. } if !begun => Err(Refusal::NoTurn),
            Input::WindDown if !self.is_running() => Err(Refusal::NoTurn),
            Input::WithdrawSteering if self.is_running() => Err(Refusal::Running),
            Input::Imported { .. } if begun => Err(Refusal::Running),
            Input::Cancel if !cancellable => Err(Refusal::NoTurn),
            _ => Ok(()),
        }
    }

    /// The input that cancels a turn whose driver is alive. An irreversible function that is cut short may have done
    /// half of its work, so it is waited for. Such a call runs alone.
    pub fn cancel_input(&self) -> Input {
        let mut must_finish = false;
        self.root.visit(&mut |thread| must_finish |= thread.must_finish());
        if must_finish { Input::WindDown } else { Input::Cancel }
    }

    /// Starts all that can start, and stops the turn once nothing is in flight.
    fn advance(&mut self) {
        let Self { root, turn } = self;
        if turn.number == 0 {
            return;
        }
        if let Some(limit) = turn.out_of_time().filter(|_| root.answer().is_none() && !turn.aborted()) {
            abandon_work(root, turn);
            turn.halt = Some(Stop::Limit(limit));
        }
        root.advance(turn);
        if root.is_busy() || turn.chore.is_some() {
            return;
        }
        if turn.span_start.is_some() {
            return turn.start_chore(Work::Snapshot);
        }
        let mut halt = turn.halt.take();
        if let Some(earlier) = turn.compacting.take() {
            if let Some(Stop::Failed { reason }) = halt {
                turn.tell(Note::Warning { reason });
            }
            halt = Some(earlier).filter(|stop| !matches!(stop, Stop::Completed { .. })).or(halt);
        }
        if halt == Some(Stop::Cancelled) {
            // The call that was waited for may have come back with a question.
            root.unpark();
        }
        let answer = root.answer().filter(|_| turn.inbox.is_empty()).map(|answer| Stop::Completed { answer });
        turn.stop = answer.or(halt).or(Some(Stop::Waiting));
    }

    /// Whether a turn is under way. In a state that was just loaded, this means that its driver died.
    pub fn is_running(&self) -> bool {
        self.turn.number > 0 && self.turn.stop.is_none()
    }

    /// Whether the turn has been cancelled, and has not stopped yet.
    pub fn is_cancelling(&self) -> bool {
        self.turn.halt == Some(Stop::Cancelled)
    }

    /// Why the last turn stopped.
    pub fn stop(&self) -> Option<&Stop> {
        self.turn.stop.as_ref()
    }

    /// When the driver must send [`Input::Tick`], on the scale of `now`.
    pub fn deadline(&self) -> Option<u64> {
        let counting = self.is_running() && !self.turn.aborted() && self.root.answer().is_none();
        self.turn.deadline().filter(|_| counting)
    }

    /// The requests of the calls that wait for a person, in call order.
    pub fn waiting(&self) -> Vec<Ref> {
        let mut requests = Vec::new();
        self.root.visit(&mut |thread| requests.extend(thread.parked()));
        requests
    }

    /// The messages that have steered the last turn, and that it has not taken up yet.
    pub fn unseen_steering(&self) -> Vec<Ref> {
        self.turn.inbox.iter().skip(steering_start(&self.root, &self.turn)).copied().collect()
    }

    /// The schema that the last turn's prompt gave for its answer.
    pub fn output_schema(&self) -> Option<Ref> {
        self.turn.output_schema
    }

    /// The session's own conversation.
    pub fn transcript(&self) -> &Transcript {
        &self.root.transcript
    }

    /// The subagents that are at work, each with the call that started it.
    pub fn children(&self) -> Vec<(CallRef, ThreadView)> {
        let mut children = Vec::new();
        self.root.visit(&mut |thread| children.extend(thread.children(&self.turn)));
        children
    }

    /// The plan of the last turn.
    pub fn plan(&self) -> &Plan {
        &self.turn.plan
    }

    /// How many turns have begun.
    pub fn turns(&self) -> u64 {
        self.turn.number
    }

    /// The latest stretch of the last turn.
    pub fn stretch(&self) -> Stretch {
        self.turn.stretch()
    }

    /// The model's replies in the last turn, subagents' included.
    pub fn steps(&self) -> u64 {
        self.turn.steps
    }

    /// What the last turn has cost.
    pub fn spent(&self) -> Spent {
        self.turn.spent
    }

    /// The untrusted tool that has answered in this session, if any has.
    pub fn tainted_by(&self) -> Option<&str> {
        self.turn.tainted_by.as_deref()
    }

    /// The snapshots before and after each stretch in which the last turn could change files.
    pub fn spans(&self) -> &[(String, String)] {
        &self.turn.spans
    }

    /// The record that lists the files which the last turn had changed when it stopped.
    pub fn changed(&self) -> Option<Ref> {
        self.turn.changed
    }

    /// Whether the last turn could change files in a stretch that has no snapshots.
    pub fn has_gap(&self) -> bool {
        self.turn.gap
    }

    /// The snapshot that began a stretch which has not ended.
    pub fn open_span(&self) -> Option<&str> {
        self.turn.span_start.as_deref()
    }

    /// The session's latest snapshot.
    pub fn snapshot(&self) -> Option<&str> {
        self.turn.snapshot.as_deref()
    }
}

/// How many messages of the inbox come before the steering: those of earlier turns, and this one's prompt.
fn steering_start(root: &Thread, turn: &Turn) -> usize {
    turn.carried + usize::from(root.task.is_none() && turn.barred.is_none())
}

fn abandon_work(root: &mut Thread, turn: &mut Turn) {
    if root.is_busy() || turn.chore.is_some() {
        turn.effects.push(Effect::Abort);
    }
    turn.chore = None;
    root.abandon(turn);
}

/// Restarts the turn, and tells the new watcher of the calls that still wait.
fn go_on(root: &Thread, turn: &mut Turn, plan: Plan) {
    turn.go_on(plan);
    root.visit(&mut |thread| thread.parked().for_each(|request| turn.tell(Note::ApprovalNeeded { request })));
}

/// Keeps a field that has its default out of what is stored.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
