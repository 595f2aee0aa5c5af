//! The executor, the gate, the tools and sessions.
//!
//! Internal to hame. Depend on the `hame` crate instead; this one changes without notice.

mod agent;
#[cfg(feature = "config")]
pub mod config;
mod error;
mod event;
mod executor;
mod hooks;
mod records;
mod schema;
mod session;
pub mod spec;
#[cfg(feature = "traces")]
pub mod telemetry;
mod text;
mod tools;
mod workspace;

use std::path::{Path, PathBuf};

use hame_core::lock;

pub use agent::Agent;
pub use agent::harness::Harness;
pub use agent::restrictions::Restrictions;
pub use agent::toolbox::ToolInfo;
pub use error::{Error, ErrorKind, Failure, FailureKind, Result};
pub use event::decision::Decision;
pub use event::{Edit, Event, PendingCall, PlanStep, RunResult, StepStatus};
pub use hame_core::Status;
pub use hooks::{Flow, Hook, Next};
pub use session::history::{History, HistoryItem, RecordedCall, RecordedDecision};
pub use session::{
    Difference, EventStream, Replay, Rewind, Run, Session, SessionBuilder, SessionFilter, SessionInfo, Store, Totals,
    host,
};
pub use spec::{CommandHook, CommandTool, HookEvent, Limits, ModelSpec, Price, Subagent};
#[doc(hidden)]
pub use text::without_credentials;
#[cfg(feature = "mcp")]
pub use tools::mcp;
#[cfg(feature = "skills")]
pub use tools::skills::{Skill, SkillInfo};
pub use tools::tool::{Tool, ToolCall};
pub use workspace::context::{Context, State};
pub use workspace::output::{IntoOutput, Output};
pub use workspace::snapshots::report::{Diff, SkippedFile};

/// Where a path leads, or the path itself if it leads nowhere.
fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// A digest that is the same in every process and release, since it is stored.
fn digest(parts: &[&str]) -> u64 {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(part.as_bytes()).update(&[0]);
    }
    hasher.finalize().as_bytes().first_chunk().copied().map_or(0, u64::from_le_bytes)
}
