//! Which model a config means, when it names none or the command line names another.

use hame_models::Endpoint;

use super::Config;
use crate::Result;
use crate::spec::AgentSpec;

/// Named when no provider's key is set, so that what needs no model still works.
const DEFAULT_MODEL: &str = "mistral/mistral-medium-3-5";

impl Config {
    /// The model's name, with any script's path made absolute.
    pub fn model(&self) -> Result<String> {
        Ok(self.agent_spec()?.model.unwrap_or_default())
    }

    /// The agent's keys, with the model chosen.
    pub(super) fn agent_spec(&self) -> Result<AgentSpec> {
        let mut spec = self.spec.agent.clone();
        let usual_key = |model: &str| hame_models::key_variables(model, &Endpoint::default());
        let name = match (&self.model, &spec.model) {
            (Some(model), written) => {
                // The file's key is for the file's provider, and must not travel to another's address.
                let provider = usual_key(written.as_deref().unwrap_or(DEFAULT_MODEL));
                if spec.base_url.is_none() && usual_key(model) != provider {
                    spec.api_key_env = None;
                }
                model.clone()
            }
            (None, Some(model)) => match model.strip_prefix("script/") {
                Some(file) => format!("script/{}", self.layers.resolve(&["model"], file)?.display()),
                None => model.clone(),
            },
            (None, None) => {
                let model = hame_models::default_model().unwrap_or_else(|| DEFAULT_MODEL.into());
                let is_foreign = |variable: &String| !usual_key(&model).contains(variable);
                // A key pasted in place of its variable's name is the validator's to report.
                let variable = spec.api_key_env.as_ref().filter(|variable| !hame_models::may_be_a_key(variable));
                if spec.base_url.is_none() && variable.is_some_and(is_foreign) {
                    return Err(self.layers.error(&["api_key_env"], "add `model`, to say whose key this is"));
                }
                model
            }
        };
        spec.model = Some(name);
        Ok(spec)
    }
}
