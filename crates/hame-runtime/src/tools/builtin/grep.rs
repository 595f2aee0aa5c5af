//! `grep`: the lines that match a regular expression, in any text file under a folder.

use std::borrow::Cow;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::anyhow;
use futures_util::{StreamExt as _, stream};
use grep_matcher::Matcher as _;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{SearcherBuilder, sinks};
use hame_core::{Risk, size};
use hame_sandbox::{EntryKind, Workspace};
use serde::Deserialize;
use serde_json::json;

use super::encoding::Encoding;
use super::files::MAX_FILE;
use super::text_file::TextFile;
use super::walk::Walk;
use crate::{Context, Tool};

const MAX_MATCHES: usize = 1000;
const MAX_PATTERN: usize = 16 << 10;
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
}

pub(super) fn tool() -> Tool {
    let description = "Search files for a regular expression, line by line, except what .gitignore lists. \
                       Returns path:line:text.";
    let properties = json!({
        "pattern": { "type": "string", "description": "Start it with (?i) to ignore case." },
        "path": { "type": "string", "description": "A file or folder. Default: the workspace's root." },
        "glob": { "type": "string", "description": "Only these files, such as *.rs." },
    });
    super::define("grep", description, Risk::Read, properties, &["pattern"], run)
}

async fn run(context: Context, Arguments { pattern, path, glob }: Arguments) -> anyhow::Result<String> {
    let matcher = compile(&pattern)?;
    let mut walk = Walk::new(&context, "grep", path.as_deref(), glob.as_deref()).await?;
    let (mut lines, mut notes) = (Vec::new(), String::new());
    let mut searcher = SearcherBuilder::new().bom_sniffing(false).build();
    while lines.len() <= MAX_MATCHES
        && let Some(found) = walk.next_folder().await
    {
        let workspace = Arc::clone(&walk.workspace);
        let files = found.into_iter().filter(|found| found.kind == EntryKind::File);
        let reads: Vec<_> = files.map(|found| read_start(&*workspace, found.path)).collect();
        let mut reads = stream::iter(reads).buffered(READS_AT_ONCE);
        while lines.len() <= MAX_MATCHES
            && let Some((path, mut bytes)) = reads.next().await
        {
            if bytes.as_ref().is_ok_and(|bytes| bytes.len() == FIRST_READ && !Encoding::starts_binary(bytes)) {
                bytes = workspace.read(&path, MAX_FILE).await;
            }
            let Ok(bytes) = bytes else {
                walk.unreadable += 1;
                continue;
            };
            let shown = walk.show(&path);
            if bytes.len() == MAX_FILE {
                notes += &format!("[searched only the first {} of {shown}]\n", size::describe(MAX_FILE));
            }
            let Some(file) = TextFile::decode(bytes) else { continue };
            // Redacting first keeps a secret from being cut in half, or guessed by what matches.
            let text = context.scope.agent.secrets.redact(&file.text);
            let sink = sinks::UTF8(|number, line| {
                lines.push(format!("{shown}:{number}:{}\n", around_match(line.trim_end_matches('\n'), &matcher)));
                Ok(lines.len() <= MAX_MATCHES)
            });
            searcher.search_slice(&matcher, text.as_bytes(), sink)?;
            // Reads that are ready at once would otherwise keep a timeout or a cancel from being seen.
            tokio::task::yield_now().await;
        }
    }
    notes += &walk.omissions(lines.is_empty());
    if lines.is_empty() {
        lines.push("no matches\n".into());
    } else if let Some(extra) = lines.get_mut(MAX_MATCHES) {
        *extra = format!("[stopped after {MAX_MATCHES} matches; narrow the pattern, the path or the glob]\n");
    }
    Ok(lines.concat() + &notes)
}

async fn read_start(workspace: &dyn Workspace, path: PathBuf) -> (PathBuf, io::Result<Vec<u8>>) {
    let bytes = workspace.read(&path, FIRST_READ).await;
    (path, bytes)
}

fn compile(pattern: &str) -> anyhow::Result<RegexMatcher> {
    anyhow::ensure!(pattern.len() <= MAX_PATTERN, "the pattern is longer than {}", size::describe(MAX_PATTERN));
    RegexMatcherBuilder::new().multi_line(true).line_terminator(Some(b'\n')).build(pattern).map_err(|error| {
        anyhow!(
            "the pattern is no valid regular expression: {error}\n\
             Put a backslash before a literal ( ) [ ] {{ }} . * + ? or |. A match cannot span lines or look around"
        )
    })
}

fn around_match<'a>(line: &'a str, matcher: &RegexMatcher) -> Cow<'a, str> {
    if line.len() <= SHOWN_LINE_BYTES {
        return line.into();
    }
    let at = matcher.find(line.as_bytes()).ok().flatten().map_or(0, |found| found.start());
    let start = line.floor_char_boundary(at.saturating_sub(SHOWN_LINE_BYTES / 3));
    let end = line.floor_char_boundary(start + SHOWN_LINE_BYTES);
    let dots = |is_cut| if is_cut { "…" } else { "" };
    format!("{}{}{}", dots(start > 0), &line[start..end], dots(end < line.len())).into()
}
