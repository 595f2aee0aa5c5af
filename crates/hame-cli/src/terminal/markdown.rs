//! Renders a reply's Markdown as it streams.
//!
//! Each source line is rendered once, when it is whole, so the cost is in proportion to the reply and nothing that
//! has gone to the scrollback ever changes. Only a table waits for its end. The price is that emphasis cannot span lines.

use anstyle::Style;
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use super::code::highlight;
use super::line::Line;
use super::streams::{BOLD, CYAN, DIM, PLAIN};

/// A longer table is shown in parts.
const TABLE_ROWS: usize = 200;
/// How much of the end of an unfinished line is shown while it grows.
const PREVIEW_BYTES: usize = 2_000;
/// A longer line is data rather than prose, and is shown as it is.
const LONGEST_PARSED: usize = 20_000;

#[derive(Default)]
pub struct Markdown {
    unfinished: String,
    fence: Option<Fence>,
    table: Vec<String>,
    in_list: bool,
    /// Whether blank lines have come since the last that was shown.
    gap: bool,
    has_begun: bool,
}

struct Fence {
    /// Its backticks or tildes.
    marks: String,
    indent: usize,
    language: String,
}

impl Markdown {
    /// Takes more of the reply, and gives the lines that are now final.
    pub fn push(&mut self, text: &str, width: usize) -> Vec<Line> {
        let mut lines = Vec::new();
        for piece in text.split_inclusive('\n') {
            self.unfinished.push_str(piece);
            if piece.ends_with('\n') {
                let source = std::mem::take(&mut self.unfinished);
                self.take_line(source.trim_end_matches(['\r', '\n']), width, &mut lines);
            }
        }
        lines
    }

    /// Gives the rest of the reply, and is then ready for another.
    pub fn finish(&mut self, width: usize) -> Vec<Line> {
        let mut lines = if self.unfinished.is_empty() { Vec::new() } else { self.push("\n", width) };
        self.end_table(width, &mut lines);
        *self = Self::default();
        lines
    }

    /// What is not final yet, as it stands.
    pub fn preview(&self, width: usize) -> Vec<Line> {
        let start = self.unfinished.ceil_char_boundary(self.unfinished.len().saturating_sub(PREVIEW_BYTES));
        let source = self.unfinished[start..].trim_end();
        let mut lines = Vec::new();
        if self.gap && !source.is_empty() {
            lines.push(Line::default());
        }
        lines.extend(self.table.iter().rev().take(10).rev().map(|row| Line::new(DIM, row)));
        match &self.fence {
            _ if source.is_empty() => {}
            Some(fence) => lines.push(highlight(&fence.language, source)),
            None => lines.extend(prose(source, width)),
        }
        lines
    }

    fn take_line(&mut self, source: &str, width: usize, lines: &mut Vec<Line>) {
        let text = source.trim_start_matches([' ', '\t']);
        let indent = source.len() - text.len();
        if let Some(fence) = &self.fence {
            if fence.is_closed_by(text, indent) {
                self.fence = None;
                lines.push(Line::new(DIM, "╰─"));
            } else {
                // Code has no margin and is not wrapped, so that it copies as it was written.
                lines.push(highlight(&fence.language, &source[indent.min(fence.indent)..]));
            }
            return;
        }
        if !text.starts_with('|') || self.table.len() >= TABLE_ROWS {
            self.end_table(width, lines);
        }
        if text.is_empty() {
            self.gap = self.has_begun;
            return;
        }
        if std::mem::take(&mut self.gap) {
            lines.push(Line::default());
        }
        self.has_begun = true;
        self.in_list = is_list_item(text) || (self.in_list && indent > 0);
        if let Some(fence) = Fence::opened_by(text, indent) {
            lines.push(Line::new(DIM, format!("╭─ {}", fence.language).trim_end()));
            self.fence = Some(fence);
        } else if source.len() > LONGEST_PARSED || (!self.in_list && (indent >= 4 || source.starts_with('\t'))) {
            lines.push(Line::plain(source));
        } else if text.starts_with('|') {
            self.table.push(text.into());
        } else {
            lines.extend(prose(source, width));
        }
    }

    fn end_table(&mut self, width: usize, lines: &mut Vec<Line>) {
        if !self.table.is_empty() {
            lines.extend(table(&std::mem::take(&mut self.table), width));
        }
    }
}

impl Fence {
    fn opened_by(text: &str, indent: usize) -> Option<Self> {
        let mark = text.chars().next().filter(|mark| matches!(mark, '`' | '~'))?;
        let label = text.trim_start_matches(mark);
        let marks = &text[..text.len() - label.len()];
        let is_fence = marks.len() >= 3 && !label.contains('`');
        is_fence.then(|| Self { marks: marks.into(), indent, language: label.trim().to_lowercase() })
    }

