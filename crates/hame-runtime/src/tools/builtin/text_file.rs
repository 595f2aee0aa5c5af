//! A text file as the model sees it, with plain newlines, and the way back to its own bytes after a change.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use anyhow::anyhow;

use super::encoding::Encoding;

const BOM: char = '\u{feff}';

pub(super) struct TextFile {
    /// With no BOM, and `\n` for every line end.
    pub text: String,
    /// What each `\n` of `text` is in the file.
    ends: Vec<LineEnd>,
    has_bom: bool,
    encoding: Encoding,
}

#[derive(Clone, Copy, PartialEq)]
enum LineEnd {
    Lf,
    CrLf,
    Cr,
}

/// The model's text with the line ends of [`TextFile::text`].
pub(super) fn with_plain_newlines(text: &str) -> String {
    text.replace("\r\n", "\n")
}

impl TextFile {
    /// `None` if the file is binary.
    pub fn decode(bytes: Vec<u8>) -> Option<Self> {
        let (encoding, mut text) = Encoding::decode(bytes)?;
        let has_bom = text.starts_with(BOM);
        if has_bom {
            text.remove(0);
        }
        let end_at = |(at, _)| if text[..at].ends_with('\r') { LineEnd::CrLf } else { LineEnd::Lf };
        let mut ends: Vec<_> = text.match_indices('\n').map(end_at).collect();
        if ends.contains(&LineEnd::CrLf) {
            text = with_plain_newlines(&text);
        } else if ends.is_empty() && text.contains('\r') {
            ends = vec![LineEnd::Cr; text.matches('\r').count()];
            text = text.replace('\r', "\n");
        }
        Some(Self { text, ends, has_bom, encoding })
    }

    /// The file's bytes once `new` stands in each of these ranges of its text, which are in order and apart.
    pub fn replaced(&self, ranges: &[Range<usize>], new: &str) -> anyhow::Result<Vec<u8>> {
        let tally = |wanted| self.ends.iter().filter(|end| **end == wanted).count();
        let usual = [LineEnd::Cr, LineEnd::CrLf, LineEnd::Lf].into_iter().max_by_key(|end| tally(*end));
        let usual = usual.unwrap_or(LineEnd::Lf);
        let mut out = String::with_capacity(self.text.len());
        out.extend(self.has_bom.then_some(BOM));
        let (mut ends, mut done) = (&self.ends[..], 0);
        let mut take_ends = |text: &str| ends.split_off(..text.matches('\n').count()).unwrap_or_default();
        for range in ranges {
            let (kept, old) = (&self.text[done..range.start], &self.text[range.clone()]);
            push_lines(&mut out, kept, take_ends(kept).iter().copied());
            push_lines(&mut out, new, ends_for(new, old, take_ends(old), usual).into_iter());
            done = range.end;
        }
        push_lines(&mut out, &self.text[done..], ends.iter().copied());
        self.encoding.encode(&out).map_err(|c| {
            anyhow!(
                "the file is in Latin-1 or another legacy encoding, which has no {c:?}; nothing was changed. \
                 Do without that character, or convert the file first, as with `iconv -f cp1252 -t utf-8`"
            )
        })
    }

    /// The file's bytes once `content` is all of its text.
    pub fn rewritten(&self, content: &str) -> anyhow::Result<Vec<u8>> {
        let content = if self.has_bom { content.strip_prefix(BOM).unwrap_or(content) } else { content };
        // A file with no line ends has none to keep.
        let content = if self.ends.is_empty() { content.into() } else { with_plain_newlines(content) };
        self.replaced(std::slice::from_ref(&(0..self.text.len())), &content)
    }
}

/// The line ends for `new`. Where `old` mixes them, a line that is kept keeps its own.
fn ends_for(new: &str, old: &str, old_ends: &[LineEnd], usual: LineEnd) -> Vec<LineEnd> {
    let mut by_line: HashMap<&str, VecDeque<LineEnd>> = HashMap::new();
    if old_ends.windows(2).any(|pair| pair[0] != pair[1]) {
        old.split('\n').zip(old_ends).for_each(|(line, end)| by_line.entry(line).or_default().push_back(*end));
    }
    let end = |(at, line)| {
        let own = by_line.get_mut(line).and_then(VecDeque::pop_front);
        own.or_else(|| old_ends.get::<usize>(at).or(old_ends.last()).copied()).unwrap_or(usual)
    };
    new.split('\n').enumerate().map(end).collect()
}

fn push_lines(out: &mut String, text: &str, mut ends: impl Iterator<Item = LineEnd>) {
    for line in text.split_inclusive('\n') {
        let Some(line) = line.strip_suffix('\n') else { return out.push_str(line) };
        out.push_str(line);
        out.push_str(match ends.next() {
            Some(LineEnd::CrLf) => "\r\n",
            Some(LineEnd::Cr) => "\r",
            Some(LineEnd::Lf) | None => "\n",
        });
    }
}
