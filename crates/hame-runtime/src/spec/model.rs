//! The keys of a model. The agent has them at the top of the file, and so has each fallback and each subagent.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use hame_models::{ApiKey, Endpoint, Known, Model, OpenError, Rates};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Price;

/// A model with its address, key and settings, for a [fallback](crate::Agent::fallback) or a
/// [subagent](crate::Subagent::model). A name alone converts into one.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields, description = "A model with its address, key and settings.")]
pub struct ModelSpec {
    /// PROVIDER/NAME, such as "mistral/mistral-large-4". The agent's default is that of the first provider whose key is set.
    #[serde(rename = "model")]
    #[schemars(length(min = 1))]
    pub(crate) name: Option<String>,
    /// Where the provider's API is.
    pub(crate) base_url: Option<String>,
    /// The name of the environment variable that holds the key.
    pub(crate) api_key_env: Option<String>,
    /// A command that prints the key. It runs on the host, and again after a 401.
    #[schemars(length(min = 1))]
    pub(crate) api_key_command: Option<Vec<String>>,
    /// Headers for each request.
    pub(crate) headers: BTreeMap<String, String>,
    /// Headers whose values are secret, each with the name of the environment variable that holds it.
    pub(crate) header_env_vars: BTreeMap<String, String>,
    /// Merged into the body of each request.
    pub(crate) extra_body: Map<String, Value>,
    /// Sent only when set.
    #[schemars(range(min = 0))]
    pub(crate) temperature: Option<f64>,
    /// Sent only when set, such as "high".
    #[schemars(length(min = 1))]
    pub(crate) reasoning_effort: Option<String>,
    /// The most tokens of one reply, reasoning included. Default: the model's own limit.
    #[schemars(range(min = 1))]
    pub(crate) max_output_tokens: Option<u64>,
    pub(crate) price: Option<Price>,
    #[serde(skip)]
    pub(crate) unwritten: Unwritten,
}

/// What a model's keys cannot hold, and is therefore never stored or shown.
#[derive(Clone, Default)]
pub(crate) struct Unwritten {
    pub given: Option<Arc<dyn Model>>,
    /// A value or a function.
    pub api_key: Option<ApiKey>,
    /// Where `api_key_command` starts.
    pub host_folder: Option<PathBuf>,
}

impl fmt::Debug for Unwritten {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Unwritten").field("given", &self.given.as_ref().map(|it| it.name())).finish_non_exhaustive()
    }
}

