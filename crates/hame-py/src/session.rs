//! A session, as Python holds it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use hame::{Error, ErrorKind, EventStream, Run, SessionInfo, SkippedFile, json};
use pyo3::prelude::*;
use tokio::sync::Mutex;

use crate::agent::forked;
use crate::callback::Routes;
use crate::convert::{Json, Parcel, Text, exception};
use crate::definition::Ruling;
use crate::mailbox::{Job, Letter};
use crate::prompt::AnyPrompt;
use crate::runtime::Held;

#[pyclass(frozen, module = "hame._native")]
pub struct Session {
    #[pyo3(get)]
    id: String,
    #[pyo3(get)]
    is_durable: bool,
    session: Held<hame::Session>,
    routes: Routes,
}

/// What sets a turn going.
enum Start {
    Prompt { prompt: hame::Prompt, key: Option<String>, output_schema: Option<Json> },
    Decide(Option<String>, Ruling),
    Resume,
    Compact,
}

impl Start {
    /// From a tuple of a kind and its arguments.
    fn read(given: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(match given.get_item(0)?.extract::<String>()?.as_str() {
            "prompt" => {
                let (Text(_), AnyPrompt(prompt), key, output_schema) = given.extract()?;
                Self::Prompt { prompt, key, output_schema }
            }
            "decide" => {
                let (Text(_), call, ruling) = given.extract()?;
                Self::Decide(call, ruling)
            }
            "compact" => Self::Compact,
            _ => Self::Resume,
        })
    }

    fn run_on(self, py: Python<'_>, session: &hame::Session) -> Run {
        match self {
            Self::Prompt { prompt, key, output_schema } => {
                let run = crate::trace::within_callers_trace(py, || match key {
                    Some(key) => session.run_once(&key, prompt),
                    None => session.run(prompt),
                });
                match output_schema {
                    Some(Json(schema)) => run.output_schema(schema),
                    None => run,
                }
            }
            Self::Decide(call, Ruling(decision)) => session.decide(call.as_deref(), decision),
            Self::Resume => session.resume(),
            Self::Compact => session.compact(),
        }
    }
}

#[pymethods]
impl Session {
    /// With `last`, the session is closed when the turn stops.
    fn turn(&self, py: Python<'_>, job: &Job, start: &Bound<'_, PyAny>, report: &str, last: bool) -> PyResult<()> {
        let start = Start::read(start)?;
        let session = if last { self.session.take().ok_or_else(|| self.closed(py))? } else { self.get(py)? };
        let run = start.run_on(py, &session);
        let report = match report {
            "events" => Report::Events,
            "beginning" => Report::Beginning,
            _ => Report::Result,
        };
        let route = self.routes.add(&self.id, None, job);
        let following = follow(session, run, job, report);
        job.spawn(py, async move {
            // It outlives the session, whose sandbox may call Python as it ends.
            let _route = route;
            following.await
        })
    }

    fn events(&self, py: Python<'_>, after: Option<u64>) -> PyResult<Events> {
        Ok(Events(Held::new(Arc::new(Mutex::new(self.get(py)?.events(after))))))
    }

    fn steer(&self, py: Python<'_>, job: &Job, message: AnyPrompt) -> PyResult<()> {
        self.spawn(py, job, |session| session.steer(message.0))
    }

    fn withdraw_steering(&self, py: Python<'_>, job: &Job) -> PyResult<()> {
        self.spawn(py, job, |session| async move {
            let messages = session.withdraw_steering().await?;
            Ok(Json::of(&messages.into_iter().map(hame::Message::from).collect::<Vec<_>>()))
        })
    }

    fn has_run(&self, py: Python<'_>, job: &Job, key: String) -> PyResult<()> {
        self.spawn(py, job, |session| async move { session.has_run(&key).await })
    }

    fn cancel(&self, py: Python<'_>, job: &Job) -> PyResult<()> {
        self.spawn(py, job, |session| session.cancel())
    }

    fn info(&self, py: Python<'_>, job: &Job) -> PyResult<()> {
        self.spawn(py, job, |session| async move { Ok(info_for_python(&session.info().await?)) })
    }

    fn messages(&self, py: Python<'_>, job: &Job) -> PyResult<()> {
        self.spawn(py, job, |session| async move { Ok(Json::of(&session.messages().await?)) })
    }

    fn history(&self, py: Python<'_>, job: &Job) -> PyResult<()> {
        self.spawn(py, job, |session| async move { Ok(Json::of(&session.history().await?.items)) })
    }

    fn pending(&self, py: Python<'_>, job: &Job) -> PyResult<()> {
        self.spawn(py, job, |session| async move { Ok(Json::of(&session.pending().await?)) })
    }

    fn fork(&self, py: Python<'_>, job: &Job, id: String) -> PyResult<()> {
        let routes = self.routes.clone();
        self.spawn(py, job, |session| async move { Ok(Self::new(session.fork(id).await?, routes)) })
    }

    fn delete(&self, py: Python<'_>, job: &Job) -> PyResult<()> {
        self.spawn(py, job, hame::Session::delete)
    }

    fn rewind(&self, py: Python<'_>, job: &Job, undo: bool) -> PyResult<()> {
        self.spawn(py, job, move |session| async move {
            let it = if undo { session.undo_rewind().await? } else { session.rewind().await? };
            let unrestored = skipped_for_python(it.unrestored);
            Ok((
                it.turns,
                it.restored,
                it.removed,
                it.kept,
                it.set_aside,
                unrestored,
                it.unwatched,
                it.unrecorded,
                it.repeated,
            ))
        })
    }

