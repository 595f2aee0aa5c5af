//! Chooses the config for a folder or a session, holds it to the rules of trust, and applies a command's options.

use std::path::{Path, PathBuf};

use hame_sandbox::{SandboxKind, SandboxSpec};

use super::trust::{Standing, standing};
use super::{Config, Document, Origin, origin, search};
use crate::{Agent, Error, Result, SessionBuilder, SessionInfo, Status, Store, real};

/// Finds the agent that the `hame` command would use in a folder: the user's own file, under the project's.
///
/// ```no_run
/// # use hame_runtime::{Store, config::Options};
/// # async fn example(store: Store) -> hame_runtime::Result<()> {
/// let setup = Options::new("/work/shop").allow_host("pypi.org").load(None)?;
/// let agent = setup.agent()?.store(store);
/// let session = setup.bind(agent.session())?.open().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Options {
    folder: PathBuf,
    file: Option<PathBuf>,
    model: Option<String>,
    workspace: Option<PathBuf>,
    hosts: Vec<String>,
    read_only: bool,
    continues_turn: bool,
    starts_at_root: bool,
}

/// A config that may be used, with what its session is to remember of it.
#[derive(Debug)]
pub struct Setup {
    config: Config,
    origin: Origin,
    /// From this command's own options.
    named_workspace: Option<PathBuf>,
    notices: Vec<String>,
}

