//! How much harm a tool can do, and what the gate decides about a call.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How much harm a tool can do.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Risk {
    /// Changes nothing, so it may run beside other calls, and again after a crash.
    Read,
    /// Changes something that can be put right. It never runs twice.
    #[default]
    Write,
    /// Cannot be taken back. It asks first, unless a rule allows it.
    Irreversible,
}

impl fmt::Display for Risk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Irreversible => "irreversible",
        })
    }
}

/// Whether a call may run, with the reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "verdict", content = "reason", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// It runs.
    Allow(String),
    /// It waits for a person.
    Ask(String),
    /// It does not run, and the model is told the reason.
    Deny(String),
}

impl Verdict {
    /// Lets the call run.
    pub fn allow() -> Self {
        Self::Allow("the policy allows it".into())
    }

    /// Makes the call wait for a person, who sees `reason`.
    pub fn ask(reason: impl Into<String>) -> Self {
        Self::Ask(reason.into())
    }

    /// Blocks the call. The model sees `reason`.
    pub fn deny(reason: impl Into<String>) -> Self {
        Self::Deny(reason.into())
    }

    /// `allow`, `ask` or `deny`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Allow(_) => "allow",
            Self::Ask(_) => "ask",
            Self::Deny(_) => "deny",
        }
    }

    /// Why it was decided so.
    pub fn reason(&self) -> &str {
        let (Self::Allow(reason) | Self::Ask(reason) | Self::Deny(reason)) = self;
        reason
    }

    /// The stricter of the two; `self` if they are equally strict.
    pub fn strictest(self, other: Self) -> Self {
        match (&self, &other) {
            (Self::Allow(_), Self::Ask(_) | Self::Deny(_)) | (Self::Ask(_), Self::Deny(_)) => other,
            _ => self,
        }
    }
}
