//! Durable sessions on a real Temporal server, with scripted models and workers in this process.
//!
//! What needs a worker to be a process of its own, to be killed or paused, is in the command line's tests.

mod one_session;
mod recorded;
mod rig;
mod server;
mod services;
mod sessions;
mod workers;
