//! Where sessions are kept: one trait, and a kind for memory, SQLite, Postgres and object storage.
//!
//! Internal to hame. Depend on the `hame` crate instead; this one changes without notice.
//!
//! A session is a [`Head`], which is replaced, and the immutable [`Record`]s that it names. `tests/it/suite.rs` is the
//! behaviour that every kind must have.

mod error;
mod head;
mod memory;
#[cfg(feature = "objects")]
pub mod objects;
#[cfg(feature = "postgres")]
mod postgres;
mod record;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use hame_core::state::State;
use hame_core::{Ref, lock};

pub use error::{Error, Result};
pub use head::{Filter, Head, Header, Summary};
pub use memory::Memory;
#[cfg(feature = "postgres")]
pub use postgres::Postgres;
pub use record::{Body, Record, RecordReader, ToJson};
#[cfg(feature = "sqlite")]
pub use sqlite::Sqlite;

/// Keeps sessions.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Makes a session, unless the id is taken. With an `origin` it is a fork, which shares that one's records so far.
    async fn create(&self, id: &str, header: Header, state: State, origin: Option<&Head>) -> Result<Option<Head>>;

    async fn head(&self, id: &str) -> Result<Option<Head>>;

    /// Appends records and replaces the head, or else does neither: [`Error::Conflict`] says that the stored head no
    /// longer has the version of this one. The new head's version is one higher.
    async fn commit(&self, commit: Commit<'_>) -> Result<()>;

    /// The records of each commit must begin at a multiple of this.
    fn alignment(&self) -> u64 {
        1
    }

    /// A reader for one session's records. It may keep what it has read for as long as it lives.
    fn reader(self: Arc<Self>) -> Arc<dyn RecordReader>;

    /// One page of sessions, the latest first. A damaged one is listed too.
    async fn list(&self, filter: &Filter) -> Result<Vec<Summary>>;

    /// Erases these sessions, damaged or not, and the records that no other shares. If one of them does not exist or
    /// is claimed, it erases none.
    async fn delete(&self, ids: &[String]) -> Result<()>;
}

/// A store that itself decides which process works on a session. Durable sessions leave that to Temporal.
#[async_trait]
pub trait Claims: Store {
    /// Makes the caller the session's one writer, until it releases the claim or dies. This raises the head's version,
    /// so that whoever held it before can commit nothing more, and drops the commands that were meant for them.
    async fn claim(&self, id: &str) -> Result<Head>;

    /// Gives a claim up at once for this process. Other processes see it when the future ends, which need not be awaited.
    fn release(&self, key: u64) -> BoxFuture<'static, ()>;

    /// Leaves a command for whoever has claimed the session, and gives its number. Numbers rise.
    async fn send(&self, key: u64, command: String) -> Result<u64>;

    /// The commands for the sessions that were claimed through this value, in order. Each stays until a commit takes it.
    async fn commands(&self) -> Result<Vec<Command>>;

    /// Whether a command is still there.
    async fn is_pending(&self, command: u64) -> Result<bool>;

    /// Removes a command, and says whether it was still there.
    async fn withdraw(&self, command: u64) -> Result<bool>;
}

/// All that one input adds.
pub struct Commit<'a> {
    /// The new head, with the version of the one that it replaces.
    pub head: &'a Head,
    /// In order, from the stored head's `next` up to this one's.
    pub records: Vec<(Ref, Body)>,
    /// Whether anything of its [`Summary`] has changed. If not, the state alone needs writing.
    pub summary_changed: bool,
    /// The command that it carries out.
    pub taken: Option<u64>,
    /// It must outlast a power cut, not only the process.
    pub flush: bool,
}

/// Something that another process asks of a running turn.
#[derive(Clone, Debug, PartialEq)]
pub struct Command {
    pub number: u64,
    /// The session's key.
    pub key: u64,
    pub body: String,
}

/// Whether a store's place is a Postgres database. Such a place may hold a password, so it must not be shown.
pub fn is_postgres_url(place: &str) -> bool {
    let scheme = place.trim_start().split_once(":/").map_or("", |(scheme, _)| scheme);
    // Settings as `psql` takes them are refused later, and must not become a folder's name.
    let first_key = place.split_once('=').map_or("", |(key, _)| key.trim());
    matches!(scheme.split('+').next(), Some("postgres" | "postgresql"))
        || matches!(first_key, "host" | "hostaddr" | "port" | "dbname" | "user" | "password" | "sslmode")
}

/// The time in milliseconds since 1970.
pub fn now_millis() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}

/// A number that no one else has, from keys that the system's randomness seeded. The process id parts the children of
/// a fork.
pub fn unique() -> u64 {
    RandomState::new().hash_one(std::process::id())
}
