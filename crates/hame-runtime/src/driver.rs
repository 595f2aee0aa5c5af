//! The parts from which a second driver is built. The `hame` crate does not export them.

use std::collections::BTreeMap;

use futures_util::future::BoxFuture;
use hame_core::machine::{Input, Machine, Plan, Refusal};
use hame_sandbox::Traits;

pub use crate::event::Events;
pub use crate::executor::{Executor, Seat, event_of, pending_calls, result_of, status_of};
pub use crate::records::{Records, Shelf, now_millis};
pub use crate::session::history::{messages, read as history};
pub use crate::session::{check_context, check_prompt, title_of};
#[cfg(feature = "store")]
pub use crate::store::skipped_file;
pub use crate::store::{Header, busy, check_id, not_found};
pub use crate::tools::context::Deps;
pub use crate::workspace::snapshots::Snapshots;
use crate::{Agent, Decision, Error, Event, Result, Run, RunResult};

/// What the machine must know of this agent.
pub fn plan(agent: &Agent) -> Result<Plan> {
    Ok(agent.assembly()?.plan())
}

/// The agent's name, which is also its task queue.
pub fn name(agent: &Agent) -> &str {
    &agent.definition.name
}

/// Whether the agent's turns report their cost.
pub fn is_priced(agent: &Agent) -> bool {
    agent.definition.price.is_some()
}

/// A digest of each part of the agent. It leaves out paths and addresses, which may differ between machines.
pub fn fingerprint(agent: &Agent) -> Result<BTreeMap<String, u64>> {
    let agent = agent.assembly()?;
    let harness = &agent.harness;
    let tools: Vec<_> = harness.tools.iter().map(|tool| (&tool.spec, tool.risk)).collect();
    let sandbox = agent.sandbox.as_ref().map(|sandbox| (sandbox.access, sandbox.unconfined, &sandbox.setup));
    let parts = [
        ("model", format!("{:?}", (agent.model.name(), agent.temperature, &agent.reasoning_effort))),
        ("instructions", format!("{:?}", (&agent.instructions, agent.instructions_fn.is_some()))),
        ("output schema", serde_json::json!(agent.output_schema).to_string()),
        ("limits", format!("{:?}", agent.limits)),
        ("sandbox", format!("{sandbox:?}")),
        ("tools", serde_json::json!(tools).to_string()),
        ("permissions", format!("{:?}", (&harness.permissions, harness.policies.len()))),
        ("hooks", harness.hooks.len().to_string()),
        ("subagents", format!("{:?}", harness.subagents)),
        #[cfg(feature = "mcp")]
        ("MCP servers", format!("{:?}", harness.mcps.names())),
        #[cfg(feature = "skills")]
        ("skills", harness.skills.len().to_string()),
    ];
    Ok(parts.into_iter().map(|(part, text)| (part.into(), crate::digest(&[&text]))).collect())
}

/// `decision` without the values of the agent's secrets.
pub fn redact_decision(agent: &Agent, decision: Decision) -> Result<Decision> {
    Ok(decision.redacted(&agent.assembly()?.secrets))
}

/// The names of the variables whose values the agent redacts.
pub fn secret_variables(agent: &Agent) -> Result<Vec<String>> {
    Ok(agent.assembly()?.secret_variables.clone())
}

/// Has the agent redact `value` from now on.
pub fn add_secret(agent: &Agent, value: &str) -> Result<()> {
    agent.assembly()?.secrets.add(value);
    Ok(())
}

/// The machine's input for a decision on `call`, or on the one call that waits. It is redacted already.
pub async fn decision_input(
    decision: Decision,
    records: &Records,
    machine: &Machine,
    call: Option<&str>,
    plan: Plan,
) -> Result<Input> {
    decision.into_input(records, machine, call, plan).await
}

/// A run that `driver` carries out. It must not emit `Finished` itself.
pub fn run(session: &str, driver: impl FnOnce(Events) -> BoxFuture<'static, Result<RunResult>>) -> Run {
    Run::driven_by(session, driver)
}

/// The error for an input that the machine refused.
pub fn refused(session: &str, refusal: Refusal) -> Error {
    Error::refused(session, refusal)
}

/// An [`Event::Notice`].
pub fn notice(message: String) -> Event {
    Event::Notice { message }
}

/// An [`Event::Retry`] with no wait, which voids the text since the last reply.
pub fn retry(message: String, subagent: Option<String>) -> Event {
    Event::Retry { message, seconds: 0.0, subagent }
}

/// What is known of the agent's sandbox before it starts.
pub fn sandbox_traits(agent: &Agent) -> Result<Option<Traits>> {
    Ok(agent.assembly()?.sandbox.clone())
}

/// `text` without the values of the agent's secrets.
pub fn redact(agent: &Agent, text: &str) -> Result<String> {
    Ok(agent.assembly()?.secrets.redact(text).into_owned())
}
