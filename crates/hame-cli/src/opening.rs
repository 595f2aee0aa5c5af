//! Gets a session ready for turns: finds it, chooses its config, and opens it with its agent.

use std::path::PathBuf;

use hame::{Agent, Session, SessionFilter, SessionInfo, Status, Store};

use crate::approvals::{HostQuestions, ProjectApprovals};
use crate::exit::Failure;
use crate::session;
use crate::setup::{self, AgentArgs, Origin, Setup};

/// Which session a command means.
#[derive(Clone)]
pub enum Which {
    /// A new one, with this id that hame made up.
    New(String),
    /// The one of this name, which is begun if there is none.
    Named(String),
    /// The one of this name, which must exist.
    Stored(String),
    /// The latest that was begun in the current folder.
    Latest,
}

/// Names the session of a command that may begin one.
#[derive(clap::Args)]
pub struct WhichArgs {
    /// The session to continue, or the id of a new one [default: a new, random id]
    #[arg(long, short, value_name = "ID")]
    session: Option<String>,
    /// Continue the latest session that was begun in this folder
    #[arg(long = "continue", conflicts_with = "session")]
    latest: bool,
}

impl WhichArgs {
    pub fn which(&self) -> Which {
        if self.latest { Which::Latest } else { Which::named_or_new(self.session.clone()) }
    }
}

impl Which {
    /// The session of `--session`, or else a new one.
    pub fn named_or_new(name: Option<String>) -> Self {
        name.map_or_else(|| Self::New(Session::generate_id()), Self::Named)
    }

    pub fn name(&self) -> &str {
        match self {
            Self::New(name) | Self::Named(name) | Self::Stored(name) => name,
            Self::Latest => "",
        }
    }
}

/// A session that is ready to be opened. Nothing has been stored yet.
pub struct Opening {
    pub id: String,
    pub store: Store,
    pub stored: Option<SessionInfo>,
    /// A durable session that has begun needs no config here, since its workers have one.
    pub configured: Option<(Setup, Agent)>,
    /// The folder on this machine in which it works, or from which a durable one started.
    pub workspace: Option<PathBuf>,
    pub approvals: ProjectApprovals,
    notices: Vec<String>,
    is_generated: bool,
}

impl Opening {
    pub async fn new(args: &AgentArgs, store: Store, which: Which) -> Result<Self, Failure> {
        if !matches!(which, Which::Latest) {
            Session::check_id(which.name())?;
        }
        let stored = match &which {
            Which::New(_) => None,
            Which::Latest => Some(latest(&store).await?),
            Which::Named(name) => session::stored(&store, name).await?,
            Which::Stored(name) => Some(store.info(&session::resolve(&store, name).await?).await?),
        };
        args.check_for(&store)?;
        let has_begun = matches!(which, Which::Stored(_)) || stored.as_ref().is_some_and(|it| it.status != Status::New);
        let setup = if !store.is_durable() {
            Some(args.setup(stored.as_ref())?)
        } else if has_begun && args.file.config.is_none() && args.model.is_none() && args.workspace.is_none() {
            None
        } else {
            Some(args.setup(None)?)
        };
        let workspace = match &setup {
            Some(setup) => setup.config().workspace()?,
            None => stored.as_ref().and_then(|info| info.workspace.clone()),
        };
        let approvals = ProjectApprovals::of(&workspace.clone().map_or_else(setup::current_folder, Ok)?)?;
        let mut notices = Vec::new();
        let mut configured = None;
        if let Some(mut setup) = setup {
            // A durable session has its workers' sandbox, and its notices would be about a model and tools that they
            // may not have.
            if !store.is_durable() {
                if workspace.is_some() {
                    for host in approvals.hosts()? {
                        setup.allow_host(&host)?;
                    }
                }
                notices.extend_from_slice(setup.notices());
            }
            let agent = approvals.consulted_by(setup.agent_on(&store)?);
            let agent = args.added_servers.add_to(agent, &setup, &mut notices)?;
            configured = Some((setup, agent));
        }
        let id = stored.as_ref().map_or(which.name(), |info| &info.id).to_owned();
        Ok(Self {
            id,
            store,
            stored,
            configured,
            workspace,
            approvals,
            notices,
            is_generated: matches!(which, Which::New(_)),
        })
    }

    /// What means this session when it is made ready anew, if it has not been stored meanwhile.
    pub fn which(&self) -> Which {
        if self.is_generated { Which::New(self.id.clone()) } else { Which::Named(self.id.clone()) }
    }

    /// What the person should be told before the turn.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// Opens the session, or begins it.
    pub async fn open(&self, hosts: Option<&HostQuestions>) -> Result<Session, Failure> {
        let Some((setup, agent)) = &self.configured else { return Ok(self.store.attach(&self.id).await?) };
        let mut builder = setup.bind(agent.session())?;
        if let Some(hosts) = hosts {
            builder = builder.host_prompt(hosts.prompt());
        }
        Ok(if self.is_generated { builder.generated_id(&self.id) } else { builder.id(&self.id) }.open().await?)
    }

    /// Lets the agent's MCP servers end tidily.
    pub async fn close(&self) {
        if let Some((_, agent)) = &self.configured {
            agent.close().await;
        }
    }
}

async fn latest(store: &Store) -> Result<SessionInfo, Failure> {
    const PAGE: usize = 200;
    let here = setup::current_folder()?;
    let began_here =
        |info: &&SessionInfo| matches!(Origin::of(info), Ok(Some(origin)) if origin.folder() == Some(&here));
    let mut filter = SessionFilter::new();
    loop {
        let page = store.sessions(filter.limit(PAGE)).await?;
        if let Some(info) = page.iter().find(began_here) {
            return Ok(info.clone());
        }
        let none =
            || Failure::usage("no session was begun in this folder; `hame sessions` lists the others, for --session");
        filter = SessionFilter::new().after(&page.last().ok_or_else(none)?.id);
    }
}
