//! The signals that ask hame to stop.

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::exit::Failure;

/// What was asked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    /// Ctrl-C: stop the turn.
    Turn,
    /// SIGTERM, or the terminal closed: stop the turn and leave.
    Everything,
}

/// Catches them from the moment that it is made, so that a turn is cancelled and recorded rather than killed.
pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
    hang_up: Option<Signal>,
    leaving: bool,
}

impl Signals {
    pub fn catch() -> Result<Self, Failure> {
        let catch = |kind| signal(kind).map_err(|error| Failure::failed(format!("cannot catch signals: {error}")));
        Ok(Self {
            interrupt: catch(SignalKind::interrupt())?,
            terminate: catch(SignalKind::terminate())?,
            hang_up: (!is_ignored(libc::SIGHUP)).then(|| catch(SignalKind::hangup())).transpose()?,
            leaving: false,
        })
    }

    pub async fn next(&mut self) -> Stop {
        tokio::select! {
            _ = self.interrupt.recv() => return Stop::Turn,
            _ = self.terminate.recv() => {}
            Some(()) = async { self.hang_up.as_mut()?.recv().await } => {}
        }
        self.leaving = true;
        Stop::Everything
    }

    /// Whether [`Stop::Everything`] has come.
    pub fn leaving(&self) -> bool {
        self.leaving
    }
}

/// `nohup` starts a program with SIGHUP ignored, and catching the signal would undo that.
fn is_ignored(signal: libc::c_int) -> bool {
    let mut action = std::mem::MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with a null new action this only fills `action`, and all zeroes is a valid `sigaction` if it does not.
    let action = unsafe {
        libc::sigaction(signal, std::ptr::null(), action.as_mut_ptr());
        action.assume_init()
    };
    action.sa_sigaction == libc::SIG_IGN
}
