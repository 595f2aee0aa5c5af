//! Which model a config means, when it names none or the command line names another.

use hame_models::{DEFAULT_MODEL, Endpoint, provider_of};

use super::Config;
use crate::Result;
use crate::spec::{AgentSpec, ModelSpec};

impl Config {
    /// The model's name, with any script's path made absolute.
    pub fn model(&self) -> Result<String> {
        Ok(self.agent_spec()?.model.name.unwrap_or_default())
    }

    /// The agent's keys, with the model chosen.
    pub(super) fn agent_spec(&self) -> Result<AgentSpec> {
        let mut spec = self.spec.agent.clone();
        self.resolve_model(&[], &mut spec.model)?;
        for (index, fallback) in spec.fallback.iter_mut().enumerate() {
            self.resolve_model(&["fallback", &index.to_string()], fallback)?;
        }
        if let Some(name) = &self.model {
            spec.model = renamed(spec.model, name);
        } else if spec.model.name.is_none() {
            spec.model.name = Some(self.default_model(&spec.model)?);
        }
        Ok(spec)
    }

    /// Makes the paths in a model's keys absolute. `table` is where those are.
    pub(super) fn resolve_model(&self, table: &[&str], model: &mut ModelSpec) -> Result<()> {
        if let Some(file) = model.name().strip_prefix("script/") {
            let file = self.layers.resolve(&[table, &["model"]].concat(), file)?;
            model.name = Some(format!("script/{}", file.display()));
        }
        if let Some(words) = &mut model.api_key_command {
            model.unwritten.host_folder = Some(self.resolve_command(&[table, &["api_key_command"]].concat(), words)?);
        }
        Ok(())
    }

    /// That of the first provider whose key is set; or any, so that what needs no model still works.
    fn default_model(&self, written: &ModelSpec) -> Result<String> {
        let name = hame_models::default_model().unwrap_or_else(|| DEFAULT_MODEL.into());
        let usual = hame_models::key_variables(&name, &Endpoint::default());
        // A key pasted in place of its variable's name is the validator's to report.
        let is_foreign = |variable: &String| !usual.contains(variable) && !hame_models::may_be_a_key(variable);
        let keys = [
            ("api_key_env", written.api_key_env.as_ref().is_some_and(is_foreign)),
            ("api_key_command", written.api_key_command.is_some()),
            ("header_env_vars", !written.header_env_vars.is_empty()),
        ];
        match keys.iter().find(|(_, is_set)| *is_set && written.base_url.is_none()) {
            Some((key, _)) => Err(self.layers.error(&[key], "add `model`, to say whose key this is")),
            None => Ok(name),
        }
    }
}

/// The file's model under the name that the command line gives.
fn renamed(written: ModelSpec, name: &str) -> ModelSpec {
    let mut model = written.clone();
    // The file's key and headers are for the file's provider, and must not travel to another's address.
    if written.base_url.is_none() && provider_of(name) != provider_of(written.name.as_deref().unwrap_or(DEFAULT_MODEL))
    {
        let ModelSpec { temperature, reasoning_effort, max_output_tokens, price, .. } = model;
        model = ModelSpec { temperature, reasoning_effort, max_output_tokens, price, ..ModelSpec::default() };
    }
    model.name = Some(name.into());
    // The file's price is that of the file's model.
    if written.name.is_some() && model.known().is_some() && model.known() != written.known() {
        model.price = None;
    }
    model
}
