//! Sessions in memory.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use hame_core::Ref;

use super::{Backend, Commit, Header, Row, State, busy, not_found, taken};
use crate::records::{Shelf, damaged, now_millis};
use crate::{Result, lock};

#[derive(Default)]
pub(super) struct Memory(Mutex<Inner>);

#[derive(Default)]
struct Inner {
    last_key: u64,
    keys: HashMap<String, u64>,
    /// Each with the keys whose records it uses: its own, and those of the sessions that it was forked from.
    rows: HashMap<u64, (Row, Vec<u64>)>,
    shelves: HashMap<u64, Shared>,
}

#[derive(Default)]
struct Shared {
    records: Vec<Arc<[u8]>>,
    users: usize,
}

impl Inner {
    fn insert(&mut self, id: &str, header: Header, state: State, mut uses: Vec<u64>) -> u64 {
        self.last_key += 1;
        let (key, now) = (self.last_key, now_millis());
        uses.push(key);
        uses.iter().for_each(|&key| self.shelves.entry(key).or_default().users += 1);
        let (next, header) = (Ref { writer: key, number: 0 }, Header { created: now, ..header });
        self.rows.insert(key, (Row { id: id.into(), next, header, state, updated: now, owned: false }, uses));
        self.keys.insert(id.into(), key);
        key
    }
}

#[async_trait]
impl Shelf for Memory {
    async fn read(&self, record: Ref) -> Result<Arc<[u8]>> {
        let inner = lock(&self.0);
        let found = inner.shelves.get(&record.writer).and_then(|shelf| shelf.records.get(record.number as usize));
        found.cloned().ok_or_else(|| damaged(record, "it is missing"))
    }
}

#[async_trait]
impl Backend for Memory {
    async fn row(&self, id: &str) -> Result<Option<Row>> {
        let inner = lock(&self.0);
        Ok(inner.keys.get(id).and_then(|key| inner.rows.get(key)).map(|(row, _)| row.clone()))
    }

    async fn rows(&self) -> Result<Vec<Row>> {
        Ok(lock(&self.0).rows.values().map(|(row, _)| row.clone()).collect())
    }

    async fn claim(&self, id: &str, create: bool) -> Result<Row> {
        let mut inner = lock(&self.0);
        let key = match inner.keys.get(id) {
            Some(&key) => key,
            None if create => inner.insert(id, Header::default(), State::default(), Vec::new()),
            None => return Err(not_found(id)),
        };
        let (row, _) = inner.rows.get_mut(&key).ok_or_else(|| not_found(id))?;
        if std::mem::replace(&mut row.owned, true) { Err(busy(id)) } else { Ok(row.clone()) }
    }

    async fn commit(&self, commit: Commit<'_>) -> Result<()> {
        let (inner, key) = (&mut *lock(&self.0), commit.next.writer);
        let (Some((row, _)), Some(shelf)) = (inner.rows.get_mut(&key), inner.shelves.get_mut(&key)) else {
            return Err(damaged(commit.next, "its session is gone"));
        };
        shelf.records.extend(commit.records.into_iter().map(|(_, bytes)| bytes));
        (row.next, row.updated) = (commit.next, now_millis());
        row.state.clone_from(commit.state);
        commit.header.into_iter().for_each(|header| row.header.clone_from(header));
        Ok(())
    }

    fn release(&self, key: u64) -> BoxFuture<'static, ()> {
        lock(&self.0).rows.entry(key).and_modify(|(row, _)| row.owned = false);
        Box::pin(async {})
    }

    async fn fork(&self, row: &Row, id: &str) -> Result<()> {
        let mut inner = lock(&self.0);
        if inner.keys.contains_key(id) {
            return Err(taken(id));
        }
        let uses = inner.rows.get(&row.next.writer).map(|(_, uses)| uses.clone()).unwrap_or_default();
        inner.insert(id, row.header.clone(), row.state.clone(), uses);
        Ok(())
    }

    async fn delete(&self, row: &Row) -> Result<()> {
        let mut inner = lock(&self.0);
        inner.keys.remove(&row.id);
        for key in inner.rows.remove(&row.next.writer).into_iter().flat_map(|(_, uses)| uses) {
            let shelf = inner.shelves.entry(key).or_default();
            shelf.users = shelf.users.saturating_sub(1);
            if shelf.users == 0 {
                inner.shelves.remove(&key);
            }
        }
        Ok(())
    }
}
