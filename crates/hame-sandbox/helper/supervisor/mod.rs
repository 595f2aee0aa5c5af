//! Stands in for namespaces where the machine forbids them.
//!
//! Each command has a seccomp filter that stops it at the calls which Landlock cannot judge, and asks this process.
//! The command can change its memory and descriptors after they were read, so the kernel is told to go on with a call
//! only if Landlock still judges it, or if the verdict rested on plain numbers. Any other call is made here, on copies
//! of its arguments. `hidden` is the one exception, and stops only accidents.

mod attributes;
mod client;
mod hidden;
mod ipc;
mod listeners;
mod notification;
mod opening;
mod shared_memory;
mod signals;
mod socket;
mod sockets;
mod terminals;

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

pub use self::client::Client;
use self::notification::{Call, Listener, Reply};
use crate::init::{self, Orders};
use crate::plan::Supervision;
use crate::sys::{self, doing};
use crate::wire::{self, Message, Received, reply, request};
use crate::{call, processes, restrict};

/// How many refusals one command is told of.
const MOST_FACTS: usize = 8;

/// What all commands of a sandbox share.
struct Supervisor {
    rules: Supervision,
    /// Every process inside descends from this one.
    init: i32,
    events: File,
    sockets: Mutex<sockets::Sockets>,
    terminals: Mutex<terminals::Terminals>,
    shared_memory: Mutex<shared_memory::SharedMemory>,
    ipc: Mutex<ipc::Objects>,
}

/// Why a call fails.
enum Failure {
    /// It would have failed outside too, or it is too common to mention.
    Error(io::Error),
    /// The sandbox refuses it with this `errno`, and tells the model the cause and the remedy.
    Refused(i32, String),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Error(error)
    }
}

type Verdict = Result<Reply, Failure>;

fn fail<T>(errno: i32) -> Result<T, Failure> {
    Err(io::Error::from_raw_os_error(errno).into())
}

/// Starts init as its child, since Yama lets a process read only the memory of its descendants. Returns once `keeper`
/// hangs up.
pub fn run(orders: Orders, rules: Supervision, keeper: UnixStream) -> io::Result<()> {
    if let Err(error) = restrict::apply(&rules.own, &orders.plan.seccomp) {
        return wire::send(&orders.host, &mut Message::failed(&error), &[]);
    }
    if let Err(error) = probe() {
        return wire::send(&orders.host, Message::new(reply::FORBIDDEN).text(error.to_string()), &[]);
    }
    let (arrivals, to_supervisor) = UnixStream::pair()?;
    let Some(init) = sys::fork()? else {
        drop((arrivals, keeper));
        sys::prctl(sys::PR_SET_PDEATHSIG, sys::SIGKILL as usize)?;
        // No command can then join this process's group, and signal it along with its own.
        sys::setsid();
        Client::install(to_supervisor, rules.seccomp);
        return init::run(orders, false);
    };
    let events = orders.events.try_clone()?;
    drop((orders, to_supervisor));
    sys::allow_most_descriptors();
    let supervisor = Box::leak(Box::new(Supervisor {
        rules,
        init,
        events,
        sockets: Mutex::default(),
        terminals: Mutex::default(),
        shared_memory: Mutex::default(),
        ipc: Mutex::default(),
    }));
    supervisor.accept(&arrivals, &keeper);
    // The locks stay held, so that nothing new is made before the exit.
    let mut shared_memory = lock(&supervisor.shared_memory);
    let mut ipc = lock(&supervisor.ipc);
    shared_memory.remove_all();
    ipc.remove_all();
    std::process::exit(0)
}