    fn is_closed_by(&self, text: &str, indent: usize) -> bool {
        let is_only_marks = text.trim_end().chars().all(|c| self.marks.starts_with(c));
        text.starts_with(&self.marks) && is_only_marks && indent < self.indent + 4
    }
}

fn is_list_item(text: &str) -> bool {
    let after_number = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let markers: &[&str] = if after_number.len() < text.len() { &[". ", ") "] } else { &["- ", "* ", "+ "] };
    markers.iter().any(|marker| after_number.starts_with(marker))
}

/// One source line outside code and tables, wrapped under its bullet or quotation bar.
fn prose(source: &str, width: usize) -> Vec<Line> {
    let text = source.trim_start();
    let mut first = Line::plain(" ".repeat((source.len() - text.len()).min(width / 3)));
    let mut rest = first.clone();
    let mut inline = Inline::new(text);
    for (event, range) in Parser::new_ext(text, Options::ENABLE_STRIKETHROUGH).into_offset_iter() {
        match event {
            Event::Rule => return vec![Line::new(DIM, "─".repeat(width.min(40)))],
            Event::Start(Tag::BlockQuote(_)) => {
                first.push(DIM, "│ ");
                rest.push(DIM, "│ ");
            }
            Event::Start(Tag::List(number)) => {
                let marker = number.map_or("• ".into(), |number| format!("{number}. "));
                rest.push(PLAIN, " ".repeat(marker.chars().count()));
                first.push(PLAIN, marker);
            }
            event => inline.take(event, range.start),
        }
    }
    if inline.line.is_empty() && text != ">" {
        // Such as the definition of a link, which has no rendering and must not vanish.
        return vec![Line::plain(source)];
    }
    inline.line.wrap(width, &first, &rest)
}

/// Builds a line from the events inside a block.
struct Inline<'a> {
    source: &'a str,
    line: Line,
    /// For each open tag, its style and the text that follows its end.
    open: Vec<(Style, String)>,
}

impl<'a> Inline<'a> {
    fn new(source: &'a str) -> Self {
        Self { source, line: Line::default(), open: Vec::new() }
    }

    fn take(&mut self, event: Event, at: usize) {
        let style = self.open.last().map_or(PLAIN, |(style, _)| *style);
        match event {
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => self.line.push(style, text),
            Event::Code(code) => self.line.push(style.fg_color(CYAN.get_fg_color()), code),
            Event::SoftBreak | Event::HardBreak => self.line.push(style, " "),
            Event::Start(Tag::Heading { .. } | Tag::TableHead) => self.open.push((BOLD, String::new())),
            Event::Start(Tag::Strikethrough) => self.open.push((style.strikethrough(), String::new())),
            Event::Start(Tag::Emphasis) => self.emphasise(style, style.italic(), at, 1),
            Event::Start(Tag::Strong) => self.emphasise(style, style.bold(), at, 2),
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                // The address is always shown, so that a link cannot claim to lead elsewhere.
                let address = if self.source[at..].starts_with('<') { String::new() } else { format!(" ({dest_url})") };
                self.open.push((style.underline(), address));
            }
            Event::End(
                TagEnd::Heading(_)
                | TagEnd::TableHead
                | TagEnd::Strikethrough
                | TagEnd::Emphasis
                | TagEnd::Strong
                | TagEnd::Link
                | TagEnd::Image,
            ) => {
                let (_, after) = self.open.pop().unwrap_or_default();
                self.line.push(self.open.last().map_or(PLAIN, |(style, _)| *style), after);
            }
            _ => {}
        }
    }

    /// The marks of `__init__`, `2*3*4` and `**/*.rs` are emphasis to Markdown and text to a programmer.
    fn emphasise(&mut self, plain: Style, emphasised: Style, at: usize, length: usize) {
        let (before, from_marks) = self.source.split_at(at);
        let (marks, inside) = from_marks.split_at(length);
        let is_in_word = before.ends_with(|c: char| c.is_ascii_alphanumeric() || c == '/');
        if marks == "__" || is_in_word || inside.starts_with('/') {
            self.line.push(plain, marks);
            self.open.push((plain, marks.into()));
        } else {
            self.open.push((emphasised, String::new()));
        }
    }
}

