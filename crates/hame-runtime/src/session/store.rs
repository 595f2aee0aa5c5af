//! Where sessions are kept, and what can be done with them without their agent.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hame_core::machine::Input;
use hame_models::ScriptedModel;
use hame_store::{Filter, Head, Header, now_millis};

use super::claim::Claim;
use super::host::{Change, Host};
use super::local::{LocalHost, LocalSnapshots};
use super::{Given, Session, SessionFilter, SessionInfo, history};
use crate::records::Records;
use crate::workspace::snapshots::Snapshots;
use crate::{Agent, Error, ErrorKind, Harness, History, Result};

/// Where sessions are kept, so that they can be listed and opened again. Clones share the same sessions.
///
/// An agent keeps its sessions in memory unless it is given a store. `Store::open` keeps them in a folder, where they
/// outlast the process, and `Store::postgres` in a database that many machines share. With these, turns run in this
/// process. With the store of a durable cluster, they run on its workers.
///
/// ```
/// # mod hame { pub use {hame_core::{Risk, message::Reply}, hame_models::ScriptedModel, hame_runtime::*, serde_json::{Value, json}}; }
/// use hame::{Agent, Reply, ScriptedModel, Status, Store};
///
/// # #[tokio::main] async fn main() -> hame::Result<()> {
/// let store = Store::memory(); // or Store::open("state")?
/// let agent = Agent::with_model(ScriptedModel::new([Reply::say("Shipped.")])).store(store.clone());
/// agent.session().id("release").open().await?.run("Ship it.").await?;
///
/// let completed = store.sessions(Status::Completed).await?;
/// assert_eq!(completed[0].id, "release");
/// store.delete("release").await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Store {
    host: Arc<dyn Host>,
    local: Option<Arc<LocalHost>>,
    folder: Option<Arc<Path>>,
}

impl Store {
    /// Sessions that last as long as the store.
    pub fn memory() -> Self {
        Self::local(LocalHost::new(Arc::new(hame_store::Memory::default()), None), None)
    }

