//! `grep`: the lines that match a regular expression, in any text file under a folder.

use std::borrow::Cow;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::{StreamExt as _, stream};
use hame_core::{Risk, size};
use hame_sandbox::{EntryKind, Workspace};
use serde::Deserialize;
use serde_json::json;

use super::files::MAX_FILE;
use super::line_search::{LineSearch, Match};
use super::text_file::TextFile;
use super::walk::{Skipped, Walk};
use crate::{Context, Tool};

const MAX_MATCHES: usize = 1000;
const MAX_CONTEXT: usize = 50;
/// A longer line is shown only around its first match.
const SHOWN_LINE_BYTES: usize = 400;
/// Most files fit in this much, and it is enough to tell that a larger one is binary.
const FIRST_READ: usize = 256 << 10;
const READS_AT_ONCE: usize = 8;

#[derive(Deserialize)]
struct Arguments {
    pattern: String,
    path: Option<String>,
    glob: Option<String>,
    context: Option<usize>,
}

pub(super) fn tool() -> Tool {
    let description = "Search files for a regular expression, except what .gitignore lists. Returns path:line:text.";
    let properties = json!({
        "pattern": { "type": "string", "description": "Start it with (?i) to ignore case." },
        "path": { "type": "string", "description": "A file or folder." },
        "glob": { "type": "string", "description": "Such as *.rs." },
        "context": { "type": "integer", "minimum": 0, "description": "Lines around each match." },
    });
    super::define("grep", description, Risk::Read, properties, &["pattern"], run)
}

async fn run(context: Context, arguments: Arguments) -> anyhow::Result<String> {
    let mut search = LineSearch::new(&arguments.pattern)?;
    let mut walk = Walk::new(&context, "grep", arguments.path.as_deref(), arguments.glob.as_deref()).await?;
    let mut listing = Listing { around: arguments.context.unwrap_or(0).min(MAX_CONTEXT), ..Listing::default() };
    let mut notes = String::new();
    while !listing.is_full
        && let Some(found) = walk.next_folder().await
    {
        let workspace = Arc::clone(&walk.workspace);
        let mut reads = Vec::new();
        for found in found {
            match found.kind {
                EntryKind::File => reads.push(read_start(&*workspace, found.path)),
                EntryKind::Link => walk.skip(Skipped::Link, &found.path),
                _ => {}
            }
        }
        let mut reads = stream::iter(reads).buffered(READS_AT_ONCE);
        while !listing.is_full
            && let Some((path, mut bytes)) = reads.next().await
        {
            if bytes.as_ref().is_ok_and(|bytes| bytes.len() == FIRST_READ && !hame_core::text::is_binary(bytes)) {
                bytes = workspace.read(&path, MAX_FILE).await;
            }
            let Ok(bytes) = bytes else {
                walk.skip(Skipped::Unreadable, &path);
                continue;
            };
            let shown = walk.show(&path);
            if bytes.len() == MAX_FILE {
                notes += &format!("[searched only the first {} of {shown}]\n", size::describe(MAX_FILE));
            }
            let Some(file) = TextFile::decode(bytes) else {
                walk.skip(Skipped::Binary, &path);
                continue;
            };
            // Redacting first keeps a secret from being cut in half, or guessed by what matches.
            let text = context.redact(&file.text);
            let matches = search.find(&text, MAX_MATCHES + 1 - listing.matches).await?;
            listing.add(&shown, &text, &matches);
        }
    }
    if listing.is_full {
        listing.text += &format!("[stopped after {MAX_MATCHES} matches; narrow the pattern, the path or the glob]\n");
    } else if listing.matches == 0 {
        let spans_lines = arguments.pattern.contains('\n') || arguments.pattern.contains("\\n");
        listing.text += if spans_lines { "no matches; a match cannot span lines\n" } else { "no matches\n" };
    }
    Ok(listing.text + &notes + &walk.omissions(listing.matches == 0))
}

async fn read_start(workspace: &dyn Workspace, path: PathBuf) -> (PathBuf, io::Result<Vec<u8>>) {
    let bytes = workspace.read(&path, FIRST_READ).await;
    (path, bytes)
}

/// The result so far, laid out as `grep -n -C` does it.
#[derive(Default)]
struct Listing {
    text: String,
    /// How many lines are shown before and after each match.
    around: usize,
    matches: usize,
    /// Whether a match has been left out.
    is_full: bool,
}

impl Listing {
    fn add(&mut self, path: &str, text: &str, matches: &[Match]) {
        let room = MAX_MATCHES - self.matches;
        self.is_full = matches.len() > room;
        let mut matches = &matches[..matches.len().min(room)];
        self.matches += matches.len();

        let mut last_match: Option<usize> = None;
        let mut follows_shown_line = false;
        for (index, line) in text.split_terminator('\n').enumerate() {
            let is_after = last_match.is_some_and(|last| index <= last + self.around);
            let is_before = matches.first().is_some_and(|next| next.line <= index + self.around);
            if !is_after && !is_before {
                if matches.is_empty() {
                    return;
                }
                follows_shown_line = false;
                continue;
            }
            if self.around > 0 && !follows_shown_line && !self.text.is_empty() {
                self.text += "--\n";
            }
            follows_shown_line = true;
            let (mark, column) = match matches.split_first() {
                Some((next, rest)) if next.line == index => {
                    matches = rest;
                    last_match = Some(index);
                    (':', next.column)
                }
                _ => ('-', 0),
            };
            self.text += &format!("{path}{mark}{}{mark}{}\n", index + 1, excerpt(line, column));
        }
    }
}

fn excerpt(line: &str, column: usize) -> Cow<'_, str> {
    if line.len() <= SHOWN_LINE_BYTES {
        return line.into();
    }
    let start = line.floor_char_boundary(column.saturating_sub(SHOWN_LINE_BYTES / 3));
    let end = line.floor_char_boundary(start + SHOWN_LINE_BYTES);
    let dots = |is_cut| if is_cut { "…" } else { "" };
    format!("{}{}{}", dots(start > 0), &line[start..end], dots(end < line.len())).into()
}
