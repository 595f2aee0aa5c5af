//! `write_file`: creates a file, or replaces one's text and keeps the way it is saved.

use std::io::ErrorKind;
use std::sync::Arc;

use anyhow::ensure;
use hame_core::{Risk, count};
use serde::Deserialize;
use serde_json::{Value, json};

use super::files::{MAX_FILE, Target, diff};
use super::text_file::{TextFile, with_plain_newlines};
use crate::{Context, Tool};

#[derive(Deserialize)]
struct Arguments {
    path: String,
    content: String,
}

/// What is at the path now.
enum Existing {
    Nothing,
    Text(TextFile),
    Binary,
}

pub(super) fn tool() -> Tool {
    let description = "Create a file, with any missing folders, or replace all of its text.";
    let properties = json!({ "path": { "type": "string" }, "content": { "type": "string" } });
    let mut tool = super::define("write_file", description, Risk::Write, properties, &["path", "content"], run);
    tool.traits.preview = Some(Arc::new(|context, arguments| Box::pin(preview(context, arguments))));
    tool
}

async fn run(context: Context, Arguments { path, content }: Arguments) -> anyhow::Result<String> {
    ensure!(!path.ends_with('/'), "{path} names a folder; write a file in it, and the folder is made too");
    let target = Target::new(&context, &path).await?;
    let lines = count(content.lines().count(), "line");
    let (verb, bytes) = match existing(&target).await? {
        Existing::Nothing => ("created", content.into_bytes()),
        Existing::Text(file) => ("replaced", file.rewritten(&content)?),
        Existing::Binary => ("replaced", content.into_bytes()),
    };
    target.write(&bytes).await?;
    // A sandbox has a /tmp and a home of its own, where a write succeeds and the user never sees it.
    let warning = if target.is_outside().await { ". It lies outside the workspace, and may not last" } else { "" };
    Ok(format!("{verb} {path}: {lines}{warning}"))
}

async fn preview(context: Context, arguments: Value) -> Option<String> {
    let Arguments { path, content } = serde_json::from_value(arguments).ok()?;
    let before = match existing(&Target::new(&context, &path).await.ok()?).await.ok()? {
        Existing::Nothing => String::new(),
        Existing::Text(file) => file.text,
        Existing::Binary => "[binary content]\n".into(),
    };
    diff(path, before, with_plain_newlines(&content)).await
}

async fn existing(target: &Target<'_>) -> anyhow::Result<Existing> {
    match target.workspace.read(target.path, MAX_FILE + 1).await {
        Ok(bytes) if bytes.len() > MAX_FILE => Err(target.too_large()),
        Ok(bytes) => Ok(TextFile::decode(bytes).map_or(Existing::Binary, Existing::Text)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Existing::Nothing),
        Err(error) => Err(target.explain("write", error).await),
    }
}
