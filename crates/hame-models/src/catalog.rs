//! Turns a name such as `mistral/mistral-large-4` into a model.

use std::path::Path;
use std::sync::Arc;

use reqwest::Url;
use reqwest::header::HeaderMap;

use crate::anthropic::Anthropic;
use crate::chat::{self, Dialect};
use crate::endpoint::{Endpoint, OpenError, may_be_a_key, variable};
use crate::format::Format;
use crate::key::{self, Key};
use crate::provider::Provider;
use crate::responses::Responses;
use crate::script_file::ScriptFile;
use crate::server::Server;
use crate::{Model, ollama};

/// The model that is named when nothing says which to use.
pub const DEFAULT_MODEL: &str = "mistral/mistral-large-4";
/// The headers in which servers take a key. Whoever sets one of them needs no other key.
const KEY_HEADERS: [&str; 3] = ["authorization", "x-api-key", "api-key"];

struct Service {
    name: &'static str,
    base_url: Option<&'static str>,
    /// The variable by which the provider's own SDK is moved, and the version that follows its value.
    url_variable: Option<(&'static str, &'static str)>,
    headers_variable: Option<&'static str>,
    key_variable: Option<&'static str>,
    default_model: Option<&'static str>,
    format: fn(model: &str, url: &Url) -> Box<dyn Format>,
}

const COMPATIBLE: Service = Service {
    name: "compatible",
    base_url: None,
    url_variable: None,
    headers_variable: None,
    key_variable: None,
    default_model: None,
    format: |model, url| Box::new(Dialect::of_server(url.host_str().unwrap_or_default(), model)),
};

const MISTRAL_ORIGIN: &str = "https://api.mistral.ai";

const SERVICES: &[Service] = &[
    Service {
        name: "mistral",
        base_url: Some("https://api.mistral.ai/v1"),
        url_variable: Some(("MISTRAL_SERVER_URL", "/v1")),
        key_variable: Some("MISTRAL_API_KEY"),
        default_model: Some(DEFAULT_MODEL),
        format: |_, _| Box::new(chat::MISTRAL),
        ..COMPATIBLE
    },
    Service {
        name: "anthropic",
        base_url: Some("https://api.anthropic.com/v1"),
        url_variable: Some(("ANTHROPIC_BASE_URL", "/v1")),
        headers_variable: Some("ANTHROPIC_CUSTOM_HEADERS"),
        key_variable: Some("ANTHROPIC_API_KEY"),
        default_model: Some("anthropic/claude-sonnet-5-6"),
        format: |_, url| Box::new(Anthropic::at(url.host_str().unwrap_or_default())),
    },
    Service {
        name: "openai",
        base_url: Some("https://api.openai.com/v1"),
        url_variable: Some(("OPENAI_BASE_URL", "")),
        key_variable: Some("OPENAI_API_KEY"),
        default_model: Some("openai/gpt-6.2-sol"),
        format: |_, _| Box::new(Responses),
        ..COMPATIBLE
    },
    Service {
        name: "gemini",
        base_url: Some("https://generativelanguage.googleapis.com/v1beta/openai"),
        key_variable: Some("GEMINI_API_KEY"),
        default_model: Some("gemini/gemini-flash-latest"),
        format: |_, _| Box::new(chat::GEMINI),
        ..COMPATIBLE
    },
    Service {
        name: "openrouter",
        base_url: Some("https://openrouter.ai/api/v1"),
        key_variable: Some("OPENROUTER_API_KEY"),
        default_model: Some("openrouter/openrouter/auto"),
        format: |model, _| Box::new(Dialect::of_openrouter(model)),
        ..COMPATIBLE
    },
    Service {
        name: "ollama",
        base_url: Some("http://localhost:11434/v1"),
        format: |_, _| Box::new(chat::STANDARD),
        ..COMPATIBLE
    },
    COMPATIBLE,
];

