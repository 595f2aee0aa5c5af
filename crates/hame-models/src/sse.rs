//! Splits a stream of bytes into the data of server-sent events. Every provider repeats an event's name in its data.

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
