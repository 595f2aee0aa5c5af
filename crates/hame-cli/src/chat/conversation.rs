//! The session that a chat is on, which its commands can exchange for another.

use std::path::{Path, PathBuf};

use hame::{History, Part, Prompt, Session, SkillInfo, Status, Store};

use super::attachments::Attachments;
use super::totals::Totals;
use crate::approvals::{HostQuestions, ProjectApprovals};
use crate::exit::Failure;
use crate::opening::{Opening, Which};
use crate::setup::{self, AgentArgs};

pub struct Conversation {
    /// Those of the command line, for a new session.
    pub(super) first_args: AgentArgs,
    /// Those that this session was opened with.
    pub(super) args: AgentArgs,
    pub(super) opening: Opening,
    /// Opened when first needed, so that leaving at once stores nothing. It keeps the sandbox alive between turns.
    session: Option<Session>,
    hosts: Option<HostQuestions>,
    pub totals: Totals,
    /// What goes with the next prompt, such as the output of the person's own commands.
    pub held_parts: Vec<Part>,
}

impl Conversation {
    /// With `hosts`, the person is asked about those that the sandbox does not list.
    pub async fn open(
        args: AgentArgs,
        store: Store,
        which: Which,
        hosts: Option<HostQuestions>,
    ) -> Result<Self, Failure> {
        let opening = Opening::new(&args, store, which).await?;
        let first_args = args.clone();
        Ok(Self { first_args, args, opening, session: None, hosts, totals: Totals::default(), held_parts: Vec::new() })
    }

    pub fn id(&self) -> &str {
        &self.opening.id
    }

    pub fn store(&self) -> &Store {
        &self.opening.store
    }

    pub fn notices(&self) -> &[String] {
        self.opening.notices()
    }

    /// Whether the session has been stored.
    pub fn exists(&self) -> bool {
        self.session.is_some() || self.opening.stored.is_some()
    }

    /// The session, which is stored if it was not.
    pub async fn session(&mut self) -> Result<Session, Failure> {
        if let Some(session) = &self.session {
            return Ok(session.clone());
        }
        let session = self.opening.open(self.hosts.as_ref()).await?;
        Ok(self.session.insert(session).clone())
    }

    /// Reads what the session has done so far, and takes its totals from that.
    pub async fn load(&mut self) -> Result<Option<History>, Failure> {
        if !self.exists() {
            return Ok(None);
        }
        let history = self.store().history(self.id()).await?;
        self.totals = Totals::of(&history);
        Ok(Some(history).filter(|history| history.last_turn.status != Status::New))
    }

    /// The folder on this machine in which the session works.
    pub fn workspace(&self) -> Option<PathBuf> {
        self.opening.workspace.clone()
    }

    /// The path from the workspace to where commands start. It is empty for the workspace itself.
    pub fn start_folder(&self) -> &Path {
        self.opening.configured.as_ref().and_then(|(setup, _)| setup.config().start_folder()).unwrap_or(Path::new(""))
    }

    pub fn approvals(&self) -> &ProjectApprovals {
        &self.opening.approvals
    }

    /// The model's name. A durable session's is its workers' choice.
    pub fn model(&self) -> Option<&str> {
        let (_, agent) = self.opening.configured.as_ref().filter(|_| !self.store().is_durable())?;
        Some(agent.model_name())
    }

    /// The size at which the context is full.
    pub fn context_limit(&self) -> Option<u64> {
        let (_, agent) = self.opening.configured.as_ref().filter(|_| !self.store().is_durable())?;
        agent.context_tokens()
    }

    /// The skills. It holds no borrow, since a registry may take a while to answer.
    pub fn skills(&self) -> impl Future<Output = hame::Result<Vec<SkillInfo>>> + use<> {
        let agent = self.opening.configured.as_ref().map(|(_, agent)| agent.clone());
        async move {
            match agent {
                Some(agent) => agent.skills().await,
                None => Ok(Vec::new()),
            }
        }
    }

    /// `text` with the files that it mentions and the held parts, and a sentence on each file.
    /// See [`Attachments::of`] for `outside`.
    pub fn prompt(&mut self, text: &str, outside: bool) -> Result<(Prompt, Vec<String>), Failure> {
        let folder = self.workspace().map_or_else(setup::current_folder, Ok)?;
        let Attachments { parts, notes } = Attachments::of(text, &folder, self.start_folder(), outside);
        let mut all = vec![Part::Text(text.into())];
        all.append(&mut self.held_parts);
        all.extend(parts);
        Ok((all.into(), notes))
    }

    /// Goes on with another session, or with this one under other arguments. If that fails, nothing has changed.
    pub(super) async fn switch(&mut self, args: AgentArgs, which: Which) -> Result<(), Failure> {
        let mut next = Self::open(args, self.store().clone(), which, self.hosts.clone()).await?;
        next.first_args = self.first_args.clone();
        std::mem::replace(self, next).close().await;
        Ok(())
    }

    pub async fn close(&self) {
        self.opening.close().await;
    }
}
