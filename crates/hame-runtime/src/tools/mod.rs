//! The tools that come with hame.

#[cfg(feature = "sandbox")]
mod builtin;
mod command;
pub(crate) mod read_output;

use hame_sandbox::Traits;

pub use command::CommandTool;

use crate::Tool;

/// The built-in tools of a harness with this sandbox, or with none.
pub(crate) fn builtins(sandbox: Option<&Traits>) -> Vec<Tool> {
    let mut tools = match sandbox {
        #[cfg(feature = "sandbox")]
        Some(sandbox) => builtin::offered(sandbox),
        _ => Vec::new(),
    };
    tools.push(read_output::tool());
    tools
}
