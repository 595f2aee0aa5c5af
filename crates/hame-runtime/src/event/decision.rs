//! A person's answer to a waiting call.

use hame_core::machine;

/// A person's answer to a call that waits for approval.
///
/// Give it to [`Session::decide`](crate::Session::decide), or return it from an agent's
/// [`approver`](crate::Agent::approver).
///
/// ```
/// # mod hame { pub use {hame_core::{Risk, message::Reply}, hame_models::ScriptedModel, hame_runtime::*, serde_json::{Value, json}}; }
/// use hame::{Agent, Decision, Harness, Reply, Risk, ScriptedModel, Status, Tool, json};
///
/// # #[tokio::main] async fn main() -> hame::Result<()> {
/// let deploy = Tool::with_schema("deploy", "Deploys the project.", json!({}), |_, _| async { Ok("deployed") });
/// let model = ScriptedModel::new([Reply::call("deploy", json!({})), Reply::say("It is live.")]);
/// let agent = Agent::with_model(model).harness(Harness::new().tool(deploy.risk(Risk::Irreversible)));
///
/// let session = agent.session().open().await?;
/// let result = session.run("Ship it.").await?;
/// assert_eq!(result.status, Status::Waiting);
///
/// let result = session.decide(Some(&result.pending[0].call), Decision::approve().by("ops")).await?;
/// assert_eq!(result.answer, "It is live.");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Decision {
    pub(crate) kind: machine::Decision,
    pub(crate) by: String,
    pub(crate) reason: String,
    pub(crate) with_patterns: bool,
    pub(crate) is_expiry: bool,
}

impl Decision {
    fn new(kind: machine::Decision, reason: String) -> Self {
        Self { kind, by: String::new(), reason, with_patterns: false, is_expiry: false }
    }

    /// It runs, once.
    pub fn approve() -> Self {
        Self::new(machine::Decision::Once, String::new())
    }

    /// It runs, and so does the same tool with the same arguments later in the session, until an untrusted tool answers.
    pub fn approve_for_session() -> Self {
        Self::new(machine::Decision::ForSession, String::new())
    }

    /// It runs, and so do later calls of the session that its [`patterns`](crate::PendingCall::patterns) cover, until an
    /// untrusted tool answers.
    pub fn approve_patterns() -> Self {
        Self { with_patterns: true, ..Self::approve() }
    }

    /// It does not run, and the model is told `reason`.
    pub fn deny(reason: impl Into<String>) -> Self {
        Self::new(machine::Decision::Deny, reason.into())
    }

    /// What becomes of a call whose time for approval is over.
    pub(crate) fn expired() -> Self {
        Self { is_expiry: true, ..Self::deny("it expired before anyone approved it") }
    }

    /// Says who decided, for the record.
    pub fn by(mut self, who: impl Into<String>) -> Self {
        self.by = who.into();
        self
    }
}