/// The setters that [`ModelSpec`] and `Agent` share. The type must have `change_model`.
macro_rules! model_builder_methods {
    () => {
        /// Sets the address of the provider's API, such as `http://localhost:8080/v1`.
        pub fn base_url(self, url: impl Into<String>) -> Self {
            self.change_model(|model| model.base_url = Some(url.into()))
        }

        /// Names the environment variable that holds the provider's key.
        pub fn api_key_env(self, variable: impl Into<String>) -> Self {
            self.change_model(|model| model.api_key_env = Some(variable.into()))
        }

        /// Sets the key itself. It is redacted like any secret, and never stored.
        pub fn api_key(self, key: impl Into<String>) -> Self {
            self.change_model(|model| model.unwritten.api_key = Some(hame_models::ApiKey::Value(key.into())))
        }

        /// Takes the key from a function of the session's id. It is called before each request, so it should cache.
        pub fn api_key_from<F>(self, function: impl Fn(String) -> F + Send + Sync + 'static) -> Self
        where
            F: Future<Output = anyhow::Result<String>> + Send + 'static,
        {
            let key = hame_models::ApiKey::Function(std::sync::Arc::new(move |session| {
                let key = function(session.into());
                Box::pin(async { key.await.map_err(|error| format!("{error:#}")) })
            }));
            self.change_model(|model| model.unwritten.api_key = Some(key))
        }

        /// Takes the key from what a command prints. It runs on the host, and again after a 401.
        pub fn api_key_command(self, words: impl IntoIterator<Item = impl Into<String>>) -> Self {
            self.change_model(|model| model.api_key_command = Some(words.into_iter().map(Into::into).collect()))
        }

        /// Adds a header to each request.
        pub fn header(self, name: impl Into<String>, value: impl Into<String>) -> Self {
            self.change_model(|model| drop(model.headers.insert(name.into(), value.into())))
        }

        /// Adds a header whose value is a secret, in this environment variable.
        pub fn header_env_var(self, name: impl Into<String>, variable: impl Into<String>) -> Self {
            self.change_model(|model| drop(model.header_env_vars.insert(name.into(), variable.into())))
        }

        /// Adds a member to the body of each request. An object is merged into hame's own, and a null removes that.
        pub fn extra_body(self, member: impl Into<String>, value: impl Into<serde_json::Value>) -> Self {
            self.change_model(|model| drop(model.extra_body.insert(member.into(), value.into())))
        }

        /// Sets the temperature, which is otherwise not sent.
        pub fn temperature(self, temperature: f64) -> Self {
            self.change_model(|model| model.temperature = Some(temperature))
        }

        /// Sets the reasoning effort, in the provider's own words. It is otherwise not sent.
        pub fn reasoning_effort(self, effort: impl Into<String>) -> Self {
            self.change_model(|model| model.reasoning_effort = Some(effort.into()))
        }

        /// Sets the most tokens of one reply, reasoning included.
        pub fn max_output_tokens(self, tokens: u64) -> Self {
            self.change_model(|model| model.max_output_tokens = Some(tokens))
        }

        /// Sets the price of tokens. A well-known model has one already.
        pub fn price(self, price: $crate::Price) -> Self {
            self.change_model(|model| model.price = Some(price))
        }
    };
}
pub(crate) use model_builder_methods;

impl ModelSpec {
    /// The model of this name, such as `mistral-large-4` or `anthropic/NAME`.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..Self::default() }
    }

    /// A [`Model`] of your own, or a scripted one.
    pub fn with_model(model: impl Model) -> Self {
        Self::default().own_model(model)
    }

    /// Puts a [`Model`] of your own in place of the named one. The settings and the price stay.
    pub fn own_model(mut self, model: impl Model) -> Self {
        self.name = None;
        self.unwritten.given = Some(Arc::new(model));
        self
    }

    model_builder_methods!();

    fn change_model(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    /// Whether it says which model it is.
    pub(crate) fn is_set(&self) -> bool {
        self.name.is_some() || self.unwritten.given.is_some()
    }

    /// Whether it sets any key at all.
    pub(crate) fn has_keys(&self) -> bool {
        self.unwritten.api_key.is_some() || serde_json::json!(self) != serde_json::json!(Self::default())
    }

    /// Whether it has a key or a header of its own, which must go to no other provider's address.
    pub(crate) fn has_credentials(&self) -> bool {
        let has_key = self.api_key_env.is_some() || self.api_key_command.is_some() || self.unwritten.api_key.is_some();
        has_key || !self.headers.is_empty() || !self.header_env_vars.is_empty()
    }

    pub(crate) fn name(&self) -> &str {
        self.unwritten.given.as_ref().map_or(self.name.as_deref().unwrap_or_default(), |model| model.name())
    }

    pub(crate) fn endpoint(&self) -> Endpoint {
        let folder = self.unwritten.host_folder.clone();
        let command = self.api_key_command.clone().map(|words| ApiKey::Command { words, folder });
        Endpoint {
            base_url: self.base_url.clone(),
            api_key_env: self.api_key_env.clone(),
            api_key: self.unwritten.api_key.clone().or(command),
            headers: self.headers.clone(),
            header_env_vars: self.header_env_vars.clone(),
            extra_body: self.extra_body.clone(),
        }
    }

    pub(crate) fn open(&self) -> Result<Arc<dyn Model>, OpenError> {
        match &self.unwritten.given {
            Some(model) => Ok(Arc::clone(model)),
            None => hame_models::open(self.name(), &self.endpoint()),
        }
    }

    /// The variables that hold its key and its secret headers.
    pub(crate) fn secret_variables(&self) -> Vec<String> {
        self.name.as_ref().map(|name| hame_models::key_variables(name, &self.endpoint())).unwrap_or_default()
    }

    pub(crate) fn known(&self) -> Option<Known> {
        hame_models::known(self.name.as_ref()?)
    }

    /// Its prices, if those of both input and output are known.
    pub(crate) fn rates(&self) -> Option<Rates> {
        self.price.unwrap_or_default().over(self.known().map(|known| known.rates))
    }

    /// Whether `other` names a model of the same provider.
    fn has_provider_of(&self, other: &Self) -> bool {
        let provider = |spec: &Self| spec.name.as_deref().map(|name| hame_models::provider_of(name).to_owned());
        provider(self).is_some() && provider(self) == provider(other)
    }

    /// This model at the address of `parent`, with its key and headers, if it has the same provider and says nothing
    /// of where it is. They go as one group, so that no key follows another address.
    pub(crate) fn reached_like(&self, parent: &Self) -> Self {
        if self.base_url.is_some() || self.has_credentials() || !self.has_provider_of(parent) {
            return self.clone();
        }
        Self {
            base_url: parent.base_url.clone(),
            api_key_env: parent.api_key_env.clone(),
            api_key_command: parent.api_key_command.clone(),
            headers: parent.headers.clone(),
            header_env_vars: parent.header_env_vars.clone(),
            unwritten: parent.unwritten.clone(),
            ..self.clone()
        }
    }
}

impl From<&str> for ModelSpec {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

impl From<String> for ModelSpec {
    fn from(name: String) -> Self {
        Self::new(name)
    }
}