/// Rows that begin with a bar, in columns. Cells wrap where the table would be too wide.
fn table(source: &[String], width: usize) -> Vec<Line> {
    let rows = table_cells(&source.join("\n"));
    let columns = rows.first().map_or(0, Vec::len);
    let room = width.saturating_sub(3 * columns.saturating_sub(1));
    // The parser drops the cells that a row has beyond the heading's.
    let has_extra = |row: &String| row.trim_end().trim_matches('|').replace("\\|", "").matches('|').count() >= columns;
    if rows.len() + 1 != source.len() || room < 6 * columns || source.iter().any(has_extra) {
        return source.iter().map(Line::plain).collect();
    }
    let widest = |column: usize| rows.iter().map(|row| row[column].width()).max().unwrap_or(0).max(2);
    let mut widths: Vec<usize> = (0..columns).map(widest).collect();
    let fits = |cap: &usize| widths.iter().map(|width| width.min(cap)).sum::<usize>() <= room;
    let cap = (6..=room).rev().find(fits).unwrap_or(6);
    for width in &mut widths {
        *width = cap.min(*width);
    }

    let none = Line::default();
    let mut lines = Vec::new();
    for (index, row) in rows.iter().enumerate() {
        let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, &width)| cell.wrap(width, &none, &none)).collect();
        for level in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
            let mut line = Line::default();
            for (column, cell) in cells.iter().enumerate() {
                let part = cell.get(level).unwrap_or(&none);
                line = line.followed_by(part);
                if column + 1 < columns {
                    line.push(DIM, format!("{} │ ", " ".repeat(widths[column].saturating_sub(part.width()))));
                }
            }
            lines.push(line);
        }
        if index == 0 {
            let rules: Vec<String> = widths.iter().map(|&width| "─".repeat(width)).collect();
            lines.push(Line::new(DIM, rules.join("─┼─")));
        }
    }
    lines
}

fn table_cells(source: &str) -> Vec<Vec<Line>> {
    let mut rows = Vec::new();
    let mut row = Vec::new();
    let mut inline = Inline::new(source);
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH;
    for (event, range) in Parser::new_ext(source, options).into_offset_iter() {
        match event {
            Event::End(TagEnd::TableCell) => row.push(std::mem::take(&mut inline.line)),
            Event::End(TagEnd::TableHead | TagEnd::TableRow) => rows.push(std::mem::take(&mut row)),
            _ => {}
        }
        inline.take(event, range.start);
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rendered(pieces: &[&str], width: usize) -> Vec<Line> {
        let mut markdown = Markdown::default();
        let mut lines = Vec::new();
        for piece in pieces {
            lines.extend(markdown.push(piece, width));
            markdown.preview(width);
        }
        lines.extend(markdown.finish(width));
        lines
    }

    #[test]
    fn markdown_is_rendered_and_what_only_looks_like_it_stays() {
        for (source, shown) in [
            ("\n\n## A **b** `c`\n\n\n*d*\n", "A b c\n\nd"),
            ("- one two three four five six\n    - inner\n7. x", "• one two three four\n  five six\n    • inner\n7. x"),
            ("> said\n>\n> more", "│ said\n│ \n│ more"),
            ("[a](http://b.c)\n<http://d.e>\n[1]: http://f", "a (http://b.c)\nhttp://d.e\n[1]: http://f"),
            ("__init__.py 2*3*4\nVec<T> a/**/b/**/c", "__init__.py 2*3*4\nVec<T> a/**/b/**/c"),
            ("````md\n```\n\t# *a*\n\n````\n# b", "╭─ md\n```\n\t# *a*\n\n╰─\nb"),
            ("1. a\n   ```\n   if x:\n       y\n   ```", "1. a\n╭─\nif x:\n    y\n╰─"),
            ("    # *code*", "    # *code*"),
            ("|a|世界|\n|-|-|\n|`long`|b|\nend", "a    │ 世界\n─────┼─────\nlong │ b\nend"),
            ("|a|\n|-|\n|b|kept|", "|a|\n|-|\n|b|kept|"),
            ("| not a table", "| not a table"),
            ("a\x1b[2J &#27;b\r\n", r"a\x1b[2J \x1bb"),
        ] {
            let lines: Vec<String> = rendered(&[source], 22).iter().map(Line::text).collect();
            assert_eq!(lines.join("\n"), shown, "{source:?}");
        }
        assert_eq!(rendered(&["a **b**"], 22), [Line::plain("a ").with(BOLD, "b")]);
    }

    #[test]
    fn any_text_renders_the_same_however_it_is_split_and_holds_no_control_character() {
        let tokens =
            ["\n", "\n", "```", "|", "|-|-|", "|a|b|", "*", "**", "_", "- ", "> ", "# ", " ", "世", "ab", "\r"];
        let tokens = [&tokens[..], &["[", "](x)", "<", "\x1b", "`", "\t", "1. ", "\\", "&#7;", "\u{3000}"]].concat();
        let mut random = fastrand::Rng::with_seed(11);
        for _ in 0..1000 {
            let pieces: Vec<&str> = (0..random.usize(..30)).map(|_| tokens[random.usize(..tokens.len())]).collect();
            let width = random.usize(4..40);
            let lines = rendered(&pieces, width);
            assert_eq!(lines, rendered(&[&pieces.concat()], width), "{pieces:?}");
            assert!(lines.iter().all(|line| !line.text().contains(|c: char| c.is_control() && c != '\t')));
        }
    }
}
