//! How a command ends: its exit code, and the message if it could not do its job.

use hame::{Error, ErrorKind, Status};

pub const OK: i32 = 0;
pub const FAILED: i32 = 1;
pub const USAGE: i32 = 2;
pub const WAITING: i32 = 3;
pub const LIMIT: i32 = 4;
pub const CANCELLED: i32 = 130;

/// What every command returns: its exit code, or why it stopped early.
pub type Exit = Result<i32, Failure>;

/// A message for standard error, with the exit code that goes with it.
#[derive(Debug)]
pub struct Failure {
    pub code: i32,
    pub message: String,
}

impl Failure {
    pub fn failed(message: impl Into<String>) -> Self {
        Self { code: FAILED, message: message.into() }
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self { code: USAGE, message: message.into() }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Config => Self::usage(error.to_string()),
            ErrorKind::NotFound => Self::usage(format!("{error}; `hame sessions` lists them")),
            _ => Self::failed(error.to_string()),
        }
    }
}

/// The exit code of a turn that stopped so.
pub fn of(status: Status) -> i32 {
    match status {
        Status::Completed => OK,
        Status::Waiting => WAITING,
        Status::Limit => LIMIT,
        Status::Cancelled => CANCELLED,
        _ => FAILED,
    }
}
