//! `hame rewind`: takes back a session's last turn, and says what it left.

use std::path::Path;

use hame_runtime::SkippedFile;

use crate::exit::{self, Exit};
use crate::setup;
use crate::terminal::streams::{tell, tell_note};
use crate::terminal::visible::one_line;
use crate::turn::count;

/// How many paths are shown of a list that needs nothing from the person.
const GLIMPSE: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// The session
    id: String,
}

pub async fn run(args: Args) -> Exit {
    let rewind = setup::store()?.rewind(&args.id).await?;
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

/// Tells the first `most` of `lines` under a heading, if there are any.
pub fn list(heading: &str, lines: impl ExactSizeIterator<Item = String>, most: usize) {
    let total = lines.len();
    if total > 0 {
        tell(format_args!("{heading}:"));
    }
    lines.take(most).for_each(|line| tell(format_args!("  {line}")));
    if total > most {
        tell(format_args!("  and {} more", total - most));
    }
}

pub fn shown(path: &Path) -> String {
    one_line(&path.to_string_lossy(), usize::MAX)
}

pub fn with_reason(file: &SkippedFile) -> String {
    format!("{} ({})", shown(&file.path), one_line(&file.reason, 200))
}
