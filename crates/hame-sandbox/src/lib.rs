//! Confinement, its helper process, the network proxy and file access. It knows nothing of models.
//!
//! Internal to hame. Depend on the `hame` crate instead; this one changes without notice.

mod interface;

pub use interface::{Access, Command, Ending, Grants, Needs, Sandbox, SandboxError, Stream, Traits, Workspace};
