//! The `hame` command, run as a user runs it, with scripted models.

mod config;
mod crashes;
mod pty;
mod release_agent;
mod sessions;
mod terminal;
mod trust;
mod turns;
mod world;
