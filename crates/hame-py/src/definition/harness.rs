//! The settings of a harness, its rules and its tools.

use hame::{CommandTool, Harness, Permissions, Tool};
use pyo3::prelude::*;

use super::hook::{Returned, hook};
use super::sandbox::sandbox;
use super::servers::servers_and_skills;
use super::{ConfigFile, Settings};
use crate::convert::{Json, Place, Text};

pub fn harness(settings: &Settings<'_>) -> PyResult<Harness> {
    let file = settings.get::<Bound<'_, ConfigFile>>("_file")?;
    let mut harness = file.map(|file| file.get().harness.clone()).unwrap_or_default();
    if let Some(settings) = settings.child("sandbox")? {
        harness = sandbox(harness, &settings)?;
    }
    for settings in settings.children("tools")? {
        let tool = if settings.kind()? == "function" { function(&settings)? } else { command(&settings)? };
        harness = harness.tool(tool);
    }
    for settings in settings.children("_hooks")? {
        harness = hook(harness, &settings)?;
    }
    if let Some(settings) = settings.child("permissions")? {
        harness = permissions(harness, &settings)?;
    }
    for Place(path) in settings.list("protect")?.unwrap_or_default() {
        harness = harness.protect(path);
    }
    for variable in settings.list::<String>("secrets")?.unwrap_or_default() {
        harness = harness.secret(variable);
    }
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
        if let Some(rules) = settings.list(name)? {
            harness = harness.change_permissions(|permissions| add(permissions, rules));
        }
    }
    if let Some(mode) = settings.variant("default")? {
        harness = harness.change_permissions(|permissions| permissions.default_mode(mode));
    }
    Ok(harness)
}

fn function(settings: &Settings<'_>) -> PyResult<Tool> {
    let Text(name) = settings.need("name")?;
    let Text(description) = settings.need("description")?;
    let Json(parameters) = settings.need("parameters")?;
    let function = settings.callback()?;
    let mut tool = Tool::with_schema(name, description, parameters, move |context, arguments| {
        let function = function.clone();
        async move { function.call(&context, "tool", (Json(arguments),)).await.map(|Returned(output)| output) }
    });
    if let Some(time) = settings.seconds("seconds")? {
        tool = tool.timeout(time);
    }
    Ok(tool.risk(settings.variant("risk")?.unwrap_or_default()))
}

fn command(settings: &Settings<'_>) -> PyResult<Tool> {
    let Text(name) = settings.need("name")?;
    let tool = settings.read::<CommandTool>()?.name(name);
    Ok(if settings.need("_is_function")? { tool.function() } else { tool }.into())
}
