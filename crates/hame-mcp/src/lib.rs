//! The MCP client: connections that mend themselves, OAuth, and the checks on what a server says of its tools.
//!
//! The methods that reach into `rmcp` return boxed futures. An `async fn` would be compiled again in each crate above.
//!
//! Internal to hame. Depend on the `hame` crate instead; this one changes without notice.

pub mod limits;
pub mod oauth;

mod client;
mod connection;
mod content;
mod definition;
mod endpoint;
mod error;
mod flood;
mod handler;
mod http;
mod invisible;
mod names;
mod pins;
mod search;
mod state_file;
mod stdio;
mod unreadable;

pub use client::{Client, Listing, Options, Transport};
pub use content::Output;
pub use definition::{Definition, Shown};
pub use endpoint::{Endpoint, looks_secret};
pub use error::{Error, Refusal};
pub use handler::Progress;
pub use names::offered_name;
pub use pins::{Change, Pins};
pub use search::Index;
pub use stdio::{Launcher, Process};
