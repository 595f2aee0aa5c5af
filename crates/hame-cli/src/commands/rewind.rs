//! `hame rewind`: takes back a session's last turn, and says what it left.

use hame_core::count;

use crate::exit::{self, Exit};
use crate::session::SessionArgs;
use crate::terminal::paths::{list, shown, with_reason};
use crate::terminal::streams::{tell, tell_note};

/// How many paths are shown of a list that needs nothing from the person.
const GLIMPSE: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    session: SessionArgs,
}

pub async fn run(args: Args) -> Exit {
    let rewind = args.session.attach().await?.rewind().await?;
    tell(format_args!("Took back the last turn; the session now has {}.", count(rewind.turns, "turn")));
    list("Restored", rewind.restored.iter().map(|path| shown(path)), GLIMPSE);
    list("Kept, since someone else has changed them", rewind.kept.iter().map(|path| shown(path)), usize::MAX);
    list("Changed by the turn, and could not be restored", rewind.unrestored.iter().map(with_reason), usize::MAX);
    list("Ignored, so any change inside is still there", rewind.unwatched.iter().map(|path| shown(path)), GLIMPSE);
    if rewind.unrecorded {
        tell_note("the turn could change files while no snapshot was kept; such changes are still there");
    }
    Ok(exit::OK)
}
