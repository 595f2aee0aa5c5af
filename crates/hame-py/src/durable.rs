//! A Temporal cluster, as Python holds it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;

use crate::agent::{Agent, forked, status_of};
use crate::callback::ANY_SESSION;
use crate::convert::{Json, config_error};
use crate::mailbox::Job;
use crate::runtime::Held;
use crate::session::{Session, info_for_python};

#[pyclass(frozen, module = "hame._native")]
pub struct Cluster {
    #[pyo3(get)]
    address: String,
    cluster: Held<hame::durable::Cluster>,
}

#[pymethods]
impl Cluster {
    #[staticmethod]
    fn connect(
        job: &Bound<'_, Job>,
        address: Option<String>,
        namespace: Option<String>,
        api_key_env: Option<String>,
        store: Option<String>,
    ) -> PyResult<()> {
        let mut builder = hame::durable::Cluster::builder();
        builder = address.into_iter().fold(builder, |builder, address| builder.address(address));
        builder = namespace.into_iter().fold(builder, |builder, namespace| builder.namespace(namespace));
        builder = api_key_env.into_iter().fold(builder, |builder, variable| builder.api_key_env(variable));
        builder = store.into_iter().fold(builder, |builder, store| builder.store(store));
        job.get().spawn(job.py(), async {
            let cluster = builder.connect().await?;
            Ok(Self { address: cluster.address().into(), cluster: Held::new(cluster) })
        })
    }

    fn serve(&self, py: Python<'_>, job: &Job, agent: &Agent, max_sessions: usize, drain_seconds: f64) -> PyResult<()> {
        let drain_time = Duration::try_from_secs_f64(drain_seconds)
            .map_err(|_| config_error(py, "drain_seconds must be a finite number, zero or more"))?;
        let worker = self.get(py)?.worker(&agent.get(py)?).max_sessions(max_sessions).drain_time(drain_time);
        let (route, stopping) = (agent.routes.add(ANY_SESSION, None, job), Arc::clone(&job.stopping));
        job.spawn(py, async move {
            let _route = route;
            worker.run_until(stopping.notified()).await
        })
    }

    fn open(
        &self,
        job: &Bound<'_, Job>,
        agent: &Agent,
        id: Option<String>,
        existing: bool,
        context: Option<Json>,
        workspace: Option<PathBuf>,
    ) -> PyResult<()> {
        let (py, routes) = (job.py(), agent.routes.clone());
        let mut builder = self.get(py)?.session(&agent.get(py)?);
        builder =
            id.into_iter().fold(builder, |builder, id| if existing { builder.existing(id) } else { builder.id(id) });
        builder = context.into_iter().fold(builder, |builder, Json(context)| builder.context(context));
        builder = workspace.into_iter().fold(builder, |builder, folder| builder.workspace(folder));
        job.get().spawn(py, async { Ok(Session::durable(builder.open().await?, routes)) })
    }

    fn sessions(&self, py: Python<'_>, job: &Job, agent: &Agent, status: Option<String>) -> PyResult<()> {
        let (cluster, agent, status) = (self.get(py)?, agent.get(py)?, status_of(py, status)?);
        job.spawn(py, async move {
            Ok(cluster.sessions(&agent, status).await?.iter().map(info_for_python).collect::<Vec<_>>())
        })
    }
}

impl Cluster {
    fn get(&self, py: Python<'_>) -> PyResult<hame::durable::Cluster> {
        self.cluster.get().ok_or_else(|| forked(py))
    }
}
