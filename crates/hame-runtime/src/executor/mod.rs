//! Does the work that the machine asks for. The local runner and Temporal's activities share it.

mod answer;
mod ask;
mod attempt;
mod briefing;
mod call_ids;
mod clear;
mod compact;
mod conversation;
pub(crate) mod gate;
mod hooks;
mod incomplete;
mod inspect;
mod open;
mod report;
mod scope;
#[cfg(feature = "traces")]
mod spans;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hame_core::Ref;
use hame_core::Risk;
use hame_core::machine::{Fault, Outcome, Work};
use hame_core::rules::{Permissions, Rules};
use serde_json::Value;

pub(crate) use crate::agent::toolbox::Toolbox;
pub(crate) use crate::tools::tool::arguments_of;
pub use report::{event_of, pending_calls, result_of};
pub(crate) use scope::{Scope, WorkContext};

use crate::Context;
use crate::event::Events;
use crate::executor::hooks::guarded;
use crate::records::{Entry, Records};
use crate::workspace::context::Deps;
use crate::workspace::sandboxes;
use crate::workspace::scope::SessionScope;
use crate::workspace::snapshots::{Snapshots, Span, Tracker};
use crate::{Agent, Decision, Error, ErrorKind, Failure, FailureKind, PendingCall, Result, lock};
use attempt::Attempts;
use call_ids::CallIds;
use conversation::Conversation;

/// What a host gives an executor.
pub struct ExecutorSetup {
    pub session: String,
    pub context: Value,
    pub owner: Option<String>,
    pub deps: Deps,
    pub records: Arc<Records>,
    /// A private copy to use in place of the sandbox's own workspace.
    pub folder: Option<PathBuf>,
    pub snapshots: Option<Arc<dyn Snapshots>>,
    /// Rules that hold beside the agent's.
    pub client_permissions: Option<Permissions>,
}

/// The live part of one session: its sandbox, its connections and its caches. All of it can be made again.
pub struct Executor {
    scope: Arc<Scope>,
    /// By thread. Work takes its conversation out, so work that is dropped leaves nothing half changed.
    conversations: Mutex<HashMap<u64, Conversation>>,
    ids: Mutex<CallIds>,
    /// What the agent's function gave for this prompt.
    instructions: Mutex<Option<Arc<str>>>,
    attempts: Attempts,
    /// When it was made, in milliseconds since 1970. Earlier commands ran in another sandbox.
    began_at: u64,
}

impl Executor {
    pub fn new(agent: &Agent, setup: ExecutorSetup) -> Result<Self> {
        let ExecutorSetup { session, context, owner, deps, records, folder, snapshots, client_permissions } = setup;
        let agent = agent.assembly()?;
        let differing = client_permissions.filter(|client| *client != agent.harness.permissions);
        let client_rules = differing.as_ref().map(Rules::compile).transpose();
        let client_rules = client_rules.map_err(|error| Error::config(format!("the client's rules: {error}")))?;
        let (sandboxes, toolbox, conversations, ids, instructions) = Default::default();
        let shared = SessionScope {
            #[cfg(feature = "sandbox")]
            seen_files: Default::default(),
            tracker: Tracker::new(snapshots),
            agent: Arc::clone(&agent.scope),
            session,
            context,
            deps,
            owner,
            made_deps: Mutex::default(),
            must_finish: Default::default(),
            records,
            client_rules,
            shell: Default::default(),
            sandboxes,
            secrets: Arc::default(),
            folder,
        };
        let scope = Scope { agent, toolbox, chosen_tools: Mutex::default(), shared: Arc::new(shared) };
        Ok(Self {
            scope: Arc::new(scope),
            conversations,
            ids,
            instructions,
            attempts: Attempts::default(),
            began_at: crate::records::now_millis(),
        })
    }

    pub fn records(&self) -> &Arc<Records> {
        &self.scope.records
    }

    /// Does one piece of work. Its new records must be stored before, or with, its outcome.
    ///
    /// An error means that the store failed, and that the work must count as lost.
    pub async fn perform(&self, work: Work, events: &Events) -> Result<Outcome> {
        #[cfg(feature = "traces")]
        let span = spans::start(&work);
        let dispatched = self.dispatch(work, events).await;
        self.scope.must_finish.store(false, Ordering::Relaxed);
        let outcome = match dispatched {
            Err(error) if error.kind() != ErrorKind::Store => {
                let failure = error.failure().unwrap_or(FailureKind::Harness.into());
                Outcome::Failed { fault: Fault::Lasting, reason: self.put_failure(failure, &error.to_string()) }
            }
            outcome => outcome?,
        };
        #[cfg(feature = "traces")]
        if let Some(span) = span {
            Box::pin(span.end(&self.scope, &outcome)).await;
        }
        Ok(outcome)
    }

    /// For a driver to call each time a turn stops.
    #[cfg_attr(not(feature = "traces"), allow(unused_variables))]
    pub fn stopped(&self, machine: &hame_core::machine::Machine) {
        self.scope.choose_tools_again();
        if let Some(snapshots) = &self.scope.tracker.snapshots {
            snapshots.turn_stopped();
        }
        #[cfg(feature = "traces")]
        spans::end_turn(&self.scope, machine);
    }

