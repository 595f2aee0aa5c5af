//! A program's output as a terminal would leave it: without colours, and with each redrawn line as it ended.

use std::borrow::Cow;
use std::collections::VecDeque;

const ESCAPE: char = '\x1b';
const CONTROLS: [char; 4] = [ESCAPE, '\r', '\x08', '\n'];
/// How far up the cursor can go.
const SCREEN_LINES: usize = 256;
/// The longest title or link that an escape sequence may carry.
const LONGEST_COMMAND: usize = 4096;

/// Clearing the whole screen is ignored, since what was printed before still matters.
pub(crate) fn render(mut output: &str) -> Cow<'_, str> {
    if !output.bytes().any(|byte| matches!(byte, 0x1b | b'\r' | 0x08)) {
        return output.into();
    }
    let mut screen = Screen { scrolled: String::new(), lines: VecDeque::from([String::new()]), row: 0, at_start: true };
    while let Some(at) = output.find(CONTROLS) {
        screen.print(&output[..at]);
        let control = output.as_bytes()[at];
        output = &output[at + 1..];
        match control {
            b'\n' => screen.next_line(),
            b'\r' => screen.at_start = true,
            0x08 => drop(screen.lines[screen.row].pop()),
            _ => output = screen.escape(output),
        }
    }
    screen.print(output);
    (screen.scrolled + &Vec::from(screen.lines).join("\n")).into()
}

struct Screen {
    scrolled: String,
    lines: VecDeque<String>,
    row: usize,
    /// The cursor is at the start of its line, so what is printed next replaces the line. Otherwise it is at the end.
    at_start: bool,
}

impl Screen {
    fn print(&mut self, text: &str) {
        if text.is_empty() {
            return;
        }
        if std::mem::take(&mut self.at_start) {
            self.lines[self.row].clear();
        }
        self.lines[self.row] += text;
    }

    fn next_line(&mut self) {
        self.at_start = true;
        self.row += 1;
        if self.row == self.lines.len() {
            self.lines.push_back(String::new());
        }
        if self.lines.len() > SCREEN_LINES {
            self.scrolled.extend(self.lines.pop_front());
            self.scrolled.push('\n');
            self.row -= 1;
        }
    }

    /// Carries out the escape sequence that `rest` goes on with, and gives what follows it.
    fn escape<'a>(&mut self, rest: &'a str) -> &'a str {
        if let Some(command) = rest.strip_prefix(']') {
            let start = &command[..command.floor_char_boundary(LONGEST_COMMAND)];
            return match start.find(['\x07', ESCAPE, '\n']) {
                Some(end) => command[end..].strip_prefix('\x07').unwrap_or(&command[end..]),
                None => rest,
            };
        }
        let (body, last_parameter) = rest.strip_prefix('[').map_or((rest, '/'), |body| (body, '?'));
        let tail = body.trim_start_matches(|character| (' '..=last_parameter).contains(&character));
        let Some(action) = tail.bytes().next().filter(u8::is_ascii_graphic) else { return rest };
        if rest.starts_with('[') {
            self.act(action, body[..body.len() - tail.len()].parse().unwrap_or(0));
        }
        &tail[1..]
    }

    fn act(&mut self, action: u8, number: usize) {
        match action {
            b'A' | b'F' => {
                self.row = self.row.saturating_sub(number.max(1));
                self.at_start = true;
            }
            b'B' | b'E' => {
                self.row = self.row.saturating_add(number.max(1)).min(self.lines.len() - 1);
                self.at_start = true;
            }
            b'G' if number <= 1 => self.at_start = true,
            b'D' if number >= self.lines[self.row].len() => self.at_start = true,
            b'K' if self.at_start || number > 0 => self.lines[self.row].clear(),
            b'J' if number == 0 => {
                self.lines.truncate(self.row + 1);
                self.act(b'K', 0);
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_left_is_what_a_person_would_read() {
        for (output, left) in [
            ("\x1b[1;31merror\x1b[m\x1b(B: é\n", "error: é\n"),
            ("\x1b[01;31m\x1b[Kmatch\x1b[m\x1b[K rest", "match rest"),
            ("start\n 10%\r 50%\r100%\ndone", "start\n100%\ndone"),
            ("a\r\nb\r\n50%\r", "a\nb\n50%"),
            ("working\r\x1b[Kwarning\n", "warning\n"),
            ("a 1\nb 1\n\x1b[2A\x1b[2Ka 2\n\x1b[2Kb 2\n", "a 2\nb 2\n"),
            ("kept\nx\ny\n\x1b[2F\x1b[Jz\n", "kept\nz\n"),
            ("first\n\x1b[H\x1b[2Jsecond", "first\nsecond"),
            ("\x1b]8;;https://a.test\x1b\\link\x1b]8;;\x07.", "link."),
            ("N\x08NAME |\x08/\x08", "NAME "),
            ("\x1b]never ends", "]never ends"),
            ("\x1bé\x1b[\n", "é[\n"),
        ] {
            assert_eq!(render(output), left, "{output:?}");
        }
    }

    #[test]
    fn no_output_grows_or_keeps_a_control() {
        let pieces =
            ["\x1b", "[", "]", "\r", "\n", "\x08", "\x07", "2", "99999999999999999999", "A", "B", "J", "K", "é"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2_000 {
            let output: String = (0..random.usize(..40)).map(|_| random.choice(pieces).unwrap()).collect();
            let left = render(&output);
            assert!(left.len() <= output.len() && !left.contains(['\x1b', '\r', '\x08']), "{output:?}");
        }
        let long: String = (0..1_000).map(|number| format!("{number}\n")).collect();
        assert_eq!(render(&long.replace('\n', "\r\n")), long);
    }
}
