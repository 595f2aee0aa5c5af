//! The Agent Client Protocol, version 1: an editor's requests, and the sessions that it has open.

mod hosted;
mod prompt;
mod servers;
mod updates;
mod wire;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use agent_client_protocol_schema::ProtocolVersion;
use agent_client_protocol_schema::v1::{self as acp, ErrorCode};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hame::config::{Config, Origin};
use hame::words::moment;
use hame::{SessionFilter, SessionInfo, Store};
use serde_json::{Value, json};

use crate::exit::Failure;
use crate::opening::Which;
use crate::setup::AgentArgs;
use crate::signals::Signals;
use hosted::Hosted;
use wire::{Answer, Editor, Incoming, error, failed, params};

const PAGE: usize = 100;
/// How long turns have to stop once the editor has gone.
const TIME_TO_STOP: Duration = Duration::from_secs(5);

struct Connection {
    editor: Rc<Editor>,
    args: AgentArgs,
    /// A store that cannot be opened is an error for the editor to show.
    store: Result<Store, Failure>,
    sessions: RefCell<HashMap<String, Rc<Hosted>>>,
    shows_notices: Cell<bool>,
}

/// Answers the editor until it goes away, or a signal comes.
pub async fn serve(args: AgentArgs, store: Result<Store, Failure>, mut signals: Signals) {
    let (editor, mut messages) = Editor::connect();
    let (sessions, shows_notices) = Default::default();
    let connection = Connection { editor: Rc::new(editor), args, store, sessions, shows_notices };
    let mut working = FuturesUnordered::new();
    loop {
        tokio::select! {
            // A request has begun before the next is read, so a cancel cannot overtake its prompt.
            biased;
            Some(()) = working.next() => {}
            _ = signals.next() => break,
            () = connection.editor.gone() => break,
            message = messages.recv() => match message {
                Some(Incoming::Request { id, method, params }) => working.push(connection.handle(id, method, params)),
                Some(Incoming::Answer { id, result }) => connection.editor.take_answer(&id, result),
                Some(Incoming::Broken { id, error }) => connection.editor.answer(id, Err(error)),
                None => break,
            },
        }
    }
    connection.editor.expect_no_answers();
    connection.sessions.borrow().values().for_each(|session| session.cancel());
    let _ = tokio::time::timeout(TIME_TO_STOP, working.collect::<()>()).await;
    for session in connection.sessions.take().into_values() {
        session.close().await;
    }
    connection.editor.close().await;
}

impl Connection {
    async fn handle(&self, id: Option<Value>, method: String, given: Value) {
        let mut opened = None;
        let answer = self.answer(&method, given, &mut opened).await;
        if let Some(id) = id {
            self.editor.answer(id, answer);
        }
        // An editor drops what comes for a session that it does not know yet.
        if let Some(session) = opened {
            session.introduce().await;
        }
    }

    async fn answer(&self, method: &str, given: Value, opened: &mut Option<Rc<Hosted>>) -> Answer<Value> {
        match method {
            "initialize" => return Ok(json!(self.initialize(params(given)?))),
            "session/new" => {
                let request: acp::NewSessionRequest = params(given)?;
                let session = self.open(Which::named_or_new(None), request.cwd, request.mcp_servers).await?;
                return Ok(json!(acp::NewSessionResponse::new(opened.insert(session).id().to_owned())));
            }
            "session/load" | "session/resume" => {
                let request: acp::ResumeSessionRequest = params(given)?;
                let id = request.session_id.to_string();
                self.store()?.info(&id).await.map_err(|why| match why.kind() {
                    hame::ErrorKind::NotFound => error(ErrorCode::ResourceNotFound, why.to_string()),
                    _ => failed(why),
                })?;
                let session = self.open(Which::Stored(id), request.cwd, request.mcp_servers).await?;
                opened.insert(session).load(method == "session/load").await.map_err(failed)?;
            }
            "session/list" => return Ok(json!(self.list(params(given)?).await?)),
            "session/prompt" => {
                let request: acp::PromptRequest = params(given)?;
                let stop = self.session(&request.session_id)?.prompt(request.prompt).await?;
                return Ok(json!(acp::PromptResponse::new(stop)));
            }
            "session/cancel" => self.session(&params::<acp::CancelNotification>(given)?.session_id)?.cancel(),
            "session/close" => {
                let session = self.session(&params::<acp::CloseSessionRequest>(given)?.session_id)?;
                self.sessions.borrow_mut().remove(session.id());
                session.close().await;
            }
            _ => return Err(error(ErrorCode::MethodNotFound, format!("hame has no method {method:?}"))),
        }
        Ok(json!({}))
    }