    async fn dispatch(&self, work: Work, events: &Events) -> Result<Outcome> {
        let context = |subagent: &Option<String>| self.context(events, subagent.as_deref());
        if matches!(work, Work::Open { .. }) || !self.scope.secrets.has_searched() {
            self.scope.find_secrets().await;
        }
        if self.scope.agent.hooks_need_sandbox && work != Work::Snapshot {
            // Otherwise a slow `setup` would be charged to the first hook.
            context(&None).workspace().await?;
        }
        match work {
            Work::Open { prompt, briefing } => Box::pin(self.open(&context(&None), prompt, briefing)).await,
            Work::Ask { thread, delay_millis } => {
                Box::pin(self.ask(&context(&thread.agent), &thread, delay_millis)).await
            }
            Work::Compact { thread, task, budget, delay_millis } => {
                Box::pin(self.compact(&context(&thread.agent), &thread, task, budget, delay_millis)).await
            }
            Work::Check { answer, output_schema } => {
                Box::pin(answer::check(&context(&None), answer, output_schema)).await
            }
            Work::Prepare { snapshot } => {
                context(&None).workspace().await?;
                if snapshot { self.snapshot(&context(&None)).await } else { Ok(Outcome::Ready { snapshot: None }) }
            }
            Work::Snapshot => self.snapshot(&context(&None)).await,
            Work::Call(work) => {
                let _writing = (work.risk > Risk::Read).then(|| self.scope.tracker.writing());
                Box::pin(gate::pass(context(&work.thread.agent), work)).await
            }
            Work::Conclude { thread, call, task, answer, child } => {
                let inner = Box::pin(self.conversation(&child)).await?;
                let concluding = gate::Concluding { call, task, answer, child, inner_ids: inner.call_ids().collect() };
                Box::pin(gate::conclude(context(&thread.agent), thread, concluding)).await
            }
        }
    }

    /// What the agent's approver says of a waiting call, if there is one and it decides.
    pub async fn ask_approver(&self, pending: PendingCall, events: &Events) -> Option<Decision> {
        let approver = self.scope.agent.approver.clone()?;
        let context =
            self.context(events, pending.subagent.as_deref()).for_call(&pending.call, None, Default::default());
        let asked = guarded(Duration::MAX, async { Ok(approver(context.public.clone(), pending).await) }).await;
        asked
            .inspect_err(|why| context.notice(format!("the approver failed, so the call goes on waiting: {why}")))
            .ok()?
    }

    pub(crate) fn context(&self, events: &Events, subagent: Option<&str>) -> WorkContext {
        let scope = Arc::clone(&self.scope.shared);
        let public = Context { scope, events: events.clone(), subagent: subagent.map(Arc::from), call: None };
        WorkContext { scope: Arc::clone(&self.scope), public }
    }

    async fn snapshot(&self, context: &WorkContext) -> Result<Outcome> {
        // The processes of a call that was cancelled or timed out may still be writing.
        self.scope.sandboxes.settle().await;
        Ok(Outcome::Ready { snapshot: self.scope.tracker.take(context).await? })
    }

    /// The spans in which hooks have changed files since this was last called.
    pub(crate) fn drain_hook_spans(&self) -> Vec<Span> {
        self.scope.tracker.drain_hook_spans()
    }

    /// The outcome of work that cannot be done, now or later.
    pub fn lasting_failure(&self, reason: &str) -> Outcome {
        Outcome::Failed { fault: Fault::Lasting, reason: self.put_failure(FailureKind::Harness.into(), reason) }
    }

    /// Stores why work failed.
    fn put_failure(&self, failure: Failure, reason: &str) -> Ref {
        let entry = Entry { failure: Some(failure), ..Entry::aside(self.scope.redact(reason)) };
        self.scope.records.put_entry(entry).record
    }

    /// Whether its work in flight has got as far as starting a function that a cancel lets finish.
    pub(crate) fn must_finish(&self) -> bool {
        self.scope.must_finish.load(Ordering::Relaxed)
    }

    /// Whether it was set up with this context and this folder.
    pub(crate) fn is_bound_to(&self, context: &Value, folder: Option<&Path>) -> bool {
        self.scope.context == *context && self.scope.folder.as_deref() == folder
    }

    /// Whether a job, or a process that a command left, may have run at any time since this was last asked.
    pub fn jobs_ran(&self) -> bool {
        self.scope.shell.ran_in_background()
    }

    /// The folder on this machine that holds the workspace's files.
    pub fn folder(&self) -> Option<&Path> {
        self.scope.folder()
    }

    #[cfg(feature = "store")]
    pub(crate) fn workspace_secrets(&self) -> &Arc<crate::workspace::secrets::WorkspaceSecrets> {
        &self.scope.secrets
    }

    /// What no snapshot may hold. Ask again for each, since more secrets can become known.
    #[cfg(feature = "store")]
    pub fn snapshot_options(&self) -> hame_snapshot::Options {
        self.scope.snapshot_options()
    }

    /// What a copy of the user's folder for another machine may not hold: also each file with one of its own secrets.
    #[cfg(feature = "store")]
    pub async fn upload_options(&self) -> hame_snapshot::Options {
        self.scope.find_secrets().await;
        self.snapshot_options().secrets(self.scope.secrets.patterns())
    }

    /// What names the `setup` that has run, if its work outlasts this executor.
    pub(crate) fn lasting_setup(&self) -> Option<u64> {
        self.scope.sandboxes.is_set_up().then(|| sandboxes::setup_digest(&self.scope))?
    }

    /// Skips `setup` if it is the one that [`lasting_setup`](Self::lasting_setup) named in an earlier process.
    pub(crate) fn recall_setup(&self, earlier: Option<u64>) {
        if earlier.is_some() && earlier == sandboxes::setup_digest(&self.scope) {
            self.scope.sandboxes.skip_setup();
        }
    }

    /// The paths that no snapshot may hold.
    pub(crate) fn hidden(&self) -> Vec<PathBuf> {
        self.scope.hidden()
    }

    /// Drops the caches unless the store ends just where this executor left off.
    pub(crate) fn catch_up(&self, next: hame_core::Ref) {
        if self.records().restart(next) {
            lock(&self.conversations).clear();
        }
    }
}
