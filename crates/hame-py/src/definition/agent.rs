//! The settings of an agent.

use hame::{Agent, Decision, Limits, Price, Subagent, Verdict};
use hame_runtime::binding;
use pyo3::prelude::*;

use super::harness::{MODES, harness};
use super::hook::{call_for_python, hook};
use super::{ConfigFile, Settings};
use crate::convert::{Json, Text};
use crate::scripted::ScriptedModel;

pub fn agent(settings: &Settings<'_>) -> PyResult<Agent> {
    let mut agent = on_model(settings)?;
    agent = settings.set(agent, "name", |agent, name: String| agent.name(name))?;
    agent = settings.set(agent, "base_url", |agent, url: String| agent.base_url(url))?;
    agent = settings.set(agent, "api_key_env", |agent, variable: String| agent.api_key_env(variable))?;
    if settings.get("temperature")?.is_some_and(|temperature: f64| !temperature.is_finite()) {
        return Err(settings.wrong("temperature", "it must be a finite number"));
    }
    agent = settings.set(agent, "temperature", Agent::temperature)?;
    agent = settings.set(agent, "reasoning_effort", |agent, effort: String| agent.reasoning_effort(effort))?;
    agent = settings.set(agent, "_output_schema", |agent, Json(schema)| agent.output_schema(schema))?;
    agent = instructions(agent, settings)?;
    let mut limits =
        settings.child("limits")?.map_or_else(|| Ok(binding::limits(&agent).clone()), |given| limits(&given))?;
    limits = settings.set(limits, "max_iterations", Limits::steps)?;
    agent = agent.limits(limits);
    if let Some(price) = settings.child("price")? {
        agent = agent.price(price.set(
            Price::new(price.need("input")?, price.need("output")?),
            "cached_input",
            Price::cached_input,
        )?);
    }
    if let Some(approver) = settings.function("on_approval")? {
        agent = agent.approver(move |context, pending| {
            let approver = approver.clone();
            async move {
                let asked = approver.call(&context, "on_approval", (Json::of(&pending),)).await;
                let failed =
                    |error| context.notice(format!("on_approval failed, so the call goes on waiting: {error}"));
                asked.map_err(failed).ok().flatten().map(|Ruling(decision)| decision)
            }
        });
    }
    Ok(agent.harness(whole_harness(settings)?))
}

fn on_model(settings: &Settings<'_>) -> PyResult<Agent> {
    if let Some(file) = settings.get::<Bound<'_, ConfigFile>>("_file")? {
        return file.get().agent.clone().ok_or_else(|| settings.wrong("_file", "it was read without its agent"));
    }
    match settings.get::<Bound<'_, ScriptedModel>>("_scripted")? {
        Some(scripted) => Ok(Agent::with_model(scripted.get().0.clone())),
        None => Ok(Agent::new(settings.need::<String>("model")?)),
    }
}

fn instructions(agent: Agent, settings: &Settings<'_>) -> PyResult<Agent> {
    let Some(function) = settings.child("instructions")?.filter(|given| given.object.is_callable()) else {
        return settings.set(agent, "instructions", |agent, Text(text)| agent.instructions(text));
    };
    let function = function.callback()?;
    Ok(agent.instructions_from(move |context| {
        let function = function.clone();
        async move { function.call(&context, "instructions", ()).await.map(|Text(text)| text) }
    }))
}

fn limits(settings: &Settings<'_>) -> PyResult<Limits> {
    let mut limits = settings.set(Limits::new(), "steps", Limits::steps)?;
    limits = settings.set(limits, "tokens", Limits::tokens)?;
    limits = settings.set(limits, "cost_usd", Limits::cost_usd)?;
    limits = settings.set_seconds(limits, "seconds", Limits::time)?;
    limits = settings.set(limits, "context_tokens", Limits::context_tokens)?;
    limits = settings.set_seconds(limits, "tool_seconds", Limits::tool_time)?;
    settings.set(limits, "tool_output_bytes", Limits::tool_output_bytes)
}

/// The harness, with the parts of it that Python gives to the agent.
fn whole_harness(settings: &Settings<'_>) -> PyResult<hame::Harness> {
    let mut whole = harness(&settings.of(settings.need("harness")?))?;
    if let Some(mode) = settings.choice("permission_mode", MODES)? {
        whole = whole.change_permissions(|permissions| permissions.default_mode(mode));
    }
    if let Some(policy) = settings.function("permission_policy")? {
        whole = whole.policy(move |context, call| {
            let policy = policy.clone();
            async move {
                match policy.call::<_, (String, Text)>(&context, "policy", (call_for_python(&call),)).await {
                    Ok((verdict, _)) if verdict == "allow" => Verdict::allow(),
                    Ok((verdict, Text(reason))) if verdict == "ask" => Verdict::ask(reason),
                    Ok((_, Text(reason))) => Verdict::deny(reason),
                    Err(error) => Verdict::deny(format!("the policy failed, which counts as denying: {error}")),
                }
            }
        });
    }
    for settings in settings.children("subagents")? {
        let mut subagent = Subagent::new(settings.need::<String>("name")?, settings.need::<String>("description")?);
        subagent = settings.set(subagent, "instructions", |subagent, Text(text)| subagent.instructions(text))?;
        whole = whole.subagent(settings.set_list(subagent, "tools", |it, globs: Vec<String>| it.tools(globs))?);
    }
    match settings.child("_answer_check")? {
        Some(check) => hook(whole, &check),
        None => Ok(whole),
    }
}

/// A person's decision, from whether it approves, whether for the session, who made it, and why.
pub struct Ruling(pub Decision);

impl FromPyObject<'_, '_> for Ruling {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let (approved, for_session, Text(by), Text(reason)) = object.extract()?;
        let decision = match (approved, for_session) {
            (true, true) => Decision::approve_for_session(),
            (true, false) => Decision::approve(),
            (false, _) => Decision::deny(reason),
        };
        Ok(Self(decision.by(by)))
    }
}
