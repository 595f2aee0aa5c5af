//! `hame sessions`: lists sessions, or deletes some.

use std::collections::BTreeSet;

use hame::{SessionFilter, SessionInfo, Status, Store};
use serde_json::{Value, json};

use crate::chat::history;
use crate::exit::{self, Exit, Failure};
use crate::figures::moment;
use crate::session::{self, StoreArgs};
use crate::terminal::streams::{print, print_table, tell};
use crate::terminal::visible::{json_line, one_line, shell_word};

const STATUSES: [&str; 8] = ["new", "running", "interrupted", "completed", "failed", "waiting", "limit", "cancelled"];

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    store: StoreArgs,
    /// List only the sessions that have this status
    #[arg(long, value_parser = STATUSES)]
    status: Option<String>,
    /// Print one JSON object for each session
    #[arg(long)]
    json: bool,
    /// List only the sessions of this owner
    #[arg(long)]
    owner: Option<String>,
    /// List at most this many
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// List those that come after this session, which was the last of the page before
    #[arg(long, value_name = "ID")]
    after: Option<String>,
    /// Erase these sessions, and free the space that only they used
    #[arg(long, value_name = "ID", num_args = 1.., conflicts_with_all = ["status", "json", "owner", "limit", "after"])]
    delete: Vec<String>,
}

pub async fn run(args: Args) -> Exit {
    let store = args.store.open().await?;
    if !args.delete.is_empty() {
        return delete(&store, &args.delete).await;
    }
    let status = args.status.and_then(|name| serde_json::from_value::<Status>(name.into()).ok());
    let mut filter = SessionFilter::from(status);
    if let Some(owner) = args.owner {
        filter = filter.owner(owner);
    }
    if let Some(limit) = args.limit {
        filter = filter.limit(limit);
    }
    if let Some(after) = args.after {
        filter = filter.after(session::resolve(&store, &after).await?);
    }
    let sessions = store.sessions(filter).await?;
    if args.json {
        sessions.iter().try_for_each(|info| print(json_line(&describe(info))))?;
    } else if sessions.is_empty() {
        tell("There are no sessions to list.");
    } else {
        print_table(["ID", "STATUS", "TURNS", "UPDATED", "FIRST PROMPT"], sessions.iter().map(row).collect())?;
    }
    Ok(exit::OK)
}

/// A mistyped id deletes nothing.
async fn delete(store: &Store, names: &[String]) -> Exit {
    let mut ids = BTreeSet::new();
    for name in names {
        ids.insert(session::resolve(store, name).await?);
    }
    store.delete_all(&ids).await?;
    history::remove_old_file().map_err(|error| Failure::failed(format!("cannot erase the chat's history: {error}")))?;
    for id in &ids {
        tell(format_args!("Deleted {}.", shell_word(id)));
    }
    Ok(exit::OK)
}

fn row(info: &SessionInfo) -> [String; 5] {
    let (id, title) = (one_line(&info.id, usize::MAX), one_line(&info.title, 60));
    [id, info.status.to_string(), info.turns.to_string(), moment(info.updated), title]
}

/// What is known of a session without its messages.
pub fn describe(info: &SessionInfo) -> Value {
    let mut fields = serde_json::Map::new();
    fields.insert("type".into(), json!("session"));
    fields.extend(info.to_json("session"));
    fields.insert("workspace".into(), json!(info.workspace.as_ref().map(|folder| folder.to_string_lossy())));
    fields.insert("owner".into(), json!(info.owner));
    fields.insert("config".into(), info.origin["config"].clone());
    fields.into()
}
