//! What is piped to `hame run`, as its prompt or beside it.

use std::io::{self, Read};
use std::time::Duration;

use hame::{Part, size};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::FileType;

use crate::exit::Failure;

/// CI runners and parent processes leave pipes open that they never write to.
const PATIENCE: Duration = Duration::from_secs(3);
const NAME: &str = "standard input";

/// All of standard input, however long it takes to come. There is none if it is blank.
pub fn read() -> Result<Option<Part>, Failure> {
    let mut bytes = Vec::new();
    let read = io::stdin().take(size::PDF as u64 + 1).read_to_end(&mut bytes);
    read.map_err(|error| Failure::usage(format!("cannot read {NAME}: {error}")))?;
    if bytes.trim_ascii().is_empty() {
        return Ok(None);
    }
    Part::from_file(NAME, &bytes).map(Some).map_err(|error| Failure::usage(error.to_string()))
}

/// What a pipe or a file on standard input adds to the prompt, and what the person is to be told of that.
pub fn beside_prompt() -> Result<(Option<Part>, Option<String>), Failure> {
    let stdin = io::stdin();
    let kind = rustix::fs::fstat(&stdin).map(|stat| FileType::from_raw_mode(stat.st_mode));
    if !matches!(kind, Ok(FileType::Fifo | FileType::RegularFile | FileType::Socket)) {
        return Ok((None, None));
    }
    let patience = Timespec { tv_sec: PATIENCE.as_secs() as _, tv_nsec: 0 };
    let ready = rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&patience)));
    if ready == Ok(0) {
        let remedy = "`hame run PROMPT -` waits for it, and `</dev/null` does not look";
        let seconds = PATIENCE.as_secs();
        return Ok((None, Some(format!("{NAME} was silent for {seconds} s, so the prompt goes without it; {remedy}"))));
    }
    let part = read()?;
    let notice = part.as_ref().map(|_| format!("{NAME} was added to the prompt; `</dev/null` leaves it out"));
    Ok((part, notice))
}
