//! `plan`: the model's own list of steps, which a person sees and compaction keeps.

use anyhow::ensure;
use hame_core::{Risk, count};
use serde::Deserialize;
use serde_json::json;

use crate::tools::tool::SubjectArgument;
use crate::{Context, Event, Output, PlanStep, StepStatus, Tool};

/// Compaction keeps the plan word for word, so it must leave room for the rest.
const MOST_STEPS: usize = 100;
const MOST_BYTES: usize = 16_000;

#[derive(Deserialize)]
struct Arguments {
    steps: Vec<PlanStep>,
}

pub(super) fn tool() -> Tool {
    let description =
        "Replace your plan. Keep one for a task of many steps, and update it along with your other calls.";
    let step = json!({
        "type": "object",
        "properties": { "text": { "type": "string" }, "status": { "type": "string", "enum": ["todo", "doing", "done"] } },
        "required": ["text", "status"],
    });
    let properties = json!({ "steps": { "type": "array", "items": step } });
    let mut tool = super::define("plan", description, Risk::Read, properties, &["steps"], run);
    tool.traits.subject = SubjectArgument::Harmless;
    tool
}

async fn run(context: Context, Arguments { mut steps }: Arguments) -> anyhow::Result<Output> {
    ensure!(
        steps.len() <= MOST_STEPS && steps.iter().map(|step| step.text.len()).sum::<usize>() <= MOST_BYTES,
        "a plan holds at most {MOST_STEPS} steps and {MOST_BYTES} bytes; the old plan stands"
    );
    for step in &mut steps {
        step.text = context.redact(&step.text);
    }
    context.events.emit(|| Event::Plan {
        steps: steps.clone(),
        subagent: context.subagent().map(str::to_owned),
        seq: None,
    });
    let done = steps.iter().filter(|step| step.status == StepStatus::Done).count();
    let text = format!("{done} of {} done", count(steps.len(), "step"));
    Ok(Output { plan: Some(steps), ..Output::text(text) })
}