    fn diff(&self, py: Python<'_>, job: &Job, turn: Option<u64>) -> PyResult<()> {
        self.spawn(py, job, move |session| async move {
            let diff = session.diff(turn).await?;
            Ok((diff.patch, skipped_for_python(diff.left_out)))
        })
    }

    fn write_files(&self, py: Python<'_>, job: &Job, folder: PathBuf, before_rewind: Option<usize>) -> PyResult<()> {
        self.spawn(py, job, move |session| async move {
            let left_out = match before_rewind {
                Some(nth) => session.write_files_before_rewind(nth, folder).await?,
                None => session.write_files(folder).await?,
            };
            Ok(skipped_for_python(left_out))
        })
    }

    /// The file's bytes, or `None` if there is none.
    fn read_file(&self, py: Python<'_>, job: &Job, path: PathBuf) -> PyResult<()> {
        let route = self.routes.add(&self.id, None, job);
        self.spawn(py, job, |session| async move {
            let _route = route;
            match session.read_file(path).await {
                Err(error) if error.kind() == ErrorKind::NotFound => session.info().await.map(|_| None),
                content => content.map(Some),
            }
        })
    }

    fn write_file(&self, py: Python<'_>, job: &Job, path: PathBuf, content: &[u8]) -> PyResult<()> {
        let route = self.routes.add(&self.id, None, job);
        let content = content.to_vec();
        self.spawn(py, job, |session| async move {
            let _route = route;
            session.write_file(path, content).await
        })
    }

    fn replay(&self, py: Python<'_>, job: &Job) -> PyResult<()> {
        let route = self.routes.add(&self.id, None, job);
        self.spawn(py, job, |session| async move {
            let _route = route;
            Ok(Json::of(&session.replay().await?.differences))
        })
    }

    fn close(&self, py: Python<'_>, job: &Job) -> PyResult<()> {
        let held = (self.session.take(), self.routes.add(&self.id, None, job));
        job.spawn(py, async move {
            drop(held);
            Ok(())
        })
    }

    /// Closes it with no event loop, when the interpreter exits.
    fn abandon(&self) {
        drop(self.session.take().map(Held::new));
    }
}

impl Session {
    pub fn new(session: hame::Session, routes: Routes) -> Self {
        Self { id: session.id().into(), is_durable: session.store().is_durable(), session: Held::new(session), routes }
    }

    fn get(&self, py: Python<'_>) -> PyResult<hame::Session> {
        self.session.get().ok_or_else(|| self.closed(py))
    }

    fn closed(&self, py: Python<'_>) -> PyErr {
        let message = format!("session {} is closed in this process; open it again with open_session", self.id);
        exception(py, &Error::new(ErrorKind::Refused, message))
    }

    fn spawn<T, F>(&self, py: Python<'_>, job: &Job, work: impl FnOnce(hame::Session) -> F) -> PyResult<()>
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
        F: Future<Output = hame::Result<T>> + Send + 'static,
    {
        job.spawn(py, work(self.get(py)?))
    }
}

/// A reader of a session's events. Python asks for each, so a slow reader holds no more than one.
#[pyclass(frozen, module = "hame._native")]
pub struct Events(Held<Arc<Mutex<EventStream>>>);

#[pymethods]
impl Events {
    fn next(&self, py: Python<'_>, job: &Job) -> PyResult<()> {
        let events = self.0.get().ok_or_else(|| forked(py))?;
        job.spawn(py, async move { Ok(Json::of(&events.lock().await.next().await.transpose()?)) })
    }
}

/// What Python hears of a turn before its result.
#[derive(PartialEq)]
enum Report {
    Result,
    Events,
    /// One empty event, once its start is stored.
    Beginning,
}

/// Drives a run to its result.
fn follow(
    session: hame::Session,
    mut run: Run,
    job: &Job,
    report: Report,
) -> impl Future<Output = hame::Result<Json>> + use<> {
    let (caller, stopping) = (job.caller.clone(), Arc::clone(&job.stopping));
    async move {
        let driving = async {
            if report == Report::Beginning {
                run.begin().await?;
                caller.send(Letter::Event(Parcel::new(Json(json!({})))));
            }
            while report == Report::Events
                && let Some(event) = run.next().await
            {
                caller.send(Letter::Event(Parcel::new(Json::of(&event))));
            }
            (&mut run).await
        };
        let cancelling = async {
            stopping.notified().await;
            session.cancel().await?;
            std::future::pending().await
        };
        // The run goes first: one that is refused as the session's second must not cancel the first.
        tokio::select! {
            biased;
            result = driving => Ok(Json::of(&result?)),
            failure = cancelling => failure,
        }
    }
}

pub fn info_for_python(info: &SessionInfo) -> Json {
    let seconds = |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    Json(json!({
        "id": info.id,
        "status": info.status,
        "title": info.title,
        "turns": info.turns,
        "created": seconds(info.created),
        "updated": seconds(info.updated),
        "context": info.context,
        "owner": info.owner,
        "workspace": info.workspace.as_ref().map(|folder| folder.to_string_lossy()),
    }))
}

fn skipped_for_python(files: Vec<SkippedFile>) -> Vec<(PathBuf, String)> {
    files.into_iter().map(|file| (file.path, file.reason)).collect()
}
