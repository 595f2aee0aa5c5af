//! An agent and a store, as Python holds them.

use std::path::PathBuf;

use hame::{Error, ErrorKind, SessionBuilder, Status};
use hame_runtime::binding;
use pyo3::prelude::*;

use crate::callback::{ANY_SESSION, Routes};
use crate::convert::{Json, config_error, exception};
use crate::definition::{self, Settings};
use crate::mailbox::Job;
use crate::runtime::{self, Held};
use crate::session::{Session, info_for_python};

#[pyclass(frozen, module = "hame._native")]
pub struct Agent {
    agent: Held<hame::Agent>,
    pub routes: Routes,
}

#[pymethods]
impl Agent {
    #[new]
    fn new<'py>(settings: Bound<'py, PyAny>, enter: Bound<'py, PyAny>, store: Option<&Store>) -> PyResult<Self> {
        let (py, routes) = (settings.py(), Routes::default());
        let mut agent = definition::agent(&Settings::new(settings, enter, routes.clone()))?;
        if let Some(store) = store {
            agent = agent.store(store.get(py)?);
        }
        Ok(Self { agent: Held::new(agent), routes })
    }

    fn check(&self, py: Python<'_>) -> PyResult<()> {
        let runtime = runtime::handle(py)?;
        let _entered = runtime.enter();
        self.get(py)?.check().map_err(|error| exception(py, &error))
    }

    /// A session for one run.
    fn passing(&self, py: Python<'_>, context: Option<Json>) -> PyResult<Session> {
        let session = binding::passing(self.builder(py, context)?).map_err(|error| exception(py, &error))?;
        Ok(Session::new(session, self.routes.clone()))
    }

    fn open(
        &self,
        job: &Bound<'_, Job>,
        id: Option<String>,
        existing: bool,
        context: Option<Json>,
        workspace: Option<PathBuf>,
    ) -> PyResult<()> {
        let (mut builder, routes) = (self.builder(job.py(), context)?, self.routes.clone());
        if let Some(id) = id {
            builder = if existing { builder.existing(id) } else { builder.id(id) };
        }
        if let Some(workspace) = workspace {
            builder = builder.workspace(workspace);
        }
        job.get().spawn(job.py(), async { Ok(Session::new(builder.open().await?, routes)) })
    }

    fn sessions(&self, py: Python<'_>, job: &Job, status: Option<String>) -> PyResult<()> {
        let (agent, status) = (self.get(py)?, status_of(py, status)?);
        job.spawn(py, async move { Ok(agent.sessions(status).await?.iter().map(info_for_python).collect::<Vec<_>>()) })
    }

    fn tools(&self, py: Python<'_>, job: &Job) -> PyResult<()> {
        let (agent, route) = (self.get(py)?, self.routes.add(ANY_SESSION, None, job));
        job.spawn(py, async move {
            let _route = route;
            Ok(Json::of(&agent.tools().await?))
        })
    }

    fn accept_tools(&self, py: Python<'_>, job: &Job) -> PyResult<()> {
        let (agent, route) = (self.get(py)?, self.routes.add(ANY_SESSION, None, job));
        job.spawn(py, async move {
            let _route = route;
            Ok(agent.accept_tools().await?.into_iter().map(|change| (change.tool, change.diff)).collect::<Vec<_>>())
        })
    }
}

impl Agent {
    pub fn get(&self, py: Python<'_>) -> PyResult<hame::Agent> {
        self.agent.get().ok_or_else(|| forked(py))
    }

    fn builder(&self, py: Python<'_>, context: Option<Json>) -> PyResult<SessionBuilder> {
        let builder = self.get(py)?.session();
        Ok(match context {
            Some(Json(context)) => builder.context(context),
            None => builder,
        })
    }
}

pub fn status_of(py: Python<'_>, status: Option<String>) -> PyResult<Option<Status>> {
    serde_json::from_value(status.into()).map_err(|error| config_error(py, format!("status: {error}")))
}

pub fn forked(py: Python<'_>) -> PyErr {
    exception(py, &Error::new(ErrorKind::Refused, "this belongs to the parent of a fork; make it again in the child"))
}

#[pyclass(frozen, module = "hame._native")]
pub struct Store(Held<hame::Store>);

#[pymethods]
impl Store {
    #[new]
    fn new(py: Python<'_>, folder: Option<PathBuf>) -> PyResult<Self> {
        let store = folder.map_or_else(|| Ok(hame::Store::memory()), hame::Store::open);
        Ok(Self(Held::new(store.map_err(|error| exception(py, &error))?)))
    }

    #[staticmethod]
    fn default_folder(py: Python<'_>) -> PyResult<PathBuf> {
        hame::Store::default_folder().map_err(|error| exception(py, &error))
    }

    fn delete(&self, py: Python<'_>, job: &Job, id: String) -> PyResult<()> {
        let store = self.get(py)?;
        job.spawn(py, async move { store.delete(&id).await })
    }
}

impl Store {
    fn get(&self, py: Python<'_>) -> PyResult<hame::Store> {
        self.0.get().ok_or_else(|| forked(py))
    }
}
