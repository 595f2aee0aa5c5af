//! Reads the table of sessions: one row, or a page.

use hame_core::{Ref, Status};
use rusqlite::types::Value;
use rusqlite::{Connection, OptionalExtension, params_from_iter};

use super::holder::Holder;
use crate::head::status_if;
use crate::{Error, Filter, Header, Result, Summary};

/// A record's row id is its session's key, then this many bits for its number.
pub(super) const NUMBER_BITS: u32 = 32;

pub(super) fn record_id(name: Ref) -> i64 {
    (name.writer << NUMBER_BITS | name.number) as i64
}

/// A session as it is stored. Its JSON is not read yet, so it may be damaged.
pub(super) struct Row {
    pub id: String,
    pub key: u64,
    pub version: u64,
    pub next: u64,
    pub updated: u64,
    pub holder: Option<String>,
    pub header: Vec<u8>,
    pub state: Vec<u8>,
}

impl Row {
    pub fn find(connection: &Connection, id: &str) -> rusqlite::Result<Option<Self>> {
        let select = "SELECT key, version, next, updated, holder, header, state FROM sessions WHERE id = ?";
        let read = |row: &rusqlite::Row<'_>| {
            Ok(Self {
                id: id.into(),
                key: number(row, 0)?,
                version: number(row, 1)?,
                next: number(row, 2)?,
                updated: number(row, 3)?,
                holder: row.get(4)?,
                header: bytes(row, 5)?.into(),
                state: bytes(row, 6)?.into(),
            })
        };
        connection.prepare_cached(select)?.query_row([id], read).optional()
    }

    pub fn is_claimed(&self, holder: &Holder) -> bool {
        self.holder.as_ref().is_some_and(|name| holder.stands(name, self.key))
    }
}

/// The query narrows by what has an index, and is read only as far as the page goes.
pub(super) fn list(
    connection: &Connection,
    filter: &Filter,
    holder: &Holder,
) -> rusqlite::Result<Result<Vec<Summary>>> {
    let mut select = "SELECT id, key, status, turns, updated, holder, owner, header FROM sessions WHERE 1".to_owned();
    let mut values: Vec<Value> = Vec::new();
    if let Some(status) = filter.status {
        select += " AND status = ?";
        values.push(if status == Status::Interrupted { Status::Running } else { status }.name().to_owned().into());
    }
    if let Some(owner) = &filter.owner {
        select += " AND owner = ?";
        values.push(owner.clone().into());
    }
    if let Some(prefix) = &filter.prefix {
        select += " AND id BETWEEN ? AND ?";
        values.extend([prefix.clone().into(), format!("{prefix}{}", char::MAX).into()]);
    }
    if let Some(after) = &filter.after {
        let place = "SELECT updated, key FROM sessions WHERE id = ?1 AND (?2 IS NULL OR owner = ?2)";
        let found = connection.query_row(place, (after, &filter.owner), |row| Ok([row.get(0)?, row.get(1)?]));
        let Some(place): Option<[Value; 2]> = found.optional()? else { return Ok(Err(Error::NotFound(after.clone()))) };
        select += " AND (updated, key) < (?, ?)";
        values.extend(place);
    }
    select += " ORDER BY updated DESC, key DESC";

    let mut statement = connection.prepare_cached(&select)?;
    let mut rows = statement.query(params_from_iter(values))?;
    let mut page = Vec::new();
    while filter.limit.is_none_or(|limit| page.len() < limit)
        && let Some(row) = rows.next()?
    {
        let summary = summary(row, holder)?;
        if filter.admits(&summary) {
            page.push(summary);
        }
    }
    Ok(Ok(page))
}

fn summary(row: &rusqlite::Row<'_>, holder: &Holder) -> rusqlite::Result<Summary> {
    let key = number(row, 1)?;
    let status = serde_json::from_value(String::from_utf8_lossy(bytes(row, 2)?).into()).unwrap_or(Status::Failed);
    let is_claimed = row.get::<_, Option<String>>(5)?.is_some_and(|name| holder.stands(&name, key));
    let owner = row.get(6)?;
    Ok(Summary {
        id: row.get(0)?,
        key,
        status: status_if(status, is_claimed),
        turns: number(row, 3)?,
        updated: number(row, 4)?,
        header: serde_json::from_slice(bytes(row, 7)?).unwrap_or_else(|_| Header::damaged(owner)),
    })
}

fn number(row: &rusqlite::Row<'_>, column: usize) -> rusqlite::Result<u64> {
    Ok(row.get::<_, i64>(column)? as u64)
}

/// A damaged value need not be text.
fn bytes<'a>(row: &'a rusqlite::Row<'_>, column: usize) -> rusqlite::Result<&'a [u8]> {
    Ok(row.get_ref(column)?.as_bytes().unwrap_or_default())
}
