//! A session's state: its machine, and the journal of what the machine took in and told.
//!
//! All of it is stored, in a store and in Temporal's history, so it holds only references. Only add defaulted fields.

use serde::{Deserialize, Serialize};

use crate::Ref;
use crate::machine::{Effect, Input, Machine, Note, Refusal};

/// How many prompts are known again by their orders.
const PROMPTS_REMEMBERED: usize = 16;

/// What is saved with each input.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    pub machine: Machine,
    #[serde(flatten)]
    pub journal: Journal,
    /// If the run dies, what changes in the workspace after this time is not its doing. In milliseconds since 1970.
    pub alive_until: u64,
    /// For a session whose files move between machines: the snapshot that agrees with the transcript.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<String>,
    /// For such a session: the snapshot of its folder when that was last uploaded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uploaded: Option<String>,
    /// Whether the program has written into `files`, so that a first turn must not start from the folder alone.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_written_files: bool,
    /// What a rewind left behind, until the session goes on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rewound: Option<Rewound>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub going_back: Option<GoingBack>,
}

/// What it takes to undo a rewind.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rewound {
    /// The [`State`] from just before it.
    pub later: Ref,
    /// The snapshots between which it changed a local workspace.
    pub span: Option<(String, String)>,
    /// The session's title, which goes with its first turn.
    pub title: Ref,
}

/// How far a rewind, or the undoing of one, had come when its process died.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GoingBack {
    /// It may have changed some files. `start` is a snapshot from before that.
    Begun { direction: Direction, start: String },
    /// It is done, and its caller may not have heard.
    Unreported { direction: Direction, report: Ref },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    Rewind,
    Undo,
}

/// A chain of stored entries, followed by those that are not stored yet.
///
/// A local session stores each entry at once. A workflow can store nothing, so it hands its entries to a worker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Journal {
    /// The latest [`StoredEntry`].
    #[serde(rename = "journal")]
    pub latest: Option<Ref>,
    /// The [`State`] from just before the last turn, to which a rewind goes back.
    pub before_turn: Option<Ref>,
    /// How many entries there have been. Like `seq`, it goes on rising after a rewind.
    pub length: u64,
    /// The position of the latest event.
    pub seq: u64,
    /// The position after which the latest turn's events begin.
    pub turn_seq: u64,
    /// The orders of the latest prompts that had one. A rewind forgets none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub prompts: Vec<u64>,
    /// Whether a `finished` event is still to come.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_open: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unwritten: Vec<JournalEntry>,
    /// What takes the place of `before_turn` once it is stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unwritten_before_turn: Option<Box<State>>,
}

/// One input of the machine with the events that it gave, or events alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JournalEntry {
    /// Its place in the journal, from 1.
    pub number: u64,
    pub now: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<Input>,
    /// The id by which a client knows the input as its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order: Option<u64>,
    /// The position after which its events begin.
    pub after: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub told: Vec<Told>,
}

/// An entry as a record, linked to the one before.
#[derive(Serialize, Deserialize)]
pub struct StoredEntry {
    pub previous: Option<Ref>,
    #[serde(flatten)]
    pub entry: JournalEntry,
}

/// A record that a journal has yet to store.
#[derive(Serialize)]
#[serde(untagged)]
#[allow(clippy::large_enum_variant, reason = "nearly all are entries")]
pub enum JournalRecord {
    Entry(StoredEntry),
    BeforeTurn(Box<State>),
}

/// Stored events, by reference.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Told {
    Note(Note),
    /// What work emitted: `record` holds batches of events, of which `count` are not live only.
    Emitted {
        record: Ref,
        count: u64,
    },
    /// The turn stopped in this state.
    Finished(Box<Machine>),
}

/// Where a journal's first `length` entries were stored.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Written {
    pub length: u64,
    pub latest: Option<Ref>,
    pub before_turn: Option<Ref>,
}

impl Told {
    /// How many events it stands for.
    pub fn count(&self) -> u64 {
        match self {
            Self::Emitted { count, .. } => *count,
            Self::Note(_) | Self::Finished(_) => 1,
        }
    }
}

impl JournalEntry {
    /// The position of its last event.
    pub fn end(&self) -> u64 {
        self.told.iter().fold(self.after, |seq, told| seq.saturating_add(told.count()))
    }
}

