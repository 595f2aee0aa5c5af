//! A Temporal cluster, as Python holds it.

use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;

use crate::agent::{Agent, Store, forked};
use crate::callback::ANY_SESSION;
use crate::convert::config_error;
use crate::mailbox::Job;
use crate::runtime::Held;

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

    fn store(&self, py: Python<'_>) -> PyResult<Store> {
        Ok(Store(Held::new(self.get(py)?.store())))
    }
}

impl Cluster {
    fn get(&self, py: Python<'_>) -> PyResult<hame::durable::Cluster> {
        self.cluster.get().ok_or_else(|| forked(py))
    }
}
