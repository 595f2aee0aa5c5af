//! What a store keeps of each session beside its records, and how sessions are listed.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hame_core::state::State;
use hame_core::{Ref, Status};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Error, Result};

/// A session as it stands.
#[derive(Clone, Debug, PartialEq)]
pub struct Head {
    pub id: String,
    /// Names it for good, whereas an id can be used again after a deletion.
    pub key: u64,
    pub version: u64,
    /// The name for the next record of whoever commits on this head.
    pub next: Ref,
    pub header: Header,
    pub state: State,
    /// When its summary last changed, in milliseconds since 1970.
    pub updated: u64,
    /// Whether something that is alive works on it.
    pub is_claimed: bool,
}

/// What seldom changes of a session. It is stored, so only add defaulted fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Header {
    pub created: u64,
    pub title: String,
    pub context: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// Whether hame made the id up.
    pub id_generated: bool,
    pub workspace: Option<String>,
    /// Whether the workspace was named for this session, rather than being its agent's.
    pub workspace_given: bool,
    /// What its snapshots leave out, for one that must be taken without its agent.
    pub hidden: Vec<String>,
    /// The variables whose values it redacts, for work that is done without its agent.
    pub secrets: Vec<String>,
    /// The digest of the `setup` that has run, and of the folder in which it did.
    pub set_up: Option<u64>,
    /// What the front end that began it remembers.
    pub origin: Value,
    /// Whether its turns report a cost even if that is nothing.
    pub priced: bool,
    /// The snapshots from just before its latest rewinds of files, newest first. Each may hold the only copy of a
    /// person's edit, so they stay when the session goes on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub before_rewinds: Vec<String>,

    /// The rest is for durable sessions. This is the agent's name, which is the task queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// A digest of each part of the agent with which it was last opened.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub harness: BTreeMap<String, u64>,
    /// What that agent forbids, and so every worker must.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub restrictions: Value,
    /// A workflow speaks for the session only if it has the same generation. Going back starts a new one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generation: Option<u64>,
    /// Where its snapshots are, which forks share. Without one, they are among those of all version 1 sessions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files_area: Option<u64>,
}

/// What a list says of a session.
#[derive(Clone, Debug, PartialEq)]
pub struct Summary {
    pub id: String,
    pub key: u64,
    pub status: Status,
    pub turns: u64,
    pub updated: u64,
    pub header: Header,
}

/// Which sessions to list.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub status: Option<Status>,
    pub owner: Option<String>,
    /// Sessions that name no agent pass too.
    pub agent: Option<String>,
    /// How the id begins.
    pub prefix: Option<String>,
    /// The id of the last session on the page before.
    pub after: Option<String>,
    pub limit: Option<usize>,
}

impl Head {
    pub fn status(&self) -> Status {
        status_if(self.state.machine.status(), self.is_claimed)
    }

    pub fn summary(&self) -> Summary {
        Summary {
            id: self.id.clone(),
            key: self.key,
            status: self.status(),
            turns: self.state.machine.turns(),
            updated: self.updated,
            header: self.header.clone(),
        }
    }
}

/// A turn is only running while something works on it.
pub(crate) fn status_if(stored: Status, is_claimed: bool) -> Status {
    if stored == Status::Running && !is_claimed { Status::Interrupted } else { stored }
}

/// A header or a state, as it is stored.
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub(crate) fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("a session's head has only string keys")
}

impl Header {
    /// What is listed in place of a header that cannot be read.
    #[cfg(any(feature = "objects", feature = "postgres", feature = "sqlite"))]
    pub(crate) fn damaged(owner: Option<String>) -> Self {
        Self { title: "(damaged)".into(), owner, ..Self::default() }
    }
}

impl Filter {
    /// Whether it passes, on whichever page.
    pub fn admits(&self, session: &Summary) -> bool {
        let header = &session.header;
        self.status.is_none_or(|status| status == session.status)
            && (self.owner.is_none() || self.owner == header.owner)
            && (self.agent.is_none() || header.agent.is_none() || self.agent == header.agent)
            && self.prefix.as_ref().is_none_or(|prefix| session.id.starts_with(prefix))
    }

    /// The page, out of all sessions. For kinds that have no index.
    pub fn page(&self, mut sessions: Vec<Summary>) -> Result<Vec<Summary>> {
        sessions.sort_by_key(|session| Reverse((session.updated, session.key)));
        let mut start = 0;
        if let Some(after) = &self.after {
            let is_it = |it: &Summary| it.id == *after && (self.owner.is_none() || self.owner == it.header.owner);
            start = 1 + sessions.iter().position(is_it).ok_or_else(|| Error::NotFound(after.clone()))?;
        }
        let passing = sessions.into_iter().skip(start).filter(|session| self.admits(session));
        Ok(passing.take(self.limit.unwrap_or(usize::MAX)).collect())
    }
}
