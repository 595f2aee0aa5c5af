//! The one gate. Every call of every kind of tool takes this path, and nothing else can run a tool:
//!
//! known tool → conversion → `pre_tool_call` → schema → rules and policies → approval → `around_tool_call` → run, with a timeout
//! → redact → `post_tool_call` → redact → record in full → cut for the model.

mod approval;
mod arguments;
mod judge;
mod result;
mod run;
mod script;

use std::sync::Arc;

use hame_core::machine::{CallRef, CallWork, Outcome, ThreadView};
use hame_core::message::{Call, Message};
use hame_core::{Ref, Verdict, nearest};
use serde_json::Value;

pub(crate) use judge::verdict;

use crate::executor::WorkContext;
use crate::executor::{Toolbox, arguments_of};
use crate::records::{CallRecord, Entry, Judgement, Request, now_millis};
use crate::tools::tool::Action;
use crate::{Output, PendingCall, Result, Tool, ToolCall, text};
use approval::Question;
use arguments::final_call;
use result::Passage;
use script::Script;

const NAMES_LISTED: usize = 30;
const LONGEST_PREVIEW: usize = 200_000;
/// Why an approved call is asked about again. An upgrade of hame may change a built-in tool's definition.
const REBOUND: &str = "the tool's definition, or where its path leads, changed while the call waited";

/// Why a call goes no further.
enum Stopped {
    Blocked(String),
    /// The call itself is malformed.
    Invalid(String),
}

/// A call that may run. Only this module can make one.
struct Allowed {
    call: ToolCall,
    tool: Tool,
}

/// Takes one call through the gate. An error that is not the store's means that the tool has not started.
pub(crate) async fn pass(context: WorkContext, work: CallWork) -> Result<Outcome> {
    pass_for(context, work, None).await
}

/// The same, for the model or else for a command's `script`, which can ask nobody.
async fn pass_for(context: WorkContext, work: CallWork, script: Option<&Script>) -> Result<Outcome> {
    let scope = Arc::clone(&context.scope);
    let proposed = scope.records.call(work.call).await?;
    let toolbox = scope.toolbox(&context).await?;
    let mut passage = Passage::new(&proposed);
    let tool = match known_tool(&toolbox, context.subagent(), &proposed) {
        Ok(tool) => tool,
        Err(stopped) => return Ok(passage.stopped(&context, stopped)),
    };
    if let Some(script) = script
        && let Some(refusal) = Box::pin(script.refusal(&context, &toolbox, tool)).await?
    {
        return Ok(passage.stopped(&context, refusal));
    }
    if tool.risk > work.risk {
        return Ok(Outcome::Riskier(tool.risk));
    }
    let mut context = context.for_call(&proposed.id, tool.timeout, work.thread.transcript.clone());
    if script.is_some() {
        context = context.for_script();
    }
    let own_script =
        (tool.runs_shell() && scope.agent.offers_hame_call()).then(|| Arc::new(Script::new(&scope, &work)));
    if let Some(own_script) = own_script.clone() {
        context = context.with_script_gate(own_script);
    }

    let shown: Option<Request> = match work.approval {
        Some(approval) => Some(scope.records.get(approval.request).await?),
        None => None,
    };
    passage.record.decision = work.approval.map(|approval| approval.note);
    let call = match final_call(&context, tool, &proposed, shown.as_ref()).await {
        Ok(call) => call,
        Err(stopped) => return Ok(passage.stopped(&context, stopped)),
    };
    let judgement = match judge::judge(&context, tool, &call, work.tainted_by).await? {
        Ok(judgement) => judgement,
        Err(stopped) => return Ok(passage.stopped(&context, stopped)),
    };
    let mut stored = call.arguments.clone();
    scope.agent.secrets.scrub_json(&mut stored);
    if script.is_some()
        && let Some(refusal) = script::refusal_of_call(&context, &call, &judgement.verdict)
    {
        return Ok(passage.stopped(&context, refusal));
    }
    if let Verdict::Ask(_) = judgement.verdict {
        if stored != call.arguments {
            let problem = "it needs approval, and its arguments hold a secret, which cannot be shown or stored";
            return Ok(passage.stopped(&context, Stopped::Blocked(format!("{problem}; let the tool read it by name"))));
        }
        let digest = judge::digest(tool, &stored, &judgement.facts);
        let was_shown = shown.is_some();
        let approved = shown.filter(|shown| shown.digest == digest);
        let patterns = judge::patterns(&context, &judgement.facts);
        let is_covered = !patterns.is_empty() && patterns.iter().all(|it| work.grants.contains(&it.digest()));
        if approved.is_some() || !(is_covered || work.grants.contains(&digest)) {
            let mut question = Box::pin(Question::new(&context, tool, &stored)).await?;
            let reason = match &approved {
                Some(shown) => Box::pin(question.news_since(&context, shown)).await?,
                None if was_shown => Some(format!("{REBOUND}, and {}", judgement.verdict.reason())),
                None => Some(judgement.verdict.reason().into()),
            };
            if let Some(reason) = reason {
                return Ok(park(&context, tool, stored, judgement, digest, question, &reason));
            }
        }
    }
    passage.record.arguments = (stored != arguments_of(&proposed)).then_some(stored);
    passage.record.judgement = Some(judgement.clone());
    match (judgement.verdict, &tool.action) {
        (Verdict::Allow(_) | Verdict::Ask(_), Action::Delegate) => Ok(delegate(&context, &call, passage, work.thread)),
        (Verdict::Allow(_) | Verdict::Ask(_), Action::Run(_)) => {
            let ran = run::run(&context, Allowed { call: call.clone(), tool: tool.clone() }).await;
            passage.record.thread = own_script.and_then(|script| script.transcript());
            passage.record.by_script = passage.record.thread.is_some();
            Ok(passage.finish(&context, tool.traits.alias.as_deref(), &call, ran).await)
        }
        (verdict, _) => Ok(passage.stopped(&context, Stopped::Blocked(verdict.reason().into()))),
    }
}

