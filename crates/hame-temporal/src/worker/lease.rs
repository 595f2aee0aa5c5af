//! One session's stay on a worker: its executor, its records and its private copy of the workspace.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hame_core::machine::{Outcome, Ticket, Work};
use hame_core::state::{Journal, State};
use hame_core::{Ref, Risk};
use hame_runtime::host::{self, Deps, Events, Executor, ExecutorSetup, Profile};
use hame_runtime::{Error, ErrorKind, Event, Restrictions, Result};
use hame_snapshot::{Options, Reason};
use hame_store::Head;
use hame_store::objects::Objects;
use tokio::sync::{OwnedSemaphorePermit, RwLock};
use tokio_util::sync::CancellationToken;

use super::emitted::Emitted;
use super::{Worker, folder};
use crate::files::Files;
use crate::live::Feed;
use crate::lock;
use crate::workflow::wire::{Report, Saved};
use crate::writer::Writer;

/// How much of what is ignored the snapshot keeps when a session lets go of its worker.
const IGNORED_BYTES: u64 = 1 << 30;
/// How long a result waits for a store that is failing.
const STORE_PATIENCE: Duration = Duration::from_secs(60);

const FILES_NOT_KEPT: &str = "this sandbox has no folder on the worker, so hame saves none of its files and starts it \
    anew whenever the turn stops or moves; they last only if the sandbox itself keeps them for the session";

pub(super) struct Lease {
    pub session: String,
    pub writer: Writer,
    /// Work reads it, so whoever can write it knows that none is running.
    executor: RwLock<Option<Executor>>,
    ended: CancellationToken,
    used: Mutex<Instant>,
    objects: Arc<Objects>,
    copy: Option<PrivateCopy>,
    lacks_title: AtomicBool,
    /// Whether the session is still to be told that nothing keeps its files.
    owes_notice: AtomicBool,
    _place: OwnedSemaphorePermit,
}

struct PrivateCopy {
    /// It holds the workspace, and the stat cache beside it.
    folder: PathBuf,
    files: Files,
    /// How many snapshots have been taken. They are taken one at a time, so a later one holds all of an earlier one.
    taken: tokio::sync::Mutex<u64>,
}

impl Lease {
    /// `client` is what the session's client forbids, if it has emitted.
    pub fn new(
        worker: &Worker,
        parent: &std::path::Path,
        head: &Head,
        client: Option<&Restrictions>,
        place: OwnedSemaphorePermit,
    ) -> Result<Self> {
        let objects = Arc::clone(&worker.cluster.objects);
        let writer = Writer::new(&objects, head);
        let mut deps = Deps::default();
        for add in &worker.deps {
            add(&mut deps, &head.id, &head.header.context);
        }
        let own = Profile::of(&worker.agent)?.has_folder.then(|| parent.join(format!("{:x}", writer.id())));
        let setup = ExecutorSetup {
            session: head.id.clone(),
            context: head.header.context.clone(),
            owner: head.header.owner.clone(),
            deps,
            records: Arc::clone(&writer.records),
            folder: own.as_ref().map(|own| own.join("workspace")),
            snapshots: None,
            client_permissions: client.map(|client| client.permissions().clone()),
        };
        let executor = Executor::new(&worker.agent, setup)?;
        let files = Files::new(&objects, &head.header);
        Ok(Self {
            session: head.id.clone(),
            writer,
            executor: RwLock::new(Some(executor)),
            ended: CancellationToken::new(),
            used: Mutex::new(Instant::now()),
            objects,
            owes_notice: AtomicBool::new(own.is_none()),
            copy: own.map(|folder| PrivateCopy { folder, files, taken: Default::default() }),
            lacks_title: AtomicBool::new(head.header.title.is_empty()),
            _place: place,
        })
    }

    pub async fn restore(&self, snapshot: Option<&str>) -> Result<()> {
        let Some(copy) = &self.copy else { return Ok(()) };
        let unusable = |error| Error::new(ErrorKind::Failed, format!("cannot make {:?}: {error}", copy.folder));
        tokio::fs::create_dir_all(copy.workspace()).await.map_err(unusable)?;
        if let Some(snapshot) = snapshot {
            copy.files.reader().write_out(snapshot, &copy.workspace()).await?;
        }
        *lock(&self.used) = Instant::now();
        Ok(())
    }

    /// How long it has had no work.
    pub fn idle_time(&self) -> Option<Duration> {
        self.executor.try_write().is_ok().then(|| lock(&self.used).elapsed())
    }

    /// Does the work, and stores all that its report names. An error means that it may or may not have happened.
    pub async fn perform(&self, ticket: Ticket, work: Work, journal: Option<&Journal>) -> Result<Report> {
        let executor = self.executor.read().await;
        let Some(executor) = executor.as_ref() else { return Ok(Report::Expired) };
        let report = tokio::select! {
            biased;
            () = self.ended.cancelled() => Err(Error::new(ErrorKind::Failed, "the lease has ended")),
            report = self.work_and_record(executor, ticket, work, journal) => report,
        };
        *lock(&self.used) = Instant::now();
        report
    }