impl Options {
    /// Looks for a config from `folder` up. The relative paths of the other options start there.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self {
            folder: real(&folder.into()),
            file: None,
            model: None,
            workspace: None,
            hosts: Vec::new(),
            read_only: false,
            continues_turn: false,
            starts_at_root: false,
        }
    }

    /// Reads this one file alone, and trusts it.
    pub fn file(mut self, file: impl Into<PathBuf>) -> Self {
        self.file = Some(file.into());
        self
    }

    /// Uses this model in place of the config's. The session remembers it.
    pub fn model(mut self, model: impl Into<String>) -> Self {
        self.model = Some(model.into());
        self
    }

    /// Works in this folder, in place of the config's workspace. It stays with the session.
    pub fn workspace(mut self, folder: impl AsRef<Path>) -> Self {
        self.workspace = Some(self.folder.join(folder));
        self
    }

    /// Adds a host to the sandbox's `network`, until the turn ends.
    pub fn allow_host(mut self, host: impl Into<String>) -> Self {
        self.hosts.push(host.into());
        self
    }

    /// Lets the agent change nothing, until the turn ends: the sandbox's files can only be read, `setup` does not run, and
    /// a tool that could change something outside is refused.
    pub fn read_only(mut self) -> Self {
        self.read_only = true;
        self
    }

    /// Says that the session's last turn is to go on, so that it keeps the hosts and the read-only mode that it had.
    pub fn continuing_turn(mut self) -> Self {
        self.continues_turn = true;
        self
    }

    /// Has commands start at the workspace's root, though the folder lies below it. That suits a worker, whose own
    /// folder says nothing about its sessions' files.
    pub fn starting_at_root(mut self) -> Self {
        self.starts_at_root = true;
        self
    }

    /// The config for a new session, or for going on with `session`. A file that was merely found must be trusted.
    pub fn load(&self, session: Option<&SessionInfo>) -> Result<Setup> {
        let remembered = session.map(Origin::of).transpose()?.flatten().unwrap_or_default();
        let folder = remembered.folder.clone().unwrap_or_else(|| self.folder.clone());
        let mut notices = Vec::new();
        let (mut config, found) = self.choose_config(&remembered, &folder, &mut notices)?;

        let remembered_model = remembered.model.clone().filter(|_| self.file.is_none());
        let model = self.model.as_deref().map(|model| self.anchored(model)).or(remembered_model);
        config.model = model.clone();

        let earlier_workspace = remembered.workspace.clone().or_else(|| session?.workspace.clone());
        self.choose_workspace(&mut config, &remembered, earlier_workspace.as_deref(), &mut notices)?;
        if !self.starts_at_root && (found || config.file().is_none()) {
            config.start_folder = start_folder(&config, &folder)?;
        }

        // A new prompt is refused while a call waits, and must not lift what holds for that call.
        let is_open = session.is_some_and(|session| matches!(session.status, Status::Waiting | Status::Running));
        let keeps_options = self.continues_turn || is_open;
        if keeps_options {
            config.allowed_hosts.clone_from(&remembered.hosts);
        }
        for host in &self.hosts {
            allow_host(&mut config, host)?;
        }
        config.read_only = self.read_only || (keeps_options && remembered.read_only);
        let is_unconfined = |sandbox: &SandboxSpec| sandbox.kind == SandboxKind::Unconfined;
        if config.read_only && config.spec.harness.sandbox.as_ref().is_some_and(is_unconfined) {
            return Err(Error::config("an unconfined sandbox cannot enforce --read-only; use kind = \"local\""));
        }

        notices.extend(config.notices()?);
        let origin = Origin {
            version: origin::VERSION,
            config: config.file().map(|file| file.path().to_owned()),
            blake3: config.file().map(|file| file.digest().to_owned()).unwrap_or_default(),
            found,
            within_reach: config.is_within_reach()?,
            workspace: config.workspace()?.or(earlier_workspace),
            workspace_named: self.workspace.is_some() || remembered.workspace_named,
            model,
            folder: Some(folder),
            hosts: config.allowed_hosts.clone(),
            read_only: config.read_only,
        };
        let named_workspace = origin.workspace.clone().filter(|_| self.workspace.is_some());
        Ok(Setup { config, origin, named_workspace, notices })
    }

    /// The config that `session` would go on with, as its files have it: no other option applies, and no folder need exist.
    pub fn config_of(&self, session: &SessionInfo) -> Result<Config> {
        let remembered = Origin::of(session)?.unwrap_or_default();
        Ok(self.choose_config(&remembered, remembered.folder().unwrap_or(&self.folder), &mut Vec::new())?.0)
    }

    /// The config, and whether hame merely found its project's file.
    fn choose_config(&self, remembered: &Origin, folder: &Path, notices: &mut Vec<String>) -> Result<(Config, bool)> {
        if let Some(file) = &self.file {
            return Ok((Config::parse(Document::read_from(&self.folder, file)?)?, false));
        }
        let session_file = remembered.config.as_deref().map(|file| self.read_again(file, remembered)).transpose()?;
        if let Some(document) = session_file.clone().filter(|_| !remembered.found) {
            return Ok((Config::parse(document)?, false));
        }
        let named_workspace =
            self.workspace.as_ref().or(remembered.workspace.as_ref().filter(|_| remembered.workspace_named));
        let mut candidates =
            std::iter::once(folder).chain(named_workspace.map(PathBuf::as_path)).filter_map(search::nearest_file);
        let project = match session_file {
            Some(document) => Some(document),
            None => match candidates.next() {
                Some(file) => Some(self.read_trusted(&file)?),
                None => self.enclosing_project(folder)?,
            },
        };
        if let Some(used) = project.as_ref().map(Document::path) {
            for other in candidates.filter(|file| file != used) {
                notices.push(format!(
                    "{} is not used, since this session's config is {}",
                    other.display(),
                    used.display()
                ));
            }
        }
        let found = project.is_some();
        Ok((Config::layered(search::own_file()?, project, search::default_workspace(folder))?, found))
    }

    /// Outside a repository: a file above `folder` that the user has trusted, and whose workspace holds `folder`. Any other
    /// may be a stranger's, or another project's.
    fn enclosing_project(&self, folder: &Path) -> Result<Option<Document>> {
        for file in search::files_above_loose_folder(folder) {
            let Ok(document) = search::read_regular(&file) else { continue };
            if standing(&document)? == Standing::Unknown {
                continue;
            }
            let workspace = Config::parse(document)?.workspace().ok().flatten();
            if workspace.is_some_and(|workspace| real(folder).starts_with(workspace)) {
                return self.read_trusted(&file).map(Some);
            }
        }
        Ok(None)
    }

    /// Reads a session's file, which a model may have changed if it could write there.
    fn read_again(&self, file: &Path, origin: &Origin) -> Result<Document> {
        let read = if origin.found { search::read_regular(file) } else { Document::read(file) };
        let gone =
            |error| Error::config(format!("{error}; it is this session's config, so restore it or pass --config"));
        let document = read.map_err(gone)?;
        let is_doubtful = document.digest() != origin.blake3 && (origin.found || origin.within_reach);
        if is_doubtful && standing(&document)? != Standing::Trusted {
            return Err(self.distrust(&document, "has changed since this session last used it"));
        }
        Ok(document)
    }

    fn read_trusted(&self, file: &Path) -> Result<Document> {
        let document = search::read_regular(file)?;
        match standing(&document)? {
            Standing::Trusted => Ok(document),
            Standing::Changed => Err(self.distrust(&document, "has changed since you trusted it")),
            Standing::Unknown => Err(self.distrust(&document, "is not trusted yet")),
        }
    }

    fn distrust(&self, document: &Document, why: &str) -> Error {
        let file = document.path();
        let mut command = "hame trust".to_owned();
        if search::nearest_file(&self.folder).as_deref() != Some(file) {
            command += &format!(" {}", crate::text::shell_word(&file.to_string_lossy()));
        }
        let danger = "A config can start programs and redirect keys";
        Error::config(format!("{} {why}. {danger}, so read it, then run `{command}`", file.display()))
    }

    /// Snapshots are of one folder, so a session stays in it. Only a project that has moved takes its sessions along.
    fn choose_workspace(
        &self,
        config: &mut Config,
        remembered: &Origin,
        earlier: Option<&Path>,
        notices: &mut Vec<String>,
    ) -> Result<()> {
        if let Some(named) = &self.workspace {
            config.require_sandbox("--workspace")?;
            config.workspace = Some(named.clone());
            return Ok(());
        }
        let Some(earlier) = earlier.filter(|folder| self.file.is_none() || folder.is_dir()) else { return Ok(()) };
        let written = config.workspace().ok().flatten();
        if written.as_deref() == Some(earlier) && !remembered.workspace_named {
            return Ok(());
        }
        if written.is_some() && config.file().is_some() && !remembered.workspace_named {
            notices.push(format!(
                "this session stays in {}, though its config names another workspace",
                earlier.display()
            ));
        }
        config.workspace = Some(earlier.to_owned());
        Ok(())
    }

    /// A model's name that means the same from any folder. No shell expands the `~` in `script/~/FILE`.
    fn anchored(&self, model: &str) -> String {
        let Some(file) = model.strip_prefix("script/") else { return model.to_owned() };
        let in_home = file.strip_prefix("~/").and_then(|rest| Some(dirs::home_dir()?.join(rest)));
        format!("script/{}", in_home.unwrap_or_else(|| self.folder.join(file)).display())
    }
}