fn known_tool<'a>(toolbox: &'a Toolbox, subagent: Option<&str>, call: &Call) -> Result<&'a Tool, Stopped> {
    if call.unfinished {
        let problem = "the output limit cut this call short, so it did not run. Make it again, in smaller parts.";
        return Err(Stopped::Invalid(problem.into()));
    }
    if call.redacted {
        let problem =
            "its arguments hold the value of a secret, so it did not run. Have the program read it by its name.";
        return Err(Stopped::Blocked(problem.into()));
    }
    if let Some(tool) = toolbox.find(subagent, &call.tool) {
        return tool.traits.withheld.clone().map_or(Ok(tool), |reason| Err(Stopped::Blocked(reason)));
    }
    let names: Vec<&str> = toolbox.names(subagent).collect();
    let hint = nearest(&call.tool, names.iter().copied()).map(|name| format!(" Did you mean {name:?}?"));
    let list = match names.len() {
        0 => " There are no tools.".into(),
        1..=NAMES_LISTED => format!(" The tools are: {}.", names.join(", ")),
        _ => String::new(),
    };
    let name = text::clip(&call.tool, 200);
    Err(Stopped::Blocked(format!("there is no tool named {name:?}.{}{list}", hint.unwrap_or_default())))
}

fn park(
    context: &WorkContext,
    tool: &Tool,
    arguments: Value,
    judgement: Judgement,
    digest: String,
    question: Question,
    reason: &str,
) -> Outcome {
    let asked_at = now_millis();
    let patience = context.scope.agent.limits.approval_seconds.map(|time| time.0.as_millis());
    let pending = PendingCall {
        call: context.call().unwrap_or_default().into(),
        tool: tool.name().into(),
        arguments,
        reason: context.redact(reason),
        risk: tool.risk,
        // A preview with a hole in it would hide what is approved, so the arguments are shown in its place.
        preview: question.preview.filter(|preview| preview.len() <= LONGEST_PREVIEW),
        patterns: judge::patterns(context, &judgement.facts),
        subagent: context.subagent().map(str::to_owned),
        asked_at,
        expires_at: patience.and_then(|millis| asked_at.checked_add(millis.try_into().ok()?)),
        seq: None,
    };
    let request =
        context.scope.records.put(&Request { pending, digest: digest.clone(), judgement, basis: question.basis });
    Outcome::NeedsApproval { request, digest }
}

fn delegate(context: &WorkContext, call: &ToolCall, passage: Passage, parent: ThreadView) -> Outcome {
    let task = context.redact(call.arguments["task"].as_str().unwrap_or_default());
    let record = CallRecord { thread: Some(parent.transcript), ..passage.record };
    let task =
        context.scope.records.put_entry(Entry { call: Some(Box::new(record)), ..Entry::new(Message::User(task)) });
    Outcome::Delegated { agent: call.tool.clone(), task }
}

/// A subagent that has answered.
pub(crate) struct Concluding {
    pub call: CallRef,
    pub task: Option<Ref>,
    pub answer: Ref,
    pub child: ThreadView,
    pub inner_ids: Vec<u64>,
}

/// Takes a subagent's answer through the rest of the gate, as the result of the call that started it.
pub(crate) async fn conclude(context: WorkContext, parent: ThreadView, concluding: Concluding) -> Result<Outcome> {
    let scope = Arc::clone(&context.scope);
    let proposed = scope.records.call(concluding.call).await?;
    let mut passage = Passage::new(&proposed);
    if let Some(task) = concluding.task {
        let task = scope.records.entry(task).await?;
        passage.record = task.call.as_deref().cloned().unwrap_or_default();
        passage.earlier_micros = now_millis().saturating_sub(task.at) * 1_000;
    }
    (passage.record.thread, passage.record.inner_ids) = (Some(concluding.child.transcript), concluding.inner_ids);
    let arguments = passage.record.arguments.clone().unwrap_or_else(|| arguments_of(&proposed));
    let risk = passage.record.judgement.as_ref().map(|judgement| judgement.facts.risk).unwrap_or_default();
    let context = context.for_call(&proposed.id, None, parent.transcript);
    let call = ToolCall { id: proposed.id, tool: proposed.tool, arguments, risk, alias: None };
    let answer = Output::text(scope.records.message_text(concluding.answer).await?);
    Ok(passage.finish(&context, None, &call, Ok(answer)).await)
}
