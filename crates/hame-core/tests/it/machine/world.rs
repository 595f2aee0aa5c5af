//! A simulated executor that checks the machine's promises as it goes.

use std::collections::{HashMap, HashSet};

use hame_core::machine::*;
use hame_core::message::Usage;
use hame_core::{Ref, Risk};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Allow,
    Ask,
    Deny,
    Delegate,
    Untrusted,
}

pub struct World {
    pub machine: Machine,
    pub random: fastrand::Rng,
    pub now: u64,
    pub plan: Plan,
    pub in_flight: Vec<(Ticket, Work)>,
    /// How often each call has had its effect.
    pub runs: HashMap<CallRef, u32>,
    /// The results that were told, and the calls whose tool is known to have ended.
    pub told: HashSet<CallRef>,
    pub finished: HashSet<CallRef>,
    pub calls: HashMap<CallRef, (Risk, Fate)>,
    /// One in so many requests fails; 0 for none.
    pub failure_odds: u32,
    records: u64,
    links: HashMap<Ref, Vec<Piece>>,
    widths: HashMap<Ref, usize>,
    results: HashMap<Ref, CallRef>,
    requests: HashMap<Ref, CallRef>,
    approved: HashSet<CallRef>,
    tainted: bool,
}

impl World {
    pub fn new(seed: u64) -> Self {
        Self {
            machine: Machine::default(),
            random: fastrand::Rng::with_seed(seed),
            now: 0,
            plan: Plan {
                steps: 1_000,
                workspace: seed.is_multiple_of(2),
                call_spans: seed.is_multiple_of(4),
                keeps_inbox: true,
                ..Plan::default()
            },
            in_flight: Vec::new(),
            runs: HashMap::new(),
            told: HashSet::new(),
            finished: HashSet::new(),
            calls: HashMap::new(),
            failure_odds: 0,
            records: 0,
            links: HashMap::new(),
            widths: HashMap::new(),
            results: HashMap::new(),
            requests: HashMap::new(),
            approved: HashSet::new(),
            tainted: false,
        }
    }

    pub fn record(&mut self) -> Ref {
        self.records += 1;
        Ref { writer: 1, number: self.records }
    }

    pub fn text(&mut self) -> Text {
        Text { record: self.record(), tokens: 100 }
    }

    /// Says whether the machine took the input.
    pub fn feed(&mut self, input: Input) -> bool {
        let before = self.machine.clone();
        let Ok(effects) = self.machine.step(self.now, input) else {
            assert_eq!(self.machine, before, "a refused input changed the state");
            return false;
        };
        for effect in effects {
            match effect {
                Effect::Start(ticket, work) => self.start(ticket, work),
                Effect::Abort => self.in_flight.clear(),
                Effect::Tell(Note::Result { piece, .. }) => self.tell(&piece),
                Effect::Tell(_) => {}
            }
        }
        assert_eq!(self.machine.is_running(), !self.in_flight.is_empty(), "a turn runs just while work is in flight");
        true
    }

    fn start(&mut self, ticket: Ticket, work: Work) {
        if self.plan.call_spans && matches!(work, Work::Ask { .. }) {
            assert!(self.machine.open_span().is_none(), "the model was asked inside a span");
        }
        match &work {
            Work::Ask { thread, .. } | Work::Compact { thread, .. } => self.check_paired(&thread.transcript),
            Work::Call(call) => self.start_call(call),
            _ => {}
        }
        self.in_flight.push((ticket, work));
    }

    /// The effect is counted at the start, since a crash can come at any moment after it.
    fn start_call(&mut self, work: &CallWork) {
        let (risk, fate) = self.calls[&work.call];
        let running =
            || self.in_flight.iter().filter_map(|(_, work)| if let Work::Call(it) = work { Some(it) } else { None });
        assert!(running().all(|other| other.risk == Risk::Read && risk == Risk::Read), "a write ran beside a call");
        assert!(!self.finished.contains(&work.call), "a finished call started again");
        assert_eq!(work.tainted_by.is_some(), self.tainted);
        assert!(work.approval.is_none() || self.approved.remove(&work.call), "an approval that nobody gave");
        if risk != Risk::Read && self.plan.workspace {
            assert!(self.machine.open_span().is_some(), "a write began with no snapshot before it");
        }
        if matches!(fate, Fate::Allow | Fate::Untrusted) || (fate == Fate::Ask && work.approval.is_some()) {
            let runs = self.runs.entry(work.call).or_default();
            *runs += 1;
            assert!(*runs == 1 || (risk == Risk::Read && fate != Fate::Ask), "a call had its effect twice");
        }
    }

