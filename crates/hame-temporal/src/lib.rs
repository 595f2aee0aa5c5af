//! Durable runs: a second driver of the same machine and executor, on Temporal.
//!
//! Internal to hame. Depend on the `hame` crate with its `temporal` feature instead; this one changes without notice.
//!
//! - `workflow` holds a session's machine, and turns its effects into activities. It sees only references.
//! - `worker` lends a session an executor and a private copy of its workspace, for as long as a turn runs.
//! - `store` holds what the references name, in a folder or on S3.
//! - `client` sends updates, and reads a session from its history, for which it needs no worker.

mod client;
mod cluster;
mod store;
mod worker;
mod workflow;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use client::{Session, SessionBuilder};
pub use cluster::{Cluster, ClusterBuilder};
pub use worker::Worker;
pub use workflow::replay;

/// No lock here guards a change of several steps, so one that a panic has poisoned is still sound.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A number that no other writer or order has, without asking anyone.
fn unique() -> u64 {
    u64::from_str_radix(&hame_runtime::random_id(), 16).expect("an id is sixteen hex digits")
}
