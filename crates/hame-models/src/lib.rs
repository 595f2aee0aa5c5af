//! The model trait and the providers.
//!
//! Internal to hame. Depend on the `hame` crate instead; this one changes without notice.

pub mod http;

mod anthropic;
mod catalog;
mod chat;
mod draft;
mod echo;
mod endpoint;
mod extras;
mod failure;
mod format;
mod json;
mod key;
mod known;
mod legal;
mod media;
mod model;
mod ollama;
mod provider;
mod repeat;
mod responses;
mod schema;
mod script_file;
mod scripted;
mod server;
mod sse;
mod think;
mod transcript;

pub use catalog::{
    DEFAULT_MODEL, default_model, key_variables, mistral_origin, open, provider_key_variables, provider_of,
};
pub use endpoint::{Endpoint, OpenError, may_be_a_key};
pub use key::{ApiKey, KeyFunction};
pub use known::{Known, Rates, Tier, known};
pub use model::{Delta, Model, ModelError, ModelErrorKind, Request, RequestCache};
pub use scripted::{ScriptedModel, SeenRequest};
