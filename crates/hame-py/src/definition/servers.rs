//! The settings of MCP servers, connectors and skills.

use std::collections::BTreeMap;

use hame::{Connector, Harness, LocalMcp, RemoteMcp, Skill};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::Settings;
use crate::convert::Place;

/// Every kind of server has these builder methods, and there is no trait for them.
macro_rules! configured {
    ($server:expr, $settings:expr) => {{
        let mut it = $settings.set_flag($server, "optional", |it| it.optional())?;
        it = $settings.set_flag(it, "accept_defaults", |it| it.accept_defaults())?;
        it = $settings.set_list(it, "tools", |it, globs: Vec<String>| it.tools(globs))?;
        $settings.set_seconds(it, "seconds", |it, time| it.timeout(time))
    }};
}

pub fn servers_and_skills(mut harness: Harness, settings: &Settings<'_>) -> PyResult<Harness> {
    for settings in settings.children("connectors")? {
        let connector = Connector::new(settings.need::<String>("name")?);
        let connector = settings.set(connector, "credentials_name", |it, name: String| it.credentials_name(name))?;
        harness = harness.connector(configured!(connector, settings)?);
    }
    for (name, server) in settings.need::<Bound<'_, PyDict>>("mcps")? {
        let (name, settings): (String, _) = (name.extract()?, settings.of(server));
        harness = match settings.kind()?.as_str() {
            "remote" => harness.mcp(name, remote(&settings)?),
            _ => harness.mcp(name, local(&settings)?),
        };
    }
    for settings in settings.children("skills")? {
        harness = harness.skill(match settings.kind()?.as_str() {
            "local" => Skill::local(settings.need::<Place>("directory")?.0),
            _ => Skill::registry(settings.need::<String>("id")?, settings.get::<u32>("version")?),
        });
    }
    Ok(harness)
}

fn remote(settings: &Settings<'_>) -> PyResult<RemoteMcp> {
    let mut server = RemoteMcp::new(settings.need::<String>("url")?);
    server = settings.set(server, "auth_header_env_vars", |server, headers: BTreeMap<String, String>| {
        headers.into_iter().fold(server, |server, (header, variable)| server.auth_header_env_var(header, variable))
    })?;
    if let Some(function) = settings.function("headers")? {
        server = server.headers(move |context| {
            let function = function.clone();
            async move { function.call::<_, BTreeMap<String, String>>(&context, "headers", ()).await }
        });
    }
    server = settings.set(server, "oauth_client_id", |it, id: String| it.oauth_client_id(id))?;
    server = settings.set(server, "oauth_client_secret_env", |it, name: String| it.oauth_client_secret_env(name))?;
    server = settings.set(server, "oauth_port", RemoteMcp::oauth_port)?;
    configured!(server, settings)
}

fn local(settings: &Settings<'_>) -> PyResult<LocalMcp> {
    let mut server = LocalMcp::new(settings.argv()?);
    server = settings.set(server, "folder", |it, Place(folder)| it.folder(folder))?;
    server = settings.set_flag(server, "sandboxed", LocalMcp::sandboxed)?;
    server = settings.set_list(server, "env", |it, names: Vec<String>| it.env(names))?;
    server = settings.set_network(server, LocalMcp::network)?;
    server = settings.set_secrets(server, LocalMcp::secret)?;
    configured!(server, settings)
}
