//! A session, as Python holds it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use hame::{Error, ErrorKind, Run, SessionInfo, SkippedFile, json};
use pyo3::prelude::*;

use crate::callback::Routes;
use crate::convert::{Json, Parcel, Text, exception};
use crate::definition::Ruling;
use crate::mailbox::{Job, Letter};
use crate::runtime::Held;

#[pyclass(frozen, module = "hame._native")]
pub struct Session {
    #[pyo3(get)]
    id: String,
    session: Held<Kind>,
    routes: Routes,
}

#[derive(Clone)]
enum Kind {
    Local(hame::Session),
    Durable(hame::durable::Session),
}

/// Both kinds have the same methods, and there is no trait for them.
macro_rules! either {
    ($kind:expr, |$session:ident| $work:expr) => {
        match &$kind {
            Kind::Local($session) => $work,
            Kind::Durable($session) => $work,
        }
    };
}

impl Kind {
    async fn cancel(&self) -> hame::Result<bool> {
        match self {
            Self::Local(session) => Ok(session.cancel()),
            Self::Durable(session) => session.cancel().await,
        }
    }

    fn local(self) -> hame::Result<hame::Session> {
        match self {
            Self::Local(session) => Ok(session),
            Self::Durable(_) => Err(Error::new(ErrorKind::Refused, "a durable session cannot do this")),
        }
    }
}

/// What sets a turn going: a prompt, a decision on a call, or `None` to resume.
#[derive(FromPyObject)]
pub enum Start {
    Prompt(Text),
    Decide(Option<String>, Ruling),
}

#[pymethods]
impl Session {
    /// With `last`, the session is closed when the turn stops.
    fn turn(&self, py: Python<'_>, job: &Job, start: Option<Start>, watch: bool, last: bool) -> PyResult<()> {
        let session = if last { self.session.take().ok_or_else(|| self.closed(py))? } else { self.get(py)? };
        let run = either!(session, |session| match start {
            Some(Start::Prompt(Text(prompt))) => session.run(prompt),
            Some(Start::Decide(call, Ruling(decision))) => session.decide(call.as_deref(), decision),
            None => session.resume(),
        });
        let route = self.routes.add(&self.id, None, job);
        let following = follow(session, run, job, watch);
        job.spawn(py, async move {
            // It outlives the session, whose sandbox may call Python as it ends.
            let _route = route;
            following.await
        })
    }

    fn steer(&self, py: Python<'_>, job: &Job, message: Text) -> PyResult<()> {
        self.spawn(py, job, |session| async move {
            match session {
                Kind::Local(session) => session.steer(message.0),
                Kind::Durable(session) => session.steer(message.0).await,
            }
        })
    }

    fn cancel(&self, py: Python<'_>, job: &Job) -> PyResult<()> {
        self.spawn(py, job, |session| async move { session.cancel().await })
    }

    fn info(&self, py: Python<'_>, job: &Job) -> PyResult<()> {
        self.spawn(py, job, |session| async move { Ok(info_for_python(&either!(session, |it| it.info().await?))) })
    }

    fn messages(&self, py: Python<'_>, job: &Job) -> PyResult<()> {
        self.spawn(py, job, |session| async move { Ok(Json::of(&either!(session, |it| it.messages().await?))) })
    }

    fn history(&self, py: Python<'_>, job: &Job) -> PyResult<()> {
        self.spawn(py, job, |session| async move { Ok(Json::of(&either!(session, |it| it.history().await?).items)) })
    }

    fn pending(&self, py: Python<'_>, job: &Job) -> PyResult<()> {
        self.spawn(py, job, |session| async move { Ok(Json::of(&either!(session, |it| it.pending().await?))) })
    }

    fn fork(&self, py: Python<'_>, job: &Job, id: String) -> PyResult<()> {
        let routes = self.routes.clone();
        self.spawn(py, job, |session| async move { Ok(Self::new(session.local()?.fork(id).await?, routes)) })
    }

    fn rewind(&self, py: Python<'_>, job: &Job) -> PyResult<()> {
        self.spawn(py, job, |session| async move {
            let it = session.local()?.rewind().await?;
            Ok((it.turns, it.restored, it.kept, skipped_for_python(it.unrestored), it.unwatched, it.unrecorded))
        })
    }

    fn write_files(&self, py: Python<'_>, job: &Job, folder: PathBuf) -> PyResult<()> {
        self.spawn(py, job, |session| async move {
            either!(session, |it| it.write_files(folder).await).map(skipped_for_python)
        })
    }

    fn replay(&self, py: Python<'_>, job: &Job) -> PyResult<()> {
        let route = self.routes.add(&self.id, None, job);
        self.spawn(py, job, |session| async move {
            let _route = route;
            Ok(Json::of(&session.local()?.replay().await?.differences))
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
        Self { id: session.id().into(), session: Held::new(Kind::Local(session)), routes }
    }

    pub fn durable(session: hame::durable::Session, routes: Routes) -> Self {
        Self { id: session.id().into(), session: Held::new(Kind::Durable(session)), routes }
    }

    fn get(&self, py: Python<'_>) -> PyResult<Kind> {
        self.session.get().ok_or_else(|| self.closed(py))
    }

    fn closed(&self, py: Python<'_>) -> PyErr {
        let message = format!("session {} is closed in this process; open it again with open_session", self.id);
        exception(py, &Error::new(ErrorKind::Refused, message))
    }

    fn spawn<T, F>(&self, py: Python<'_>, job: &Job, work: impl FnOnce(Kind) -> F) -> PyResult<()>
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
        F: Future<Output = hame::Result<T>> + Send + 'static,
    {
        job.spawn(py, work(self.get(py)?))
    }
}

/// Drives a run to its result. With `watch`, its events go to Python on the way.
fn follow(session: Kind, mut run: Run, job: &Job, watch: bool) -> impl Future<Output = hame::Result<Json>> + use<> {
    let (caller, stopping) = (job.caller.clone(), Arc::clone(&job.stopping));
    async move {
        let driving = async {
            while watch && let Some(event) = run.next().await {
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
        "workspace": info.workspace.as_ref().map(|folder| folder.to_string_lossy()),
    }))
}

fn skipped_for_python(files: Vec<SkippedFile>) -> Vec<(PathBuf, String)> {
    files.into_iter().map(|file| (file.path, file.reason)).collect()
}