    async fn work_and_record(
        &self,
        executor: &Executor,
        ticket: Ticket,
        work: Work,
        journal: Option<&Journal>,
    ) -> Result<Report> {
        let is_repeatable = work.is_repeatable();
        let may_write = matches!(&work, Work::Call(call) if call.risk > Risk::Read);
        let mut emitted = Emitted::new(&self.objects, Feed { writer: self.writer.id(), ticket });
        let events = emitted.events.clone();
        if matches!(work, Work::Prepare { .. }) && self.owes_notice.swap(false, Ordering::Relaxed) {
            events.emit(|| Event::notice(FILES_NOT_KEPT));
        }
        let performed = tokio::select! {
            performed = Box::pin(executor.perform(work, &events)) => performed,
            never = emitted.send_ahead() => match never {},
        };
        // A record that cannot be read here cannot be read by another worker either, so the turn is not moved.
        let outcome = performed.unwrap_or_else(|error| match is_repeatable {
            true => executor.lasting_failure(&error.to_string()),
            false => Outcome::Lost,
        });
        if let Outcome::Opened { prompt, .. } = &outcome
            && self.lacks_title.swap(false, Ordering::Relaxed)
        {
            let title = host::title_of(&self.writer.records.message_text(prompt.record).await?);
            patiently(|| self.writer.change_head(|head| head.header.title.clone_from(&title))).await?;
        }
        let ran = may_write && matches!(outcome, Outcome::Called { .. } | Outcome::Lost);
        let files = if ran { self.snapshot(executor.snapshot_options(), &events).await? } else { None };
        Ok(Report::Done { outcome, files, saved: self.save(emitted, journal).await? })
    }

    async fn save(&self, emitted: Emitted, journal: Option<&Journal>) -> Result<Saved> {
        let written = journal.map(|journal| self.writer.records.put_journal(journal));
        let saved = Saved { written, ..emitted.record(&self.writer) };
        patiently(|| self.writer.save()).await?;
        Ok(saved)
    }

    /// Ends its work, and with it the sandbox and every process inside.
    pub async fn end(&self) {
        self.ended.cancel();
        self.executor.write().await.take();
    }

    /// Ends the lease with a last snapshot, and copies the state to the session's head.
    pub async fn release(&self, mut state: State) -> Result<Report> {
        let options = {
            let executor = self.executor.read().await;
            let Some(executor) = executor.as_ref() else { return Ok(Report::Expired) };
            if !state.machine.is_running() {
                executor.stopped(&state.machine);
            }
            executor.snapshot_options().with_ignored(IGNORED_BYTES)
        };
        self.end().await;
        let emitted = Emitted::new(&self.objects, Feed { writer: self.writer.id(), ticket: Ticket(0) });
        let files = self.snapshot(options, &emitted.events).await?.map(|(_, files)| files);
        if let Some((copy, files)) = self.copy.as_ref().zip(files.as_deref()) {
            let matters = |reason| !matches!(reason, Reason::Hidden | Reason::Special);
            if let Some(left_out) = patiently(|| copy.files.left_out(files, matters)).await? {
                emitted.events.emit(|| Event::notice(left_out));
            }
        }
        state.files = files.clone().or(state.files);
        let changed = match self.list_changes(&state).await {
            Ok(changed) => changed,
            Err(error) => {
                emitted.events.emit(|| Event::notice(format!("the changed files cannot be listed: {error}")));
                None
            }
        };
        let saved = self.save(emitted, Some(&state.journal)).await?;
        if let Some(written) = saved.written {
            state.journal.mark_written(written);
        }
        patiently(|| self.writer.publish(&state)).await?;
        if state.machine.is_running() {
            tracing::info!(session = self.session, "turn handed on");
        } else if let Ok(result) = host::result_of(&self.writer.records, &state.machine, &self.session, false).await {
            host::log_stop(&result);
        }
        Ok(Report::Released { files, changed, saved })
    }

    /// The number of the turn that has stopped in `state`, and a record that lists the files which it has changed.
    async fn list_changes(&self, state: &State) -> Result<Option<(u64, Ref)>> {
        let Some(copy) = self.copy.as_ref().filter(|_| !state.machine.is_running()) else { return Ok(None) };
        let earlier = host::state_before_turn(&self.writer.records, state).await?;
        let Some(span) = earlier.and_then(|earlier| earlier.files).zip(state.files.clone()) else { return Ok(None) };
        Ok(Some((state.machine.turns(), copy.files.reader().list_changed(&[span], &self.writer.records).await?)))
    }

    async fn snapshot(&self, options: Options, events: &Events) -> Result<Option<(u64, String)>> {
        let Some(copy) = &self.copy else { return Ok(None) };
        let mut taken = copy.taken.lock().await;
        let options = options.cache(copy.folder.join("cache"));
        match patiently(|| copy.files.take(copy.workspace(), options.clone())).await {
            Ok(files) => {
                *taken += 1;
                Ok(Some((*taken, files)))
            }
            Err(error) if error.kind() == ErrorKind::Store => Err(error),
            // Such as a workspace that has grown too large, which only a later call can mend.
            Err(error) => {
                events.emit(|| Event::notice(format!("the latest changes to files are not saved: {error}")));
                Ok(None)
            }
        }
    }
}

impl PrivateCopy {
    fn workspace(&self) -> PathBuf {
        self.folder.join("workspace")
    }
}

impl Drop for PrivateCopy {
    fn drop(&mut self) {
        let copy = std::mem::take(&mut self.folder);
        // If no thread can start, the copy goes with the worker's folder.
        let _ = std::thread::Builder::new().spawn(move || folder::remove(&copy));
    }
}

/// Tries again while the store fails: giving up would turn a call that has had its effect into an interrupted one.
async fn patiently<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    let began = Instant::now();
    loop {
        match attempt().await {
            Err(error) if error.kind() == ErrorKind::Store && began.elapsed() < STORE_PATIENCE => {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            result => return result,
        }
    }
}
