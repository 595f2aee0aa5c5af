//! `hame replay`: a session's record as a test of a config's rules.

use hame::words::count;

use crate::exit::{self, Exit};
use crate::session::SessionArgs;
use crate::setup::ConfigArgs;
use crate::terminal::call::in_full;
use crate::terminal::streams::print;
use crate::terminal::visible::{json_line, one_line};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArgs,
    /// Print one JSON object for each call that would be decided differently
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    session: SessionArgs,
}

pub async fn run(args: Args) -> Exit {
    let session = args.session.attach().await?;
    let config = args.config.options()?.config_of(&session.info().await?)?;
    // No file is touched, so the session's workspace need not exist any more.
    let agent = config.with_workspace(std::env::temp_dir()).agent()?;
    let replay = session.store().replay(session.id(), &agent).await?;
    for difference in &replay.differences {
        if args.json {
            print(json_line(difference))?;
            continue;
        }
        let (call, why) = (one_line(&difference.call, 64), one_line(difference.now.reason(), 1000));
        print(format_args!("{call}: was {}, now {}: {why}", difference.recorded.name(), difference.now.name()))?;
        print(in_full(&difference.tool, &difference.arguments, None))?;
    }
    if !args.json {
        let calls = count(replay.calls, "call");
        print(format_args!("Replayed {calls}; {} would be decided differently.", replay.differences.len()))?;
    }
    Ok(if replay.differences.is_empty() { exit::OK } else { exit::FAILED })
}
