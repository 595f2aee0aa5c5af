//! Tells a whole answer from a reply that only looks like the end of a turn.

use std::sync::Arc;

use hame_core::message::{Reply, ToolSpec};
use serde_json::Value;

/// What models write around a call. It reaches the text when the server has no parser for it, or the model slips.
const CALL_MARKS: [&str; 11] = [
    "<tool_call>",
    "<tool_calls>",
    "<function=",
    "<function_calls>",
    "<invoke name=",
    "[TOOL_CALLS]",
    "[TOOL_REQUEST]",
    "<|tool_call",
    "<|python_tag|>",
    "<\u{ff5c}tool\u{2581}call",
    "to=functions.",
];
/// How soon after a mark in mid-line a tool's name must come.
const NAME_WITHIN_BYTES: usize = 200;

/// Why a reply with no calls is no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flaw {
    Cut,
    Empty,
    CallAsText,
}

impl Flaw {
    /// `wants_json` says that an answer in JSON was asked for, which may then look like a call.
    pub fn of(reply: &Reply, tools: &[Arc<ToolSpec>], wants_json: bool) -> Option<Self> {
        let text = reply.text.trim();
        if !reply.calls.is_empty() {
            None
        } else if reply.cut {
            Some(Self::Cut)
        } else if text.is_empty() {
            Some(Self::Empty)
        } else if tools.is_empty() || (wants_json && serde_json::from_str::<Value>(text).is_ok()) {
            None
        } else {
            (has_marked_call(text, tools) || is_bare_call(text, tools)).then_some(Self::CallAsText)
        }
    }

    /// For a person.
    pub fn description(self) -> &'static str {
        match self {
            Self::Cut => "the output limit cut the model's reply short",
            Self::Empty => "the model's reply had neither an answer nor a call",
            Self::CallAsText => "the model wrote a call as text, so it did not run",
        }
    }

    /// For a person, once the model has done it too often.
    pub fn remedy(self) -> &'static str {
        match self {
            Self::Cut => "raise max_output_tokens or lower reasoning_effort, then resume",
            Self::Empty => "resume to let it try again, or use another model",
            Self::CallAsText => "check that the model can call tools, and that its server parses calls",
        }
    }

    /// For the model.
    pub fn feedback(self) -> &'static str {
        match self {
            Self::Cut => {
                "Your reply reached the output limit and was cut short, so it does not count. Think less, and give the \
                 whole answer again in fewer words. Long content can go into files, a part in each call."
            }
            Self::Empty => "Your reply had no answer and no call. Go on with the task, or give your final answer.",
            Self::CallAsText => {
                "Your reply has a call written as text, so nothing ran. Make the call through the tool interface. \
                 If you only meant to show one, put it in a code block inside your answer."
            }
        }
    }
}

/// Whether a mark stands outside of code, at the start of a line or just before a tool's name.
fn has_marked_call(text: &str, tools: &[Arc<ToolSpec>]) -> bool {
    let (mut in_fence, mut offset) = (false, 0);
    for line in text.split_inclusive('\n') {
        let start = offset;
        offset += line.len();
        in_fence ^= line.trim_start().starts_with("```");
        let first_mark = || CALL_MARKS.iter().filter_map(|mark| line.find(mark)).min();
        let Some(at) = first_mark().filter(|_| !in_fence) else { continue };
        let (before, after) = (&line[..at], &text[start + at..]);
        let soon = &after[..after.floor_char_boundary(NAME_WITHIN_BYTES)];
        let is_code = before.matches('`').count() % 2 == 1;
        if before.trim().is_empty() || (!is_code && tools.iter().any(|tool| names(soon, &tool.name))) {
            return true;
        }
    }
    false
}

/// Whether `tool` is in `text` as a call spells it, and not as a word of a sentence.
fn names(text: &str, tool: &str) -> bool {
    text.match_indices(tool).any(|(at, _)| text[..at].ends_with(['"', '=', ']', '>', '.', ':']))
}

/// Whether the whole text is a call: `{"name": TOOL, "arguments": …}`, in a list or a fence or not; or `TOOL{…}`.
fn is_bare_call(text: &str, tools: &[Arc<ToolSpec>]) -> bool {
    let fenced = text.strip_prefix("```").and_then(|inside| inside.strip_suffix("```"));
    let text = fenced.map_or(text, |inside| inside.trim_start_matches(char::is_alphabetic).trim());
    let Some(start) = text.find(['{', '[']) else { return false };
    let (before, json) = text.split_at(start);
    let is_tool = |name: &str| tools.iter().any(|tool| tool.name == name);
    if !before.is_empty() {
        let json = json.strip_prefix("[ARGS]").unwrap_or(json);
        return is_tool(before.trim_end()) && serde_json::from_str::<Value>(json).is_ok_and(|json| json.is_object());
    }
    let Ok(json) = serde_json::from_str::<Value>(json) else { return false };
    let call = json.get(0).unwrap_or(&json);
    let call = call.get("function").filter(|function| function.is_object()).unwrap_or(call);
    // A tool's definition has a name and parameters too.
    let has_arguments = call.get("arguments").or(call.get("parameters")).is_some() && call.get("description").is_none();
    has_arguments && call["name"].as_str().is_some_and(is_tool)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flaw(text: &str, wants_json: bool) -> Option<Flaw> {
        Flaw::of(&Reply::say(text), &[Arc::new(ToolSpec::new("bash", "", Value::Null))], wants_json)
    }

    #[test]
    fn a_call_is_known_in_every_usual_spelling() {
        for text in [
            "I will.\n\n<tool_call>\n<function=bash>\n<parameter=command>\nls",
            "Let me look. <tool_call>{\"name\": \"bash\", \"arguments\": {}}</tool_call>",
            "<tool_call>\n{\"name\": \"no_such_tool\"}",
            "Sure.[TOOL_CALLS]bash[ARGS]{}",
            "bash{\"command\": \"ls\"}",
            "{\"name\": \"bash\", \"parameters\": {\"command\": \"ls\"}}",
            "```json\n[{\"type\": \"function\", \"function\": {\"name\": \"bash\", \"arguments\": {}}}]\n```",
        ] {
            assert_eq!(flaw(text, false), Some(Flaw::CallAsText), "{text}");
        }
    }

    #[test]
    fn an_answer_that_speaks_of_calls_is_an_answer() {
        for text in [
            "Qwen wraps a call in `<tool_call>{\"name\": \"bash\"}`.",
            "The parser looks for <tool_call> and then runs bash on it.",
            "It looks so:\n```xml\n<tool_call>\n<function=bash>\n```",
            "{\"name\": \"Ada\", \"arguments\": 3}",
            "bash {a,b} expands to two words",
            "é[",
        ] {
            assert_eq!(flaw(text, false), None, "{text}");
        }
        assert_eq!(flaw("{\"name\": \"bash\", \"arguments\": {}}", true), None);
    }
}
