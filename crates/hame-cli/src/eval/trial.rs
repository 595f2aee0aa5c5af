//! One run of one variant on a fresh copy of one task, and the check that judges it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use hame::config::Config;
use hame::sandbox::{Command, Workspace};
use hame::{Agent, CallStatus, Decision, Event, HistoryItem, RunResult, Session};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::suite::{Task, Variant};
use super::{descriptors, files};
use crate::exit::Failure;
use crate::terminal::visible::one_line;

/// How much of the end of a check's output is kept.
const CHECK_OUTPUT: usize = 16_000;
const CHECK_DID_NOT_RUN: &str = "the check could not run";
const DENIAL: &str = "an eval denies every call that needs approval";

/// What came of a run. It is stored in the journal, so only add defaulted fields.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Trial {
    pub variant: String,
    pub task: String,
    pub repeat: usize,
    pub outcome: Outcome,
    /// How the turn stopped, which the check does not depend on.
    pub status: String,
    /// The check's output, or why there was no check.
    pub detail: String,
    pub seconds: f64,
    pub steps: u64,
    pub tokens: u64,
    pub cost_usd: Option<f64>,
    /// Calls that would have asked a person.
    pub denied: u64,
    pub tools: BTreeMap<String, ToolUse>,
}

impl Trial {
    /// Whether its check ended as a shell does when a program is missing, which is more often the suite's fault.
    pub fn check_was_missing(&self) -> bool {
        tells_of_missing_check(&self.detail)
    }
}

