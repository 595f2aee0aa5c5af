//! The settings of a harness, its rules and its tools.

use hame::{CommandTool, Harness, Mode, Permissions, Tool};
use hame_runtime::binding;
use pyo3::prelude::*;

use super::hook::{Returned, hook};
use super::sandbox::sandbox;
use super::servers::servers_and_skills;
use super::{ConfigFile, Settings, apply};
use crate::convert::{Json, Place, Text};

pub const MODES: &[(&str, Mode)] =
    &[("risk", Mode::Risk), ("allow", Mode::Allow), ("ask", Mode::Ask), ("deny", Mode::Deny)];

pub fn harness(settings: &Settings<'_>) -> PyResult<Harness> {
    let file = settings.get::<Bound<'_, ConfigFile>>("_file")?;
    let mut harness = file.map(|file| file.get().harness.clone()).unwrap_or_default();
    if let Some(settings) = settings.child("sandbox")? {
        harness = sandbox(harness, &settings)?;
    }
    for settings in settings.children("tools")? {
        let tool = if settings.kind()? == "function" { function(&settings)? } else { command(&settings)? };
        harness = harness.tool(settings.set_seconds(tool.risk(settings.variant("risk")?), "seconds", Tool::timeout)?);
    }
    for settings in settings.children("_hooks")? {
        harness = hook(harness, &settings)?;
    }
    if let Some(settings) = settings.child("permissions")? {
        harness = permissions(harness, &settings)?;
    }
    harness = settings.set_list(harness, "protect", |it, paths: Vec<Place>| {
        paths.into_iter().fold(it, |it, Place(path)| it.protect(path))
    })?;
    harness = settings.set_list(harness, "secrets", |it, names: Vec<String>| names.iter().fold(it, Harness::secret))?;
    servers_and_skills(harness, settings)
}

/// Adds the rules to those of a file, if there was one.
fn permissions(mut harness: Harness, settings: &Settings<'_>) -> PyResult<Harness> {
    type Add = fn(Permissions, Vec<String>) -> Permissions;
    let lists: [(_, Add); 5] = [
        ("allow", Permissions::allow),
        ("ask", Permissions::ask),
        ("deny", Permissions::deny),
        ("untrusted", Permissions::untrusted),
        ("guarded", Permissions::guarded),
    ];
    for (name, add) in lists {
        harness = settings.set_list(harness, name, |harness, rules| harness.change_permissions(|it| add(it, rules)))?;
    }
    let mode = settings.choice("default", MODES)?;
    Ok(harness.change_permissions(|permissions| apply(permissions, mode, Permissions::default_mode)))
}

fn function(settings: &Settings<'_>) -> PyResult<Tool> {
    let (Text(name), Text(description)) = (settings.need("name")?, settings.need("description")?);
    let (Json(parameters), function) = (settings.need("parameters")?, settings.callback()?);
    Ok(Tool::with_schema(name, description, parameters, move |context, arguments| {
        let function = function.clone();
        async move { function.call(&context, "tool", (Json(arguments),)).await.map(|Returned(output)| output) }
    }))
}

fn command(settings: &Settings<'_>) -> PyResult<Tool> {
    let (Text(name), Text(description)) = (settings.need("name")?, settings.need("description")?);
    let mut tool = CommandTool::new(name, description, settings.argv()?);
    tool = settings.set(tool, "parameters", |tool, Json(schema)| tool.parameters(schema))?;
    tool = settings.set_flag(tool, "on_host", |tool| tool.on_host("."))?;
    tool = settings.set_flag(tool, "_is_function", binding::as_function)?;
    tool = settings.set_network(tool, CommandTool::network)?;
    tool = settings.set_secrets(tool, CommandTool::secret)?;
    settings.set_list(tool, "env", |tool, names: Vec<String>| tool.env(names)).map(Tool::from)
}
