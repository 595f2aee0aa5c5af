//! Confinement, its helper process, the network proxy and file access. It knows nothing of models.
//!
//! Internal to hame. Depend on the `hame` crate instead; this one changes without notice.

#[cfg(feature = "local")]
mod container;
#[cfg(feature = "local")]
mod diagnosis;
mod files;
mod finder;
pub mod host;
mod host_prompt;
mod hosts;
mod interface;
#[cfg(helper)]
mod linux;
#[cfg(feature = "local")]
mod local;
#[cfg(all(feature = "local", any(target_os = "macos", all(helper, test))))]
mod macos;
mod outside;
#[cfg(all(feature = "local", any(helper, target_os = "macos")))]
mod policy;
#[cfg(all(feature = "local", any(helper, target_os = "macos")))]
mod proxy;
#[cfg(all(feature = "local", any(helper, target_os = "macos")))]
mod refusals;
mod running;
mod settings;
mod shell_files;
mod unconfined;

#[cfg(feature = "local")]
pub use container::ContainerSandbox;
#[cfg(feature = "local")]
pub use diagnosis::{Diagnosis, Finding, diagnose};
pub use finder::{Finder, settled_change_time};
pub use host_prompt::{HostAnswer, HostPrompt};
pub use hosts::{check_network_entry, check_secret_host};
pub use interface::{
    Access, Command, Ending, Entry, EntryKind, Grants, Needs, Process, Sandbox, SandboxError, Stream, Traits, Workspace,
};
#[cfg(feature = "local")]
pub use local::LocalSandbox;
pub use outside::check_variable;
pub use settings::{SandboxKind, Settings as SandboxSpec, WithEnvironment};
pub use unconfined::Unconfined;