    fn call_of(&self, piece: &Piece) -> Option<CallRef> {
        match piece {
            Piece::Stored(record) => self.results.get(record).copied(),
            Piece::Closed { call, .. } => Some(*call),
            Piece::Circling(_) => None,
        }
    }

    fn tell(&mut self, piece: &Piece) {
        let call = self.call_of(piece).expect("a result belongs to a call");
        assert!(self.told.insert(call), "a call got two results");
        assert!(call.index == 0 || self.told.contains(&CallRef { index: call.index - 1, ..call }), "out of order");
        assert!(matches!(piece, Piece::Stored(_)) || !self.finished.contains(&call), "a finished result was lost");
        if let Piece::Closed { why: Closure::NeverStarted | Closure::Denied(_) | Closure::Refused(_), .. } = piece {
            assert!(!self.runs.contains_key(&call) || self.calls[&call].0 == Risk::Read, "it is said not to have run");
        }
    }

    fn flatten(&self, transcript: &Transcript) -> Vec<Piece> {
        transcript.head.iter().flat_map(|head| &self.links[head]).chain(&transcript.tail).cloned().collect()
    }

    fn check_paired(&self, transcript: &Transcript) {
        let mut due: Vec<CallRef> = Vec::new();
        for piece in self.flatten(transcript) {
            assert_eq!(self.call_of(&piece), due.pop(), "a provider would see an unpaired call or result");
            if let Piece::Stored(reply) = piece
                && let Some(&width) = self.widths.get(&reply)
            {
                due = (0..width).rev().map(|index| CallRef { reply, index }).collect();
            }
        }
        assert!(due.is_empty(), "a provider would see a call with no result");
    }

    pub fn prompt(&mut self) -> bool {
        let prompt = self.record();
        self.feed(Input::Prompt { prompt, plan: self.plan.clone() })
    }

    pub fn resume(&mut self) -> bool {
        self.feed(Input::Resume { plan: self.plan.clone() })
    }

    /// Only what was stored is left.
    pub fn crash(&mut self) {
        self.in_flight.clear();
        let loaded = serde_json::from_str(&serde_json::to_string(&self.machine).unwrap()).unwrap();
        assert_eq!(self.machine, loaded, "storing the state changed it");
        self.machine = loaded;
    }

    pub fn decide(&mut self, decision: Decision) {
        let Some(request) = self.random.choice(self.machine.waiting()) else { return };
        if decision != Decision::Deny {
            self.approved.insert(self.requests[&request]);
        }
        let (note, plan) = (self.record(), self.plan.clone());
        assert!(self.feed(Input::Decide { request, decision, note, plan: plan.clone(), grants: Vec::new() }));
        assert!(
            !self.feed(Input::Decide { request, decision, note, plan, grants: Vec::new() }),
            "one call was decided twice"
        );
    }

    /// Ends one piece of the work in flight, any one.
    pub fn finish_some(&mut self) {
        let (ticket, work) = self.in_flight.swap_remove(self.random.usize(..self.in_flight.len()));
        let outcome = self.outcome(work);
        assert!(self.feed(Input::Done { ticket, outcome }));
    }

    pub fn lose_some(&mut self) {
        let (ticket, _) = self.in_flight.swap_remove(self.random.usize(..self.in_flight.len()));
        assert!(self.feed(Input::Done { ticket, outcome: Outcome::Lost }));
        // The old worker was only paused, and its late word must change nothing.
        let before = self.machine.clone();
        let outcome = Outcome::Called { result: self.text(), digest: 0, untrusted: None };
        self.feed(Input::Done { ticket, outcome });
        assert_eq!(self.machine, before);
    }

