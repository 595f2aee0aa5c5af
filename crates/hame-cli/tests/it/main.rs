//! The `hame` command, run as a user runs it, with scripted models.

mod browser;
mod chat;
mod config;
mod crashes;
mod discovery;
mod durable;
mod eval;
mod exec;
mod pty;
mod release_agent;
mod serve;
mod sessions;
mod studio;
mod terminal;
mod traces;
mod trust;
mod turns;
mod world;
