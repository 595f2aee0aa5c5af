//! Tests of the public API, with scripted models.

mod approval;
mod bound_sessions;
mod builtin_tools;
mod compaction;
mod damage;
mod file_changes;
mod formats;
mod function_tools;
mod hooks;
mod layers;
mod mcp;
mod model_work;
mod models;
mod odd_input;
mod rewind;
mod scripts;
mod secrets;
mod sessions;
mod skills;
mod spec;
mod subagents;
mod watching;
