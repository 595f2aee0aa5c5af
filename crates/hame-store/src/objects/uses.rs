//! Which sessions use which areas, so that a deletion erases what no other session needs.
//!
//! An area is all that one writer put under `records/`, or one family of forks under `areas/`. Each use is two empty
//! objects, `uses/SESSION/AREA` and `users/AREA/SESSION`, which are written before anything is put in the area.

use std::collections::HashSet;

use futures_util::{StreamExt, TryStreamExt, stream};
use hame_core::Ref;
use object_store::path::Path;
use serde_json::Value;

use super::{AT_ONCE, Bucket, files_of, packs};
use crate::Result;

fn uses_of(session: u64) -> Path {
    format!("uses/{session:x}").into()
}

fn users_of(area: u64) -> Path {
    format!("users/{area:x}").into()
}

pub(super) async fn add(bucket: &Bucket, session: u64, area: u64) -> Result<()> {
    let used = uses_of(session).join(format!("{area:x}"));
    let user = users_of(area).join(format!("{session:x}"));
    tokio::try_join!(bucket.put(&used, Vec::new()), bucket.put(&user, Vec::new())).map(drop)
}

async fn areas_of(bucket: &Bucket, session: u64) -> Result<Vec<u64>> {
    let listed = bucket.list(&uses_of(session)).await?;
    Ok(listed.iter().filter_map(|path| u64::from_str_radix(path.filename()?, 16).ok()).collect())
}

pub(super) async fn share(bucket: &Bucket, origin: u64, fork: u64) -> Result<()> {
    let areas = areas_of(bucket, origin).await?;
    stream::iter(areas).map(|area| add(bucket, fork, area)).buffer_unordered(AT_ONCE).try_collect().await
}

/// Ends a session's uses, and erases the areas that have no other. If it is cut short, it can be done again.
pub(super) async fn remove(bucket: &Bucket, session: u64) -> Result<()> {
    let areas = areas_of(bucket, session).await?;
    let removing = stream::iter(areas).map(|area| remove_one(bucket, session, area));
    removing.buffer_unordered(AT_ONCE).try_collect::<()>().await?;
    bucket.delete_all(&uses_of(session)).await
}

async fn remove_one(bucket: &Bucket, session: u64, area: u64) -> Result<()> {
    bucket.delete(vec![users_of(area).join(format!("{session:x}"))]).await?;
    if bucket.list(&users_of(area)).await?.is_empty() {
        for prefix in [packs::of_writer(area), files_of(Some(area)), users_of(area)] {
            bucket.delete_all(&prefix).await?;
        }
    }
    Ok(())
}

/// Version 1 listed no uses. This finds a session's writers, by the records that `roots` name and that those name in turn.
pub(super) async fn discover(bucket: &Bucket, session: u64, roots: &[Value]) -> Result<()> {
    let mut found = Vec::new();
    for root in roots {
        writers_in(root, &mut found);
    }
    let mut seen = HashSet::new();
    while let Some(writer) = found.pop() {
        if !seen.insert(writer) {
            continue;
        }
        let paths = bucket.list(&packs::of_writer(writer)).await?;
        if !paths.is_empty() {
            add(bucket, session, writer).await?;
        }
        for path in paths {
            let pack = bucket.get(&path).await?.and_then(|bytes| packs::unpack(&bytes)).unwrap_or_default();
            for record in pack.iter() {
                writers_in(&serde_json::from_slice(&record.body).unwrap_or_default(), &mut found);
            }
        }
    }
    Ok(())
}

fn writers_in(value: &Value, found: &mut Vec<u64>) {
    match value {
        Value::String(text) => found.extend(text.parse().map(|name: Ref| name.writer)),
        Value::Array(items) => items.iter().for_each(|item| writers_in(item, found)),
        Value::Object(fields) => fields.values().for_each(|field| writers_in(field, found)),
        _ => {}
    }
}
