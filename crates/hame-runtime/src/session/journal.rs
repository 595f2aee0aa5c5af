//! Reads a session's stored events from its journal.

use std::collections::HashMap;
use std::sync::Arc;

use hame_core::Ref;
use hame_core::state::{Journal, JournalEntry, StoredEntry, Told};
use hame_store::Head;

use crate::event::Events;
use crate::executor::{event_of, result_of};
use crate::records::Records;
use crate::{Event, Result, RunResult, Status};

/// One reader's place among a session's events.
pub struct Cursor {
    session: String,
    is_priced: bool,
    records: Arc<Records>,
    /// The position of the latest event that has been read.
    pub position: u64,
    /// The first `finished` event from this position on is the reader's last.
    last_from: u64,
    /// For each record of emitted events, how many the reader has had while the work still ran.
    seen_early: HashMap<Ref, usize>,
}

/// The entries of `journal` that are `wanted`, in order. Those that are wanted must be its latest.
pub(super) async fn latest_entries(
    records: &Records,
    journal: &Journal,
    wanted: impl Fn(&JournalEntry) -> bool,
) -> Result<Vec<JournalEntry>> {
    let mut entries: Vec<_> = journal.unwritten.iter().rev().take_while(|entry| wanted(entry)).cloned().collect();
    let mut next = journal.latest.filter(|_| entries.len() == journal.unwritten.len());
    while let Some(record) = next {
        let StoredEntry { previous, entry } = records.get(record).await?;
        if !wanted(&entry) {
            break;
        }
        entries.push(entry);
        next = previous;
    }
    entries.reverse();
    Ok(entries)
}

impl Cursor {
    /// A reader of the events after a position, or else of the latest turn's, up to the end of that turn.
    pub fn new(head: &Head, records: Arc<Records>, after: Option<u64>) -> Self {
        let journal = &head.state.journal;
        Self {
            session: head.id.clone(),
            is_priced: head.header.priced,
            records,
            position: after.unwrap_or(journal.turn_seq),
            last_from: journal.seq + u64::from(head.state.is_under_way()),
            seen_early: HashMap::new(),
        }
    }

    /// Reads from `position` on, up to the next end of a turn.
    pub fn go_on_after(&mut self, position: u64) {
        self.position = position;
        self.last_from = position + 1;
    }

    /// Notes that the first `count` stored events of `record` were given before they had a position.
    pub fn saw_early(&mut self, record: Ref, count: usize) {
        self.seen_early.insert(record, count);
    }

    /// Emits what `journal` has that is new. At the reader's last event it stops, and gives that in place of emitting it.
    pub async fn read(&mut self, journal: &Journal, out: &Events) -> Result<Option<RunResult>> {
        if journal.seq <= self.position {
            return Ok(None);
        }
        let position = self.position;
        for entry in latest_entries(&self.records, journal, |entry| entry.end() > position).await? {
            let mut seq = entry.after;
            for told in entry.told {
                seq += told.count();
                if seq <= self.position || !(out.is_wanted() || matches!(told, Told::Finished(_))) {
                    continue;
                }
                for event in self.events(told, seq).await? {
                    match event {
                        Event::Finished(result) if seq >= self.last_from => {
                            self.position = seq;
                            return Ok(Some(result));
                        }
                        event if event.seq() > Some(self.position) => out.send(event).await,
                        _ => {}
                    }
                }
            }
        }
        self.position = journal.seq;
        Ok(None)
    }

    /// The events that `told` stands for, of which the last has the position `end`.
    async fn events(&mut self, told: Told, end: u64) -> Result<Vec<Event>> {
        let first = end + 1 - told.count();
        let mut seen = 0;
        let events = match told {
            Told::Note(note) => vec![event_of(&self.records, note).await?],
            Told::Emitted { record, .. } => {
                seen = self.seen_early.remove(&record).unwrap_or(0);
                let batches: Vec<Vec<Event>> = self.records.get(record).await?;
                batches.into_iter().flatten().filter(|event| !event.is_live_only()).collect()
            }
            Told::Finished(machine) => {
                vec![Event::Finished(result_of(&self.records, &machine, &self.session, self.is_priced).await?)]
            }
        };
        Ok(events.into_iter().zip(first..).skip(seen).map(|(event, seq)| event.at(seq)).collect())
    }

    /// The last event of a turn that has stored none: one whose process died, or one from version 1 of the format.
    pub async fn unstored_end(&self, head: &Head) -> Result<Option<RunResult>> {
        let state = &head.state;
        if head.status() == Status::New || (state.journal.seq > 0 && !state.is_under_way()) {
            return Ok(None);
        }
        let result = result_of(&self.records, &state.machine, &self.session, self.is_priced).await?;
        Ok(Some(RunResult { status: head.status(), ..result }))
    }
}
