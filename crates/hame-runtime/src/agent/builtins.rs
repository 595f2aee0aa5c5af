//! Which built-in tools a harness has.

use std::sync::Arc;

use hame_sandbox::Traits;

use crate::tools::{read_output, tool};
use crate::{Harness, Tool};

/// The built-in tools of a harness, given the traits of its sandbox.
pub(crate) fn builtins(harness: &Harness, sandbox: Option<&Traits>) -> Vec<Tool> {
    let of_sandbox = harness.linked.sandbox_tools.zip(sandbox);
    let mut tools = of_sandbox.map_or(Vec::new(), |(tools, sandbox)| tools(sandbox));
    give_way(&mut tools, harness);
    let mut read_output = read_output::tool();
    // Long results are the rule in a sandbox, and a tool that joins later voids the provider's cache.
    read_output.traits.deferred = sandbox.is_none();
    tools.push(read_output);
    tools
}

/// A user's own tool or subagent named `job` or `plan` takes that name.
fn give_way(tools: &mut Vec<Tool>, harness: &Harness) {
    let own = || harness.tools.iter().map(Tool::name).chain(harness.subagents.iter().map(|it| it.name.as_str()));
    tools.retain(|tool| !matches!(tool.name(), "job" | "plan") || own().all(|name| name != tool.name()));
    if tools.iter().all(|tool| tool.name() != "job")
        && let Some(shell) = tools.iter_mut().find(|tool| tool.name() == tool::SHELL)
        && let Some(properties) = Arc::make_mut(&mut shell.spec).parameters["properties"].as_object_mut()
    {
        properties.shift_remove("background");
    }
}
