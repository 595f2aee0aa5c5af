//! Finds a command's session, in the local store or on Temporal.

use hame::durable::Cluster;
use hame::{ErrorKind, Session, SessionInfo, Store};

use crate::exit::Failure;
use crate::terminal::visible::shell_word;

/// A shorter name that no session has is taken for a new id, even if one that hame made up begins so.
const SHORTEST_PREFIX_TO_CONTINUE: usize = 6;

#[derive(clap::Args, Default)]
pub struct StoreArgs {
    /// The session is on Temporal, where `hame worker` runs it; see TEMPORAL_ADDRESS and HAME_STORE
    #[arg(long)]
    pub durable: bool,
}

impl StoreArgs {
    /// The cluster's store, the database that `HAME_STORE` names, or else the store under `HAME_HOME`.
    pub async fn open(&self) -> Result<Store, Failure> {
        if self.durable {
            return Ok(Cluster::from_env().await?.store());
        }
        if let Some(url) = std::env::var("HAME_STORE").ok().filter(|place| Store::is_postgres_url(place)) {
            return Ok(Store::postgres(&url)?);
        }
        let folder = Store::default_folder()?;
        Store::open(&folder).map_err(|error| match rustix::fs::access(&folder, rustix::fs::Access::WRITE_OK) {
            Ok(()) => error.into(),
            Err(_) => Failure::failed(format!("{error}; set HAME_HOME to a folder that you can write")),
        })
    }
}

/// Names a session that must exist.
#[derive(clap::Args)]
pub struct SessionArgs {
    #[command(flatten)]
    store: StoreArgs,
    /// The session's id, or the start of one that hame made up
    id: String,
}

impl SessionArgs {
    /// Opens it without its agent.
    pub async fn attach(&self) -> Result<Session, Failure> {
        let store = self.store.open().await?;
        Ok(store.attach(&resolve(&store, &self.id).await?).await?)
    }
}

/// The id of the session that `name` stands for.
pub async fn resolve(store: &Store, name: &str) -> Result<String, Failure> {
    store.resolve(name).await.map_err(|error| match error.kind() {
        ErrorKind::NotFound if store.is_durable() => Failure::usage(format!(
            "{error}; `hame sessions --durable` lists them, by HAME_STORE and TEMPORAL_NAMESPACE"
        )),
        _ => error.into(),
    })
}

/// The session that `name` stands for, unless that is the id of a new one.
pub async fn stored(store: &Store, name: &str) -> Result<Option<SessionInfo>, Failure> {
    let id = if name.len() < SHORTEST_PREFIX_TO_CONTINUE { Ok(name.to_owned()) } else { store.resolve(name).await };
    let found = match id {
        Ok(id) => store.info(&id).await,
        Err(error) => Err(error),
    };
    match found {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        info => Ok(Some(info?)),
    }
}

/// What a command needs before the id, to mean a session of this store.
pub fn flag(store: &Store) -> &'static str {
    if store.is_durable() { "--durable " } else { "" }
}

/// The words by which a command means this session.
pub fn words(session: &Session) -> String {
    format!("{}{}", flag(session.store()), shell_word(session.id()))
}
