//! An agent and a store, as Python holds them.

use std::path::PathBuf;

use hame::{Error, ErrorKind, SessionBuilder, SessionFilter, Status};
use pyo3::prelude::*;

use crate::callback::{ANY_SESSION, Routes};
use crate::convert::{Json, Text, config_error, exception};
use crate::definition::{self, Settings};
use crate::mailbox::Job;
use crate::runtime::{self, Held};
use crate::serve;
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
    fn for_one_turn(&self, py: Python<'_>, context: Option<Json>) -> PyResult<Session> {
        let session = self.builder(py, context)?.for_one_turn().map_err(|error| exception(py, &error))?;
        Ok(Session::new(session, self.routes.clone()))
    }

    /// `store` takes the place of the agent's.
    fn open(&self, job: &Bound<'_, Job>, store: Option<&Store>, wanted: Wanted) -> PyResult<()> {
        let py = job.py();
        let mut builder = self.builder(py, wanted.context)?;
        if let Some(store) = store {
            builder = builder.store(store.get(py)?);
        }
        if let Some(id) = wanted.id {
            builder = if wanted.existing { builder.existing(id) } else { builder.id(id) };
        }
        if let Some(workspace) = wanted.workspace {
            builder = builder.workspace(workspace);
        }
        if let Some(owner) = wanted.owner {
            builder = builder.owner(owner);
        }
        if let Some(Json(messages)) = wanted.messages {
            let messages = serde_json::from_value::<Vec<hame::Message>>(messages);
            builder = builder.messages(messages.map_err(|error| config_error(py, format!("messages: {error}")))?);
        }
        let routes = self.routes.clone();
        job.get().spawn(py, async { Ok(Session::new(builder.open().await?, routes)) })
    }

    fn sessions(&self, py: Python<'_>, job: &Job, store: Option<&Store>, filter: Filter) -> PyResult<()> {
        let mut agent = self.get(py)?;
        if let Some(store) = store {
            agent = agent.store(store.get(py)?);
        }
        let filter = filter.checked(py)?;
        job.spawn(py, async move { Ok(agent.sessions(filter).await?.iter().map(info_for_python).collect::<Vec<_>>()) })
    }

    fn tools(&self, py: Python<'_>, job: &Job) -> PyResult<()> {
        let (agent, route) = (self.get(py)?, self.routes.add(ANY_SESSION, None, job));
        job.spawn(py, async move {
            let _route = route;
            Ok(Json::of(&agent.tools().await?))
        })
    }

    /// `store` takes the place of the agent's.
    fn serve(&self, py: Python<'_>, job: &Job, store: Option<&Store>, settings: serve::Settings) -> PyResult<()> {
        serve::serve(py, job, self, store.map(|store| store.get(py)).transpose()?, settings)
    }

    fn accept_tools(&self, py: Python<'_>, job: &Job, context: Json) -> PyResult<()> {
        let (agent, route) = (self.get(py)?, self.routes.add(ANY_SESSION, None, job));
        job.spawn(py, async move {
            let _route = route;
            Ok(agent
                .accept_tools_for(context.0)
                .await?
                .into_iter()
                .map(|change| (change.tool, change.diff))
                .collect::<Vec<_>>())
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

/// The session that is to be opened, as a dict.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Wanted {
    id: Option<String>,
    existing: bool,
    context: Option<Json>,
    workspace: Option<PathBuf>,
    messages: Option<Json>,
    owner: Option<String>,
}

/// The sessions that are to be listed, as a dict.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Filter {
    status: Option<String>,
    owner: Option<String>,
    limit: Option<usize>,
    after: Option<String>,
}

impl Filter {
    fn checked(self, py: Python<'_>) -> PyResult<SessionFilter> {
        let status = serde_json::from_value::<Option<Status>>(self.status.into());
        let mut filter = SessionFilter::from(status.map_err(|error| config_error(py, format!("status: {error}")))?);
        if let Some(owner) = self.owner {
            filter = filter.owner(owner);
        }
        if let Some(limit) = self.limit {
            filter = filter.limit(limit);
        }
        if let Some(after) = self.after {
            filter = filter.after(after);
        }
        Ok(filter)
    }
}

pub fn forked(py: Python<'_>) -> PyErr {
    exception(py, &Error::new(ErrorKind::Refused, "this belongs to the parent of a fork; make it again in the child"))
}

#[pyclass(frozen, module = "hame._native")]
pub struct Store(pub Held<hame::Store>);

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

    fn delete_owned_by(&self, py: Python<'_>, job: &Job, owner: String) -> PyResult<()> {
        let store = self.get(py)?;
        job.spawn(py, async move { store.delete_owned_by(&owner).await })
    }

    #[staticmethod]
    fn is_postgres_url(place: Text) -> bool {
        hame::Store::is_postgres_url(&place.0)
    }
}

impl Store {
    fn get(&self, py: Python<'_>) -> PyResult<hame::Store> {
        self.0.get().ok_or_else(|| forked(py))
    }
}