fn allow_host(config: &mut Config, host: &str) -> Result<()> {
    hame_sandbox::check_network_entry(host).map_err(|why| Error::config(format!("--allow-host: {why}")))?;
    config.require_sandbox("--allow-host")?;
    if !config.allowed_hosts.iter().any(|allowed| allowed == host) {
        config.allowed_hosts.push(host.into());
    }
    Ok(())
}

/// The path from the workspace to `folder`, if that lies below its root.
fn start_folder(config: &Config, folder: &Path) -> Result<Option<PathBuf>> {
    let inside = config.workspace()?.and_then(|workspace| Some(folder.strip_prefix(workspace).ok()?.to_owned()));
    Ok(inside.filter(|inside| inside != Path::new("") && folder.is_dir()))
}

impl Setup {
    /// The agent, with its folders and keys checked, so that a mistake leaves no empty session behind.
    pub fn agent(&self) -> Result<Agent> {
        let agent = self.config.agent()?;
        self.config.check(&agent)?;
        Ok(agent)
    }

    /// The agent, with its sessions in `store`. A durable store's client needs no model's key, so its agent is not checked.
    pub fn agent_on(&self, store: &Store) -> Result<Agent> {
        let agent = if store.is_durable() { self.config.agent()? } else { self.agent()? };
        Ok(agent.store(store.clone()))
    }

    /// As [`Options::allow_host`], for a host that depends on the workspace which was found.
    pub fn allow_host(&mut self, host: &str) -> Result<()> {
        allow_host(&mut self.config, host)?;
        self.origin.hosts.clone_from(&self.config.allowed_hosts);
        Ok(())
    }

    /// The config. Its own [`agent`](Config::agent) needs no key.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The same, for a command that has no session.
    pub fn into_config(self) -> Config {
        self.config
    }

    /// What the person should be told before the turn.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// Whether `session` works by this config and in this workspace, with no option that would be lost by going on here.
    pub fn fits(&self, session: &SessionInfo) -> bool {
        let Ok(Some(theirs)) = Origin::of(session) else { return false };
        let is_open = !matches!(session.status, Status::New | Status::Completed);
        let has_options = theirs.read_only || !theirs.hosts.is_empty();
        (&theirs.config, &theirs.workspace) == (&self.origin.config, &self.origin.workspace)
            && (!is_open
                || !has_options
                || (theirs.read_only, theirs.hosts) == (self.origin.read_only, self.origin.hosts.clone()))
    }

    /// Has the session remember this config and these options, so that it can go on from any folder.
    pub fn bind(&self, mut session: SessionBuilder) -> Result<SessionBuilder> {
        let origin = serde_json::to_value(&self.origin)
            .map_err(|_| Error::config("the paths of the config and the workspace must be valid UTF-8; rename them"))?;
        if let Some(workspace) = &self.named_workspace {
            session = session.workspace(workspace);
        }
        Ok(session.origin(origin))
    }
}
