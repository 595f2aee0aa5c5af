//! The executor, the gate, the tools and the store.
//!
//! Internal to hame. Depend on the `hame` crate instead; this one changes without notice.

mod agent;
mod assembly;
pub mod binding;
mod call_context;
#[cfg(feature = "config")]
pub mod config;
mod decode;
pub mod driver;
mod error;
mod event;
mod executor;
mod gate;
mod harness;
mod history;
mod hooks;
mod limits;
#[cfg(feature = "mcp")]
pub mod mcp;
mod output;
mod program;
mod records;
mod redact;
mod schema;
mod session;
#[cfg(feature = "skills")]
mod skills;
mod snapshots;
mod source;
mod store;
#[cfg(any(feature = "mcp", feature = "skills"))]
mod studio;
mod text;
mod tool;
mod tools;
#[cfg(feature = "traces")]
mod traces;

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use agent::Agent;
pub use call_context::{Context, State};
pub use error::{Error, ErrorKind, Result};
pub use event::{Event, PendingCall, RunResult, Status};
pub use executor::ToolInfo;
pub use gate::Next;
pub use harness::{Harness, Subagent};
pub use history::{History, HistoryItem, RecordedCall, RecordedDecision};
pub use hooks::{CommandHook, Flow, Hook, HookEvent};
pub use limits::{Limits, Price};
pub use output::{IntoOutput, Output};
pub use session::{Decision, Difference, Replay, Run, Session, SessionBuilder};
#[cfg(feature = "skills")]
pub use skills::Skill;
pub use store::{Rewind, SessionInfo, SkippedFile, Store};
pub use tool::{Tool, ToolCall};
pub use tools::CommandTool;

/// No lock here guards a change of several steps, so one that a panic has poisoned is still sound.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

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

/// Sixteen hex digits from keys that the system's randomness seeded; the process id parts the children of a fork.
pub fn random_id() -> String {
    format!("{:016x}", RandomState::new().hash_one(std::process::id()))
}
