//! The immutable records of sessions.

use std::sync::Arc;

use async_trait::async_trait;
use hame_core::Ref;

use crate::{Error, Result};

/// Bytes with their checksum. A store keeps both, and checks neither.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub(crate) body: Arc<[u8]>,
    /// Version 1 of the durable store kept none.
    pub(crate) sum: Option<u32>,
}

impl Record {
    pub fn new(body: Arc<[u8]>) -> Self {
        Self { sum: Some(checksum(&body)), body }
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
