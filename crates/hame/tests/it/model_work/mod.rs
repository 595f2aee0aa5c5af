//! What the model is told and given, with scripted models and a real sandbox.

mod briefing;
mod clearing;
mod jobs;
mod results;
mod script_calls;

use std::fs;
use std::path::PathBuf;

use hame::model::SeenRequest;
use hame::{Agent, Event, Harness, LocalSandbox, Reply, ScriptedModel, json};
use tempfile::TempDir;

struct Workspace(TempDir);

impl Workspace {
    fn new(files: &[(&str, &str)]) -> Self {
        let workspace = Self(TempDir::new().unwrap());
        for (name, text) in files {
            workspace.write(name, text);
        }
        workspace
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn harness(&self) -> Harness {
        Harness::new().sandbox(LocalSandbox::new(self.0.path()))
    }
}

fn bash(command: &str) -> Reply {
    Reply::call("bash", json!({ "command": command }))
}

/// An agent whose model gives these replies, and then an answer.
fn scripted(harness: Harness, replies: impl IntoIterator<Item = Reply>) -> (Agent, ScriptedModel) {
    let model = ScriptedModel::new(replies).then(Reply::say("done"));
    (Agent::with_model(model.clone()).harness(harness), model)
}

/// What the model saw of each call, in a turn that completed.
async fn results(harness: Harness, replies: impl IntoIterator<Item = Reply>) -> Vec<String> {
    let (agent, model) = scripted(harness, replies);
    assert_eq!(agent.run("go").await.unwrap().answer, "done");
    last(&model).results().into_iter().map(String::from).collect()
}

async fn events(agent: &Agent) -> Vec<Event> {
    let session = agent.session().open().await.unwrap();
    let (mut run, mut events) = (session.run("go"), Vec::new());
    while let Some(event) = run.next().await {
        events.push(event);
    }
    events
}

fn last(model: &ScriptedModel) -> SeenRequest {
    model.requests().pop().unwrap()
}

/// All that a request says.
fn text_of(request: &SeenRequest) -> String {
    let messages = request.messages.iter().map(|message| message.text());
    [request.instructions.as_str()].into_iter().chain(messages).collect::<Vec<_>>().join("\n")
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in {text:?}");
    }
}
