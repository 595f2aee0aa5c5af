//! Turns a name such as `mistral/mistral-medium-3-5` into a model.

use std::path::Path;
use std::sync::Arc;

use reqwest::Url;

use crate::Model;
use crate::anthropic::Anthropic;
use crate::chat::{self, Dialect};
use crate::format::Format;
use crate::provider::Provider;
use crate::responses::Responses;
use crate::script_file::ScriptFile;
use crate::server::{Key, Server};

/// Where a model is served, if not at its provider's usual place.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Endpoint {
    /// Such as `http://localhost:8080/v1`.
    pub base_url: Option<String>,
    /// The name of the variable that holds the key.
    pub api_key_env: Option<String>,
}

/// A mistake in the choice of a model.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct OpenError {
    /// The setting at fault: `model`, `base_url` or `api_key_env`.
    pub setting: &'static str,
    /// The cause and the remedy.
    pub message: String,
}

impl OpenError {
    pub(crate) fn new(setting: &'static str, message: impl Into<String>) -> Self {
        Self { setting, message: message.into() }
    }
}

struct Service {
    name: &'static str,
    base_url: fn() -> Option<String>,
    key_variable: Option<&'static str>,
    default_model: Option<&'static str>,
    format: fn(model: &str, url: &Url) -> Box<dyn Format>,
}

const SERVICES: &[Service] = &[
    Service {
        name: "mistral",
        base_url: || Some(format!("{}/v1", mistral_origin())),
        key_variable: Some("MISTRAL_API_KEY"),
        default_model: Some("mistral-medium-3-5"),
        format: |_, _| Box::new(chat::MISTRAL),
    },
    Service {
        name: "anthropic",
        base_url: || Some("https://api.anthropic.com/v1".into()),
        key_variable: Some("ANTHROPIC_API_KEY"),
        default_model: Some("claude-sonnet-5-6"),
        format: |_, _| Box::new(Anthropic),
    },
    Service {
        name: "openai",
        base_url: || Some("https://api.openai.com/v1".into()),
        key_variable: Some("OPENAI_API_KEY"),
        default_model: Some("gpt-6.2-sol"),
        format: |_, _| Box::new(Responses),
    },
    Service {
        name: "gemini",
        base_url: || Some("https://generativelanguage.googleapis.com/v1beta/openai".into()),
        key_variable: Some("GEMINI_API_KEY"),
        default_model: Some("gemini-flash-latest"),
        format: |_, _| Box::new(chat::GEMINI),
    },
    Service {
        name: "openrouter",
        base_url: || Some("https://openrouter.ai/api/v1".into()),
        key_variable: Some("OPENROUTER_API_KEY"),
        default_model: Some("openrouter/auto"),
        format: |model, _| Box::new(Dialect::of_openrouter(model)),
    },
    Service {
        name: "ollama",
        base_url: || Some("http://localhost:11434/v1".into()),
        key_variable: None,
        default_model: None,
        format: |_, _| Box::new(chat::STANDARD),
    },
    Service {
        name: "compatible",
        base_url: || None,
        key_variable: None,
        default_model: None,
        format: |model, url| Box::new(Dialect::of_server(url.host_str().unwrap_or_default(), model)),
    },
];

/// The model of this name. Nothing is sent until it is asked for a reply.
///
/// The path in `script/FILE` starts at the current folder, unless it is absolute (`script//tmp/demo.json`).
pub fn open(name: &str, endpoint: &Endpoint) -> Result<Arc<dyn Model>, OpenError> {
    if let Some(file) = name.strip_prefix("script/") {
        return Ok(Arc::new(ScriptFile::load(Path::new(file))?));
    }
    let (service, model) = split(name)?;
    let base_url = endpoint.base_url.clone().or_else(service.base_url).ok_or_else(|| {
        OpenError::new("model", format!("{name} needs a base_url, such as \"http://localhost:8080/v1\""))
    })?;
    let url = Url::parse(base_url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or_else(|| {
        let setting = if endpoint.base_url.is_some() { "base_url" } else { "MISTRAL_SERVER_URL" };
        OpenError::new("base_url", format!("{setting} must be a URL that starts with http:// or https://"))
    })?;
    let key = endpoint.api_key_env.as_deref().or(service.key_variable).map(|variable| read_key(variable, name));
    let format = (service.format)(model, &url);
    Ok(Arc::new(Provider::new(service.name, model, Server::new(url, key.transpose()?, format)?)))
}

/// The variables whose values this model sends as its key, and which must therefore be redacted.
pub fn key_variables(name: &str, endpoint: &Endpoint) -> Vec<String> {
    let usual = split(name).ok().and_then(|(service, _)| service.key_variable);
    let variable = endpoint.api_key_env.as_deref().or(usual).filter(|name| !may_be_a_key(name));
    variable.map(String::from).into_iter().collect()
}

/// Whether what was given as a variable's name may be the key itself, which must be neither repeated nor stored.
///
/// Mistral's keys, among others, are also legal names: long runs of letters and digits that are not all capitals.
pub fn may_be_a_key(name: &str) -> bool {
    let is_legal = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let is_random = |part: &str| part.len() >= 24 && part.bytes().any(|byte| byte.is_ascii_lowercase());
    !is_legal || (name.split('_').any(is_random) && std::env::var_os(name).is_none())
}

/// Every provider's usual key variable, in the order that [`default_model`] tries them.
pub fn provider_key_variables() -> impl Iterator<Item = &'static str> {
    SERVICES.iter().filter_map(|service| service.key_variable)
}

/// The model of the first provider whose key is set.
pub fn default_model() -> Option<String> {
    SERVICES.iter().find_map(|service| {
        variable(service.key_variable?)?;
        Some(format!("{}/{}", service.name, service.default_model?))
    })
}

/// The origin of Mistral's models, connectors and skills, with no final slash.
pub fn mistral_origin() -> String {
    let origin = variable("MISTRAL_SERVER_URL").unwrap_or_else(|| "https://api.mistral.ai".into());
    origin.trim_end_matches('/').trim_end_matches("/v1").into()
}

fn split(name: &str) -> Result<(&'static Service, &str), OpenError> {
    let (provider, model) = name.split_once('/').unwrap_or(("mistral", name));
    let Some(service) = SERVICES.iter().find(|service| service.name == provider) else {
        let known = || SERVICES.iter().map(|service| service.name).chain(["script"]);
        let remedy = match hame_core::nearest(provider, known()) {
            Some(nearest) => format!("did you mean \"{nearest}/{}\"?", model.escape_debug()),
            None => format!("the providers are {}", known().collect::<Vec<_>>().join(", ")),
        };
        return Err(OpenError::new("model", format!("unknown provider {provider:?} in model {name:?}; {remedy}")));
    };
    if model.trim().is_empty() {
        return Err(OpenError::new("model", format!("{name:?} names no model; write \"{provider}/NAME\"")));
    }
    Ok((service, model))
}

fn read_key(name: &str, model: &str) -> Result<Key, OpenError> {
    if may_be_a_key(name) {
        let remedy = "api_key_env must be the name of an environment variable, such as \"MISTRAL_API_KEY\"";
        return Err(OpenError::new("api_key_env", remedy));
    }
    match variable(name) {
        Some(value) => Ok(Key { variable: name.into(), value }),
        None => Err(OpenError::new("api_key_env", format!("{name} is not set; export the API key for {model} in it"))),
    }
}

/// Trimmed, since a key that came from a file often ends in a line break.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
