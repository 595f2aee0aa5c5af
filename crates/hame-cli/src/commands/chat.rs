//! `hame chat`: many turns of one session, a line each.

use hame_runtime::{Agent, SessionInfo, Status, Store, driver};

use crate::exit::{self, Exit, Failure};
use crate::session::Session;
use crate::setup::{self, AgentArgs, Origin, Setup};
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
    /// The session to continue, or the id of a new one [default: a new, random id]
    #[arg(long, short, value_name = "ID")]
    session: Option<String>,
    /// Continue the latest session that was begun in this folder
    #[arg(long = "continue", conflicts_with = "session")]
    latest: bool,
}

struct Chat {
    id: String,
    setup: Setup,
    agent: Agent,
    /// Opened at the first prompt, so that leaving at once stores nothing. It keeps the sandbox alive between turns.
    session: Option<Session>,
    watcher: Watcher,
}

pub async fn run(args: Args) -> Exit {
    let store = setup::store()?;
    let stored = match &args.session {
        Some(id) => setup::stored(&store, id).await?,
        None if args.latest => Some(latest(&store).await?),
        None => None,
    };
    let setup = args.agent.setup(stored.as_ref())?;
    let id = args.session.or_else(|| Some(stored.as_ref()?.id.clone())).unwrap_or_else(hame_runtime::random_id);
    driver::check_id(&id)?;
    let mut chat = Chat { agent: setup.agent(store)?, id, setup, session: None, watcher: Watcher::new(false)? };
    tell(paint(DIM, format_args!("Session {}. {HELP}", shell_word(&chat.id))));
    chat.setup.notices.iter().for_each(|notice| streams::tell_note(notice));

    let code = chat.converse(stored.is_some_and(|info| info.status == Status::Waiting)).await;
    chat.agent.close().await;
    if chat.session.is_some() {
        tell(paint(DIM, format_args!("To go on later: hame chat --session {}", shell_word(&chat.id))));
    }
    code
}

async fn latest(store: &Store) -> Result<SessionInfo, Failure> {
    let here = Some(setup::current_folder()?);
    let began_here = |info: &SessionInfo| matches!(Origin::of(info), Ok(Some(origin)) if origin.folder == here);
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
                    editor
                        .read(&mut self.watcher.signals, |line| driver::redact(&self.agent, line).unwrap_or_default())
                        .await?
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
            None => self.session.insert(Session::Local(self.setup.open(&self.agent, &self.id).await?)),
        };
        let run = prompt.map_or_else(|| session.resume(), |prompt| session.run(prompt));
        let result = self.watcher.follow(session, run).await?;
        turn::explain(&result, session, "/resume, or type a new prompt");
        Ok(exit::of(result.status))
    }
}
