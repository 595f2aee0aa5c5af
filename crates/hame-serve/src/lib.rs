//! One agent over HTTP: an API, AG-UI, and a page where a person approves. Also the pages that show a session.
//!
//! Internal to hame. Depend on the `hame` crate with its `serve` feature instead; this one changes without notice.
//!
//! It is a front end like any other, and uses only what `hame` offers to every program.

mod access;
mod ag_ui;
mod api;
mod app;
mod failure;
mod openapi;
pub mod pages;
mod request;
mod server;
mod sessions;
mod sse;

pub use server::{Listening, Server};
