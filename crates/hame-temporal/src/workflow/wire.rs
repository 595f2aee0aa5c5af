//! What passes between the workflow, its activities and its clients.
//!
//! All of it is in Temporal's history, so it holds only references. Variants and defaulted fields may be added.

use std::collections::BTreeMap;

use hame_core::Ref;
use hame_core::machine::{Input, Machine, Outcome, Plan, Refusal, Text, Ticket, Work};
use hame_core::state::{Journal, State, Written};
use serde::{Deserialize, Serialize};

/// An input from a client. One with an `id` that has been seen before does nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    pub id: u64,
    pub input: Input,
}

/// How a refusal is named in the failure of an update, which is all that a validator can give back.
const REFUSALS: [(Refusal, &str); 4] = [
    (Refusal::Running, "hame.refused.running"),
    (Refusal::Waiting, "hame.refused.waiting"),
    (Refusal::NotWaiting, "hame.refused.not_waiting"),
    (Refusal::NoTurn, "hame.refused.no_turn"),
];

pub fn code_of(refusal: Refusal) -> &'static str {
    REFUSALS.iter().find(|(each, _)| *each == refusal).map_or("hame.refused", |(_, code)| code)
}

pub fn refusal_in(failure: &str) -> Option<Refusal> {
    REFUSALS.iter().find(|(_, code)| failure.contains(code)).map(|(refusal, _)| *refusal)
}

/// An input that the machine has taken, in a history of version 1.
#[derive(Clone, Debug, Deserialize)]
pub struct News {
    pub now: u64,
    pub input: Input,
    #[serde(default)]
    pub order: Option<u64>,
}

/// The input of every activity.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub task: Task,
    /// The snapshot that agrees with the transcript.
    pub files: Option<String>,
    /// The worker stores its unwritten entries, and clients step a machine of their own along them.
    pub journal: Option<Journal>,
    /// When a lease begins or ends, for the session's head.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine: Option<Box<Machine>>,
    /// What version 1 had in place of the journal: the inputs since the last job.
    #[serde(default, skip_serializing)]
    pub news: Vec<News>,
}

impl Job {
    /// The session's whole state, if the job has it.
    pub fn state(&self) -> Option<State> {
        let (machine, journal) = (*self.machine.clone()?, self.journal.clone()?);
        Some(State { machine, journal, files: self.files.clone(), ..State::default() })
    }
}

/// What an activity has stored beside its work.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Saved {
    /// The events that it emitted, in batches.
    #[serde(rename = "said", skip_serializing_if = "Option::is_none")]
    pub emitted: Option<Ref>,
    /// How many of them are not live only.
    pub count: u64,
    /// The job's journal.
    pub written: Option<Written>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    /// Restore the workspace on any worker. `losses` counts the workers that were lost since work last succeeded.
    Acquire { session: String, generation: Option<u64>, moved: Option<Move>, losses: u32 },
    /// Do the machine's work under this lease.
    Perform { lease: u64, ticket: Ticket, work: Box<Work> },
    /// End the lease, with a last snapshot.
    Release { lease: u64 },
}

/// Why a turn has to go on elsewhere.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Move {
    Drained,
    Lost,
}

/// The result of every activity.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    /// `queue` reaches that worker alone, and `lease` is also the writer of its records.
    Leased { queue: String, lease: u64, plan: Plan, note: Option<Text>, harness: BTreeMap<String, u64> },
    /// No worker could go on with the turn.
    Hopeless { reason: Ref },
    /// `files` is a snapshot, after its place among those of the lease.
    Done {
        outcome: Outcome,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        files: Option<(u64, String)>,
        #[serde(flatten)]
        saved: Saved,
    },
    /// The work has not started, since the worker is draining.
    Declined,
    /// The work has not started, since the worker no longer has the lease.
    Expired,
    Released {
        files: Option<String>,
        /// A turn's number, and the record that lists the files which it has changed.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        changed: Option<(u64, Ref)>,
        #[serde(flatten)]
        saved: Saved,
    },
}
