//! A digest of each part of an agent's definition, by which two processes tell whether they run the same agent.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use crate::{Agent, ModelSpec, Subagent};

impl Agent {
    /// A digest of each part of the definition, by the part's name. Two agents that agree on a part have the same digest
    /// for it, in any process and language. Paths and addresses are left out, since they may differ between machines,
    /// and functions are only counted.
    pub fn digests(&self) -> BTreeMap<String, u64> {
        let definition = &self.definition;
        let spec = &definition.spec;
        let harness = &definition.harness;
        let restrictions = self.restrictions();
        let setup = harness.sandbox.as_ref().and_then(|sandbox| sandbox.traits().setup);
        let tools: Vec<_> = harness.tools.iter().map(|tool| json!([tool.spec, tool.risk])).collect();
        let hooks: Vec<_> = harness.command_hooks.iter().map(|hook| json!([hook.on, hook.tools])).collect();
        let subagents: Vec<_> = harness.subagents.iter().map(subagent_part).collect();
        let parts = [
            ("model", std::iter::once(&spec.model).chain(&spec.fallback).map(model_part).collect()),
            ("instructions", json!([spec.instructions, definition.instructions_fn.is_some()])),
            ("output schema", json!(spec.output_schema)),
            ("limits", without_unset(json!(spec.limits))),
            ("sandbox", without_unset(json!(restrictions.sandbox))),
            ("setup", json!(setup)),
            ("tools", json!(tools)),
            ("permissions", json!([without_unset(json!(restrictions.permissions)), harness.policies.len()])),
            ("hooks", json!([harness.hooks.len(), hooks])),
            ("subagents", json!(subagents)),
            #[cfg(feature = "mcp")]
            ("MCP servers", json!(harness.mcps.names())),
            #[cfg(feature = "skills")]
            ("skills", json!(harness.skills.len())),
        ];
        let digest = |(name, mut part): (&str, Value)| {
            part.sort_all_objects();
            (name.to_owned(), crate::digest(&[&part.to_string()]))
        };
        parts.into_iter().map(digest).collect()
    }
}

fn model_part(model: &ModelSpec) -> Value {
    json!([model.name(), model.temperature, model.reasoning_effort, model.max_output_tokens, model.extra_body])
}

fn subagent_part(subagent: &Subagent) -> Value {
    json!([subagent.name, subagent.description, subagent.instructions, subagent.tools, model_part(&subagent.model)])
}

/// Leaves out the keys that are not set, so that a release which adds a key changes no digest.
fn without_unset(table: Value) -> Value {
    let Value::Object(table) = table else { return table };
    let is_unset = |value: &Value| value.is_null() || *value == false || value.as_array().is_some_and(Vec::is_empty);
    // An empty `guarded` is not its absence.
    table.into_iter().filter(|(key, value)| key == "guarded" || !is_unset(value)).collect::<Map<_, _>>().into()
}
