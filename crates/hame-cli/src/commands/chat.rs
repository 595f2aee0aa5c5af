//! `hame chat`: many turns at a terminal.

use crate::approvals::HostQuestions;
use crate::chat::Conversation;
use crate::exit::Exit;
use crate::opening::WhichArgs;
use crate::session::{self, StoreArgs};
use crate::setup::AgentArgs;
use crate::terminal::chat::Chat;
use crate::terminal::progress::Detail;
use crate::terminal::question::can_ask;
use crate::terminal::streams::{DIM, paint, tell};
use crate::terminal::visible::shell_word;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    agent: AgentArgs,
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    which: WhichArgs,
    /// Show every result and diff whole
    #[arg(long, short)]
    verbose: bool,
    /// The first prompt
    prompt: Option<String>,
}

pub async fn run(args: Args) -> Exit {
    let store = args.store.open().await?;
    let (questions, hosts) = HostQuestions::channel();
    let conversation =
        Conversation::open(args.agent, store, args.which.which(), can_ask().then_some(questions)).await?;
    let mut chat = Chat::new(conversation, hosts, Detail::new(args.verbose))?;
    let code = chat.run(args.prompt).await;

    let conversation = chat.into_conversation();
    conversation.close().await;
    if conversation.exists() {
        let (flag, id) = (session::flag(conversation.store()), shell_word(conversation.id()));
        tell(paint(DIM, format_args!("To go on later: hame chat {flag}--session {id}")));
    }
    code
}
