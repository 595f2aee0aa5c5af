//! Splits a stream of bytes into the data of server-sent events. Every provider repeats an event's name in its data.

use serde_json::{Value, json};

/// Keeps what is left over between two reads. An event that arrives in one read is not copied.
#[derive(Default)]
pub struct Events {
    line: Vec<u8>,
    data: Vec<u8>,
    after_carriage_return: bool,
}

impl Events {
    /// Passes each event that `bytes` completes to `each`.
    pub fn feed<E>(&mut self, mut bytes: &[u8], each: &mut impl FnMut(&str) -> Result<(), E>) -> Result<(), E> {
        while let Some(&first) = bytes.first() {
            if std::mem::take(&mut self.after_carriage_return) && first == b'\n' {
                bytes = &bytes[1..];
                continue;
            }
            let Some(end) = memchr::memchr2(b'\n', b'\r', bytes) else {
                self.line.extend_from_slice(bytes);
                break;
            };
            let (line, rest) = bytes.split_at(end);
            if self.line.is_empty()
                && self.data.is_empty()
                && let (Some(data), Some(rest)) = (data_of(line), rest.strip_prefix(b"\n\n"))
            {
                emit(data, each)?;
                bytes = rest;
                continue;
            }
            self.line.extend_from_slice(line);
            self.end_line(each)?;
            self.after_carriage_return = rest[0] == b'\r';
            bytes = &rest[1..];
        }
        Ok(())
    }

    /// Passes on a last event that lacks its blank line.
    pub fn finish<E>(&mut self, each: &mut impl FnMut(&str) -> Result<(), E>) -> Result<(), E> {
        self.feed(b"\n\n\n", each)
    }

    /// The size of the event that is still arriving.
    pub fn pending(&self) -> usize {
        self.line.len() + self.data.len()
    }

    fn end_line<E>(&mut self, each: &mut impl FnMut(&str) -> Result<(), E>) -> Result<(), E> {
        if self.line.is_empty() {
            if self.data.pop().is_some() {
                emit(&self.data, each)?;
                self.data.clear();
            }
        } else if let Some(data) = data_of(&self.line) {
            self.data.extend_from_slice(data);
            self.data.push(b'\n');
        } else if let Some(error) = self.line.strip_prefix(b"error:") {
            // llama.cpp's own field, which is passed on as the event that other servers send.
            let error = String::from_utf8_lossy(error);
            let error = serde_json::from_str(&error).unwrap_or_else(|_| Value::from(error));
            each(&json!({"error": error}).to_string())?;
        }
        self.line.clear();
        Ok(())
    }
}

fn data_of(line: &[u8]) -> Option<&[u8]> {
    let data = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).strip_prefix(b"data:")?;
    Some(data.strip_prefix(b" ").unwrap_or(data))
}

fn emit<E>(data: &[u8], each: &mut impl FnMut(&str) -> Result<(), E>) -> Result<(), E> {
    match std::str::from_utf8(data) {
        Ok(data) => each(data),
        Err(_) => each(&String::from_utf8_lossy(data)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_the_same_however_the_bytes_are_split_and_the_lines_are_ended() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let end = random.choice(["\n", "\r\n", "\r"]).unwrap();
            let mut wire = String::from(random.choice(["", "\u{feff}"]).unwrap());
            let mut expected = Vec::new();
            for _ in 0..random.usize(1..5) {
                let count = random.usize(1..3);
                let lines: Vec<_> = (0..count).map(|_| random.choice(["{}", "é: 😀", "", "[DONE]"]).unwrap()).collect();
                for line in &lines {
                    wire += &random.choice(["", ": ping|", "event: x|"]).unwrap().replace('|', end);
                    wire += &format!("{}{line}{end}", random.choice(["data:", "data: "]).unwrap());
                }
                wire += end;
                expected.push(lines.join("\n"));
            }
            let mut rest = if random.bool() { wire.trim_end_matches(end) } else { &wire }.as_bytes();
            let (mut events, mut seen) = (Events::default(), Vec::new());
            let mut each = |event: &str| {
                seen.push(event.to_owned());
                Ok::<_, ()>(())
            };
            while !rest.is_empty() {
                let length = random.usize(1..=rest.len());
                events.feed(rest.split_off(..length).unwrap(), &mut each).unwrap();
            }
            events.finish(&mut each).unwrap();
            assert_eq!(seen, expected, "{wire:?}");
        }
    }
}