    pub fn outcome(&mut self, work: Work) -> Outcome {
        let fails = self.failure_odds > 0 && self.random.u32(..self.failure_odds) == 0;
        match work {
            Work::Ask { .. } | Work::Compact { .. } if fails && self.random.bool() => {
                let setbacks = [
                    Setback::Passing { retry_after_millis: None },
                    Setback::Busy { retry_after_millis: Some(20_000) },
                    Setback::Overflow { context_tokens: Some(1_000) },
                    Setback::Rejected,
                    Setback::Final,
                ];
                Outcome::Unanswered(Unanswered {
                    setback: self.random.choice(setbacks).unwrap(),
                    reason: self.record(),
                    spent: Spent::default(),
                    models: self.random.usize(1..3),
                    may_be_too_large: self.random.bool(),
                })
            }
            Work::Ask { .. } | Work::Compact { .. } if fails => {
                let faults = [Fault::Passing { retry_after_millis: None }, Fault::Overflow, Fault::Lasting];
                Outcome::Failed { fault: self.random.choice(faults).unwrap(), reason: self.record() }
            }
            Work::Open { .. } => Outcome::Opened { prompt: self.text(), briefing: self.record() },
            Work::Ask { thread, .. } => self.reply(&thread),
            Work::Compact { .. } => {
                let head = self.record();
                self.links.insert(head, Vec::new());
                Outcome::Compacted { head, tokens: 100, spent: Spent::default() }
            }
            Work::Check { .. } if self.random.u8(..3) == 0 => {
                Outcome::Rejected { feedback: self.text(), misfit: false }
            }
            Work::Check { answer, .. } => Outcome::Accepted { answer },
            Work::Prepare { snapshot: false } => Outcome::Ready { snapshot: None },
            Work::Prepare { .. } | Work::Snapshot => Outcome::Ready { snapshot: Some(self.record().to_string()) },
            Work::Call(CallWork { call, approval, .. }) => match self.calls[&call].1 {
                Fate::Ask if approval.is_none() => {
                    let request = self.record();
                    self.requests.insert(request, call);
                    Outcome::NeedsApproval { request, digest: request.to_string() }
                }
                Fate::Delegate => Outcome::Delegated { agent: format!("{:?}", self.calls[&call].0), task: self.text() },
                _ => self.result(call),
            },
            Work::Conclude { call, .. } => self.result(call),
        }
    }

    fn result(&mut self, call: CallRef) -> Outcome {
        let (result, untrusted) = (self.text(), (self.calls[&call].1 == Fate::Untrusted).then(|| "inbox".into()));
        self.results.insert(result.record, call);
        self.finished.insert(call);
        self.tainted |= untrusted.is_some();
        Outcome::Called { result, digest: result.record.number, untrusted }
    }

    fn reply(&mut self, thread: &ThreadView) -> Outcome {
        let (head, reply, sent) = (self.record(), self.record(), self.flatten(&thread.transcript));
        let tokens = 100 * (sent.len() as u64 + 1);
        self.links.insert(head, sent);
        let width = if self.random.u8(..4) == 0 { 0 } else { self.random.usize(1..5) };
        self.widths.insert(reply, width);
        let only_reads = thread.agent.as_deref() == Some("Read");
        let risks =
            if only_reads { &[Risk::Read][..] } else { &[Risk::Read, Risk::Read, Risk::Write, Risk::Irreversible] };
        let fates = [Fate::Allow, Fate::Allow, Fate::Allow, Fate::Ask, Fate::Deny, Fate::Untrusted, Fate::Delegate];
        let fates = &fates[..fates.len() - usize::from(thread.agent.is_some())];
        let mut calls = Vec::new();
        for index in 0..width {
            let call = (*self.random.choice(risks).unwrap(), *self.random.choice(fates).unwrap());
            self.calls.insert(CallRef { reply, index }, call);
            calls.push(call.0);
        }
        let refusal = (self.random.u8(..12) == 0).then(|| self.text());
        let spent = Spent { usage: Usage::new(100, 10), nano_usd: 1_000, unpriced: false };
        let check = thread.agent.is_none() && self.random.bool();
        let is_incomplete = self.failure_odds > 0 && self.random.u32(..self.failure_odds) == 0;
        let incomplete = is_incomplete.then(|| Incomplete { feedback: self.text(), reason: self.record() });
        let context_tokens = None;
        let finishing = (0..calls.len()).filter(|&index| calls[index] == Risk::Irreversible).collect();
        Outcome::Replied(Replied {
            head,
            reply,
            tokens,
            spent,
            calls,
            finishing,
            refusal,
            check,
            incomplete,
            context_tokens,
        })
    }

    /// Does what comes next in a run that nothing disturbs, and says whether the turn has yet to complete.
    pub fn go_on(&mut self) -> bool {
        match self.machine.stop() {
            None => self.finish_some(),
            Some(Stop::Completed { .. }) => return false,
            Some(Stop::Waiting) => {
                let decision = self.random.choice([Decision::Once, Decision::ForSession, Decision::Deny]).unwrap();
                self.decide(decision);
            }
            Some(_) => assert!(self.resume()),
        }
        true
    }

    pub fn complete(&mut self) {
        assert!((0..100_000).any(|_| !self.go_on()), "the turn never ends");
        assert_eq!(self.told.len(), self.calls.len(), "a call has no result");
    }
}
