//! A line of styled text that is safe to show, and how it is fitted to a terminal's width.

use std::fmt;

use anstyle::Style;
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::streams::{PLAIN, paint};
use super::visible::visible;

const TAB: &str = "    ";

/// Text enters only through [`visible`], so a line holds no control character but tabs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Line {
    spans: Vec<(Style, String)>,
}

/// What a reader takes for one character, with the columns that it fills.
#[derive(Clone, Copy)]
struct Cell<'a> {
    style: Style,
    text: &'a str,
    width: usize,
}

impl Line {
    pub fn new(style: Style, text: impl AsRef<str>) -> Self {
        Self::default().with(style, text)
    }

    pub fn plain(text: impl AsRef<str>) -> Self {
        Self::new(PLAIN, text)
    }

    pub fn with(mut self, style: Style, text: impl AsRef<str>) -> Self {
        self.push(style, text);
        self
    }

    pub fn push(&mut self, style: Style, text: impl AsRef<str>) {
        self.push_safe(style, &visible(text.as_ref()).replace('\n', "\\n"));
    }

    pub fn followed_by(mut self, other: &Self) -> Self {
        for (style, text) in &other.spans {
            self.push_safe(*style, text);
        }
        self
    }

    fn push_safe(&mut self, style: Style, text: &str) {
        match self.spans.last_mut() {
            _ if text.is_empty() => {}
            Some((last, joined)) if *last == style => joined.push_str(text),
            _ => self.spans.push((style, text.into())),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    /// The text without its styles.
    #[cfg(test)]
    pub fn text(&self) -> String {
        self.spans.iter().map(|(_, text)| text.as_str()).collect()
    }

    pub fn width(&self) -> usize {
        self.cells().map(|cell| cell.width).sum()
    }

    /// At most `width` columns of it, with an ellipsis if that is not all.
    pub fn cut(&self, width: usize) -> Self {
        let mut cells = Vec::new();
        let mut used = 0;
        for cell in self.cells() {
            cells.push(cell);
            used += cell.width;
            if used > width {
                while used >= width
                    && let Some(dropped) = cells.pop()
                {
                    used -= dropped.width;
                }
                return Self::default().with_cells(&cells).with(cell.style, if width > 0 { "…" } else { "" });
            }
        }
        Self::default().with_cells(&cells)
    }

    /// Breaks it between words into rows of `width` columns. The first row follows `first`, and the others `rest`.
    pub fn wrap(&self, width: usize, first: &Self, rest: &Self) -> Vec<Self> {
        let room = width.saturating_sub(first.width().max(rest.width())).max(2);
        let cells: Vec<Cell> = self.cells().collect();
        let mut rows = Vec::new();
        let mut left = &cells[..];
        loop {
            let (row, after) = left.split_at(row_length(left, room));
            let margin = if rows.is_empty() { first } else { rest };
            rows.push(margin.clone().with_cells(row));
            left = &after[after.iter().take_while(|cell| cell.text == " ").count()..];
            if left.is_empty() {
                return rows;
            }
        }
    }

    fn with_cells(mut self, cells: &[Cell]) -> Self {
        for cell in cells {
            self.push_safe(cell.style, cell.text);
        }
        self
    }

    fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        self.spans.iter().flat_map(|(style, text)| {
            text.graphemes(true).map(|text| {
                let text = if text == "\t" { TAB } else { text };
                Cell { style: *style, text, width: text.width() }
            })
        })
    }
}

/// How many cells go on a row. It ends at a space or after a wide character, unless one word fills it.
fn row_length(cells: &[Cell], room: usize) -> usize {
    let mut used = 0;
    let mut last_break = 0;
    for (index, cell) in cells.iter().enumerate() {
        if index > 0 && cells[index - 1].text != " " && (cell.text == " " || cells[index - 1].width == 2) {
            last_break = index;
        }
        used += cell.width;
        if used > room {
            return if last_break > 0 { last_break } else { index.max(1) };
        }
    }
    cells.len()
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.spans.iter().try_for_each(|(style, text)| f.write_str(&paint(*style, text)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wrapped(text: &str, width: usize) -> Vec<String> {
        Line::plain(text).wrap(width, &Line::plain("- "), &Line::plain("  ")).iter().map(Line::text).collect()
    }

    #[test]
    fn rows_break_between_words_and_between_wide_characters() {
        assert_eq!(wrapped("one two three", 9), ["- one two", "  three"]);
        assert_eq!(wrapped("a 世界你好世界", 9), ["- a 世界", "  你好世", "  界"]);
        assert_eq!(wrapped("unbreakable", 8), ["- unbrea", "  kable"]);
        assert_eq!(wrapped("", 8), ["- "]);
    }

    #[test]
    fn fitting_never_passes_the_width_and_wrapping_loses_only_spaces() {
        let pieces = ["a", "word", " ", "  ", "世", "👩‍🔧", "e\u{301}", "\t", "\x1b", "\n"];
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..500 {
            let text: String = (0..random.usize(..30)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let (line, width) = (Line::plain(&text), random.usize(4..30));
            assert!(line.cut(width).width() <= width, "{text:?}");
            let rows = line.wrap(width, &Line::default(), &Line::default());
            assert!(rows.iter().all(|row| row.width() <= width && !row.text().contains(char::is_control)), "{text:?}");
            let joined: String = rows.iter().map(Line::text).collect();
            assert_eq!(joined.replace(' ', ""), line.text().replace([' ', '\t'], ""));
        }
    }
}
