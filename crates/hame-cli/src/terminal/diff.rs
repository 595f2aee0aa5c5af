//! Shows what changed in a file.

use std::time::Duration;

use similar::{ChangeTag, TextDiff};

use super::line::Line;
use super::streams::{BOLD, CYAN, DIM, GREEN, PLAIN, RED};

const CONTEXT_LINES: usize = 2;
/// After this long the diff is settled for, though a shorter one may exist.
const SEARCH_TIME: Duration = Duration::from_millis(200);

/// An edit, line by line.
#[derive(Default)]
pub struct Diff {
    /// The first lines of it, each with its number in the file.
    pub lines: Vec<Line>,
    /// How many more there are.
    pub left_out: usize,
    pub added: usize,
    pub removed: usize,
}

impl Diff {
    pub fn new(old: &str, new: &str, most_lines: usize) -> Self {
        let changes = TextDiff::configure().timeout(SEARCH_TIME).diff_lines(old, new);
        let groups = changes.grouped_ops(CONTEXT_LINES);
        let last = groups.last().and_then(|group| group.last());
        let digits = last.map_or(0, |last| last.old_range().end.max(last.new_range().end)).to_string().len();
        let mut diff = Self::default();
        for (index, group) in groups.iter().enumerate() {
            if index > 0 && diff.lines.len() < most_lines {
                diff.lines.push(Line::new(DIM, format!("{:>digits$}", "⋮")));
            }
            for change in group.iter().flat_map(|operation| changes.iter_changes(operation)) {
                let (style, sign) = match change.tag() {
                    ChangeTag::Equal => (DIM, ' '),
                    ChangeTag::Delete => (RED, '-'),
                    ChangeTag::Insert => (GREEN, '+'),
                };
                diff.added += usize::from(change.tag() == ChangeTag::Insert);
                diff.removed += usize::from(change.tag() == ChangeTag::Delete);
                if diff.lines.len() >= most_lines {
                    diff.left_out += 1;
                    continue;
                }
                let number = change.new_index().or(change.old_index()).unwrap_or_default() + 1;
                let text = change.value().trim_end_matches(['\r', '\n']);
                diff.lines.push(Line::new(DIM, format!("{number:>digits$} ")).with(style, format!("{sign}{text}")));
            }
        }
        diff
    }
}

/// One line of a unified diff, in its colour.
pub fn patch_line(text: &str) -> Line {
    let style = match text.as_bytes().first() {
        _ if text.starts_with("diff ") => BOLD,
        Some(b'@') => CYAN,
        Some(b'-') => RED,
        Some(b'+') => GREEN,
        _ => PLAIN,
    };
    Line::new(style, text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_diff_has_numbers_context_and_counts_for_what_it_leaves_out() {
        let old: String = (1..=12).map(|number| format!("l{number}\r\n")).collect();
        let new = old.replace("l2\r", "two\r").replace("l12\r\n", "");
        let diff = Diff::new(&old, &new, 7);
        let lines: Vec<String> = diff.lines.iter().map(Line::text).collect();
        assert_eq!(lines, [" 1  l1", " 2 -l2", " 2 +two", " 3  l3", " 4  l4", " ⋮", "10  l10"]);
        assert_eq!((diff.added, diff.removed, diff.left_out), (1, 2, 2));
    }
}
