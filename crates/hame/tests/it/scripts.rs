//! What the tests build their scripted agents from.

use std::sync::{Arc, Mutex};

use hame::{Agent, Event, Harness, Reply, Risk, Run, RunResult, ScriptedModel, Tool, Value, json};

pub fn call(tool: &str) -> Reply {
    Reply::call(tool, json!({}))
}

/// An agent whose scripted model plays `replies`, and then answers "done".
pub fn agent(harness: Harness, replies: impl IntoIterator<Item = Reply>) -> (Agent, ScriptedModel) {
    let model = ScriptedModel::new(replies).then(Reply::say("done"));
    (Agent::with_model(model.clone()).harness(harness), model)
}

/// The results in the model's last request.
pub fn results(model: &ScriptedModel) -> Vec<String> {
    model.requests().last().unwrap().results().into_iter().map(String::from).collect()
}

/// The messages of the model's last request, a line each.
pub fn last_text(model: &ScriptedModel) -> String {
    model.requests().last().unwrap().messages.iter().map(|message| format!("{}\n", message.text())).collect()
}

pub async fn watch(mut run: Run) -> (Vec<Event>, hame::Result<RunResult>) {
    let mut events = Vec::new();
    while let Some(event) = run.next().await {
        events.push(event);
    }
    (events, run.await)
}

/// The arguments with which tools have run.
#[derive(Clone, Default)]
pub struct Runs(Arc<Mutex<Vec<Value>>>);

impl Runs {
    /// A tool that notes its runs here, and answers "NAME ran".
    pub fn tool(&self, name: &'static str, risk: Risk) -> Tool {
        let runs = self.clone();
        let run = move |_, arguments| {
            runs.0.lock().unwrap().push(arguments);
            async move { Ok(format!("{name} ran")) }
        };
        Tool::with_schema(name, "Notes its runs.", json!({ "properties": { "n": { "type": "integer" } } }), run)
            .risk(risk)
    }

    pub fn all(&self) -> Vec<Value> {
        self.0.lock().unwrap().clone()
    }
}
