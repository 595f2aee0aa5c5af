//! The model trait and the providers.
//!
//! Internal to hame. Depend on the `hame` crate instead; this one changes without notice.

mod model;

pub use model::{Delta, Model, ModelError, ModelErrorKind, Request, RequestCache};
