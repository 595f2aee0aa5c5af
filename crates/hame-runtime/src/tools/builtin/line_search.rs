//! Finds the lines that match a pattern, in bounded memory and in slices short enough to let a timeout or a cancel in.

use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};
use hame_core::size;
use regex_automata::meta::{BuildError, Regex};
use regex_automata::util::syntax;

const MAX_PATTERN: usize = 16 << 10;
const MAX_COMPILED: usize = 32 << 20;
/// Past this, the engine forgets the states that it has built, or changes to a slower way that needs none.
const MAX_STATES: usize = 4 << 20;
/// About how much text is searched between two looks at the clock.
const SLICE: usize = 4 << 10;
/// A slice is whole lines. One that is longer than this is searched on a thread of its own.
const LONGEST_INLINE: usize = 16 << 10;
const TIME_BETWEEN_YIELDS: Duration = Duration::from_millis(5);

pub(super) struct LineSearch {
    regex: Regex,
    /// Whether `\A` or `\z` may be in the pattern, which hold at each line but only once in a slice.
    has_text_anchor: bool,
    yielded: Instant,
}

/// Where a line's first match starts. Both count from 0.
pub(super) struct Match {
    pub line: usize,
    pub column: usize,
}

impl LineSearch {
    pub fn new(pattern: &str) -> anyhow::Result<Self> {
        ensure!(pattern.len() <= MAX_PATTERN, "the pattern is longer than {}", size::describe(MAX_PATTERN));
        let limits = Regex::config().nfa_size_limit(Some(MAX_COMPILED)).hybrid_cache_capacity(MAX_STATES);
        let regex = Regex::builder().configure(limits).syntax(syntax::Config::new().multi_line(true)).build(pattern);
        let has_text_anchor = ["\\A", "\\z", "-m"].iter().any(|anchor| pattern.contains(anchor));
        Ok(Self { regex: regex.map_err(|error| explain(&error))?, has_text_anchor, yielded: Instant::now() })
    }

    /// The first `most` lines of `text` that match.
    pub async fn find(&mut self, mut text: &str, most: usize) -> anyhow::Result<Vec<Match>> {
        let (mut matches, mut first_line) = (Vec::new(), 0);
        while !text.is_empty() && matches.len() < most {
            let from = text.floor_char_boundary(SLICE);
            let (slice, rest) = text.split_at(text[from..].find('\n').map_or(text.len(), |at| from + at + 1));
            if slice.len() > LONGEST_INLINE {
                matches.extend(self.find_on_a_thread(slice.to_owned(), first_line).await?);
            } else if self.has_text_anchor || self.regex.is_match(slice) {
                matches.extend(matching_lines(&self.regex, slice, first_line));
            }
            first_line += slice.bytes().filter(|byte| *byte == b'\n').count();
            text = rest;
            if self.yielded.elapsed() > TIME_BETWEEN_YIELDS {
                tokio::task::yield_now().await;
                self.yielded = Instant::now();
            }
        }
        matches.truncate(most);
        Ok(matches)
    }

    /// Not on Tokio's blocking pool, for which a runtime waits when it shuts down.
    async fn find_on_a_thread(&self, slice: String, first_line: usize) -> anyhow::Result<Vec<Match>> {
        let (sender, found) = tokio::sync::oneshot::channel();
        let regex = self.regex.clone();
        std::thread::Builder::new().spawn(move || sender.send(matching_lines(&regex, &slice, first_line)))?;
        Ok(found.await?)
    }
}

fn matching_lines(regex: &Regex, slice: &str, first_line: usize) -> Vec<Match> {
    let lines = (first_line..).zip(slice.split_terminator('\n'));
    lines.filter_map(|(line, text)| Some(Match { line, column: regex.find(text)?.start() })).collect()
}

fn explain(error: &BuildError) -> anyhow::Error {
    match error.syntax_error() {
        Some(error) => anyhow!(
            "the pattern is no valid regular expression: {error}\n\
             Put a backslash before a literal ( ) [ ] {{ }} . * + ? or |. A match cannot span lines or look around"
        ),
        None => anyhow!("the pattern is too large once its repeats are written out; use smaller counts, or + and *"),
    }
}
