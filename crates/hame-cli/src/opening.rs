//! Gets a session ready for turns: finds it, chooses its config, and opens it with its agent.

use hame_runtime::{Agent, Session, SessionInfo, Status, Store};

use crate::exit::Failure;
use crate::session;
use crate::setup::{AgentArgs, Setup};

/// Which session a command means.
#[derive(Clone)]
pub enum Which {
    /// A new one, with this id that hame made up.
    New(String),
    /// The one of this name, which is begun if there is none.
    Named(String),
    /// The one of this name, which must exist.
    Stored(String),
}

impl Which {
    /// The session of `--session`, or else a new one.
    pub fn named_or_new(name: Option<String>) -> Self {
        name.map_or_else(|| Self::New(Session::generate_id()), Self::Named)
    }

    pub fn name(&self) -> &str {
        let (Self::New(name) | Self::Named(name) | Self::Stored(name)) = self;
        name
    }
}

/// A session that is ready to be opened. Nothing has been stored yet.
pub struct Opening {
    pub id: String,
    pub store: Store,
    pub stored: Option<SessionInfo>,
    /// A durable session that has begun needs no config here, since its workers have one.
    pub configured: Option<(Setup, Agent)>,
    is_generated: bool,
}

impl Opening {
    pub async fn new(args: &AgentArgs, store: Store, which: Which) -> Result<Self, Failure> {
        Session::check_id(which.name())?;
        let stored = match &which {
            Which::New(_) => None,
            Which::Named(name) => session::stored(&store, name).await?,
            Which::Stored(name) => Some(store.info(&session::resolve(&store, name).await?).await?),
        };
        let has_begun = matches!(which, Which::Stored(_)) || stored.as_ref().is_some_and(|it| it.status != Status::New);
        let configured = if !store.is_durable() {
            let setup = args.setup(stored.as_ref())?;
            let agent = setup.agent()?.store(store.clone());
            Some((setup, agent))
        } else if args.read_only || !args.allow_host.is_empty() {
            let why = "a durable turn runs in its worker's sandbox; give --read-only and --allow-host to `hame worker`";
            return Err(Failure::usage(why));
        } else if has_begun && args.file.config.is_none() && args.model.is_none() && args.workspace.is_none() {
            None
        } else {
            // No client needs the model's key.
            let setup = args.setup(None)?;
            let agent = setup.config().agent()?.store(store.clone());
            Some((setup, agent))
        };
        let id = stored.as_ref().map_or(which.name(), |info| &info.id).to_owned();
        Ok(Self { id, store, stored, configured, is_generated: matches!(which, Which::New(_)) })
    }

    /// What the person should be told before the turn.
    pub fn notices(&self) -> &[String] {
        // Those of a durable session would be about a model and tools that its workers may not have.
        let local = self.configured.as_ref().filter(|_| !self.store.is_durable());
        local.map_or(&[], |(setup, _)| setup.notices())
    }

    /// Opens the session, or begins it.
    pub async fn open(&self) -> Result<Session, Failure> {
        let Some((setup, agent)) = &self.configured else { return Ok(self.store.attach(&self.id).await?) };
        let builder = setup.bind(agent.session())?;
        Ok(if self.is_generated { builder.generated_id(&self.id) } else { builder.id(&self.id) }.open().await?)
    }

    /// Lets the agent's MCP servers end tidily.
    pub async fn close(&self) {
        if let Some((_, agent)) = &self.configured {
            agent.close().await;
        }
    }
}
