//! The tools that come with hame.

mod command;
pub(crate) mod read_output;

use hame_sandbox::Traits;

pub use command::CommandTool;

use crate::Tool;

/// The built-in tools of a harness with this sandbox, or with none.
pub(crate) fn builtins(_sandbox: Option<&Traits>) -> Vec<Tool> {
    vec![read_output::tool()]
}
