//! Finds what an edit that matched nothing was probably aimed at.

use std::collections::HashMap;
use std::ops::Range;

use super::look_alike;
use crate::text::clip;

const SHOWN_LINES: usize = 40;
const SHOWN_LINE_BYTES: usize = 400;
/// Lines are compared for likeness only up to this length, and only this many of them.
const COMPARED_BYTES: usize = 400;
const COMPARED_LINES: usize = 50_000;

/// What to tell a model whose `old` is not in `text`.
pub(super) fn advice(text: &str, old: &str, new: &str) -> String {
    if without_line_numbers(old).is_some_and(|bare| text.contains(&bare)) {
        return "Leave out the line numbers and tabs that read_file adds".into();
    }
    if let Some((range, difference)) = look_alike::find(text, old) {
        return format!("This looks the same, but {difference}. Copy it from here:\n{}", excerpt(text, range));
    }
    if let Some(range) = apart_from_spaces(text, old) {
        return format!("This differs from it only in white space:\n{}", excerpt(text, range));
    }
    let done = if new.trim().len() > 10 && text.contains(new) { "The file already holds new_string. " } else { "" };
    match by_shared_lines(text, old).or_else(|| by_likeness(text, old)) {
        Some(start) => {
            let shown = numbered(text.lines().skip(start).take(old.lines().count()), start);
            format!("{done}The nearest lines are:\n{shown}")
        }
        None => format!("{done}Nothing in the file is like it; read the file again"),
    }
}

fn excerpt(text: &str, range: Range<usize>) -> String {
    // The whole of a line shows its indentation, but the whole of a minified file would hide the match.
    let line_start = text[..range.start].rfind('\n').map_or(0, |at| at + 1);
    let start = if range.start - line_start < SHOWN_LINE_BYTES / 4 { line_start } else { range.start };
    numbered(text[start..range.end].lines(), text[..start].matches('\n').count())
}

fn numbered<'a>(lines: impl Iterator<Item = &'a str>, skipped: usize) -> String {
    let show = |(number, line)| format!("{number}\t{}\n", clip(line, SHOWN_LINE_BYTES));
    (skipped + 1..).zip(lines).take(SHOWN_LINES).map(show).collect()
}

fn without_line_numbers(old: &str) -> Option<String> {
    let lines =
        old.lines().map(|line| line.split_once('\t').filter(|(number, _)| number.trim().parse::<u64>().is_ok()));
    Some(lines.map(|line| Some(line?.1)).collect::<Option<Vec<_>>>()?.join("\n"))
}

fn apart_from_spaces(text: &str, old: &str) -> Option<Range<usize>> {
    let squeeze = |text: &str| text.split_whitespace().collect::<String>();
    let wanted = squeeze(old);
    let found = squeeze(text).find(&wanted).filter(|_| !wanted.is_empty())?;
    let mut bytes = text.char_indices().filter(|(_, c)| !c.is_whitespace()).flat_map(|(at, c)| at..at + c.len_utf8());
    let start = bytes.nth(found)?;
    Some(start..bytes.take(wanted.len() - 1).last().unwrap_or(start) + 1)
}

/// The line at which the most text of `old`'s lines would be in place.
fn by_shared_lines(text: &str, old: &str) -> Option<usize> {
    let wanted: HashMap<_, _> = old.lines().map(str::trim).zip(0..).filter(|(line, _)| line.len() > 3).collect();
    let mut votes: HashMap<usize, usize> = HashMap::new();
    for (at, line) in text.lines().map(str::trim).enumerate() {
        if let Some(offset) = wanted.get(line) {
            *votes.entry(at.saturating_sub(*offset)).or_default() += line.len();
        }
    }
    votes.into_iter().max_by_key(|(start, weight)| (*weight, std::cmp::Reverse(*start))).map(|(start, _)| start)
}

/// The line at which `old` would start, going by the line most like its longest.
fn by_likeness(text: &str, old: &str) -> Option<usize> {
    let (offset, longest) = old.lines().map(str::trim).enumerate().max_by_key(|(_, line)| line.len())?;
    let longest = &longest[..longest.floor_char_boundary(COMPARED_BYTES)];
    let lines = text.lines().enumerate().filter(|(_, line)| (1..=COMPARED_BYTES).contains(&line.len()));
    let scored = lines.take(COMPARED_LINES).map(|(at, line)| (strsim::sorensen_dice(longest, line), at));
    let (likeness, at) = scored.max_by(|a, b| a.0.total_cmp(&b.0).then(b.1.cmp(&a.1)))?;
    (likeness >= 0.4).then(|| at.saturating_sub(offset))
}
