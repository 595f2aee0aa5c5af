//! Opens a session, and binds it to its workspace, context and owner.

use std::any::Any;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use hame_core::machine::Input;
use hame_core::message::Message;
use hame_core::size;
use hame_core::state::State;
use hame_store::{Head, Header, now_millis};
use serde_json::Value;

use super::claim::{Claim, CommitOptions};
use super::host::Change;
use super::{Given, Session, Store};
use crate::{Agent, Error, ErrorKind, Result, Status, real};

const LONGEST_NAME: usize = 200;

/// The settings of a session that is about to be opened. [`Agent::session`] gives one.
///
/// A session keeps its workspace, context and owner wherever it is opened. Naming another workspace or context changes
/// it, which is refused while a turn is running, interrupted or waiting.
#[must_use]
pub struct SessionBuilder {
    agent: Agent,
    store: Store,
    is_kept: bool,
    id: Option<String>,
    must_exist: bool,
    messages: Vec<Message>,
    given: Given,
}

impl SessionBuilder {
    pub(crate) fn new(agent: Agent) -> Self {
        let (store, is_kept) = (agent.session_store().clone(), agent.definition.store.is_given);
        let given = Given { id_generated: true, ..Given::default() };
        Self { agent, store, is_kept, id: None, must_exist: false, messages: Vec::new(), given }
    }

    /// Sets the id. If a session has it already, that one goes on. The default is a new, random id.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.id = Some(id.into());
        self.given.id_generated = false;
        self
    }

    /// Sets an id that [`Session::generate_id`] made, so that [`Store::resolve`] finds the session by a prefix.
    pub fn generated_id(mut self, id: impl Into<String>) -> Self {
        self.id = Some(id.into());
        self.given.id_generated = true;
        self
    }

    /// Sets the id of a session that must exist.
    pub fn existing(self, id: impl Into<String>) -> Self {
        Self { must_exist: true, ..self.id(id) }
    }

    /// Keeps the session in this store, in place of the agent's.
    pub fn store(self, store: Store) -> Self {
        Self { store, is_kept: true, ..self }
    }

    /// Says whose session it is. One that is someone else's, or nobody's, is refused as if it did not exist.
    pub fn owner(mut self, owner: impl Into<String>) -> Self {
        self.given.owner = Some(owner.into());
        self
    }

    /// Stores JSON that tools, hooks and policies can read and the model never sees, in place of any stored before.
    pub fn context(mut self, context: Value) -> Self {
        self.given.context = Some(context);
        self
    }

    /// Gives tools, hooks and policies a live object, which they find by its type. It is never stored.
    pub fn deps<T: Any + Send + Sync>(mut self, deps: T) -> Self {
        self.given.deps.insert(deps);
        self
    }

    /// Has the sandbox ask about a host that its `network` does not list, in place of refusing it. Give each session
    /// its own prompt, since that keeps the answers. A durable session's sandbox is on its worker, and never asks.
    pub fn host_prompt(self, prompt: hame_sandbox::HostPrompt) -> Self {
        self.deps(prompt)
    }

    /// Works in this folder, in place of the sandbox's own workspace. A durable session starts from a snapshot of it,
    /// and one that has begun gets the files that are new or changed there since they were last uploaded.
    pub fn workspace(mut self, folder: impl Into<PathBuf>) -> Self {
        let folder = folder.into();
        self.given.folder = Some(std::path::absolute(&folder).unwrap_or(folder));
        self
    }

    /// Begins the session that [`open`](Self::open) gives with a conversation from elsewhere. Each call in it must have
    /// its result. Secrets are redacted, and no hook runs. A session that has begun with another one is refused.
    pub fn messages(mut self, messages: impl IntoIterator<Item = Message>) -> Self {
        self.messages = messages.into_iter().collect();
        self
    }

    /// Stores JSON for a front end's own use, such as which config began the session. [`SessionInfo`](crate::SessionInfo)
    /// has it.
    pub fn origin(mut self, origin: Value) -> Self {
        self.given.origin = Some(origin);
        self
    }

    /// A new session for one turn, as [`Agent::run`] uses. Nothing is stored until that turn begins. Unless it was
    /// given a store, it is kept afterwards only if it waits for an approval.
    pub fn for_one_turn(self) -> Result<Session> {
        self.check()?;
        Ok(self.unchecked_for_one_turn())
    }

    pub(crate) fn unchecked_for_one_turn(self) -> Session {
        let is_kept = self.is_kept;
        let session = self.into_session();
        session.0.is_unstored.store(true, Ordering::Relaxed);
        session.0.is_kept.store(is_kept, Ordering::Relaxed);
        session
    }

    /// Opens the session, and stores it if it is new.
    pub async fn open(mut self) -> Result<Session> {
        self.check()?;
        let messages = super::import::checked(std::mem::take(&mut self.messages), &self.agent.assembly()?.secrets)?;
        let session = self.find_or_create().await?;
        if !messages.is_empty() {
            Box::pin(session.import(messages)).await?;
        }
        Ok(session)
    }

    async fn find_or_create(self) -> Result<Session> {
        let (is_new, must_exist) = (self.id.is_none(), self.must_exist);
        let session = self.into_session();
        let host = session.0.store.host();
        let found = if is_new { Err(session.not_found()) } else { host.head(session.id()).await };
        let head = match found {
            Err(error) if error.kind() == ErrorKind::NotFound && !must_exist => {
                if session.create().await? {
                    return Ok(session);
                }
                host.head(session.id()).await?
            }
            found => found?,
        };
        session.bind(&head).await?;
        Box::pin(session.upload_changes()).await?;
        Ok(session)
    }

    fn check(&self) -> Result<()> {
        self.store.host().share_secrets(&self.agent)?;
        self.agent.assembly()?;
        if let Some(id) = &self.id {
            Session::check_id(id)?;
        }
        if let Some(owner) = &self.given.owner {
            check_name("an owner", owner)?;
        }
        if self.given.context.as_ref().is_some_and(|context| context.to_string().len() > size::CONFIG) {
            return Err(Error::config(format!("a session's context may be at most {}", size::describe(size::CONFIG))));
        }
        Ok(())
    }

    fn into_session(self) -> Session {
        Session::new(self.agent, self.store, self.id.unwrap_or_else(Session::generate_id), self.given)
    }
}

