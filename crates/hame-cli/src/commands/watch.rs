//! `hame watch`: shows a turn's events, whoever runs it, and changes nothing.

use hame::{Event, Status};

use crate::exit::{self, Exit};
use crate::session::{self, SessionArgs};
use crate::terminal::progress::{Detail, Progress};
use crate::terminal::streams::{print, share_a_terminal, tell};
use crate::terminal::visible::{json_line, visible};
use crate::turn;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    session: SessionArgs,
    /// Print events as JSON, one a line
    #[arg(long)]
    json: bool,
    /// Show every result and diff whole
    #[arg(long, short)]
    verbose: bool,
    /// Begin after the event at this position [default: at the start of the latest turn]
    #[arg(long, value_name = "SEQ")]
    after: Option<u64>,
}

pub async fn run(args: Args) -> Exit {
    let session = args.session.attach().await?;
    let mut events = session.events(args.after);
    let mut progress = Progress::new(Detail::new(args.verbose));
    let mut last = None;
    while let Some(event) = events.next().await {
        let event = event?;
        if args.json {
            print(json_line(&event))?;
        } else {
            progress.show(&event);
            progress.flush();
        }
        if let Event::Finished(result) = event {
            last = Some(result);
        }
    }
    let Some(result) = last else {
        tell(format_args!("Session {} has no events to show.", session::words(&session)));
        return Ok(exit::OK);
    };
    let on_screen = share_a_terminal() && progress.has_shown(&result.answer);
    if !args.json && result.status == Status::Completed && !on_screen {
        print(visible(result.answer.trim_end()))?;
    }
    Ok(turn::report(&result, &session))
}
