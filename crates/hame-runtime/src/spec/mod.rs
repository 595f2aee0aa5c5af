//! An agent's definition as plain data. TOML, the Rust builders and Python each fill it in, and one function checks it.
//!
//! A key is a field here, and its doc comment is what editors show for `hame.toml`. Its type and range come from the
//! field's JSON Schema. A rule that spans several keys is in `check.rs`.

mod agent;
mod check;
mod commands;
mod harness;
mod limits;
mod mistake;
mod model;
mod seconds;
mod servers;
pub(crate) mod shape;

use std::any::TypeId;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

pub use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use agent::AgentSpec;
pub(crate) use check::{FromCode, NOT_A_NAME, OwnTool, check};
pub use commands::{CommandHook, CommandTool, HookEvent};
pub use hame_sandbox::SandboxSpec;
pub(crate) use harness::HarnessSpec;
#[cfg(feature = "skills")]
pub(crate) use harness::SkillSpec;
pub use harness::Subagent;
pub use limits::{Limits, Price};
pub(crate) use mistake::KeyPath;
pub use mistake::Mistake;
pub use model::ModelSpec;
pub(crate) use model::model_builder_methods;
pub(crate) use seconds::Seconds;
pub(crate) use servers::ConnectorEntry;
pub use servers::{Connector, McpSpec};
#[cfg(feature = "mcp")]
pub(crate) use servers::{ServerSettings, server_builder_methods};

use crate::lock;

/// An agent and its harness. Relative paths start at this file's folder, and `~` is the home folder.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(title = "hame.toml", deny_unknown_fields)]
pub(crate) struct Spec {
    #[serde(flatten)]
    pub agent: AgentSpec,
    #[serde(flatten)]
    pub harness: HarnessSpec,
}

/// The JSON Schema of a part of the definition, such as [`Limits`]: its keys, their types and their ranges.
pub fn schema<T: JsonSchema + 'static>() -> Arc<Value> {
    static MADE: Mutex<BTreeMap<TypeId, Arc<Value>>> = Mutex::new(BTreeMap::new());
    let mut made = lock(&MADE);
    Arc::clone(made.entry(TypeId::of::<T>()).or_insert_with(|| Arc::new(shape::schema_of::<T>())))
}

/// Reads a part of the definition from JSON that has the keys of `hame.toml`.
///
/// This checks keys, types and ranges. What depends on the other parts is checked once it is in an agent.
pub fn read<T: DeserializeOwned + JsonSchema + 'static>(mut value: Value) -> Result<T, Mistake> {
    let schema = schema::<T>();
    shape::drop_unset(&mut value, &schema);
    shape::check(&value, &schema)?;
    serde_json::from_value(value).map_err(|error| KeyPath::default().mistake(error))
}

fn strings(items: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    items.into_iter().map(Into::into).collect()
}