pub fn tells_of_missing_check(detail: &str) -> bool {
    detail.ends_with("exit code 127") || detail.contains(CHECK_DID_NOT_RUN)
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Passed,
    #[default]
    Failed,
    /// The provider failed, which says nothing about the variant.
    Outage,
    /// The sandbox could not be started or set up, or hame ran out of file descriptors.
    Broken,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Failed => "failed",
            Self::Outage => "outage",
            Self::Broken => "broken",
        }
    }

    /// Whether a check decided it.
    pub fn is_judged(self) -> bool {
        matches!(self, Self::Passed | Self::Failed)
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct ToolUse {
    pub calls: u64,
    pub invalid: u64,
    pub errors: u64,
    pub blocked: u64,
    /// About how many its arguments and results added to the context.
    pub tokens: u64,
    /// The first line of each result that was not `ok`, with how often it came.
    pub messages: BTreeMap<String, u64>,
}

/// Gives what came of it, and its transcript.
pub async fn run(variant: &Variant, task: &Task, repeat: usize) -> Result<(Trial, Vec<HistoryItem>), Failure> {
    let folder = fresh_copy(task).await?;
    let deny = |_, _| async { Some(Decision::deny(DENIAL).by("hame eval")) };
    let agent = variant.agent(folder.path())?.approver(deny);
    let session = agent.session().open().await?;
    let began = Instant::now();
    let result = turn(&session, &task.prompt).await?;
    let mut trial = Trial {
        variant: variant.name.clone(),
        task: task.name.clone(),
        repeat,
        status: result.status.name().into(),
        seconds: began.elapsed().as_secs_f64(),
        steps: result.steps,
        tokens: result.usage.total(),
        cost_usd: result.cost_usd,
        ..Trial::default()
    };
    let items = session.history().await?.items;
    count_calls(&mut trial, &items);
    let stopped = result.reason.map(|reason| format!("The turn stopped: {reason}\n\n")).unwrap_or_default();
    let shortage = shortage_in(&items).or(descriptors::ran_out(&stopped).then_some(""));
    let (outcome, detail) = match shortage {
        Some(error) => (Outcome::Broken, format!("hame ran out of file descriptors; lower --jobs. {error}")),
        None if result.outage => (Outcome::Outage, String::new()),
        None => judge(sandbox(&agent, &session, folder.path()).await, task, &result.answer).await,
    };
    trial.outcome = outcome;
    trial.detail = agent.redact((stopped + &detail).trim())?;
    Ok((trial, items))
}

/// The result of the first call that hame had no descriptor for. A command that has none left still counts as `ok`.
fn shortage_in(items: &[HistoryItem]) -> Option<&str> {
    items.iter().find_map(|item| match item {
        HistoryItem::Call(call) if call.status != Some(CallStatus::Ok) && descriptors::ran_out(&call.output) => {
            Some(call.output.as_str())
        }
        HistoryItem::Call(call) => shortage_in(&call.subagent),
        _ => None,
    })
}

/// Runs a task's check as its files stand, and again with its `fix`. No model is asked.
pub async fn verify(variant: &Variant, task: &Task) -> Result<[Option<(Outcome, String)>; 2], Failure> {
    let mut judged = [None, None];
    for (judgement, fix) in judged.iter_mut().zip([None].into_iter().chain(task.fix.as_deref().map(Some))) {
        let folder = fresh_copy(task).await?;
        let agent = variant.config(folder.path())?.agent()?;
        let workspace = sandbox(&agent, &agent.session().open().await?, folder.path()).await;
        if let (Ok(workspace), Some(fix)) = (&workspace, fix) {
            lay_over(&**workspace, fix).await.map_err(Failure::failed)?;
        }
        *judgement = Some(judge(workspace, task, "").await);
    }
    Ok(judged)
}

async fn fresh_copy(task: &Task) -> Result<TempDir, Failure> {
    let files = task.files.clone();
    let copying = tokio::task::spawn_blocking(move || {
        let folder = tempfile::Builder::new().prefix("hame-eval-").tempdir()?;
        files.iter().try_for_each(|files| files::copy(files, folder.path())).map(|()| folder)
    });
    let copied = copying.await.unwrap_or_else(|panic| Err(std::io::Error::other(panic)));
    copied.map_err(|why| Failure::failed(format!("cannot copy the files of task {}: {why}", task.name)))
}

/// The turn's result, also if it failed.
async fn turn(session: &Session, prompt: &str) -> Result<RunResult, Failure> {
    let mut run = session.run(prompt);
    while let Some(event) = run.next().await {
        if let Event::Finished(result) = event {
            return Ok(result);
        }
    }
    Ok(run.await?)
}

/// The session's own sandbox, where what the agent installed or started still is; or else a plain one.
async fn sandbox(agent: &Agent, session: &Session, folder: &Path) -> hame::Result<Arc<dyn Workspace>> {
    if agent.has_sandbox() {
        return session.sandbox().await;
    }
    Config::without_file(folder)?.with_throwaway_workspace(folder).agent()?.session().open().await?.sandbox().await
}

async fn judge(workspace: hame::Result<Arc<dyn Workspace>>, task: &Task, answer: &str) -> (Outcome, String) {
    match workspace {
        // From here on a fault may be the agent's doing, so it counts against the agent.
        Ok(workspace) => check(&*workspace, task, answer)
            .await
            .unwrap_or_else(|why| (if descriptors::ran_out(&why) { Outcome::Broken } else { Outcome::Failed }, why)),
        Err(error) => (Outcome::Broken, error.to_string()),
    }
}

async fn check(workspace: &dyn Workspace, task: &Task, answer: &str) -> Result<(Outcome, String), String> {
    if let Some(check_files) = &task.check_files {
        lay_over(workspace, check_files).await?;
    }
    let mut output = Vec::new();
    let mut sink = |_, bytes: &[u8]| {
        output.extend_from_slice(bytes);
        output.drain(..output.len().saturating_sub(CHECK_OUTPUT));
    };
    let checking = workspace.exec(Command::new(&task.check).stdin(answer), &mut sink);
    let (outcome, ending) = match tokio::time::timeout(task.check_time, checking).await {
        Ok(Ok(ending)) if ending.code == 0 => (Outcome::Passed, "exit code 0".into()),
        Ok(Ok(ending)) => {
            (Outcome::Failed, [ending.facts, vec![format!("exit code {}", ending.code)]].concat().join("\n"))
        }
        Ok(Err(error)) => return Err(format!("{CHECK_DID_NOT_RUN}: {error}")),
        Err(_) => (Outcome::Failed, format!("the check timed out after {} seconds", task.check_time.as_secs())),
    };
    Ok((outcome, format!("{}\n{ending}", String::from_utf8_lossy(&output).trim_end())))
}

/// Writes a folder's files over the workspace. It is done from inside, so a link that the agent left leads nowhere.
async fn lay_over(workspace: &dyn Workspace, folder: &Path) -> Result<(), String> {
    const WRITE: &str = r#"rm -rf -- "$1" && mkdir -p -- "$(dirname -- "$1")" && cat > "$1" && chmod "$2" "./$1""#;
    for (path, metadata) in files::walk(folder).map_err(|why| why.to_string())?.into_iter().filter(|it| !it.1.is_dir())
    {
        let failed =
            |why: &dyn std::fmt::Display| format!("{} could not be put in the workspace: {why}", path.display());
        let content = std::fs::read(folder.join(&path)).map_err(|why| failed(&why))?;
        let mode = if files::is_executable(&metadata) { "755" } else { "644" };
        let command = Command::new(["sh", "-c", WRITE, "sh", &path.to_string_lossy(), mode]).stdin(content);
        let mut said = Vec::new();
        let ending = workspace.exec(command, &mut |_, bytes| said.extend_from_slice(bytes)).await;
        if ending.map_err(|why| failed(&why))?.code != 0 {
            return Err(failed(&String::from_utf8_lossy(&said).trim()));
        }
    }
    Ok(())
}

fn count_calls(trial: &mut Trial, items: &[HistoryItem]) {
    for item in items {
        let HistoryItem::Call(call) = item else { continue };
        trial.denied += u64::from(call.decision.is_some());
        let tool = trial.tools.entry(one_line(&call.tool, 80)).or_default();
        tool.calls += 1;
        tool.tokens += (call.arguments.to_string().len() + call.shown_bytes) as u64 / 4;
        let fault = match call.status {
            _ if call.invalid => Some(&mut tool.invalid),
            Some(CallStatus::Error) => Some(&mut tool.errors),
            Some(CallStatus::Blocked) => Some(&mut tool.blocked),
            _ => None,
        };
        if let Some(count) = fault {
            *count += 1;
            *tool.messages.entry(one_line(call.output.lines().next().unwrap_or_default(), 160)).or_default() += 1;
        }
        count_calls(trial, &call.subagent);
    }
}
