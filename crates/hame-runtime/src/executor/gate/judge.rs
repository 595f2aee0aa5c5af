//! Gathers what a verdict rests on, and asks the rules and the policies for it.

use std::path::Path;

use hame_core::Verdict;
use hame_core::rules::{CallPattern, Facts, Subject};
use serde_json::{Value, json};

use super::Stopped;
use super::arguments::{as_shell_call, input_of};
use crate::executor::WorkContext;
use crate::executor::hooks::guarded;
use crate::records::Judgement;
use crate::tools::tool::{SHELL, SubjectArgument};
use crate::{Result, Tool, ToolCall};

pub(super) async fn judge(
    context: &WorkContext,
    tool: &Tool,
    call: &ToolCall,
    tainted_by: Option<String>,
) -> Result<Result<Judgement, Stopped>> {
    let argument = |name| call.arguments[name].as_str();
    let input = input_of(tool.traits.subject, call);
    let subject = match tool.traits.subject {
        SubjectArgument::Harmless => Subject::Harmless,
        SubjectArgument::Input => input.map_or(Subject::Harmless, |input| Subject::Command(input.into())),
        SubjectArgument::None => Subject::None,
        SubjectArgument::Command => Subject::Command(argument("command").unwrap_or_default().into()),
        SubjectArgument::Path => {
            let (workspace, path) = (context.workspace().await?, argument("path").unwrap_or("."));
            let absolute = match workspace.resolve(Path::new(if path.is_empty() { "." } else { path })).await {
                Ok(absolute) => absolute,
                Err(error) => return Ok(Err(Stopped::Invalid(format!("{}: {error}", crate::text::clip(path, 400))))),
            };
            let relative = absolute.strip_prefix(workspace.root()).ok().map(|path| path.to_string_lossy().into());
            Subject::Path { absolute: absolute.to_string_lossy().into(), relative }
        }
    };
    let alias = tool.traits.alias.clone();
    let judged_as = if input.is_some() { SHELL } else { &call.tool };
    let mut facts = Facts { tool: judged_as.into(), alias, risk: tool.risk, subject, tainted_by };
    let mut verdict = verdict(context, &facts, call).await;

    let secrets = &context.scope.agent.secrets;
    if let Subject::Command(line) = &mut facts.subject {
        secrets.scrub(line);
    }
    if let Verdict::Allow(reason) | Verdict::Ask(reason) | Verdict::Deny(reason) = &mut verdict {
        secrets.scrub(reason);
    }
    Ok(Ok(Judgement { facts, verdict }))
}

/// The strictest of what the rules and the policies say. A job's input must pass as a shell line, and as a call of `job`.
pub(crate) async fn verdict(context: &WorkContext, facts: &Facts, call: &ToolCall) -> Verdict {
    match &facts.subject {
        Subject::Command(line) if facts.tool != call.tool => {
            let own = Facts { tool: call.tool.clone(), subject: Subject::Harmless, ..facts.clone() };
            let as_line = verdict_on(context, facts, &as_shell_call(call, line)).await;
            as_line.strictest(verdict_on(context, &own, call).await)
        }
        _ => verdict_on(context, facts, call).await,
    }
}

async fn verdict_on(context: &WorkContext, facts: &Facts, call: &ToolCall) -> Verdict {
    let agent = &context.scope.agent;
    let mut verdict = agent.rules.judge(facts);
    if let Some(client) = &context.scope.client_rules {
        verdict = verdict.strictest(client.judge(facts));
    }
    for policy in &agent.harness.policies {
        if matches!(verdict, Verdict::Deny(_)) {
            break;
        }
        let judged =
            guarded(agent.limits.call_time(), async { Ok(policy(context.public.clone(), call.clone()).await) }).await;
        verdict =
            verdict.strictest(judged.unwrap_or_else(|fault| Verdict::deny(format!("the policy failed: {fault}"))));
    }
    verdict
}

/// What could be approved in place of the one call. Only rules can be answered so: a policy may ask for any reason.
pub(super) fn patterns(context: &WorkContext, facts: &Facts) -> Vec<CallPattern> {
    let mut all = Vec::new();
    if !context.scope.agent.harness.policies.is_empty() {
        return all;
    }
    for rules in context.scope.rules().filter(|rules| matches!(rules.judge(facts), Verdict::Ask(_))) {
        let mut patterns = rules.patterns(facts);
        if patterns.is_empty() {
            return patterns;
        }
        patterns.retain(|pattern| !all.contains(pattern));
        all.append(&mut patterns);
    }
    all
}

/// What an approval is bound to: the tool's definition, the arguments, and the file to which they lead.
pub(super) fn digest(tool: &Tool, arguments: &Value, facts: &Facts) -> String {
    // A workspace has another absolute path on each durable worker.
    let target = match &facts.subject {
        Subject::Path { absolute, relative } => Some(relative.as_ref().unwrap_or(absolute)),
        _ => None,
    };
    let mut bound = json!([tool.spec, tool.risk, tool.traits.definition, arguments, target]);
    bound.sort_all_objects();
    blake3::hash(bound.to_string().as_bytes()).to_hex()[..32].into()
}
