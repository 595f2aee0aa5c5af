//! A session in this process or on Temporal, behind the calls that the two share.

use hame_runtime::{Decision, Error, ErrorKind, History, PendingCall, Result, Run, Status};
use hame_temporal::Cluster;

use crate::exit::Failure;
use crate::setup::AgentArgs;
use crate::turn::Needs;

#[derive(clap::Args)]
pub struct Place {
    /// The session is on Temporal, where `hame worker` runs it; see TEMPORAL_ADDRESS and HAME_STORE
    #[arg(long)]
    pub durable: bool,
}

impl Place {
    /// The durable session `id`, if that is what is meant.
    pub async fn attach(&self, id: &str) -> Result<Option<hame_temporal::Session>, Failure> {
        if !self.durable {
            return Ok(None);
        }
        Cluster::from_env().await?.attach(id).await.map(Some).map_err(failure_of)
    }
}

pub enum Session {
    Local(hame_runtime::Session),
    Durable(hame_temporal::Session),
}

macro_rules! either {
    ($self:ident, $session:ident => $call:expr) => {
        match $self {
            Self::Local($session) => $call,
            Self::Durable($session) => $call,
        }
    };
}

impl Session {
    pub fn id(&self) -> &str {
        either!(self, session => session.id())
    }

    /// What a command needs before the id, to mean this session.
    pub fn flag(&self) -> &'static str {
        if matches!(self, Self::Durable(_)) { "--durable " } else { "" }
    }

    pub fn run(&self, prompt: impl Into<String>) -> Run {
        either!(self, session => session.run(prompt))
    }

    pub fn resume(&self) -> Run {
        either!(self, session => session.resume())
    }

    pub fn decide(&self, call: Option<&str>, decision: Decision) -> Run {
        either!(self, session => session.decide(call, decision))
    }

    pub async fn pending(&self) -> Result<Vec<PendingCall>> {
        either!(self, session => session.pending().await)
    }

    pub async fn history(&self) -> Result<History> {
        either!(self, session => session.history().await)
    }

    /// Cancels the run that this process follows. That run reports any failure.
    pub async fn cancel(&self) {
        match self {
            Self::Local(session) => _ = session.cancel(),
            Self::Durable(session) => _ = session.cancel().await,
        }
    }
}

/// Opens a durable session. Its workers have the config and the keys, so one that has begun needs neither here.
pub async fn durable(args: &AgentArgs, id: &str, needs: Needs) -> Result<Session, Failure> {
    let agent = || Ok::<_, Failure>(args.setup(None)?.config.agent()?);
    let named = (args.file.config.is_some() || args.model.is_some()).then(agent).transpose()?;
    let cluster = Cluster::from_env().await?;
    let agent = match named {
        Some(agent) => agent,
        None => match cluster.attach(id).await {
            Ok(session) if needs == Needs::StoredSession || session.info().await?.status != Status::New => {
                return Ok(Session::Durable(session));
            }
            Err(error) if needs == Needs::StoredSession || error.kind() != ErrorKind::NotFound => {
                return Err(failure_of(error));
            }
            _ => agent()?,
        },
    };
    let session = cluster.session(&agent);
    let session = if needs == Needs::StoredSession { session.existing(id) } else { session.id(id) };
    session.open().await.map(Session::Durable).map_err(failure_of)
}

/// The usual advice, `hame sessions`, lists only local ones.
fn failure_of(error: Error) -> Failure {
    match error.kind() {
        ErrorKind::NotFound => Failure::usage(format!("{error}; check the id, HAME_STORE and TEMPORAL_NAMESPACE")),
        _ => error.into(),
    }
}
