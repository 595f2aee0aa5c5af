//! The settings of an agent.

use hame::spec::AgentSpec;
use hame::{Agent, Decision, Limits, ModelSpec, Subagent, Verdict};
use pyo3::prelude::*;

use super::harness::harness;
use super::hook::call_for_python;
use super::model::{model_spec, name_of, with_code};
use super::{ConfigFile, Settings};
use crate::convert::{Json, Text};

pub fn agent(settings: &Settings<'_>) -> PyResult<Agent> {
    let mut agent = on_model(settings)?;
    let function = settings.child("instructions")?.filter(|given| given.object.is_callable());
    let mut not_data = vec!["model", "output_schema", "fallback"];
    not_data.extend(function.as_ref().map(|_| "instructions"));
    let fallbacks = settings.children("fallback")?;
    let mut base = Json::of(agent.spec()).0;
    if !fallbacks.is_empty() || !settings.need::<bool>("_keeps_files_model")? {
        base["fallback"].take();
    }
    agent = agent.with_spec(settings.read_over::<AgentSpec>(base, &not_data)?);
    let model = with_code(settings, agent.spec().model_spec().clone())?;
    agent = agent.model(model);
    for fallback in fallbacks {
        agent = agent.fallback(model_spec(&fallback)?);
    }
    if let Some(Json(schema)) = settings.get("_output_schema")? {
        agent = agent.output_schema(schema);
    }
    if let Some(steps) = settings.get("max_iterations")? {
        let limits = Limits::steps(agent.spec().limits().clone(), steps);
        agent = agent.limits(limits);
    }
    if let Some(function) = function {
        let function = function.callback()?;
        agent = agent.instructions_from(move |context| {
            let function = function.clone();
            async move { function.call(&context, "instructions", ()).await.map(|Text(text)| text) }
        });
    }
    if let Some(approver) = settings.function("on_approval")? {
        agent = agent.approver(move |context, pending| {
            let approver = approver.clone();
            async move {
                let asked = approver.call(&context, "on_approval", (Json::of(&pending),)).await;
                let failed = |error: anyhow::Error| {
                    let error = hame::words::without_credentials(&error.to_string());
                    context.notice(format!("on_approval failed, so the call goes on waiting: {error}"));
                };
                asked.map_err(failed).ok().flatten().map(|Ruling(decision)| decision)
            }
        });
    }
    Ok(with_type_check(settings, agent)?.harness(whole_harness(settings)?))
}

/// Has the validators of a `response_format` run. A turn with its own may have some, though the agent's has none.
fn with_type_check(settings: &Settings<'_>, agent: Agent) -> PyResult<Agent> {
    let has_validators: bool = settings.need("_has_validators")?;
    let format = settings.of(settings.object.getattr("_answer")?).callback()?;
    Ok(agent.type_check(move |context, answer, own_schema| {
        let format = format.clone();
        async move {
            if own_schema.is_none() && !has_validators {
                return Ok(());
            }
            let Json(_) = format.call(&context, "check_answer", (answer, own_schema.map(Json))).await?;
            Ok(())
        }
    }))
}

fn on_model(settings: &Settings<'_>) -> PyResult<Agent> {
    if let Some(file) = settings.get::<Bound<'_, ConfigFile>>("_file")? {
        let agent = file.get().agent.clone().ok_or_else(|| settings.wrong("_file", "it was read without its agent"))?;
        if settings.need("_keeps_files_model")? {
            return Ok(agent);
        }
        return Ok(agent.model(name_of(settings)?.map_or_else(ModelSpec::default, ModelSpec::new)));
    }
    Ok(name_of(settings)?.map_or_else(|| ModelSpec::default().into(), Agent::new))
}

/// The harness, with the parts of it that Python gives to the agent.
fn whole_harness(settings: &Settings<'_>) -> PyResult<hame::Harness> {
    let mut whole = harness(&settings.of(settings.need("harness")?))?;
    if let Some(mode) = settings.variant("permission_mode")? {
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
                    Err(error) => {
                        let error = hame::words::without_credentials(&error.to_string());
                        Verdict::deny(format!("the policy failed, which counts as denying: {error}"))
                    }
                }
            }
        });
    }
    for settings in settings.children("subagents")? {
        let mut subagent = settings.read_over::<Subagent>(hame::json!({}), &["model"])?;
        if let Some(model) = settings.child("_model")? {
            subagent = subagent.model(model_spec(&model)?);
        }
        whole = whole.subagent(subagent.name(settings.need::<String>("name")?));
    }
    Ok(whole)
}

/// A person's decision, from its kind, who made it, and why.
pub struct Ruling(pub Decision);

impl FromPyObject<'_, '_> for Ruling {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let (Text(kind), Text(by), Text(reason)) = object.extract()?;
        let decision = match kind.as_str() {
            "once" => Decision::approve(),
            "for_session" => Decision::approve_for_session(),
            "patterns" => Decision::approve_patterns(),
            _ => Decision::deny(reason),
        };
        Ok(Self(decision.by(by)))
    }
}
