//! `hame rewind`: takes back a session's last turn, or its last rewind, and says what it left.

use hame::Rewind;
use hame::words::count;

use crate::exit::{self, Exit};
use crate::session::SessionArgs;
use crate::terminal::paths::{shown, with_reason};
use crate::terminal::streams::tell;

/// How many paths are shown of a list that needs nothing from the person.
const GLIMPSE: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    session: SessionArgs,
    /// Take back the last rewind, conversation and files
    #[arg(long)]
    undo: bool,
}

pub async fn run(args: Args) -> Exit {
    let session = args.session.attach().await?;
    let show = |rewind: &Rewind| tell(describe(rewind, args.undo));
    if args.undo {
        session.store().undo_rewind_with(session.id(), show).await?;
    } else {
        session.store().rewind_with(session.id(), show).await?;
    }
    Ok(exit::OK)
}

/// What a rewind did or, if `undone`, what taking one back did. It is safe to show.
pub fn describe(rewind: &Rewind, undone: bool) -> String {
    let what = if undone { "rewind" } else { "turn" };
    let mut lines = vec![format!("Took back the last {what}; the session now has {}.", count(rewind.turns, "turn"))];
    let paths = |heading, paths: &[std::path::PathBuf], most| listed(heading, paths.iter().map(|it| shown(it)), most);
    let mut put_back = rewind.restored.clone();
    put_back.retain(|path| rewind.removed.binary_search(path).is_err());
    lines.extend(paths("Restored", &put_back, GLIMPSE));
    lines.extend(paths("Removed", &rewind.removed, GLIMPSE));
    lines.extend(paths("Kept, since someone else may have changed them", &rewind.kept, usize::MAX));
    lines.extend(paths("Set aside under a new name, since each may be the only copy", &rewind.set_aside, usize::MAX));
    let unrestored = format!("Changed by the {what}, and could not be restored");
    lines.extend(listed(&unrestored, rewind.unrestored.iter().map(with_reason), usize::MAX));
    lines.extend(paths("In no snapshot, so any change inside is still there", &rewind.unwatched, GLIMPSE));
    if rewind.unrecorded {
        lines.push("The turn could change files while no snapshot was kept; such changes are still there.".into());
    }
    if !undone && !rewind.restored.is_empty() {
        lines.push("If this took back an edit of yours, undo the rewind before the session goes on.".into());
        lines
            .push("After that, `hame files ID FOLDER --before-rewind` still writes out the files as they were.".into());
    }
    if rewind.repeated {
        lines.push("That was done by an earlier run, which was cut short. This one has changed nothing more.".into());
    }
    lines.join("\n")
}

/// The first `most` of `lines` under a heading, if there are any.
fn listed(heading: &str, lines: impl ExactSizeIterator<Item = String>, most: usize) -> Vec<String> {
    let total = lines.len();
    let heading = (total > 0).then(|| format!("{heading}:"));
    let more = (total > most).then(|| format!("  and {} more", total - most));
    heading.into_iter().chain(lines.take(most).map(|line| format!("  {line}"))).chain(more).collect()
}
