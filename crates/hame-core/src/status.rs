//! Where a session stands.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::machine::{Machine, Stop};

/// Where a session stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// It has had no turn.
    #[default]
    New,
    /// A turn is under way.
    Running,
    /// Whatever ran its turn died. It can be resumed.
    Interrupted,
    /// The model answered.
    Completed,
    /// The turn failed. It can be resumed.
    Failed,
    /// A call waits for a person.
    Waiting,
    /// The turn reached a limit. It can be resumed.
    Limit,
    /// The turn was cancelled. It can be resumed.
    Cancelled,
}

impl Status {
    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::New => "new",
            Self::Running => "running",
            Self::Interrupted => "interrupted",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Waiting => "waiting",
            Self::Limit => "limit",
            Self::Cancelled => "cancelled",
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Machine {
    /// Where its session stands. It cannot know that its driver has died, so this is never `Interrupted`.
    pub fn status(&self) -> Status {
        match self.stop() {
            None if self.is_running() => Status::Running,
            None => Status::New,
            Some(Stop::Completed { .. }) => Status::Completed,
            Some(Stop::Failed { .. }) => Status::Failed,
            Some(Stop::Waiting) => Status::Waiting,
            Some(Stop::Limit(_)) => Status::Limit,
            Some(Stop::Cancelled) => Status::Cancelled,
        }
    }
}
