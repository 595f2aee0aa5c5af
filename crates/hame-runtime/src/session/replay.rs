//! Drives a fresh machine with a session's journal, with no model and no tool, and judges each call again.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use hame_core::Verdict;
use hame_core::machine::{CallRef, CallWork, Effect, Input, Machine, Outcome, Work};
use hame_core::rules::Facts;
use serde::Serialize;
use serde_json::Value;

use super::journal::latest_entries;
use super::{Given, Session, Store};
use crate::event::Events;
use crate::executor::WorkContext;
use crate::executor::gate;
use crate::executor::{Executor, Toolbox, arguments_of};
use crate::records::{Judgement, Records, Request};
use crate::{Agent, Error, Result, ToolCall};

/// What replaying a session found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Replay {
    /// How many calls were judged again.
    pub calls: usize,
    /// Those that the agent's rules and policies would now decide differently.
    pub differences: Vec<Difference>,
}

/// A recorded call that would now be decided differently.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// The call's id.
    pub call: String,
    /// The tool's name.
    pub tool: String,
    /// The arguments that were judged.
    pub arguments: Value,
    /// The verdict that the call got when it was made.
    pub recorded: Verdict,
    /// The verdict that the current rules and policies give it.
    pub now: Verdict,
}

impl Store {
    /// Runs a session's record through the machine again, with no model, tool or hook, and judges each call by the rules
    /// and policies of `agent`. It changes nothing, and is an error if the machine does not end where the record did.
    pub async fn replay(&self, id: &str, agent: &Agent) -> Result<Replay> {
        Session::new(agent.clone(), self.clone(), id.into(), Given::default()).replay().await
    }
}

impl Session {
    /// Judges its recorded calls again, by this agent's rules and policies. See [`Store::replay`].
    pub async fn replay(&self) -> Result<Replay> {
        self.require_agent()?;
        let head = self.head().await?;
        let setup = self.0.executor_setup(&head, Arc::new(self.0.store.records(&head)), None);
        let executor = Executor::new(&self.0.agent, setup)?;
        let (records, context) = (Arc::clone(executor.records()), executor.context(&Events::default(), None));
        let toolbox = Toolbox::new(&context.scope.agent, Vec::new())?;
        let mut judge = Judge { context, toolbox, tainted_by: None, seen: HashSet::new(), replay: Replay::default() };
        let diverged = |why: String| Error::failed(format!("session {} does not replay: {why}", self.id()));

        let entries = latest_entries(&records, &head.state.journal, |_| true).await?;
        let inputs: Vec<_> = entries.into_iter().filter_map(|entry| Some((entry.now, entry.input?))).collect();
        let prompts = inputs.iter().filter(|(_, input)| matches!(input, Input::Prompt { .. })).count();
        if (prompts as u64) < head.state.machine.turns() {
            return Err(diverged("it began under version 1 of the durable store, which kept no journal".into()));
        }

        let (mut machine, mut started) = (Machine::default(), HashMap::new());
        for (now, input) in inputs {
            if let Input::Done { ticket, outcome } = &input
                && let Some((call, subagent, tainted_by)) = started.remove(ticket)
            {
                judge.call(&records, call, subagent, tainted_by, outcome).await?;
            }
            if let Input::Rewound { tainted_by } = &input {
                judge.tainted_by = judge.tainted_by.take().or(tainted_by.clone());
            }
            for effect in machine.step(now, input).map_err(|refusal| diverged(refusal.to_string()))? {
                if let Effect::Start(
                    ticket,
                    Work::Call(CallWork { call, thread, .. }) | Work::Conclude { call, thread, .. },
                ) = effect
                {
                    started.insert(ticket, (call, thread.agent, judge.tainted_by.clone()));
                }
            }
        }
        if machine != head.state.machine {
            return Err(diverged("the machine ends in another state than the one that was stored".into()));
        }
        Ok(judge.replay)
    }
}

struct Judge {
    context: WorkContext,
    /// Without the tools of MCP servers and skills, which only a connection could tell.
    toolbox: Toolbox,
    /// Under the rules of now.
    tainted_by: Option<String>,
    seen: HashSet<CallRef>,
    replay: Replay,
}

impl Judge {
    async fn call(
        &mut self,
        records: &Records,
        at: CallRef,
        subagent: Option<String>,
        tainted_by: Option<String>,
        outcome: &Outcome,
    ) -> Result<()> {
        let (judgement, arguments) = match outcome {
            Outcome::NeedsApproval { request, .. } => {
                let request: Request = records.get(*request).await?;
                (Some(request.judgement), Some(request.pending.arguments))
            }
            Outcome::Called { result: text, .. } | Outcome::Delegated { task: text, .. } => {
                let record = records.entry(text.record).await?.call.clone().unwrap_or_default();
                (record.judgement, record.arguments)
            }
            _ => (None, None),
        };
        let Some(Judgement { facts, verdict: recorded }) = judgement else { return Ok(()) };
        let agent = &self.context.scope.agent;
        let answered = matches!(outcome, Outcome::Called { .. }) && !matches!(recorded, Verdict::Deny(_));
        if answered && agent.rules.is_untrusted(&facts.tool, facts.alias.as_deref()) {
            self.tainted_by.get_or_insert_with(|| facts.tool.clone());
        }
        if !self.seen.insert(at) {
            return Ok(());
        }

        let proposed = records.call(at).await?;
        let arguments = arguments.unwrap_or_else(|| arguments_of(&proposed));
        let from_source =
            !agent.sources.is_empty() && (facts.tool.contains("__") || ["skill", "find_tools"].contains(&&*facts.tool));
        let risk = self
            .toolbox
            .find(subagent.as_deref(), &facts.tool)
            .map(|tool| tool.risk)
            .or(from_source.then_some(facts.risk));
        let call =
            ToolCall { id: proposed.id, tool: proposed.tool, arguments, risk: risk.unwrap_or_default(), alias: None };
        let context = self.context.clone().for_call(&call.id, None, Default::default());
        let now = match risk {
            Some(risk) => gate::verdict(&context, &Facts { risk, tainted_by, ..facts }, &call).await,
            None => Verdict::deny(format!("{} has no such tool", subagent.as_deref().unwrap_or("the harness"))),
        };
        self.replay.calls += 1;
        if now.name() != recorded.name() {
            self.replay.differences.push(Difference {
                call: call.id,
                tool: call.tool,
                arguments: call.arguments,
                recorded,
                now,
            });
        }
        Ok(())
    }
}
