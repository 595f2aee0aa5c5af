//! The shell and the file tools. They reach files only through the session's sandbox.

mod bash;
mod edit_file;
mod files;
mod grep;
mod job;
mod line_search;
mod list_files;
mod look_alike;
mod near_miss;
mod plan;
mod read_file;
mod seen;
mod text_file;
mod unredact;
mod walk;
mod write_file;

use hame_core::Risk;
use hame_sandbox::{Access, Traits};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::tools::tool::SubjectArgument;
use crate::{Context, IntoOutput, Tool};

/// The tools that this sandbox offers.
pub(super) fn offered(sandbox: &Traits) -> Vec<Tool> {
    let mut tools = Vec::new();
    if sandbox.access == Access::Full {
        tools.extend([bash::tool(), job::tool()]);
    }
    if sandbox.access != Access::None {
        tools.extend([read_file::tool(), write_file::tool(), edit_file::tool(), grep::tool(), list_files::tool()]);
        tools.push(plan::tool());
    }
    tools
}

/// A built-in tool whose rules judge its `path`. The schemas are written out because every request pays for them.
fn define<A, O, F>(
    name: &str,
    description: &str,
    risk: Risk,
    properties: Value,
    required: &[&str],
    run: fn(Context, A) -> F,
) -> Tool
where
    A: DeserializeOwned + 'static,
    O: IntoOutput,
    F: Future<Output = anyhow::Result<O>> + Send + 'static,
{
    let mut parameters = json!({ "type": "object", "properties": properties });
    if !required.is_empty() {
        parameters["required"] = required.into();
    }
    let handler = move |context, arguments| {
        let running = serde_json::from_value(arguments).map(|arguments| run(context, arguments));
        async move { running?.await }
    };
    let mut tool = Tool::with_schema(name, description, parameters, handler).risk(risk);
    (tool.traits.source, tool.traits.subject) = ("built-in".into(), SubjectArgument::Path);
    tool
}
