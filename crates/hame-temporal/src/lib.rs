//! Durable runs: a host that runs the same machine and executor on Temporal.
//!
//! Internal to hame. Depend on the `hame` crate with its `temporal` feature instead; this one changes without notice.
//!
//! - `workflow` holds a session's state, and turns its effects into activities. It sees only references.
//! - `worker` lends a session an executor and a private copy of its workspace, for as long as a turn runs.
//! - `host` sends orders, and reads a session from its history, for which it needs no worker.
//!
//! The workflow is the truth about a session, as long as it has the generation that the session's head names. Workers
//! copy its state to the head whenever a turn starts or stops. A rewind, or any other change to a session at rest, is a
//! commit on the head with a new generation, from which the next order starts a new workflow.

mod cluster;
mod files;
mod host;
mod live;
mod worker;
mod workflow;
mod writer;

use hame_core::lock;

pub use cluster::{Cluster, ClusterBuilder};
pub use worker::Worker;
pub use workflow::replay;
