//! `hame chat`: many turns of one session, a line each.

use hame_runtime::{Session, SessionInfo, Status, Store};

use crate::exit::{self, Exit, Failure};
use crate::opening::{Opening, Which};
use crate::session::{self, StoreArgs};
use crate::setup::{self, AgentArgs, Origin};
use crate::terminal::approval;
use crate::terminal::editor::{Editor, Typed};
use crate::terminal::streams::{self, DIM, paint, tell};
use crate::terminal::visible::shell_word;
use crate::turn;
use crate::watcher::Watcher;

const HELP: &str = "Ctrl-C cancels a turn, /resume goes on with one that stopped short, and Ctrl-D or /exit leaves.";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    agent: AgentArgs,
    #[command(flatten)]
    store: StoreArgs,
    /// The session to continue, or the id of a new one [default: a new, random id]
    #[arg(long, short, value_name = "ID")]
    session: Option<String>,
    /// Continue the latest session that was begun in this folder
    #[arg(long = "continue", conflicts_with = "session")]
    latest: bool,
}

struct Chat {
    opening: Opening,
    /// Opened at the first prompt, so that leaving at once stores nothing. It keeps the sandbox alive between turns.
    session: Option<Session>,
    watcher: Watcher,
}

pub async fn run(args: Args) -> Exit {
    let store = args.store.open().await?;
    let which = if args.latest { Which::Stored(latest(&store).await?.id) } else { Which::named_or_new(args.session) };
    let opening = Opening::new(&args.agent, store, which).await?;
    let id = shell_word(&opening.id).to_string();
    tell(paint(DIM, format_args!("Session {id}. {HELP}")));
    for notice in opening.notices() {
        streams::tell_note(notice);
    }

    let waiting = opening.stored.as_ref().is_some_and(|info| info.status == Status::Waiting);
    let mut chat = Chat { opening, session: None, watcher: Watcher::new(false)? };
    let code = chat.converse(waiting).await;
    chat.opening.close().await;
    if chat.session.is_some() {
        let flag = session::flag(&chat.opening.store);
        tell(paint(DIM, format_args!("To go on later: hame chat {flag}--session {id}")));
    }
    code
}

async fn latest(store: &Store) -> Result<SessionInfo, Failure> {
    let here = Some(setup::current_folder()?);
    let began_here =
        |info: &SessionInfo| matches!(Origin::of(info), Ok(Some(origin)) if origin.folder() == here.as_deref());
    let none =
        || Failure::usage("no session was begun in this folder; `hame sessions` lists the others, for --session");
    store.sessions(None).await?.into_iter().find(began_here).ok_or_else(none)
}

impl Chat {
    async fn converse(&mut self, waiting: bool) -> Exit {
        let mut editor = Editor::open()?;
        let mut next = waiting.then(|| "/resume".to_owned());
        loop {
            let typed = match next.take() {
                Some(line) => Typed::Line(line),
                None => {
                    let agent = self.opening.configured.as_ref().map(|(_, agent)| agent);
                    let redact = |line: &str| agent.and_then(|agent| agent.redact(line).ok()).unwrap_or_default();
                    editor.read(&mut self.watcher.signals, redact).await?
                }
            };
            let prompt = match &typed {
                Typed::End => return Ok(exit::OK),
                Typed::Stop => return Ok(exit::CANCELLED),
                Typed::Line(line) => match line.trim() {
                    "" => continue,
                    "/exit" | "/quit" => return Ok(exit::OK),
                    "/help" => {
                        tell(HELP);
                        continue;
                    }
                    "/resume" => None,
                    _ => Some(line.as_str()),
                },
            };
            let code = self.turn(prompt).await.unwrap_or_else(|failure| {
                streams::tell_error(&failure.message);
                failure.code
            });
            // With nobody there to see a turn stop short, the lines after it would build on nothing.
            if self.watcher.signals.leaving() || code == exit::WAITING || (code != exit::OK && !approval::can_ask()) {
                return Ok(code);
            }
        }
    }

    /// Runs a turn on `prompt`, or without one resumes the last.
    async fn turn(&mut self, prompt: Option<&str>) -> Exit {
        let session = match &self.session {
            Some(session) => session,
            None => self.session.insert(self.opening.open().await?),
        };
        let run = prompt.map_or_else(|| session.resume(), |prompt| session.run(prompt));
        let result = self.watcher.follow(session, run).await?;
        turn::explain(&result, session, "/resume, or type a new prompt");
        Ok(exit::of(result.status))
    }
}
