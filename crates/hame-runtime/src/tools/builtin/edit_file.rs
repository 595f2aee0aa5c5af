//! `edit_file`: replaces exact text in a file, and changes no other byte.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context as _, bail, ensure};
use hame_core::{Risk, count};
use serde::Deserialize;
use serde_json::{Value, json};

use super::files::{MAX_FILE, Target, diff};
use super::near_miss;
use super::seen::Knowledge;
use super::text_file::{TextFile, with_plain_newlines};
use super::unredact::unredact;
use crate::text::redact::MARK;
use crate::{Context, Output, Tool};

/// How many of the matching lines a message names.
const LISTED_LINES: usize = 10;

#[derive(Deserialize)]
struct Arguments {
    path: String,
    old_string: String,
    new_string: String,
    replace_all: Option<bool>,
}

/// An edit that fits its file.
struct Edit {
    /// The file's text before it and after it, as the model sees them.
    before: String,
    after: String,
    bytes: Vec<u8>,
    matches: usize,
    /// Where they are, in words.
    lines: String,
}

pub(super) fn tool() -> Tool {
    let description = "Replace exact text in a file. old_string must occur once, unless replace_all is true; \
                       copy it with its indentation and without line numbers.";
    let properties = json!({
        "path": { "type": "string" },
        "old_string": { "type": "string" },
        "new_string": { "type": "string" },
        "replace_all": { "type": "boolean" },
    });
    let required = ["path", "old_string", "new_string"];
    let mut tool = super::define("edit_file", description, Risk::Write, properties, &required, run);
    tool.traits.preview = Some(Arc::new(|context, arguments| Box::pin(preview(context, arguments))));
    tool
}

async fn run(context: Context, arguments: Arguments) -> anyhow::Result<Output> {
    let target = Target::new(&context, &arguments.path).await?;
    let knowledge = Knowledge::of(&context, &target).await?;
    let _lock = target.lock(&context).await?;
    let edit = plan(&context, &target, &arguments).await?;
    // An edit replaces only text that the model names, so others' changes are safe unless they have added a match.
    let is_stale = knowledge.is_stale(&edit.before);
    if is_stale && edit.matches > 1 {
        let old = with_plain_newlines(&arguments.old_string);
        if knowledge.text().await?.is_none_or(|text| text.matches(&old).count() < edit.matches) {
            return knowledge.refuse(&target, &edit.before).await;
        }
    }
    target.write(&edit.bytes).await?;

    let replacements = count(edit.matches, "replacement");
    let mut output = Output::text(format!("edited {}: {replacements} at {}", arguments.path, edit.lines));
    if is_stale {
        output.text += ". Other parts of the file have changed since you last read it";
    } else {
        output.seen = knowledge.note(&edit.after);
    }
    Ok(output.edited(&arguments.path, Some(edit.before), edit.after))
}

async fn preview(context: Context, arguments: Value) -> Option<String> {
    let arguments: Arguments = serde_json::from_value(arguments).ok()?;
    let target = Target::new(&context, &arguments.path).await.ok()?;
    let edit = plan(&context, &target, &arguments).await.ok()?;
    diff(arguments.path, edit.before, edit.after).await
}

async fn plan(context: &Context, target: &Target<'_>, arguments: &Arguments) -> anyhow::Result<Edit> {
    let path = &arguments.path;
    let (old, new) = (with_plain_newlines(&arguments.old_string), with_plain_newlines(&arguments.new_string));
    ensure!(!old.is_empty(), "old_string is empty; give the text to replace, or use write_file for a whole file");
    ensure!(old != new, "old_string and new_string are the same, apart from line ends, which the file keeps");
    let bytes = target.read().await?;
    if bytes.len() > MAX_FILE {
        return Err(target.too_large());
    }
    let file = TextFile::decode(bytes).with_context(|| format!("{path} is a binary file, and cannot be edited"))?;
    let before = context.redact(&file.text);
    // Text with a mark in it was copied from what the model was shown, and is looked for there.
    let has_mark = old.contains(MARK) || new.contains(MARK);
    let text = if has_mark { &before } else { &file.text };

    let mut ranges: Vec<_> = text.match_indices(&old).map(|(at, _)| at..at + old.len()).collect();
    let replace_all = arguments.replace_all.unwrap_or(false);
    if let ([only], false) = (&ranges[..], replace_all) {
        // A second match that overlaps the first leaves the place just as open.
        ranges.extend(text.rfind(&old).filter(|at| *at != only.start).map(|at| at..at + old.len()));
    }
    if ranges.is_empty() {
        let may_show = super::walk::may_read(context, target).await;
        let advice = may_show.then(|| near_miss::advice(&before, &old, &new));
        bail!("old_string is not in {path}; nothing was changed. {}", advice.unwrap_or_default());
    }
    ensure!(
        ranges.len() == 1 || replace_all,
        "old_string occurs {} times in {path}, at {}; nothing was changed. \
         Add the lines around it to pick one, or set replace_all to true",
        ranges.len(),
        lines(text, &ranges),
    );
    if (text.len() - ranges.len() * old.len()).saturating_add(ranges.len().saturating_mul(new.len())) > MAX_FILE {
        return Err(target.too_large().context("the edit would grow the file too much"));
    }
    let edited = text.replacen(&old, &new, ranges.len());
    let bytes = if has_mark {
        file.rewritten(&unredact(context, &file.text, &before, &edited)?)?
    } else {
        file.replaced(&ranges, &new)?
    };
    let lines = lines(text, &ranges);
    Ok(Edit { after: context.redact(&edited), before, bytes, matches: ranges.len(), lines })
}

/// `line 3`, or `lines 3, 8`.
fn lines(text: &str, ranges: &[Range<usize>]) -> String {
    let number = |range: &Range<usize>| (text[..range.start].matches('\n').count() + 1).to_string();
    let mut numbers: Vec<_> = ranges.iter().take(LISTED_LINES).map(number).collect();
    numbers.dedup();
    numbers.extend((ranges.len() > LISTED_LINES).then(|| "…".into()));
    format!("line{} {}", if numbers.len() == 1 { "" } else { "s" }, numbers.join(", "))
}
