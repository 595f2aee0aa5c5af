//! A text file as the model sees it, with plain newlines, and the way back to its own bytes after a change.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use anyhow::anyhow;
use hame_core::text::{self, Encoding};

pub(super) struct TextFile {
    /// With no BOM, and `\n` for every line end.
    pub text: String,
    bytes: Vec<u8>,
    encoding: Encoding,
    /// The text with its own line ends, unless that is `text`.
    as_saved: Option<String>,
    /// Where in `text` the `\n` stand that are `\r\n` in the file.
    crlf: Vec<usize>,
    /// The line end that most of its lines have.
    usual_end: &'static str,
}

/// The model's text with the line ends of [`TextFile::text`].
pub(super) fn with_plain_newlines(text: &str) -> String {
    text.replace("\r\n", "\n")
}

impl TextFile {
    /// `None` if the file is binary.
    pub fn decode(bytes: Vec<u8>) -> Option<Self> {
        if text::is_binary(&bytes) {
            return None;
        }
        let (saved, encoding) = text::decode(&bytes);
        if !saved.contains('\r') {
            return Some(Self { text: saved, bytes, encoding, as_saved: None, crlf: Vec::new(), usual_end: "\n" });
        }
        let crlf: Vec<usize> = saved.match_indices("\r\n").enumerate().map(|(earlier, (at, _))| at - earlier).collect();
        let (text, usual_end) = match saved.matches('\n').count() {
            0 => (saved.replace('\r', "\n"), "\r"),
            lines if crlf.len() * 2 > lines => (with_plain_newlines(&saved), "\r\n"),
            _ => (with_plain_newlines(&saved), "\n"),
        };
        Some(Self { text, bytes, encoding, as_saved: Some(saved), crlf, usual_end })
    }

    /// The file's bytes once `new` stands in each of these ranges of its text, which are in order and apart.
    ///
    /// A line that is in both the old text and the new keeps its own bytes, with its line end and any that are invalid.
    pub fn replaced(&self, ranges: &[Range<usize>], new: &str) -> anyhow::Result<Vec<u8>> {
        let mut cuts = Vec::new();
        for range in ranges {
            cuts.push(range.start);
            cuts.extend(self.lines_in(range).map(|line| line.end));
        }
        let mut places = self.locate(&cuts).into_iter();

        let mut out = Vec::with_capacity(self.bytes.len());
        let mut done = 0;
        for range in ranges {
            let start = places.next().unwrap_or(done);
            out.extend_from_slice(&self.bytes[done..start]);
            done = start;
            let mut old_lines: HashMap<&str, VecDeque<&[u8]>> = HashMap::new();
            let mut old_ends = Vec::new();
            for (line, end) in self.lines_in(range).zip(&mut places) {
                old_ends.extend(self.line_end(line.end));
                old_lines.entry(&self.text[line]).or_default().push_back(&self.bytes[done..end]);
                done = end;
            }
            for (number, line) in new.split_inclusive('\n').enumerate() {
                match old_lines.get_mut(line).and_then(VecDeque::pop_front) {
                    Some(bytes) => out.extend_from_slice(bytes),
                    None => {
                        let end = old_ends.get(number).or(old_ends.last()).unwrap_or(&self.usual_end);
                        self.encode(&line.replace('\n', end), &mut out)?;
                    }
                }
            }
        }
        out.extend_from_slice(&self.bytes[done..]);
        Ok(out)
    }

    /// The file's bytes once `content` is all of its text.
    pub fn rewritten(&self, content: &str) -> anyhow::Result<Vec<u8>> {
        let has_bom = self.locate(&[0]) != [0];
        let content = content.strip_prefix('\u{feff}').filter(|_| has_bom).unwrap_or(content);
        // A file with no line ends has none to keep.
        let content = if self.text.contains('\n') { with_plain_newlines(content) } else { content.into() };
        self.replaced(std::slice::from_ref(&(0..self.text.len())), &content)
    }

    /// The lines, or parts of lines, in a range of the text, each with its `\n`.
    fn lines_in(&self, range: &Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let mut end = range.start;
        self.text[range.clone()].split_inclusive('\n').map(move |line| {
            end += line.len();
            end - line.len()..end
        })
    }

    /// How the line that stops at this offset of the text ends in the file, if it has an end.
    fn line_end(&self, offset: usize) -> Option<&'static str> {
        if !self.text[..offset].ends_with('\n') {
            return None;
        }
        if self.crlf.binary_search(&(offset - 1)).is_ok() {
            return Some("\r\n");
        }
        Some(if self.usual_end == "\r" { "\r" } else { "\n" })
    }

    /// Where these rising offsets of the text lie in the file.
    fn locate(&self, offsets: &[usize]) -> Vec<usize> {
        let in_saved = offsets.iter().map(|offset| offset + self.crlf.partition_point(|at| at < offset));
        let saved = self.as_saved.as_ref().unwrap_or(&self.text);
        self.encoding.locate(&self.bytes, saved, &in_saved.collect::<Vec<_>>())
    }

    fn encode(&self, text: &str, out: &mut Vec<u8>) -> anyhow::Result<()> {
        self.encoding.encode(text, out).map_err(|letter| {
            let name = self.encoding.name();
            anyhow!(
                "the file seems to be in {name}, which has no {letter:?}; nothing was changed. Do without that \
                 character or, if the file's text reads well, convert it first with `iconv -f {name} -t UTF-8`"
            )
        })
    }
}
