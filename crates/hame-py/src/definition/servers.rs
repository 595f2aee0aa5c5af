//! The settings of MCP servers, connectors and skills.

use std::collections::BTreeMap;

use hame::spec::McpSpec;
use hame::{Connector, Harness, LocalMcp, RemoteMcp, Skill};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::Settings;
use crate::convert::Place;

pub fn servers_and_skills(mut harness: Harness, settings: &Settings<'_>) -> PyResult<Harness> {
    for settings in settings.children("connectors")? {
        harness = harness.connector(settings.read::<Connector>()?);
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
    let mut server = RemoteMcp::from(settings.read::<McpSpec>()?);
    if let Some(function) = settings.function("headers")? {
        server = server.headers(move |context| {
            let function = function.clone();
            async move { function.call::<_, BTreeMap<String, String>>(&context, "headers", ()).await }
        });
    }
    Ok(server)
}

fn local(settings: &Settings<'_>) -> PyResult<LocalMcp> {
    let server = LocalMcp::from(settings.read::<McpSpec>()?);
    Ok(match settings.get("folder")? {
        Some(Place(folder)) => server.folder(folder),
        None => server,
    })
}