    fn initialize(&self, request: acp::InitializeRequest) -> acp::InitializeResponse {
        self.shows_notices.set(request.client_capabilities.session.is_some_and(|session| session.notices.is_some()));
        let sessions = acp::SessionCapabilities::new()
            .list(acp::SessionListCapabilities::new())
            .resume(acp::SessionResumeCapabilities::new())
            .close(acp::SessionCloseCapabilities::new());
        let capabilities = acp::AgentCapabilities::new()
            .load_session(true)
            .prompt_capabilities(acp::PromptCapabilities::new().image(true).embedded_context(true))
            .mcp_capabilities(acp::McpCapabilities::new().http(true))
            .session_capabilities(sessions);
        acp::InitializeResponse::new(ProtocolVersion::V1)
            .agent_capabilities(capabilities)
            .agent_info(acp::Implementation::new("hame", env!("CARGO_PKG_VERSION")))
    }

    async fn open(&self, which: Which, folder: PathBuf, servers: Vec<acp::McpServer>) -> Answer<Rc<Hosted>> {
        if !folder.is_absolute() || !folder.is_dir() {
            let message = format!("cwd must be the absolute path of a folder, which {} is not", folder.display());
            return Err(error(ErrorCode::InvalidParams, message));
        }
        let mut args = self.args.clone();
        // One named file serves every project. A project's own file says itself where the agent works.
        if let (Which::New(_), Some(file)) = (&which, &args.file.config) {
            let has_workspace = Config::read(file).and_then(|config| config.workspace()).map_err(failed)?.is_some();
            args.workspace = has_workspace.then(|| folder.clone());
        }
        args.added_servers = servers::read(servers, &folder);
        args.file.folder = Some(folder);
        let opening = Hosted::open(Rc::clone(&self.editor), args, self.store()?, which, self.shows_notices.get());
        let session = Rc::new(opening.await.map_err(failed)?);
        let earlier = self.sessions.borrow_mut().insert(session.id().into(), Rc::clone(&session));
        if let Some(earlier) = earlier {
            earlier.close().await;
        }
        Ok(session)
    }

    async fn list(&self, request: acp::ListSessionsRequest) -> Answer<acp::ListSessionsResponse> {
        let wanted = request.cwd.map(|folder| folder.canonicalize().unwrap_or(folder));
        let (mut listed, mut cursor) = (Vec::new(), request.cursor);
        loop {
            let filter = cursor.into_iter().fold(SessionFilter::new().limit(PAGE), SessionFilter::after);
            let page = self.store()?.sessions(filter).await.map_err(failed)?;
            listed.extend(page.iter().filter_map(|info| describe(info, wanted.as_deref())));
            cursor = page.get(PAGE - 1).map(|last| last.id.clone());
            if cursor.is_none() || !listed.is_empty() {
                return Ok(acp::ListSessionsResponse::new(listed).next_cursor(cursor));
            }
        }
    }

    fn session(&self, id: &acp::SessionId) -> Answer<Rc<Hosted>> {
        let unknown = || error(ErrorCode::ResourceNotFound, format!("no session {id} is open; load it first"));
        self.sessions.borrow().get(&*id.0).cloned().ok_or_else(unknown)
    }

    fn store(&self) -> Answer<Store> {
        self.store.as_ref().cloned().map_err(|failure| error(ErrorCode::InternalError, &failure.message))
    }
}

/// A session as the editor lists it, if it began in the `wanted` folder or works there.
fn describe(info: &SessionInfo, wanted: Option<&Path>) -> Option<acp::SessionInfo> {
    let origin = Origin::of(info).ok()??;
    let mut folders = info.workspace.as_deref().into_iter().chain(origin.folder());
    let folder = folders.find(|folder| wanted.is_none_or(|wanted| wanted == *folder))?;
    let title = Some(info.title.clone()).filter(|title| !title.is_empty());
    Some(acp::SessionInfo::new(info.id.clone(), folder).title(title).updated_at(moment(info.updated)))
}
