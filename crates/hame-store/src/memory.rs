//! Sessions in memory.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use hame_core::Ref;
use hame_core::state::State;

use crate::{Body, Claims, Command, Commit, Error, Filter, Head, Header, Record, RecordReader, Result, Store, Summary};
use crate::{lock, now_millis};

/// Sessions that last as long as this value.
#[derive(Default)]
pub struct Memory(Mutex<Inner>);

#[derive(Default)]
struct Inner {
    /// The latest key or number of a command.
    counter: u64,
    keys: HashMap<String, u64>,
    sessions: HashMap<u64, Session>,
    /// By the key of the session that wrote them.
    records: HashMap<u64, Records>,
    commands: Vec<Command>,
}

struct Session {
    head: Head,
    /// For each session that it was forked from, the first record that it does not share.
    borrows: Vec<Ref>,
}

#[derive(Default)]
struct Records {
    all: Vec<Body>,
    /// How many of them each fork shares, by its key.
    lent: HashMap<u64, u64>,
}

impl Inner {
    fn find(&mut self, id: &str) -> Option<&mut Session> {
        self.sessions.get_mut(self.keys.get(id)?)
    }

    fn remove(&mut self, id: &str) {
        let Some(session) = self.keys.remove(id).and_then(|key| self.sessions.remove(&key)) else { return };
        let key = session.head.key;
        self.commands.retain(|command| command.key != key);
        for writer in session.borrows.iter().map(|end| end.writer).chain([key]) {
            let Some(records) = self.records.get_mut(&writer) else { continue };
            records.lent.remove(&key);
            if self.sessions.contains_key(&writer) {
                continue;
            }
            match records.lent.values().max() {
                Some(&shared) => records.all.truncate(shared as usize),
                None => drop(self.records.remove(&writer)),
            }
        }
    }
}

#[async_trait]
impl RecordReader for Memory {
    async fn read(&self, name: Ref) -> Result<Record> {
        let found = lock(&self.0).records.get(&name.writer).and_then(|it| it.all.get(name.number as usize).cloned());
        let body = found.ok_or_else(|| Error::damaged_record(name, "it is missing"))?;
        Ok(Record::new(body.into_bytes()))
    }

    async fn overwrite(&self, name: Ref, record: Record) -> Result<()> {
        let mut inner = lock(&self.0);
        if let Some(old) = inner.records.get_mut(&name.writer).and_then(|it| it.all.get_mut(name.number as usize)) {
            *old = Body::Bytes(record.body);
        }
        Ok(())
    }
}

#[async_trait]
impl Store for Memory {
    async fn create(&self, id: &str, header: Header, state: State, origin: Option<&Head>) -> Result<Option<Head>> {
        let inner = &mut *lock(&self.0);
        if inner.keys.contains_key(id) {
            return Ok(None);
        }
        let mut borrows = Vec::new();
        if let Some(origin) = origin {
            let lender = inner.sessions.get(&origin.key).ok_or_else(|| Error::NotFound(origin.id.clone()))?;
            borrows.extend(lender.borrows.iter().chain([&origin.next]));
        }
        inner.counter += 1;
        let key = inner.counter;
        for end in &borrows {
            let Ref { writer, number } = *end;
            inner.records.entry(writer).or_default().lent.insert(key, number);
        }
        let next = Ref { writer: key, number: 0 };
        let head =
            Head { id: id.into(), key, version: 0, next, header, state, updated: now_millis(), is_claimed: false };
        inner.keys.insert(id.into(), key);
        inner.sessions.insert(key, Session { head: head.clone(), borrows });
        Ok(Some(head))
    }

    async fn head(&self, id: &str) -> Result<Option<Head>> {
        Ok(lock(&self.0).find(id).map(|session| session.head.clone()))
    }

    async fn commit(&self, commit: Commit<'_>) -> Result<()> {
        let inner = &mut *lock(&self.0);
        let new = commit.head;
        let stored = inner.sessions.get_mut(&new.key).map(|session| &mut session.head);
        let head = stored.filter(|head| head.version == new.version).ok_or_else(|| Error::Conflict(new.id.clone()))?;
        head.version += 1;
        head.next = new.next;
        head.state.clone_from(&new.state);
        if commit.summary_changed {
            head.header.clone_from(&new.header);
            head.updated = new.updated;
        }
        inner.records.entry(new.key).or_default().all.extend(commit.records.into_iter().map(|(_, record)| record));
        inner.commands.retain(|command| Some(command.number) != commit.taken);
        Ok(())
    }

    fn reader(self: Arc<Self>) -> Arc<dyn RecordReader> {
        self
    }

    async fn list(&self, filter: &Filter) -> Result<Vec<Summary>> {
        filter.page(lock(&self.0).sessions.values().map(|session| session.head.summary()).collect())
    }

    async fn delete(&self, ids: &[String]) -> Result<()> {
        let mut inner = lock(&self.0);
        for id in ids {
            if inner.find(id).ok_or_else(|| Error::NotFound(id.clone()))?.head.is_claimed {
                return Err(Error::Busy(id.clone()));
            }
        }
        for id in ids {
            inner.remove(id);
        }
        Ok(())
    }
}

#[async_trait]
impl Claims for Memory {
    async fn claim(&self, id: &str) -> Result<Head> {
        let mut inner = lock(&self.0);
        let head = &mut inner.find(id).ok_or_else(|| Error::NotFound(id.into()))?.head;
        if head.is_claimed {
            return Err(Error::Busy(id.into()));
        }
        head.is_claimed = true;
        head.version += 1;
        let head = head.clone();
        inner.commands.retain(|command| command.key != head.key);
        Ok(head)
    }

    fn release(&self, key: u64) -> BoxFuture<'static, ()> {
        if let Some(session) = lock(&self.0).sessions.get_mut(&key) {
            session.head.is_claimed = false;
        }
        Box::pin(async {})
    }

    async fn send(&self, key: u64, body: String) -> Result<u64> {
        let mut inner = lock(&self.0);
        inner.counter += 1;
        let number = inner.counter;
        inner.commands.push(Command { number, key, body });
        Ok(number)
    }

    async fn commands(&self) -> Result<Vec<Command>> {
        let inner = lock(&self.0);
        let is_claimed = |command: &&Command| inner.sessions.get(&command.key).is_some_and(|it| it.head.is_claimed);
        Ok(inner.commands.iter().filter(is_claimed).cloned().collect())
    }

    async fn is_pending(&self, number: u64) -> Result<bool> {
        Ok(lock(&self.0).commands.iter().any(|command| command.number == number))
    }

    async fn withdraw(&self, number: u64) -> Result<bool> {
        Ok(lock(&self.0).commands.extract_if(.., |command| command.number == number).count() > 0)
    }
}
