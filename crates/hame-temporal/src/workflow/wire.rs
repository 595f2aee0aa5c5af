//! What passes between the workflow, its activities and its clients.
//!
//! All of it is in Temporal's history, so it holds only references. Variants and defaulted fields may be added.

use std::collections::BTreeMap;

use hame_core::Ref;
use hame_core::machine::{Input, Machine, Outcome, Plan, Text, Ticket, Work};
use serde::{Deserialize, Serialize};

/// An input from a client. One with an `id` that has been seen before does nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    pub id: u64,
    pub input: Input,
}

/// An input that the machine has taken.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub now: u64,
    pub input: Input,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub order: Option<u64>,
}

/// The input of every activity.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub task: Task,
    /// The snapshot that agrees with the transcript.
    pub files: Option<String>,
    /// The inputs since the last job. They are for clients, which step a machine of their own along the history.
    pub news: Vec<Entry>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    /// Restore the workspace on any worker. `losses` counts the workers that were lost since work last succeeded.
    Acquire { session: String, moved: Option<Move>, losses: u32 },
    /// Do the machine's work under this lease.
    Perform { lease: u64, ticket: Ticket, work: Box<Work> },
    /// End the lease, with a last snapshot. If the turn has stopped, its state is there for its span.
    Release { lease: u64, stopped: Option<Box<Machine>> },
}

/// Why a turn has to go on elsewhere.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Move {
    Drained,
    Lost,
}

/// The result of every activity. `said` names the events that it gave, in batches.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    /// `queue` reaches that worker alone, and `lease` is also the writer of its records.
    Leased {
        queue: String,
        lease: u64,
        plan: Plan,
        note: Option<Text>,
        harness: BTreeMap<String, u64>,
    },
    /// No worker could go on with the turn.
    Hopeless {
        reason: Ref,
    },
    /// `files` is a snapshot, after its place among those of the lease.
    Done {
        outcome: Outcome,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        files: Option<(u64, String)>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        said: Option<Ref>,
    },
    /// The work has not started, since the worker is draining.
    Declined,
    /// The work has not started, since the worker no longer has the lease.
    Expired,
    Released {
        files: Option<String>,
        said: Option<Ref>,
    },
}
