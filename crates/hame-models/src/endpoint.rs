//! Where a model is served, and what is sent there beside the conversation.

use std::collections::BTreeMap;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::{Map, Value};

use crate::key::ApiKey;

/// The members of a request that hold the conversation, which `extra_body` may not replace.
const OWN_MEMBERS: [&str; 6] = ["messages", "input", "system", "instructions", "tools", "stream"];
/// The headers that frame a request.
const OWN_HEADERS: [&str; 3] = ["content-length", "transfer-encoding", "connection"];

/// Where a model is served, if not at its provider's usual place, and what else its requests carry.
#[derive(Clone, Debug, Default)]
pub struct Endpoint {
    /// Such as `http://localhost:8080/v1`.
    pub base_url: Option<String>,
    /// The name of the variable that holds the key.
    pub api_key_env: Option<String>,
    /// The key, if no variable holds it.
    pub api_key: Option<ApiKey>,
    /// Headers, by name.
    pub headers: BTreeMap<String, String>,
    /// Headers whose values are secret, each with the variable that holds it.
    pub header_env_vars: BTreeMap<String, String>,
    /// Merged into each request's body. A null takes a member out.
    pub extra_body: Map<String, Value>,
}

/// A mistake in the choice of a model.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct OpenError {
    /// The setting at fault, such as `model`, `base_url` or `api_key_env`.
    pub setting: &'static str,
    /// The cause and the remedy.
    pub message: String,
}

impl OpenError {
    pub(crate) fn new(setting: &'static str, message: impl Into<String>) -> Self {
        Self { setting, message: message.into() }
    }
}

impl Endpoint {
    /// Finds the mistakes that show without reading a variable.
    pub fn check(&self) -> Result<(), OpenError> {
        match &self.api_key {
            Some(ApiKey::Command { .. }) if self.api_key_env.is_some() => {
                return Err(OpenError::new("api_key_command", "give api_key_env or api_key_command, and not both"));
            }
            Some(_) if self.api_key_env.is_some() => {
                return Err(OpenError::new("api_key", "give api_key or api_key_env, and not both"));
            }
            Some(ApiKey::Command { words, .. }) if words.first().is_none_or(String::is_empty) => {
                return Err(OpenError::new("api_key_command", "api_key_command must name a program"));
            }
            Some(ApiKey::Value(key)) if !crate::key::is_one_line(key.trim()) => {
                return Err(OpenError::new("api_key", "api_key is empty or has a control character"));
            }
            _ => {}
        }
        for (name, value) in &self.headers {
            header("headers", name, value)?;
        }
        for (name, variable) in &self.header_env_vars {
            header("header_env_vars", name, "")?;
            if may_be_a_key(variable) {
                let remedy = format!("header_env_vars must give {name} the name of an environment variable");
                return Err(OpenError::new("header_env_vars", remedy));
            }
        }
        match OWN_MEMBERS.iter().find(|member| self.extra_body.contains_key(**member)) {
            Some(own) => Err(OpenError::new("extra_body", format!("extra_body cannot set {own:?}; hame writes that"))),
            None => Ok(()),
        }
    }

    /// The headers that the user set. `lines_variable` holds more of them, one `Name: value` a line, which these beat.
    pub(crate) fn header_map(&self, lines_variable: Option<&str>) -> Result<HeaderMap, OpenError> {
        let mut headers = HeaderMap::new();
        let lines = lines_variable.and_then(variable).unwrap_or_default();
        for (name, value) in lines.lines().filter_map(|line| line.split_once(':')) {
            let (name, mut value) = header("headers", name, value).map_err(|_| {
                OpenError::new(
                    "headers",
                    format!("{} has a line that is no header", lines_variable.unwrap_or_default()),
                )
            })?;
            value.set_sensitive(["auth", "key", "token", "secret"].iter().any(|word| name.as_str().contains(word)));
            headers.insert(name, value);
        }
        for (name, value) in &self.headers {
            let (name, value) = header("headers", name, value)?;
            headers.insert(name, value);
        }
        for (name, holder) in &self.header_env_vars {
            let unset =
                || OpenError::new("header_env_vars", format!("{holder} is not set; the header {name} needs it"));
            let (name, mut value) = header("header_env_vars", name, &variable(holder).ok_or_else(unset)?)?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        Ok(headers)
    }
}

fn header(setting: &'static str, name: &str, value: &str) -> Result<(HeaderName, HeaderValue), OpenError> {
    let legal = HeaderName::try_from(name.trim()).ok().filter(|name| !OWN_HEADERS.contains(&name.as_str()));
    let legal = legal.ok_or_else(|| OpenError::new(setting, format!("{name:?} is no header that can be set")))?;
    let value = HeaderValue::try_from(value.trim())
        .map_err(|_| OpenError::new(setting, format!("the value of the header {name} has a control character")))?;
    Ok((legal, value))
}

/// Whether what was given as a variable's name may be the key itself, which must be neither repeated nor stored.
///
/// Mistral's keys, among others, are also legal names: long runs of letters and digits that are not all capitals.
pub fn may_be_a_key(name: &str) -> bool {
    let is_legal = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let is_random = |part: &str| part.len() >= 24 && part.bytes().any(|byte| byte.is_ascii_lowercase());
    !is_legal || (name.split('_').any(is_random) && std::env::var_os(name).is_none())
}

/// Trimmed, since a key that came from a file often ends in a line break.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
