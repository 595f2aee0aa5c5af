//! `skill`: loads a skill's body, or one of its files.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, anyhow, bail, ensure};
use hame_core::{Risk, did_you_mean, size};
use serde_json::{Value, json};

use super::catalog::{self, Catalog, Entry};
use super::parse;
use crate::{Output, Tool};

const MOST_LISTED: usize = 200;

pub(super) fn tool(catalog: Arc<Catalog>) -> Tool {
    let parameters = json!({
        "type": "object",
        "properties": {
            "name": { "type": "string" },
            "file": { "type": "string", "description": "A file of the skill, to read in place of its instructions." },
        },
        "required": ["name"],
    });
    let mut tool = Tool::with_schema("skill", "Load a skill's instructions.", parameters, move |_, arguments| {
        let catalog = Arc::clone(&catalog);
        async move { tokio::task::spawn_blocking(move || load(&catalog, &arguments)).await? }
    });
    (tool.risk, tool.traits.source) = (Risk::Read, "built-in".into());
    tool
}

fn load(catalog: &Catalog, arguments: &Value) -> anyhow::Result<Output> {
    let name = arguments["name"].as_str().unwrap_or_default();
    let Some(skill) = catalog.skills.get(name) else {
        bail!("there is no skill {name:?}{}", hint(name, catalog.skills.keys()));
    };
    match arguments["file"].as_str() {
        None | Some("" | catalog::FILE) => body(name, skill),
        Some(file) => read(skill, file),
    }
}

fn body(name: &str, skill: &Entry) -> anyhow::Result<Output> {
    let document = catalog::read(&skill.file).map_err(|problem| anyhow!("{}: {problem}", skill.file.display()))?;
    let (body, folder, files) = (document.body, skill.folder.display(), files(skill));
    let mut text =
        format!("{body}\n\nThe skill {name} is in {folder}, which is read-only. Its relative paths start there.");
    if !files.is_empty() {
        text += "\nIts files, which skill(name, file) reads:";
        files.iter().take(MOST_LISTED).for_each(|file| text += &format!("\n{file}"));
    }
    if files.len() > MOST_LISTED {
        text += "\n… and more";
    }
    Ok(Output { pinned: true, ..Output::text(text) })
}

fn read(skill: &Entry, file: &str) -> anyhow::Result<Output> {
    // One answer for both cases, so that it does not tell what exists outside.
    let path = skill.folder.join(file).canonicalize().ok().filter(|path| path.starts_with(&skill.folder));
    let path = path.with_context(|| format!("the skill's folder has no file {file:?}{}", hint(file, &files(skill))))?;
    ensure!(!path.is_dir(), "{file} is a folder; load the skill to see its files");
    let bytes = catalog::read_bytes(&path, size::RESULT).map_err(|problem| anyhow!("{file}: {problem}"))?;
    Ok(Output::text(parse::text_of(&bytes).unwrap_or_else(|| {
        format!("{} is a binary file of {}; use it from the sandbox", path.display(), size::describe(bytes.len()))
    })))
}

/// The shallowest files, one more than are listed at most. Links to folders are not followed.
fn files(skill: &Entry) -> Vec<String> {
    let (mut files, mut folders) = (Vec::new(), VecDeque::from([skill.folder.clone()]));
    while let Some(folder) = folders.pop_front().filter(|_| files.len() <= MOST_LISTED) {
        for path in catalog::entries(&folder).unwrap_or_default() {
            if path.is_dir() && !path.is_symlink() {
                folders.push_back(path);
            } else if path != skill.file {
                files.extend(path.strip_prefix(&skill.folder).ok().and_then(Path::to_str).map(str::to_owned));
            }
        }
    }
    files.truncate(MOST_LISTED + 1);
    files
}

fn hint<'a>(given: &str, known: impl IntoIterator<Item = &'a String>) -> String {
    did_you_mean(given, known.into_iter().map(String::as_str))
}
