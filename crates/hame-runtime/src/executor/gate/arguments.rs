//! The way from what the model wrote to the arguments that are judged: parsing, converting, hooks and the schema.

use hame_core::message::Call;
use hame_core::size;
use serde_json::{Value, json};

use super::Stopped;
use crate::executor::WorkContext;
use crate::executor::hooks::Hooks;
use crate::records::Request;
use crate::text::redact::MARK;
use crate::tools::tool::{SHELL, SubjectArgument};
use crate::{Tool, ToolCall};

/// Arguments are stored inside other records, and the JSON reader refuses what nests 128 deep.
const DEEPEST: usize = 100;

/// The call with the arguments that will be judged: those that were shown, or else the model's after the hooks.
pub(super) async fn final_call(
    context: &WorkContext,
    tool: &Tool,
    proposed: &Call,
    shown: Option<&Request>,
) -> Result<ToolCall, Stopped> {
    let unusable =
        |why| Stopped::Blocked(format!("its arguments cannot be checked, since its schema is invalid: {why}"));
    let schema = tool.schema().map_err(unusable)?;
    let arguments = shown.map_or_else(|| parse(&proposed.arguments), |shown| Ok(shown.pending.arguments.clone()))?;
    let mut call = ToolCall {
        id: proposed.id.clone(),
        tool: proposed.tool.clone(),
        arguments,
        risk: tool.risk,
        alias: tool.traits.alias.clone(),
    };
    if shown.is_none() {
        // Hooks must see what will run: a guard on `force == true` would miss "true".
        schema.convert(&mut call.arguments);
        if !context.scope.agent.harness.hooks.is_empty() {
            pass_hooks(context, tool, &mut call).await.map_err(Stopped::Blocked)?;
            schema.convert(&mut call.arguments);
        }
    }
    if nests_deeper(&call.arguments, DEEPEST) {
        return Err(Stopped::Invalid(format!("the arguments nest deeper than the limit of {DEEPEST}. Nothing ran.")));
    }
    let command =
        call.arguments["command"].as_str().filter(|_| matches!(tool.traits.subject, SubjectArgument::Command));
    if let Some(label) = command.and_then(|command| context.scope.secrets.overwritten_by(command)) {
        return Err(Stopped::Invalid(format!(
            "{MARK} after {label} only stands for a value that you are not shown, and writing it would destroy that \
             value. Nothing ran. Change just the lines that you need to, or have the command read the value from its file."
        )));
    }
    match schema.misfit(&call.arguments) {
        Some(misfit) => Err(Stopped::Invalid(format!("invalid arguments for {}: {misfit}", call.tool))),
        None => Ok(call),
    }
}

async fn pass_hooks(context: &WorkContext, tool: &Tool, call: &mut ToolCall) -> Result<(), String> {
    Hooks(context).pre_tool_call(call).await?;
    if let Some(input) = input_of(tool.traits.subject, call) {
        let mut line = as_shell_call(call, input);
        Hooks(context).pre_tool_call(&mut line).await?;
        call.arguments["input"] = line.arguments.get("command").cloned().unwrap_or_default();
    }
    Ok(())
}

/// What a call sends to a job, which may be a shell.
pub(super) fn input_of(subject: SubjectArgument, call: &ToolCall) -> Option<&str> {
    call.arguments["input"].as_str().filter(|input| matches!(subject, SubjectArgument::Input) && !input.is_empty())
}

/// A call of `job`, as hooks and policies on `bash` see it.
pub(super) fn as_shell_call(call: &ToolCall, line: &str) -> ToolCall {
    ToolCall {
        id: call.id.clone(),
        tool: SHELL.into(),
        arguments: json!({ "command": line }),
        risk: call.risk,
        alias: None,
    }
}

fn parse(arguments: &str) -> Result<Value, Stopped> {
    let problem = match arguments.trim() {
        "" | "null" => return Ok(Value::Object(Default::default())),
        long if long.len() > size::ARGUMENTS => format!("are over the limit of {}", size::describe(size::ARGUMENTS)),
        written => match serde_json::from_str(written) {
            Ok(arguments @ Value::Object(_)) => return Ok(arguments),
            // Some models and gateways encode the object twice.
            Ok(Value::String(inner)) if inner.trim_start().starts_with('{') => return parse(&inner),
            Ok(_) => "must be a JSON object".into(),
            Err(error) => format!("are not valid JSON: {error}"),
        },
    };
    Err(Stopped::Invalid(format!("the arguments {problem}. Nothing ran.")))
}

fn nests_deeper(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => levels == 0 || items.iter().any(|item| nests_deeper(item, levels - 1)),
        Value::Object(fields) => levels == 0 || fields.values().any(|field| nests_deeper(field, levels - 1)),
        _ => false,
    }
}
