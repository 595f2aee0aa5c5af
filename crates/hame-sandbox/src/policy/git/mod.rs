//! What the sandbox knows of git: its config files, its folders, and the user's own settings and history.

pub(super) mod config;
pub(super) mod folders;
pub(super) mod history;
pub(super) mod user;
