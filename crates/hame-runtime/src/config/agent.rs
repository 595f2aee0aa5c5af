//! The top-level keys, `[limits]` and `[price]`.

use std::time::Duration;

use hame_models::Endpoint;
use serde_json::Value;

use super::Config;
use crate::tools::schema::Schema;
use crate::{Agent, Error, Limits, Price, Result};

/// Named when no provider's key is set, so that what needs no model still works.
const FALLBACK_MODEL: &str = "mistral/mistral-medium-3-5";

/// Applies a builder's method if the key is set.
pub(super) trait Given: Sized {
    fn given<V>(self, value: Option<V>, set: impl FnOnce(Self, V) -> Self) -> Self {
        match value {
            Some(value) => set(self, value),
            None => self,
        }
    }
}

impl<T> Given for T {}

impl Config {
    /// The agent, with its harness. Keys and tokens need not be set.
    pub fn agent(&self) -> Result<Agent> {
        let keys = &self.keys;
        let (model, endpoint) = self.model()?;
        let price = keys.price.as_ref().map(|price| {
            Price::new(price.input.unwrap_or(0.0), price.output.unwrap_or(0.0))
                .given(price.cached_input, Price::cached_input)
        });
        Ok(Agent::new(model)
            .given(keys.name.as_ref(), Agent::name)
            .given(endpoint.base_url, Agent::base_url)
            .given(endpoint.api_key_env, Agent::api_key_env)
            .given(keys.instructions.as_ref(), Agent::instructions)
            .given(keys.temperature, Agent::temperature)
            .given(keys.reasoning_effort.as_ref(), Agent::reasoning_effort)
            .given(self.output_schema()?, Agent::output_schema)
            .given(price, Agent::price)
            .limits(self.limits()?)
            .harness(self.harness()?))
    }

    /// Checks what only a turn needs, before anything is spent: the sandbox's paths, the model, keys and tokens.
    /// `agent` is from this config, and an error has the line of the key at fault.
    pub fn check(&self, agent: &Agent) -> Result<()> {
        self.check_paths()?;
        self.check_skills()?;
        let Err(error) = agent.check() else { return Ok(()) };
        let (model, endpoint) = self.model()?;
        let Err(fault) = hame_models::open(&model, &endpoint) else {
            return Err(self.unset_variable().unwrap_or(error));
        };
        let in_file = |key: &Option<String>| key.is_some() && self.written;
        Err(match fault.setting {
            "api_key_env" if in_file(&endpoint.api_key_env) => self.document.error(&["api_key_env"], fault),
            "base_url" if in_file(&endpoint.base_url) => self.document.error(&["base_url"], fault),
            _ if self.model.is_some() => Error::config(fault.message),
            _ if in_file(&self.keys.model) => self.document.error(&["model"], fault),
            "api_key_env" => Error::config(format!(
                "no model is named and no provider's key is set; export one of {}, or name a model such as ollama/NAME",
                hame_models::provider_key_variables().collect::<Vec<_>>().join(", ")
            )),
            _ => Error::config(fault.message),
        })
    }

    /// The model's name, with any script's path made absolute, and where it is served.
    pub fn model(&self) -> Result<(String, Endpoint)> {
        let keys = &self.keys;
        let mut endpoint = Endpoint { base_url: keys.base_url.clone(), api_key_env: keys.api_key_env.clone() };
        if let Some(variable) = &keys.api_key_env {
            self.variable(&["api_key_env"], variable)?;
        }
        let usual_key = |model: &str| hame_models::key_variables(model, &Endpoint::default());
        let name = match (&self.model, &keys.model) {
            (Some(model), written) => {
                // The file's key is for the file's provider, and must not travel to another's address.
                let provider = usual_key(written.as_deref().unwrap_or(FALLBACK_MODEL));
                if endpoint.base_url.is_none() && usual_key(model) != provider {
                    endpoint.api_key_env = None;
                }
                model.clone()
            }
            (None, Some(model)) => match model.strip_prefix("script/") {
                Some(file) => format!("script/{}", self.document.resolve(&["model"], file)?.display()),
                None => model.clone(),
            },
            (None, None) => {
                let model = hame_models::default_model().unwrap_or_else(|| FALLBACK_MODEL.into());
                let is_foreign = |variable: &String| !usual_key(&model).contains(variable);
                if keys.base_url.is_none() && keys.api_key_env.as_ref().is_some_and(is_foreign) {
                    return Err(self.document.error(&["api_key_env"], "add `model`, to say whose key this is"));
                }
                model
            }
        };
        Ok((name, endpoint))
    }

    fn output_schema(&self) -> Result<Option<Value>> {
        let Some(file) = &self.keys.output_schema else { return Ok(None) };
        let at = ["output_schema"];
        let schema: Value = serde_json::from_str(&self.document.read_beside(&at, file)?)
            .map_err(|why| self.document.error(&at, format_args!("{file}:{} is not JSON: {why}", why.line())))?;
        Schema::compile(&schema)
            .map_err(|why| self.document.error(&at, format_args!("{file} is not a valid JSON Schema: {why}")))?;
        Ok(Some(schema))
    }

    fn limits(&self) -> Result<Limits> {
        let keys = &self.keys.limits;
        let priced = self.keys.price.as_ref().is_some_and(|price| price.input.or(price.output).is_some());
        if keys.cost_usd.is_some() && !priced {
            let remedy = "it needs a [price] table with `input` and `output`, in dollars per million tokens";
            return Err(self.document.error(&["limits", "cost_usd"], remedy));
        }
        Ok(Limits::new()
            .given(keys.steps, Limits::steps)
            .given(keys.tokens, Limits::tokens)
            .given(keys.cost_usd, Limits::cost_usd)
            .given(keys.seconds.map(Duration::from_secs_f64), Limits::time)
            .given(keys.context_tokens, Limits::context_tokens)
            .given(keys.tool_seconds.map(Duration::from_secs_f64), Limits::tool_time)
            .given(keys.tool_output_bytes, Limits::tool_output_bytes))
    }

    /// The first secret or token that the file names and the environment lacks.
    fn unset_variable(&self) -> Option<Error> {
        let keys = &self.keys;
        let shell = keys.sandbox.iter().flat_map(|sandbox| sandbox.secrets.keys());
        let shell = shell.map(|variable| (vec!["sandbox", "secrets", variable], variable));
        let tools = keys.tools.iter().flat_map(|(name, tool)| {
            tool.secrets.keys().map(move |variable| (vec!["tools", name, "secrets", variable], variable))
        });
        let servers = keys.mcp.iter().filter(|(_, server)| !server.optional).flat_map(|(name, server)| {
            let headers = server.auth_header_env_vars.iter();
            headers.map(move |(header, variable)| (vec!["mcp", name, "auth_header_env_vars", header], variable))
        });
        let is_unset = |variable: &str| std::env::var_os(variable).is_none_or(|value| value.is_empty());
        let (at, variable) = shell.chain(tools).chain(servers).find(|(_, variable)| is_unset(variable))?;
        Some(self.document.error(&at, format_args!("{variable} is not set; export it, or remove it from the file")))
    }
}