/// The model of this name. Nothing is sent, and no command runs, until it is asked for a reply.
///
/// The path in `script/FILE` starts at the current folder, unless it is absolute (`script//tmp/demo.json`).
pub fn open(name: &str, endpoint: &Endpoint) -> Result<Arc<dyn Model>, OpenError> {
    endpoint.check()?;
    if let Some(file) = name.strip_prefix("script/") {
        return Ok(Arc::new(ScriptFile::load(Path::new(file))?));
    }
    let (service, model) = split(name)?;
    let url = service.url(name, endpoint)?;
    let headers = endpoint.header_map(service.headers_variable)?;
    let key = service.key(name, endpoint, &headers)?;
    let format = (service.format)(model, &url);
    let is_ollama = service.name == "ollama" || url.port() == Some(ollama::PORT);
    let server = Server::new(url, key, headers, format)?;
    Ok(Arc::new(Provider::new(service.name, model, server, endpoint.extra_body.clone(), is_ollama)))
}

impl Service {
    fn url(&self, model: &str, endpoint: &Endpoint) -> Result<Url, OpenError> {
        let moved = self.url_variable.and_then(|(name, version)| {
            Some((name, format!("{}{version}", variable(name)?.trim_end_matches('/').trim_end_matches(version))))
        });
        let (setting, url) = match (&endpoint.base_url, moved, self.base_url) {
            (Some(url), ..) => ("base_url", url.clone()),
            (None, Some(moved), _) => moved,
            (None, None, Some(url)) => ("base_url", url.into()),
            (None, None, None) => {
                let remedy = format!("{model} needs a base_url, such as \"http://localhost:8080/v1\"");
                return Err(OpenError::new("model", remedy));
            }
        };
        let url = Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.ok_or_else(|| {
            OpenError::new("base_url", format!("{setting} must be a URL that starts with http:// or https://"))
        })
    }

    fn key(&self, model: &str, endpoint: &Endpoint, headers: &HeaderMap) -> Result<Option<Key>, OpenError> {
        if let Some(key) = &endpoint.api_key {
            return Ok(Some(Key::new(key.clone())));
        }
        let Some(name) = endpoint.api_key_env.as_deref().or(self.key_variable) else { return Ok(None) };
        let fail = |message: String| Err(OpenError::new("api_key_env", message));
        if may_be_a_key(name) {
            return fail("api_key_env must be the name of an environment variable, such as \"MISTRAL_API_KEY\"".into());
        }
        let is_optional = endpoint.api_key_env.is_none() && KEY_HEADERS.iter().any(|name| headers.contains_key(*name));
        match variable(name) {
            Some(value) if key::is_one_line(&value) => Ok(Some(Key::from_variable(name, value))),
            Some(_) => fail(format!("{name} has a control character, so it is no key")),
            None if is_optional => Ok(None),
            None if endpoint.api_key_env.is_none() && !model.contains('/') => fail(format!(
                "{name} is not set; export Mistral's API key in it, or write PROVIDER/{model} if the model is another's"
            )),
            None => fail(format!("{name} is not set; export the API key for {model} in it")),
        }
    }
}

/// The variables whose values this model sends as its key or in its headers, and which must therefore be redacted.
pub fn key_variables(name: &str, endpoint: &Endpoint) -> Vec<String> {
    let usual = split(name).ok().and_then(|(service, _)| service.key_variable);
    let key = endpoint.api_key_env.as_deref().or(usual);
    let variables = key.into_iter().chain(endpoint.header_env_vars.values().map(String::as_str));
    variables.filter(|name| !may_be_a_key(name)).map(String::from).collect()
}

/// Every provider's usual key variable, in the order that [`default_model`] tries them.
pub fn provider_key_variables() -> impl Iterator<Item = &'static str> {
    SERVICES.iter().filter_map(|service| service.key_variable)
}

/// The model of the first provider whose key is set.
pub fn default_model() -> Option<String> {
    SERVICES.iter().find_map(|service| {
        variable(service.key_variable?)?;
        service.default_model.map(String::from)
    })
}

/// The origin of Mistral's models, connectors and skills, with no final slash.
pub fn mistral_origin() -> String {
    let origin = variable("MISTRAL_SERVER_URL").unwrap_or_else(|| MISTRAL_ORIGIN.into());
    origin.trim_end_matches('/').trim_end_matches("/v1").into()
}

/// The provider in a model's name. A bare name is Mistral's.
pub fn provider_of(name: &str) -> &str {
    name.split_once('/').map_or("mistral", |(provider, _)| provider)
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
