//! What a tool is, and each kind of tool: built in, commands, MCP servers and skills.

#[cfg(feature = "sandbox")]
mod builtin;
mod command;
#[cfg(feature = "mcp")]
pub mod mcp;
pub(crate) mod read_output;
#[cfg(feature = "skills")]
pub(crate) mod skills;
pub(crate) mod source;
#[cfg(any(feature = "mcp", feature = "skills"))]
mod studio;
pub(crate) mod tool;

use hame_sandbox::Traits;

use crate::Tool;

pub(crate) const SANDBOX_TOOLS: Option<fn(&Traits) -> Vec<Tool>> = cfg_select! {
    feature = "sandbox" => Some(builtin::offered),
    _ => None,
};
