//! The immutable records of sessions.

use std::sync::Arc;

use async_trait::async_trait;
use hame_core::Ref;
use serde::Serialize;

use crate::{Error, Result};

/// A record on its way into a store.
#[derive(Clone)]
pub enum Body {
    Bytes(Arc<[u8]>),
    /// What will be JSON once its bytes are needed. In memory they seldom are, since a turn keeps what it has made.
    Value(Arc<dyn ToJson>),
}

/// A value that can be stored.
pub trait ToJson: Send + Sync {
    fn to_json(&self) -> Vec<u8>;
}

impl<T: Serialize + Send + Sync> ToJson for T {
    fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("records have only string keys")
    }
}

impl Body {
    pub fn into_bytes(self) -> Arc<[u8]> {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Value(value) => value.to_json().into(),
        }
    }
}

#[cfg(any(feature = "objects", feature = "postgres", feature = "sqlite"))]
pub(crate) fn encoded(bodies: Vec<(Ref, Body)>) -> Vec<(Ref, Record)> {
    bodies.into_iter().map(|(name, body)| (name, Record::new(body.into_bytes()))).collect()
}

/// Bytes with their checksum. A store keeps both, and checks neither.
#[derive(Clone, Debug)]
pub struct Record {
    pub(crate) body: Arc<[u8]>,
    /// What was read back with the bytes. Version 1 of the durable store kept none, and memory needs none.
    pub(crate) sum: Option<u32>,
}

impl Record {
    pub fn new(body: Arc<[u8]>) -> Self {
        Self { body, sum: None }
    }

    /// The checksum to write. One that was read is written again as it was, so that damage stays visible.
    pub fn checksum(&self) -> u32 {
        self.sum.unwrap_or_else(|| checksum(&self.body))
    }

    /// Its bytes, unless they are not what was written.
    pub fn verified(self, name: Ref) -> Result<Arc<[u8]>> {
        if self.sum.is_some_and(|sum| sum != checksum(&self.body)) {
            return Err(Error::damaged_record(name, "it is not what was written"));
        }
        Ok(self.body)
    }
}

/// Reads stored records.
#[async_trait]
pub trait RecordReader: Send + Sync + 'static {
    /// A record that is missing is an error.
    async fn read(&self, name: Ref) -> Result<Record>;

    /// Erases a stored record's bytes, and puts others in their place. This is the one exception to records being
    /// immutable, for text that must not be kept. Another reader may go on giving what it had read.
    async fn overwrite(&self, name: Ref, record: Record) -> Result<()>;
}

impl Error {
    pub fn damaged_record(name: Ref, why: impl std::fmt::Display) -> Self {
        Self::Damaged(format!("the store is damaged at record {name} ({why}); restore it from a backup"))
    }
}

fn checksum(body: &[u8]) -> u32 {
    blake3::hash(body).as_bytes().first_chunk().copied().map_or(0, u32::from_le_bytes)
}
