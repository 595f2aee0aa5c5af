//! `list_files`: the paths under a folder.

use hame_core::Risk;
use hame_sandbox::EntryKind;
use serde::Deserialize;
use serde_json::json;

use super::walk::Walk;
use crate::{Context, Tool};

/// No further folder is opened once this many paths are listed.
const ENOUGH_PATHS: usize = 1000;

#[derive(Deserialize)]
struct Arguments {
    path: Option<String>,
    glob: Option<String>,
}

pub(super) fn tool() -> Tool {
    let description = "List the files under a folder, at any depth, except what .gitignore lists.";
    let properties = json!({
        "path": { "type": "string" },
        "glob": { "type": "string", "description": "Such as *.rs or src/**/test_*.py." },
    });
    super::define("list_files", description, Risk::Read, properties, &[], run)
}

async fn run(context: Context, Arguments { path, glob }: Arguments) -> anyhow::Result<String> {
    let mut walk = Walk::new(&context, "list_files", path.as_deref(), glob.as_deref()).await?;
    let mut lines = Vec::new();
    while lines.len() < ENOUGH_PATHS
        && let Some(found) = walk.next_folder().await
    {
        let slash = |kind| if kind == EntryKind::Folder { "/" } else { "" };
        lines.extend(found.iter().map(|found| format!("{}{}\n", walk.show(&found.path), slash(found.kind))));
    }
    let (found_nothing, is_partial) = (lines.is_empty(), walk.unopened().next().is_some());
    if glob.is_none() {
        lines.extend(walk.unopened().take(ENOUGH_PATHS).map(|folder| format!("{}/\n", walk.show(folder))));
    }
    lines.sort();
    if found_nothing {
        lines.push("no files found\n".into());
    } else if is_partial {
        lines.push("[there are too many files, so some folders were not opened; narrow the path or the glob]\n".into());
    }
    Ok(lines.concat() + &walk.omissions(found_nothing))
}
