//! `hame acp`: the agent inside an editor.

use crate::exit::{self, Exit, Failure};
use crate::session::StoreArgs;
use crate::setup::AgentArgs;
use crate::signals::Signals;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    agent: AgentArgs,
}

pub async fn run(Args { mut agent }: Args) -> Exit {
    if agent.workspace.is_some() {
        return Err(Failure::usage("the editor gives each session its folder, so leave out --workspace"));
    }
    // The editor's folders are not this process's.
    let here = crate::setup::current_folder()?;
    agent.file.config = agent.file.config.map(|file| here.join(file));
    let signals = Signals::catch()?;
    crate::acp::serve(agent, StoreArgs::default().open().await, signals).await;
    Ok(exit::OK)
}