    /// The sessions in this folder, which is made if it is missing. Any number of processes can share it.
    ///
    /// Given a `postgres://` URL in place of a folder, this is `Store::postgres`.
    #[cfg(feature = "store")]
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        if let Some(url) = folder.as_ref().to_str().filter(|place| Self::is_postgres_url(place)) {
            return Self::postgres(url);
        }
        let unusable = |error| Error::store(format!("{} cannot hold a store: {error}", folder.as_ref().display()));
        let folder = std::path::absolute(&folder).map_err(unusable)?;
        let is_empty = folder.read_dir().map_or(true, |mut entries| entries.next().is_none());
        let sessions = Arc::new(hame_store::Sqlite::open(&folder)?);
        keep_out_of_git(&folder, is_empty || Self::default_folder().is_ok_and(|default| default == folder));
        Ok(Self::local(LocalHost::new(sessions, Some(&folder)), Some(folder.into())))
    }

    /// The sessions in a Postgres database, which processes on any number of machines can share. The first use
    /// connects, and makes or migrates the tables. The password is redacted like any other secret.
    ///
    /// Workspaces and their snapshots stay on the machine that ran the turn.
    #[cfg(feature = "postgres")]
    pub fn postgres(url: &str) -> Result<Self> {
        let sessions = hame_store::Postgres::open(url)?;
        let own_folder = Self::default_folder()?.join("postgres").join(sessions.digest());
        let secrets = sessions.secrets().to_vec();
        Ok(Self::local(LocalHost::new(Arc::new(sessions), Some(&own_folder)).with_secrets(secrets), None))
    }

    #[cfg(all(feature = "store", not(feature = "postgres")))]
    fn postgres(_url: &str) -> Result<Self> {
        Err(Error::config("a store in Postgres needs hame's feature `postgres`"))
    }

    /// Whether [`open`](Self::open) takes this for a Postgres database, and not for a folder.
    pub fn is_postgres_url(place: &str) -> bool {
        hame_store::is_postgres_url(place)
    }

    fn local(host: LocalHost, folder: Option<Arc<Path>>) -> Self {
        let host = Arc::new(host);
        Self { local: Some(Arc::clone(&host)), host, folder }
    }

    /// Where the command line keeps its state: `HAME_HOME`, or else `hame` in the platform's data folder.
    pub fn default_folder() -> Result<PathBuf> {
        crate::workspace::folders::state_folder()
    }

    /// Its folder, if it is in one.
    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    /// Where what goes with its sessions is kept on this machine.
    #[cfg(feature = "mcp")]
    pub(crate) fn state_folder(&self) -> Result<PathBuf> {
        self.folder().map_or_else(Self::default_folder, |folder| Ok(folder.into()))
    }

    /// Whether its sessions run on Temporal's workers.
    pub fn is_durable(&self) -> bool {
        self.host.is_durable()
    }

    /// The sessions that pass a [`SessionFilter`] or have a status, or with `None` all of them; the latest first.
    pub async fn sessions(&self, filter: impl Into<SessionFilter>) -> Result<Vec<SessionInfo>> {
        Ok(self.host.list(&filter.into().0).await?.into_iter().map(SessionInfo::from).collect())
    }

    /// The id that `name` stands for: a session's own, or the start of one that hame made up and no other has.
    pub async fn resolve(&self, name: &str) -> Result<String> {
        const NAMED: usize = 5;
        let missing = match self.host.store().head(name).await {
            Ok(Some(_)) | Err(hame_store::Error::Damaged(_)) => return Ok(name.into()),
            Ok(None) => hame_store::Error::NotFound(name.into()),
            Err(error) => return Err(error.into()),
        };
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(missing.into());
        }
        let found = self.host.store().list(&Filter { prefix: Some(name.into()), ..Filter::default() }).await?;
        let mut ids: Vec<_> = found.into_iter().filter(|it| it.header.id_generated).map(|it| it.id).collect();
        if ids.len() > 1 {
            let (count, some) = (ids.len(), ids[..ids.len().min(NAMED)].join(", "));
            return Err(Error::config(format!(
                "{count} sessions begin with {name}, such as {some}; give more of the id"
            )));
        }
        Ok(ids.pop().ok_or(missing)?)
    }

    /// Opens a session without its agent, to read, watch, steer or cancel it. A durable one can also run turns, since
    /// its workers have the agent.
    pub async fn attach(&self, id: &str) -> Result<Session> {
        let head = self.host.store().head(id).await?.ok_or_else(|| hame_store::Error::NotFound(id.into()))?;
        let harness = head.header.secrets.into_iter().fold(Harness::new(), Harness::secret);
        let agent = Agent::with_model(ScriptedModel::new([])).harness(harness);
        self.host.share_secrets(&agent)?;
        Ok(Session::new(agent, self.clone(), head.id, Given { lacks_agent: true, ..Given::default() }))
    }

    /// What is known of one session.
    pub async fn info(&self, id: &str) -> Result<SessionInfo> {
        Ok(self.host.head(id).await?.summary().into())
    }

    /// One session whole, with uncut results.
    pub async fn history(&self, id: &str) -> Result<History> {
        let head = self.host.head(id).await?;
        let mut history = history::read(&self.records(&head), &head.state.machine, id, head.header.priced).await?;
        history.last_turn.status = head.status();
        Ok(history)
    }

    /// Makes a session that goes on from where another stands. It copies nothing, and has the same owner, context and
    /// workspace. Calls that are open or queued stay the origin's: in the fork they are closed unrun.
    pub async fn fork(&self, id: &str, new_id: &str) -> Result<()> {
        Session::check_id(new_id)?;
        let claim = Claim::take(self.host(), id, Change::State).await?;
        let (origin, now) = (claim.head(), now_millis());
        let mut state = origin.state.clone();
        state.forget_rewinds();
        state.step(now, Input::Withdraw, None).map_err(|why| Error::refused(id, why))?;
        state.finish(now);
        let header = Header { created: now, id_generated: false, ..origin.header.clone() };
        let made = self.host.store().create(new_id, header, state, Some(origin)).await?;
        claim.release().await;
        let taken =
            || Error::new(ErrorKind::Refused, format!("there is already a session {new_id:?}; choose another id"));
        made.map(drop).ok_or_else(taken)
    }

    /// Erases a session, damaged or not, with the messages and snapshots that no other session shares.
    pub async fn delete(&self, id: &str) -> Result<()> {
        self.delete_all([id]).await
    }

    /// Erases many sessions, much faster than one by one. If one of them does not exist or is running, it erases none.
    pub async fn delete_all(&self, ids: impl IntoIterator<Item = impl Into<String>>) -> Result<()> {
        let mut ids: Vec<String> = ids.into_iter().map(Into::into).collect();
        ids.sort_unstable();
        ids.dedup();
        self.host.delete(&ids).await
    }

    /// Erases all the sessions of an owner, and this machine's MCP pins for their credentials. Says how many sessions
    /// there were. If one is running, it erases nothing.
    pub async fn delete_owned_by(&self, owner: &str) -> Result<usize> {
        let owned = self.host.store().list(&SessionFilter::new().owner(owner).0).await?;
        let count = owned.len();
        self.delete_all(owned.into_iter().map(|session| session.id).collect::<Vec<_>>()).await?;
        #[cfg(feature = "mcp")]
        for folder in self.state_folder().into_iter().chain(Self::default_folder()) {
            let failed = |error| Error::store(format!("the owner's MCP pins cannot be erased: {error}"));
            hame_mcp::Pins::erase_owned_by(&folder, owner).map_err(failed)?;
        }
        Ok(count)
    }

    pub(super) fn host(&self) -> Arc<dyn Host> {
        Arc::clone(&self.host)
    }

    /// What takes a local session's snapshots.
    pub(super) fn snapshots(&self, head: &Head) -> Option<Arc<dyn Snapshots>> {
        Some(self.local_snapshots()?.taker(head.key))
    }

    pub(super) fn local_snapshots(&self) -> Option<&Arc<LocalSnapshots>> {
        self.local.as_ref()?.snapshots.as_ref()
    }

    /// The input that ends the span which a local session has open.
    pub(super) async fn seal(&self, head: &Head) -> Result<Option<Input>> {
        match &self.local {
            Some(local) => local.seal(head).await,
            None => Ok(None),
        }
    }

    pub(super) fn records(&self, head: &Head) -> Records {
        Records::new(self.host.store().reader(), head.next)
    }
}

/// The store of a host that runs turns elsewhere.
pub fn store_on(host: Arc<dyn Host>, folder: Option<&Path>) -> Store {
    Store { host, local: None, folder: folder.map(Arc::from) }
}

/// A store may lie in a repository, and must not be committed. In a folder that holds other things, only its own files
/// are ignored.
#[cfg(feature = "store")]
fn keep_out_of_git(folder: &Path, is_all_ours: bool) {
    use std::io::Write;
    use std::os::unix::fs::OpenOptionsExt;

    let patterns = if is_all_ours { "*\n" } else { "/.gitignore\n/sessions.db*\n/owners/\n/snapshots/\n" };
    if let Ok(mut file) =
        std::fs::File::options().write(true).create_new(true).mode(0o600).open(folder.join(".gitignore"))
    {
        let _ = file.write_all(patterns.as_bytes());
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("folder", &self.folder).field("durable", &self.is_durable()).finish()
    }
}
