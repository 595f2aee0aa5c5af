//! Turns the package's settings objects into hame's spec, and its functions into callbacks.

mod agent;
mod harness;
mod hook;
mod keys;
mod model;
mod sandbox;
mod servers;

use std::time::Duration;

use pyo3::conversion::FromPyObjectOwned;
use pyo3::prelude::*;

pub use agent::{Ruling, agent};
pub use hook::{Messages, output_for_python};
pub use model::{ReplyStream, request_for_python};

use crate::callback::{Callback, Routes};
use crate::convert::{Json, Place, config_error, exception};

/// A `hame.toml`, read once.
#[pyclass(frozen, module = "hame._native")]
pub struct ConfigFile {
    harness: hame::Harness,
    agent: Option<hame::Agent>,
}

#[pymethods]
impl ConfigFile {
    #[new]
    fn new(py: Python<'_>, path: Place, with_agent: bool) -> PyResult<Self> {
        let Place(path) = path;
        let read = || {
            let agent = with_agent.then(|| hame::Agent::from_file(&path)).transpose()?;
            Ok(Self { harness: hame::Harness::from_file(&path)?, agent })
        };
        read().map_err(|error| exception(py, &error))
    }

    #[getter]
    fn model(&self) -> Option<&str> {
        self.agent.as_ref()?.spec().model()
    }

    fn output_schema(&self) -> Option<Json> {
        self.agent.as_ref()?.spec().output_schema().cloned().map(Json)
    }
}

/// A settings object, read by attribute. An attribute that is `None` is not set.
#[derive(Clone)]
pub struct Settings<'py> {
    object: Bound<'py, PyAny>,
    /// Python's function that enters an object in the agent's table, and gives its number.
    enter: Bound<'py, PyAny>,
    routes: Routes,
}

impl<'py> Settings<'py> {
    pub fn new(object: Bound<'py, PyAny>, enter: Bound<'py, PyAny>, routes: Routes) -> Self {
        Self { object, enter, routes }
    }

    fn wrong(&self, name: &str, problem: impl std::fmt::Display) -> PyErr {
        let class = self.object.get_type().name().map(|name| name.to_string()).unwrap_or_default();
        config_error(self.object.py(), format!("{class}({name}=…): {problem}"))
    }

    fn get<T: FromPyObjectOwned<'py>>(&self, name: &str) -> PyResult<Option<T>> {
        let value = self.object.getattr(name)?;
        if value.is_none() {
            return Ok(None);
        }
        value.extract().map(Some).map_err(|error: T::Error| self.wrong(name, error.into().value(value.py())))
    }

    fn need<T: FromPyObjectOwned<'py>>(&self, name: &str) -> PyResult<T> {
        self.get(name)?.ok_or_else(|| self.wrong(name, "it cannot be None"))
    }

    fn list<T: FromPyObjectOwned<'py>>(&self, name: &str) -> PyResult<Option<Vec<T>>> {
        self.refuse_a_string_for_a_list(name, &self.object.getattr(name)?)?;
        self.get(name)
    }

    fn seconds(&self, name: &str) -> PyResult<Option<Duration>> {
        let time = |seconds| Duration::try_from_secs_f64(seconds).ok().filter(|time| !time.is_zero());
        let checked = |seconds| time(seconds).ok_or_else(|| self.wrong(name, "it must be a finite number above zero"));
        self.get(name)?.map(checked).transpose()
    }

    fn child(&self, name: &str) -> PyResult<Option<Self>> {
        Ok(self.get(name)?.map(|object| self.of(object)))
    }

    fn children(&self, name: &str) -> PyResult<Vec<Self>> {
        Ok(self.list(name)?.unwrap_or_default().into_iter().map(|object| self.of(object)).collect())
    }

    fn of(&self, object: Bound<'py, PyAny>) -> Self {
        Self { object, ..self.clone() }
    }

    /// Which builder it stands for, where a slot takes several.
    fn kind(&self) -> PyResult<String> {
        self.need("_kind")
    }

    fn callback(&self) -> PyResult<Callback> {
        Ok(Callback { routes: self.routes.clone(), target: self.enter.call1((&self.object,))?.extract()? })
    }

    fn function(&self, name: &str) -> PyResult<Option<Callback>> {
        match self.child(name)? {
            Some(function) if !function.object.is_callable() => Err(self.wrong(name, "it must be a function")),
            function => function.map(|function| function.callback()).transpose(),
        }
    }
}
