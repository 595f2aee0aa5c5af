//! The signals that ask hame to stop.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::BoxFuture;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::exit::{self, Failure};
use crate::terminal::streams::tell;

/// How long hame has to leave tidily after a second signal.
const GRACE_SECONDS: u32 = 2;

static WAS_SIGNALLED: AtomicBool = AtomicBool::new(false);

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
        let uncaught = |error| Failure::failed(format!("cannot catch signals: {error}"));
        let catch = |kind| leave_at_second(kind).and_then(|()| signal(kind)).map_err(uncaught);
        leave_at_alarm().map_err(uncaught)?;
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

    /// Runs a service, which is told to drain at the first signal, and is dropped at the second.
    pub async fn drain<F: Future<Output = hame::Result<()>>>(
        &mut self,
        message: &str,
        service: impl FnOnce(BoxFuture<'static, ()>) -> F,
    ) -> Result<(), Failure> {
        let (drain, draining) = tokio::sync::oneshot::channel();
        let told_twice = async {
            self.next().await;
            tell(format_args!("Draining: {message}. A second signal stops at once."));
            let _ = drain.send(());
            self.next().await;
        };
        tokio::select! {
            ended = service(Box::pin(async { _ = draining.await })) => Ok(ended?),
            () = told_twice => Err(Failure { code: exit::CANCELLED, message: "stopped without draining".into() }),
        }
    }

    /// Says that the signals so far have been obeyed, so that the next is a first one again.
    pub fn settle(&self) {
        WAS_SIGNALLED.store(false, Ordering::Relaxed);
        // SAFETY: this only cancels the process's alarm.
        unsafe { libc::alarm(0) };
    }

    /// Whether [`Stop::Everything`] has come.
    pub fn leaving(&self) -> bool {
        self.leaving
    }
}

/// Has a second signal set the alarm. The runtime may never get to it, being blocked on output that nobody reads.
fn leave_at_second(kind: SignalKind) -> io::Result<()> {
    let count = || {
        if WAS_SIGNALLED.swap(true, Ordering::Relaxed) {
            // SAFETY: `alarm` may be called in a signal handler.
            match unsafe { libc::alarm(GRACE_SECONDS) } {
                0 => {}
                // SAFETY: so may `_exit`. The alarm was set already, so this signal is the third.
                _ => unsafe { libc::_exit(exit::CANCELLED) },
            }
        }
    };
    // SAFETY: the handler uses only an atomic and functions that are safe in one.
    unsafe { signal_hook_registry::register(kind.as_raw_value(), count) }.map(drop)
}

fn leave_at_alarm() -> io::Result<()> {
    // SAFETY: `_exit` may be called in a signal handler.
    unsafe { signal_hook_registry::register(libc::SIGALRM, || libc::_exit(exit::CANCELLED)) }.map(drop)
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