impl State {
    /// Steps the machine and enters that in the journal. What it tells is in the entry, and not among the effects.
    pub fn step(&mut self, now: u64, input: Input, order: Option<u64>) -> Result<Vec<Effect>, Refusal> {
        self.machine.admits(&input)?;
        if matches!(input, Input::Prompt { .. }) {
            self.forget_rewinds();
            self.journal.unwritten_before_turn = Some(Box::new(self.clone()));
            self.journal.turn_seq = self.journal.seq;
            let prompts = &mut self.journal.prompts;
            prompts.extend(order);
            prompts.drain(..prompts.len().saturating_sub(PROMPTS_REMEMBERED));
        }
        let stop_before = self.machine.stop().cloned();
        let mut effects = self.machine.step(now, input.clone())?;
        let mut told = Vec::new();
        for effect in effects.extract_if(.., |effect| matches!(effect, Effect::Tell(_))) {
            if let Effect::Tell(note) = effect {
                told.push(Told::Note(note));
            }
        }
        let has_moved = self.machine.is_running() || !told.is_empty() || self.machine.stop() != stop_before.as_ref();
        self.journal.is_open |= has_moved;
        if has_moved && !matches!(input, Input::Sealed { .. }) {
            self.forget_rewinds();
        }
        self.journal.push(JournalEntry { now, input: Some(input), order, told, ..JournalEntry::default() });
        Ok(effects)
    }

    /// Enters `count` events that work emitted.
    pub fn emitted(&mut self, now: u64, record: Ref, count: u64) {
        self.journal.push(JournalEntry { now, told: vec![Told::Emitted { record, count }], ..JournalEntry::default() });
    }

    /// Enters the `finished` event, if the turn has stopped and has none yet. Says whether it did.
    pub fn finish(&mut self, now: u64) -> bool {
        if !self.journal.is_open || self.machine.is_running() {
            return false;
        }
        self.journal.is_open = false;
        let told = vec![Told::Finished(Box::new(self.machine.clone()))];
        self.journal.push(JournalEntry { now, told, ..JournalEntry::default() });
        true
    }

    /// Whether a reader of events has more to wait for.
    pub fn is_under_way(&self) -> bool {
        self.journal.is_open || self.machine.is_running()
    }

    /// Goes back to `earlier`.
    pub fn go_back(&mut self, earlier: Self, now: u64) -> Result<(), Refusal> {
        // Untrusted text may have left its mark on files that stay, so the session is still treated as having read it.
        let tainted_by = self.machine.tainted_by().map(str::to_owned);
        self.replace_with(earlier);
        self.step(now, Input::Rewound { tainted_by }, None).map(drop)
    }

    /// Becomes another state of the same session. Positions go on rising, so that none is given to two events.
    pub fn replace_with(&mut self, other: Self) {
        let Journal { length, seq, prompts, .. } = std::mem::replace(self, other).journal;
        self.journal.prompts = prompts;
        self.journal.length = length;
        self.journal.seq = seq;
    }

    /// For a session that has gone on, or is a fork: no earlier rewind can be undone or finished in it.
    pub fn forget_rewinds(&mut self) {
        self.rewound = None;
        self.going_back = None;
    }
}

impl Journal {
    fn push(&mut self, mut entry: JournalEntry) {
        self.length += 1;
        entry.number = self.length;
        entry.after = self.seq;
        self.seq = entry.end();
        self.unwritten.push(entry);
    }

    /// Hands what is unwritten to `put`, which stores a record and gives its name.
    pub fn write(&self, mut put: impl FnMut(JournalRecord) -> Ref) -> Written {
        let mut latest = self.latest;
        for entry in &self.unwritten {
            latest = Some(put(JournalRecord::Entry(StoredEntry { previous: latest, entry: entry.clone() })));
        }
        let before_turn = self.unwritten_before_turn.clone().map(|state| put(JournalRecord::BeforeTurn(state)));
        Written { length: self.length, latest, before_turn: before_turn.or(self.before_turn) }
    }

    /// Lets go of what has been stored. Work that ran side by side may report in any order.
    pub fn mark_written(&mut self, written: Written) {
        let count = self.unwritten.iter().take_while(|entry| entry.number <= written.length).count();
        if count == 0 {
            return;
        }
        self.unwritten.drain(..count);
        self.latest = written.latest;
        self.before_turn = written.before_turn;
        self.unwritten_before_turn.take_if(|state| state.journal.length < written.length);
    }
}
