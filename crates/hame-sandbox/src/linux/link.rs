//! The connection to one running helper: its init, its keeper and its idle workers.

use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{PidfdFlags, getpid, pidfd_open};

use super::cannot_start;
use super::channel::{Channel, failure, outcome};
use super::plan::{Plan, Step};
use super::wire::{Message, Received, reply, request};
use crate::SandboxError;
use crate::policy::Facts;
use crate::proxy::{Proxy, Serving};

/// Each counts against the sandbox's processes.
const MOST_IDLE_WORKERS: usize = 3;
/// A process can outlast `SIGKILL` while it waits for a disk.
const KILLING_TIME: Duration = Duration::from_secs(5);

pub(super) enum Failure {
    /// This machine does not allow what the plan asks for: namespaces, or a supervisor.
    Forbidden(String),
    Other(SandboxError),
}

impl From<SandboxError> for Failure {
    fn from(error: SandboxError) -> Self {
        Self::Other(error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Other(cannot_start(error))
    }
}

impl From<Failure> for SandboxError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Forbidden(why) => Self::new(why),
            Failure::Other(error) => error,
        }
    }
}

pub(super) struct Link {
    init: Channel,
    keeper: Channel,
    idle: Mutex<Vec<Channel>>,
    /// Workers that are killing a command that was given up.
    killing: Mutex<Vec<Channel>>,
    events: PipeReader,
    /// The workspace's folder, with the mounts that commands see.
    pub root: OwnedFd,
    pub proxy: Arc<Proxy>,
    serving: Mutex<Option<Serving>>,
}

impl Link {
    /// Has a helper that has just started carry out `plan`. Without a `listener`, the plan may ask for one inside.
    pub async fn establish(
        init: Channel,
        plan: &Plan,
        proxy: &Arc<Proxy>,
        listener: Option<std::net::TcpListener>,
    ) -> Result<Self, Failure> {
        let (keeper, keepers_end) = Channel::pair()?;
        let (events, events_end) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).map_err(io::Error::from)?;
        let this_process = pidfd_open(getpid(), PidfdFlags::empty()).ok();
        let mut descriptors = vec![keepers_end.as_fd(), events_end.as_fd()];
        descriptors.extend(this_process.as_ref().map(AsFd::as_fd));
        init.send(&mut plan.write(), &descriptors).await?;
        drop((keepers_end, events_end));
        // Asked for now, the first worker is there by the time it is needed. If the helper has failed, its answer says why.
        let idle = Mutex::new(converse(&init, request::CONVERSE).await.into_iter().collect());

        let mut answer = init.receive().await?;
        match answer.number()? {
            reply::DONE => {}
            reply::FORBIDDEN => return Err(Failure::Forbidden(String::from_utf8_lossy(answer.bytes()?).into_owned())),
            _ => return Err(failure(&mut answer)?.into()),
        }
        let root = answer.descriptor()?;
        let listener = listener.or(answer.descriptor().ok().map(Into::into));
        let serving = Mutex::new(listener.map(|listener| proxy.serve(listener)).transpose()?);
        Ok(Self {
            init,
            keeper,
            idle,
            killing: Mutex::default(),
            events: events.into(),
            root,
            proxy: proxy.clone(),
            serving,
        })
    }

    /// Gives a request to a worker, and returns the channel on which that will reply.
    pub async fn begin(&self, request: &mut Message, descriptors: &[BorrowedFd<'_>]) -> io::Result<Channel> {
        let take_idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        while let Some(worker) = take_idle() {
            // A command may have killed it meanwhile.
            if worker.send(request, descriptors).await.is_ok() {
                return Ok(worker);
            }
        }
        let worker = converse(&self.init, request::CONVERSE).await?;
        // If init could not fork, its reply says why.
        let _ = worker.send(request, descriptors).await;
        Ok(worker)
    }

    pub fn rest(&self, worker: Channel) {
        let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        if idle.len() < MOST_IDLE_WORKERS {
            idle.push(worker);
        }
    }

    /// Waits until each command that was given up is dead, which its worker shows by exiting.
    pub async fn settle(&self) {
        let workers = std::mem::take(&mut *self.killing.lock().unwrap_or_else(PoisonError::into_inner));
        let all_exit = async {
            for worker in workers {
                while worker.receive().await.is_ok() {}
            }
        };
        let _ = tokio::time::timeout(KILLING_TIME, all_exit).await;
    }

    /// Has a worker carry out a file request.
    pub async fn ask(&self, request: &mut Message) -> io::Result<Received> {
        let worker = self.begin(request, &[]).await?;
        let received = worker.receive().await?;
        self.rest(worker);
        outcome(received)
    }

    /// Whether every process that a command started has ended.
    pub async fn is_quiet(&self) -> io::Result<bool> {
        Ok(outcome(converse(&self.init, request::COUNT).await?.receive().await?)?.number()? == 0)
    }

    /// A number that stays the same for as long as nothing that a command started runs.
    pub async fn activity(&self) -> io::Result<u64> {
        outcome(converse(&self.init, request::ACTIVITY).await?.receive().await?)?.number()
    }

    /// Has the keeper make mounts.
    pub async fn cover(&self, steps: &[Step]) -> io::Result<()> {
        let conversation = converse(&self.keeper, request::CONVERSE).await?;
        conversation.send(Message::new(0).list(steps, Step::write), &[]).await?;
        outcome(conversation.receive().await?).map(drop)
    }

    /// Adds what the watchdog has reported so far.
    pub fn collect_events(&self, facts: &Facts) {
        let mut text = Vec::new();
        // It ends in `WouldBlock`, with what there was.
        let _ = (&self.events).take(1 << 16).read_to_end(&mut text);
        String::from_utf8_lossy(&text).lines().for_each(|fact| facts.add(fact));
    }

    /// Tells the sandbox to end.
    pub fn close(&self) {
        self.keeper.hang_up();
        self.init.hang_up();
        self.serving.lock().unwrap_or_else(PoisonError::into_inner).take();
    }

    /// Blocks, briefly, until the last of the helper's processes has closed its end of the events' pipe.
    pub fn wait_until_ended(&self) {
        let _ = poll(&mut [PollFd::new(&self.events, PollFlags::empty())], Some(&Timespec { tv_sec: 1, tv_nsec: 0 }));
    }
}

/// A worker that runs a command. Dropping it before the reply has the worker kill the command.
pub(super) struct Busy {
    link: Arc<Link>,
    worker: Option<Channel>,
}

impl Busy {
    pub fn new(link: Arc<Link>, worker: Channel) -> Self {
        Self { link, worker: Some(worker) }
    }

    pub async fn receive(&self) -> io::Result<Received> {
        self.worker.as_ref().ok_or(io::ErrorKind::NotConnected)?.receive().await
    }

    pub fn rest(mut self) {
        if let Some(worker) = self.worker.take() {
            self.link.rest(worker);
        }
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let Some(worker) = self.worker.take() else { return };
        worker.stop_sending();
        let mut killing = self.link.killing.lock().unwrap_or_else(PoisonError::into_inner);
        killing.retain(|worker| !worker.is_closed());
        killing.push(worker);
    }
}

/// Opens a conversation on a socket of its own, so that one which is given up halfway spoils no other.
async fn converse(with: &Channel, kind: u64) -> io::Result<Channel> {
    let (conversation, theirs) = Channel::pair()?;
    with.send(&mut Message::new(kind), &[theirs.as_fd()]).await?;
    Ok(conversation)
}
