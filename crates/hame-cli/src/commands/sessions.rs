//! `hame sessions`: lists sessions, or deletes some.

use hame_runtime::{SessionInfo, binding};
use serde_json::{Value, json};

use crate::exit::{self, Exit};
use crate::figures::moment;
use crate::setup;
use crate::terminal::streams::{print, print_table, tell};
use crate::terminal::visible::{json_line, one_line, shell_word};

const STATUSES: [&str; 8] = ["new", "running", "interrupted", "completed", "failed", "waiting", "limit", "cancelled"];

#[derive(clap::Args)]
pub struct Args {
    /// List only the sessions that have this status
    #[arg(long, value_parser = STATUSES)]
    status: Option<String>,
    /// Print one JSON object for each session
    #[arg(long)]
    json: bool,
    /// Delete these sessions, and free the space that only they used
    #[arg(long, value_name = "ID", num_args = 1.., conflicts_with_all = ["status", "json"])]
    delete: Vec<String>,
}

pub async fn run(args: Args) -> Exit {
    let store = setup::store()?;
    if !args.delete.is_empty() {
        // A mistyped id deletes nothing.
        for id in &args.delete {
            store.info(id).await?;
        }
        for id in args.delete.iter().collect::<std::collections::BTreeSet<_>>() {
            store.delete(id).await?;
            tell(format_args!("Deleted {}.", shell_word(id)));
        }
        return Ok(exit::OK);
    }
    let mut sessions = store.sessions(None).await?;
    sessions.retain(|info| args.status.as_deref().is_none_or(|status| status == info.status.name()));
    if args.json {
        sessions.iter().try_for_each(|info| print(json_line(&describe(info))))?;
    } else if sessions.is_empty() {
        tell("There are no sessions to list.");
    } else {
        print_table(["ID", "STATUS", "TURNS", "UPDATED", "FIRST PROMPT"], sessions.iter().map(row).collect())?;
    }
    Ok(exit::OK)
}

fn row(info: &SessionInfo) -> [String; 5] {
    let (id, title) = (one_line(&info.id, usize::MAX), one_line(&info.title, 60));
    [id, info.status.to_string(), info.turns.to_string(), moment(info.updated), title]
}

/// What is known of a session without its messages.
pub fn describe(info: &SessionInfo) -> Value {
    json!({
        "type": "session",
        "session": info.id,
        "status": info.status,
        "title": info.title,
        "turns": info.turns,
        "created": moment(info.created),
        "updated": moment(info.updated),
        "workspace": info.workspace.as_ref().map(|folder| folder.to_string_lossy()),
        "config": binding::origin(info)["config"],
    })
}
