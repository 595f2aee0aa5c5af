//! `find_tools`: searches the tools that are too many to offer, and offers those that it finds.

use std::sync::{Arc, OnceLock};

use hame_core::Risk;
use hame_mcp::Index;
use serde_json::json;

use crate::{Output, Tool};

const MOST_FOUND: usize = 10;
/// How much of a description the result repeats, in characters. The next request has all of it.
const SUMMARY: usize = 120;

/// `servers` holds each server's name and how many of `tools` are its own.
pub(super) fn tool(tools: &[Tool], servers: &[(&str, usize)]) -> Tool {
    let servers: Vec<_> = servers.iter().map(|(name, count)| format!("{name} ({count})")).collect();
    let description = format!(
        "Search the tools of {}. Use it before saying that you cannot do something. Those found can then be called.",
        servers.join(", ")
    );
    let parameters = json!({
        "type": "object",
        "properties": { "query": { "type": "string", "description": "Keywords for what you want to do." } },
        "required": ["query"],
    });
    let specs: Vec<_> =
        tools.iter().filter(|tool| tool.traits.withheld.is_none()).map(|t| Arc::clone(&t.spec)).collect();
    let index = OnceLock::new();
    let mut tool = Tool::with_schema("find_tools", description, parameters, move |_, arguments| {
        let index = index.get_or_init(|| Index::new(specs.iter().map(|spec| &**spec)));
        let mut output = Output::text("No tool matches. Try other words, or the name of a server.");
        let found = index.search(arguments["query"].as_str().unwrap_or_default(), MOST_FOUND);
        if !found.is_empty() {
            output.text = "You can now call:".into();
        }
        for spec in found.into_iter().map(|at| &specs[at]) {
            let summary = spec.description.trim_start().lines().next().unwrap_or_default();
            output.text += &format!("\n{}: {}", spec.name, summary.chars().take(SUMMARY).collect::<String>());
            output.unlocks.push(spec.name.clone());
        }
        std::future::ready(Ok(output))
    });
    (tool.risk, tool.traits.source) = (Risk::Read, "built-in".into());
    tool
}
