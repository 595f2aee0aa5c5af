//! What a tool is, and each kind of tool: built in, commands, MCP servers and skills.

#[cfg(feature = "sandbox")]
mod builtin;
mod command;
pub(crate) mod context;
#[cfg(feature = "mcp")]
pub mod mcp;
pub(crate) mod output;
pub(crate) mod read_output;
pub(crate) mod schema;
#[cfg(feature = "skills")]
pub(crate) mod skills;
pub(crate) mod source;
#[cfg(any(feature = "mcp", feature = "skills"))]
mod studio;
pub(crate) mod tool;

use hame_sandbox::Traits;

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