pub(super) fn check_name(what: &str, name: &str) -> Result<()> {
    if name.is_empty() || name.len() > LONGEST_NAME || name.chars().any(char::is_control) {
        return Err(Error::config(format!("{what} must be 1 to {LONGEST_NAME} bytes, with no control character")));
    }
    Ok(())
}

impl Session {
    /// Stores it as new, unless its id is taken.
    async fn create(&self) -> Result<bool> {
        let Given { owner, id_generated, .. } = &self.0.given;
        let new = Header { owner: owner.clone(), id_generated: *id_generated, ..Header::default() };
        let header = Header { created: now_millis(), ..self.with_given(&new)? };
        Ok(self.0.store.host().store().create(self.id(), header, State::default(), None).await?.is_some())
    }

    /// Stores a session that was made for one turn. A turn that cannot start leaves none behind.
    pub(super) async fn store_for_first_turn(&self) -> Result<()> {
        let host = self.0.store.host();
        host.share_secrets(&self.0.agent)?;
        if !host.is_durable() {
            let agent = self.0.agent.assembly()?;
            agent.check_keys()?;
            agent.check_sandbox(self.0.given.folder.as_deref())?;
        }
        self.create().await?;
        self.0.is_unstored.store(false, Ordering::Relaxed);
        Ok(())
    }

    /// Stores what this handle was given, where that differs from what the session has.
    async fn bind(&self, head: &Head) -> Result<()> {
        let owner = &self.0.given.owner;
        if owner.is_some() && *owner != head.header.owner {
            return Err(self.not_found());
        }
        let wanted = self.with_given(&head.header)?;
        if wanted == head.header {
            return Ok(());
        }
        let change = if self.rebinding(head, &wanted)?.is_some() { Change::State } else { Change::Description };
        let mut claim = Claim::take(self.0.store.host(), self.id(), change).await?;
        let wanted = self.with_given(&claim.head().header)?;
        if self.rebinding(claim.head(), &wanted)?.is_some() {
            // A turn that stopped short may have left calls queued, which were meant for what the session had then.
            claim.state().step(now_millis(), Input::Withdraw, None).map_err(|why| Error::refused(self.id(), why))?;
            claim.state().finish(now_millis());
        }
        *claim.header() = wanted;
        claim.commit(&claim.records(), CommitOptions::default()).await?;
        claim.release().await;
        Ok(())
    }

    /// Which of the things that calls depend on `wanted` changes. That is an error while a turn is unfinished.
    fn rebinding(&self, head: &Head, wanted: &Header) -> Result<Option<&'static str>> {
        let old = &head.header;
        let has_left = |folder: &String| Path::new(folder).exists() && wanted.workspace.as_ref() != Some(folder);
        let what = if wanted.context != old.context {
            "context"
        } else if old.workspace.as_ref().is_some_and(has_left) {
            "workspace"
        } else {
            return Ok(None);
        };
        let status = head.status();
        if matches!(status, Status::Running | Status::Interrupted | Status::Waiting) {
            let problem = format!("session {} is {status}, so it cannot be given another {what}", self.id());
            return Err(Error::new(ErrorKind::Refused, format!("{problem}; finish or cancel its turn first")));
        }
        Ok(Some(what))
    }

    fn with_given(&self, header: &Header) -> Result<Header> {
        let Given { context, origin, folder, .. } = &self.0.given;
        let mut header = header.clone();
        if let Some(context) = context {
            header.context = context.clone();
        }
        if let Some(origin) = origin {
            header.origin = origin.clone();
        }
        if let Some(folder) = folder
            && header.workspace.as_ref().is_none_or(|stored| real(stored.as_ref()) != real(folder))
        {
            header.workspace = Some(folder.to_string_lossy().into_owned());
            header.workspace_given = true;
        }
        let host = self.0.store.host();
        if host.is_durable() {
            self.describe_agent(&mut header)?;
        }
        host.describe(self.id(), &self.0.agent, &mut header)?;
        Ok(header)
    }

    /// Adds what those who open the session without its agent must know.
    pub(super) fn describe_agent(&self, header: &mut Header) -> Result<()> {
        let agent = self.0.agent.assembly()?;
        header.secrets.clone_from(&agent.secret_variables);
        header.priced = agent.models.first().rates.is_some();
        Ok(())
    }

    fn not_found(&self) -> Error {
        hame_store::Error::NotFound(self.id().into()).into()
    }
}
