//! A conversation and its commands, apart from any terminal, so that each front end offers the same ones.

pub mod attachments;
pub mod commands;
mod conversation;
pub mod history;
pub mod totals;

pub use conversation::Conversation;
