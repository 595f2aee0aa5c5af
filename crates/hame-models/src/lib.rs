//! The model trait and the providers.
//!
//! Internal to hame. Depend on the `hame` crate instead; this one changes without notice.

pub mod http;

mod anthropic;
mod catalog;
mod chat;
mod draft;
mod echo;
mod extras;
mod failure;
mod format;
mod json;
mod legal;
mod model;
mod provider;
mod responses;
mod schema;
mod script_file;
mod scripted;
mod server;
mod sse;
mod transcript;

pub use catalog::{
    Endpoint, OpenError, default_model, key_variables, may_be_a_key, mistral_origin, open, provider_key_variables,
};
pub use model::{Delta, Model, ModelError, ModelErrorKind, Request, RequestCache};
pub use scripted::{ScriptedModel, SeenRequest};
