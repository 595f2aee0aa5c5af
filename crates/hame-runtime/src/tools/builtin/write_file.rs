//! `write_file`: creates a file, or replaces one's text and keeps the way it is saved.

use std::io::ErrorKind;
use std::sync::Arc;

use anyhow::ensure;
use hame_core::{Risk, count};
use serde::Deserialize;
use serde_json::{Value, json};

use super::files::{MAX_FILE, Target, diff};
use super::seen::Knowledge;
use super::text_file::{TextFile, with_plain_newlines};
use super::unredact::unredact;
use crate::{Context, Output, Tool};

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

async fn run(context: Context, Arguments { path, content }: Arguments) -> anyhow::Result<Output> {
    ensure!(!path.ends_with('/'), "{path} names a folder; write a file in it, and the folder is made too");
    let target = Target::new(&context, &path).await?;
    let knowledge = Knowledge::of(&context, &target).await?;
    let _lock = target.lock(&context).await?;
    let existing = existing(&target).await?;
    let before = existing.shown(&context);
    let after = context.redact(&with_plain_newlines(&content));
    if !matches!(existing, Existing::Nothing) && knowledge.is_stale(&before) && before != after {
        return knowledge.refuse(&target, &before).await;
    }
    let bytes = match &existing {
        Existing::Text(file) => file.rewritten(&unredact(&context, &file.text, &before, &content)?)?,
        Existing::Nothing | Existing::Binary => unredact(&context, "", "", &content)?.into_bytes(),
    };
    target.write(&bytes).await?;

    let verb = if matches!(existing, Existing::Nothing) { "created" } else { "replaced" };
    let lines = count(content.lines().count(), "line");
    // A sandbox has a /tmp and a home of its own, where a write succeeds and the user never sees it.
    let warning = if target.is_outside().await { ". It lies outside the workspace, and may not last" } else { "" };
    let written = Existing::of(bytes).shown(&context);
    let mut output = Output::text(format!("{verb} {path}: {lines}{warning}"));
    output.seen = knowledge.note(&written);
    Ok(output.edited(path, (!matches!(existing, Existing::Nothing)).then_some(before), written))
}

async fn preview(context: Context, arguments: Value) -> Option<String> {
    let Arguments { path, content } = serde_json::from_value(arguments).ok()?;
    let before = existing(&Target::new(&context, &path).await.ok()?).await.ok()?.shown(&context);
    diff(path, before, with_plain_newlines(&content)).await
}

impl Existing {
    fn of(bytes: Vec<u8>) -> Self {
        TextFile::decode(bytes).map_or(Self::Binary, Self::Text)
    }

    /// Its text, as the model or a person is shown it.
    fn shown(&self, context: &Context) -> String {
        match self {
            Self::Nothing => String::new(),
            Self::Text(file) => context.redact(&file.text),
            Self::Binary => "[binary content]\n".into(),
        }
    }
}

async fn existing(target: &Target<'_>) -> anyhow::Result<Existing> {
    match target.workspace.read(target.path, MAX_FILE + 1).await {
        Ok(bytes) if bytes.len() > MAX_FILE => Err(target.too_large()),
        Ok(bytes) => Ok(Existing::of(bytes)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Existing::Nothing),
        Err(error) => Err(target.explain("write", error).await),
    }
}
