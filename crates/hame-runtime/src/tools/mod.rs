//! The tools that come with hame.

#[cfg(feature = "sandbox")]
mod builtin;
mod command;
pub(crate) mod read_output;

use hame_sandbox::Traits;

pub use command::CommandTool;

use crate::{Harness, Tool};

pub(crate) const SANDBOX_TOOLS: Option<fn(&Traits) -> Vec<Tool>> = cfg_select! {
    feature = "sandbox" => Some(builtin::offered),
    _ => None,
};

/// The built-in tools of a harness, given the traits of its sandbox.
pub(crate) fn builtins(harness: &Harness, sandbox: Option<&Traits>) -> Vec<Tool> {
    let of_sandbox = harness.linked.sandbox_tools.zip(sandbox);
    of_sandbox.into_iter().flat_map(|(tools, sandbox)| tools(sandbox)).chain([read_output::tool()]).collect()
}
