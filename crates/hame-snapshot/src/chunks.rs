//! Cuts a file where its content says, so that a change in one place leaves the other chunks as they were.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use fastcdc::v2020::FastCDC;
use rustix::fs::SeekFrom;
use rustix::io::Errno;

use crate::Id;
use crate::tree::Content;

const SHORTEST: usize = 256 << 10;
const USUAL: usize = 512 << 10;
const LONGEST: usize = 2 << 20;

static ZEROS: LazyLock<Vec<u8>> = LazyLock::new(|| vec![0; LONGEST]);
/// The longest chunk of zeros. A sparse file has many, which are neither read nor written.
pub(crate) static HOLE: LazyLock<Id> = LazyLock::new(|| Id::of(&ZEROS));

/// Gives the chunks of a file's first `size` bytes, one after another.
pub(crate) struct Chunker<'a> {
    file: &'a File,
    size: u64,
    /// Where the next chunk starts in the file.
    offset: u64,
    /// Bytes that have been read. Those from `used` on start at `offset`.
    buffer: Vec<u8>,
    used: usize,
}

impl<'a> Chunker<'a> {
    pub fn new(file: &'a File, size: u64) -> Self {
        Self { file, size, offset: 0, buffer: Vec::new(), used: 0 }
    }

    pub fn next(&mut self) -> io::Result<Option<(Id, &[u8])>> {
        if self.is_in_hole() {
            self.offset += LONGEST as u64;
            self.used = self.buffer.len();
            return Ok(Some((*HOLE, &ZEROS)));
        }
        if self.buffer.len() - self.used < LONGEST {
            self.read_on()?;
        }
        let ahead = &self.buffer[self.used..];
        let length = match ahead.len() {
            0 => return Ok(None),
            short @ ..=SHORTEST => short,
            _ if ahead.starts_with(&ZEROS) => LONGEST,
            long => FastCDC::new(ahead, SHORTEST, USUAL, LONGEST).cut(0, long).1,
        };
        self.used += length;
        self.offset += length as u64;
        Ok(Some((Id::of(&ahead[..length]), &ahead[..length])))
    }

    fn is_in_hole(&self) -> bool {
        let end = self.offset + LONGEST as u64;
        end <= self.size
            && match rustix::fs::seek(self.file, SeekFrom::Data(self.offset)) {
                Ok(data) => data >= end,
                Err(error) => error == Errno::NXIO,
            }
    }

    fn read_on(&mut self) -> io::Result<()> {
        let held = self.buffer.len() - self.used;
        let mut from = self.offset + held as u64;
        if from == self.size {
            return Ok(());
        }
        let mut buffer = vec![0; (self.size - self.offset).min(4 * LONGEST as u64) as usize];
        buffer[..held].copy_from_slice(&self.buffer[self.used..]);
        let mut filled = held;
        while filled < buffer.len() {
            match self.file.read_at(&mut buffer[filled..], from) {
                // The file has shrunk since it was listed.
                Ok(0) => {
                    self.size = from;
                    buffer.truncate(filled);
                }
                Ok(count) => {
                    filled += count;
                    from += count as u64;
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        self.buffer = buffer;
        self.used = 0;
        Ok(())
    }
}

/// Whether `file` starts with `content`, however that was cut.
pub(crate) fn matches(file: &File, content: &Content) -> bool {
    let mut offset = 0;
    for chunk in &content.chunks {
        let mut bytes = vec![0; chunk.size as usize];
        if file.read_exact_at(&mut bytes, offset).is_err() {
            return false;
        }
        let id = if bytes.len() == LONGEST && bytes == *ZEROS { *HOLE } else { Id::of(&bytes) };
        if id != chunk.id {
            return false;
        }
        offset += u64::from(chunk.size);
    }
    true
}
