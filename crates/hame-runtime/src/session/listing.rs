//! What a list of sessions is asked for, and what it says of each.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use hame_core::display::moment;
use hame_store::{Filter, Summary};
use serde_json::{Map, Value, json};

use crate::Status;

/// What is known of a session without reading its messages.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SessionInfo {
    /// The id by which it is opened.
    pub id: String,
    /// Where it stands.
    pub status: Status,
    /// The start of its first prompt.
    pub title: String,
    /// How many turns have begun.
    pub turns: u64,
    /// When it was made.
    pub created: SystemTime,
    /// When a turn last began, went on or stopped, or the session was otherwise changed.
    pub updated: SystemTime,
    /// Its stored context, which the model never sees.
    pub context: Value,
    /// The folder in which it works, or from which a durable session started.
    pub workspace: Option<PathBuf>,
    /// Whose it is.
    pub owner: Option<String>,
    /// What the front end that opened it has stored for its own use, or `null`.
    pub origin: Value,
}

impl SessionInfo {
    /// What every listing in JSON says of it. Each has its own key for the id.
    #[doc(hidden)]
    pub fn to_json(&self, id_key: &str) -> Map<String, Value> {
        let fields = [
            (id_key, json!(self.id)),
            ("status", json!(self.status)),
            ("title", json!(self.title)),
            ("turns", json!(self.turns)),
            ("created", json!(moment(self.created))),
            ("updated", json!(moment(self.updated))),
        ];
        fields.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
    }
}

impl From<Summary> for SessionInfo {
    fn from(Summary { id, status, turns, updated, header, .. }: Summary) -> Self {
        let time = |millis| SystemTime::UNIX_EPOCH + Duration::from_millis(millis);
        Self {
            id,
            status,
            title: header.title,
            turns,
            created: time(header.created),
            updated: time(updated),
            context: header.context,
            workspace: header.workspace.map(PathBuf::from),
            owner: header.owner,
            origin: header.origin,
        }
    }
}

/// Which sessions to list. A [`Status`], or `None` for all, converts into one.
///
/// ```
/// # use hame_runtime::{SessionFilter, Status};
/// let first_page = SessionFilter::new().owner("customer-7").status(Status::Waiting).limit(50);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SessionFilter(pub(super) Filter);

impl SessionFilter {
    /// Every session.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only those that have this status.
    pub fn status(mut self, status: Status) -> Self {
        self.0.status = Some(status);
        self
    }

    /// Only those of this owner.
    pub fn owner(mut self, owner: impl Into<String>) -> Self {
        self.0.owner = Some(owner.into());
        self
    }

    /// Of durable sessions, only those of the agent that has this name.
    pub fn agent(mut self, name: impl Into<String>) -> Self {
        self.0.agent = Some(name.into());
        self
    }

    /// At most this many.
    pub fn limit(mut self, count: usize) -> Self {
        self.0.limit = Some(count);
        self
    }

    /// Only those that come after the session `id`, which was the last of the page before.
    pub fn after(mut self, id: impl Into<String>) -> Self {
        self.0.after = Some(id.into());
        self
    }
}

impl From<Status> for SessionFilter {
    fn from(status: Status) -> Self {
        Self::new().status(status)
    }
}

impl From<Option<Status>> for SessionFilter {
    fn from(status: Option<Status>) -> Self {
        Self(Filter { status, ..Filter::default() })
    }
}