/// Tries on a child what supervising takes. An outer sandbox may have a listener already, or Yama may forbid all tracing.
fn probe() -> io::Result<()> {
    const ALLOW_EVERYTHING: [u8; 8] = [6, 0, 0, 0, 0, 0, 0xff, 0x7f];
    let (mut ours, mut theirs) = UnixStream::pair()?;
    let Some(child) = sys::fork()? else {
        drop(ours);
        let listener = sys::prctl(sys::PR_SET_DUMPABLE, 1).and_then(|()| restrict::listen(&ALLOW_EVERYTHING));
        let errno = listener.err().and_then(|error| error.raw_os_error()).unwrap_or(0);
        let _ = theirs.write_all(&errno.to_ne_bytes());
        let _ = theirs.read(&mut [0]);
        std::process::exit(0);
    };
    drop(theirs);
    let mut errno = [0; 4];
    ours.read_exact(&mut errno)?;
    let outcome = match i32::from_ne_bytes(errno) {
        0 => doing("reading a child's memory", notification::read_memory(child, sys::address(&errno), &mut [0])),
        errno => doing("listening to seccomp", Err(io::Error::from_raw_os_error(errno))),
    };
    drop(ours);
    sys::reap(true)?;
    outcome
}

fn read_for_helper(conversation: &UnixStream) -> io::Result<()> {
    let mut request = wire::receive(conversation)?;
    request.number()?;
    let contents = processes::read(&request.list(Received::path)?);
    wire::send(conversation, Message::new(reply::DONE).list(&contents, |message, content| message.text(content)), &[])
}

impl Supervisor {
    /// Gives each request of the helper's a thread.
    fn accept(&'static self, arrivals: &UnixStream, keeper: &UnixStream) {
        loop {
            let [arrived, must_end] = sys::readable([Some(arrivals.as_fd()), Some(keeper.as_fd())], None);
            if must_end {
                return;
            }
            if !arrived {
                continue;
            }
            let Ok(mut received) = wire::receive(arrivals) else { return };
            let (Ok(kind), Ok(descriptor)) = (received.number(), received.descriptor()) else { continue };
            // Without a thread the descriptor closes, and whoever waits on its other end gets an error.
            let _ = thread::Builder::new().spawn(move || match kind {
                request::SUPERVISE => self.serve(descriptor),
                _ => drop(read_for_helper(&descriptor.into())),
            });
        }
    }

    /// Answers one command, and all that it starts, until the last of them has ended.
    fn serve(&'static self, listener: OwnedFd) {
        let listener = Listener::new(listener);
        let mut told = HashSet::new();
        loop {
            let next_sweep = lock(&self.sockets).sweep_if_due();
            let call = match listener.next(next_sweep) {
                Ok(Some(call)) => call,
                Ok(None) => continue,
                Err(_) => return lock(&self.sockets).sweep_all(),
            };
            let outcome = match self.judge(&call) {
                Ok(reply) => Ok(reply),
                Err(Failure::Error(error)) => Err(error),
                Err(Failure::Refused(errno, fact)) => {
                    // Before the answer, so that the host has it when it hears that the command ended.
                    if told.len() < MOST_FACTS && told.insert(fact.clone()) {
                        let _ = (&self.events).write(format!("{}\n", fact.replace(char::is_control, "?")).as_bytes());
                    }
                    Err(io::Error::from_raw_os_error(errno))
                }
            };
            call.answer(outcome);
        }
    }

    fn judge(&'static self, call: &Call) -> Verdict {
        match call.number {
            call::OPEN | call::CREAT | call::OPENAT => self.open(call),
            call::UNLINK | call::UNLINKAT => self.unlink(call),
            call::LINK | call::LINKAT => self.link(call),
            call::RENAME | call::RENAMEAT | call::RENAMEAT2 | call::TRUNCATE => self.keep_hidden(call),
            call::IOCTL => self.open_terminal_of_master(call),
            call::SOCKET => self.socket(call),
            call::BIND => self.bind(call),
            call::LISTEN => self.listen(call),
            call::CONNECT => self.connect(call),
            call::SENDTO => self.send_to(call),
            _ => {
                if let Some(target) = signals::target(call) {
                    self.act_on_process(call, target)
                } else if let Some(family) = ipc::Family::of(call.number) {
                    lock(&self.ipc).judge(call, family)
                } else {
                    self.change_attribute(call)
                }
            }
        }
    }

    /// Whether commands may write at a real path.
    fn is_writable(&self, path: &Path) -> bool {
        self.rules.writable.iter().any(|folder| path.starts_with(folder)) && !self.is_hidden(path)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
