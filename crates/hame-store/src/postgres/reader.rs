//! Reads records with their neighbours, so that loading a session is not a round trip for each message.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use hame_core::Ref;
use tokio_postgres::types::Type;

use super::Postgres;
use super::pool::Parameters;
use crate::{Error, Record, RecordReader, Result, lock};

/// The records whose numbers give the same quotient by this are read together.
const BLOCK: u64 = 128;
/// A larger record is read only when it is asked for.
const NEIGHBOUR_BYTES: i32 = 16 << 10;
const KEPT_BYTES: usize = 4 << 20;

pub(super) struct Reader {
    store: Arc<Postgres>,
    kept: Mutex<Kept>,
}

#[derive(Default)]
struct Kept {
    records: BTreeMap<Ref, Record>,
    bytes: usize,
}

impl Reader {
    pub fn new(store: Arc<Postgres>) -> Self {
        Self { store, kept: Mutex::default() }
    }
}

#[async_trait]
impl RecordReader for Reader {
    async fn read(&self, name: Ref) -> Result<Record> {
        let first = Ref { number: name.number - name.number % BLOCK, ..name };
        let last = Ref { number: first.number + (BLOCK - 1), ..name };
        let known: Vec<i64> = {
            let kept = lock(&self.kept);
            if let Some(record) = kept.records.get(&name) {
                return Ok(record.clone());
            }
            kept.records.range(first..=last).map(|(known, _)| known.number as i64).collect()
        };
        let select = "SELECT number, sum, body FROM hame_records
            WHERE writer = $1 AND number BETWEEN $2 AND $3 AND number <> ALL ($4)
                AND (number = $5 OR octet_length(body) <= $6)";
        let parameters: &Parameters<'_> = &[
            (&(name.writer as i64), Type::INT8),
            (&(first.number as i64), Type::INT8),
            (&(last.number as i64), Type::INT8),
            (&known, Type::INT8_ARRAY),
            (&(name.number as i64), Type::INT8),
            (&NEIGHBOUR_BYTES, Type::INT4),
        ];
        let rows = self.store.pool.query(select, parameters).await?;

        let mut kept = lock(&self.kept);
        if kept.bytes > KEPT_BYTES {
            *kept = Kept::default();
        }
        let mut wanted = None;
        for row in &rows {
            let number = self.store.number(row, "number")?;
            let sum = self.store.column::<Option<i32>>(row, "sum")?.map(|sum| sum as u32);
            let record = Record { sum, body: self.store.column::<&[u8]>(row, "body")?.into() };
            if number == name.number {
                wanted = Some(record.clone());
            }
            if record.body.len() <= NEIGHBOUR_BYTES as usize {
                kept.bytes += record.body.len();
                kept.records.insert(Ref { number, ..name }, record);
            }
        }
        wanted.ok_or_else(|| Error::damaged_record(name, "it is missing"))
    }

    async fn overwrite(&self, name: Ref, record: Record) -> Result<()> {
        let parameters: &Parameters<'_> = &[
            (&(name.writer as i64), Type::INT8),
            (&(name.number as i64), Type::INT8),
            (&(record.checksum() as i32), Type::INT4),
            (&&*record.body, Type::BYTEA),
        ];
        let update = "UPDATE hame_records SET sum = $3, body = $4 WHERE writer = $1 AND number = $2";
        self.store.pool.query(update, parameters).await?;
        lock(&self.kept).records.remove(&name);
        Ok(())
    }
}
