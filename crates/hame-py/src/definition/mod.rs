//! Turns the package's settings objects into calls of hame's builders.

mod agent;
mod harness;
mod hook;
mod sandbox;
mod servers;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use hame_runtime::binding;
use pyo3::conversion::FromPyObjectOwned;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString};
use serde::de::DeserializeOwned;

pub use agent::{Ruling, agent};
pub use hook::{Messages, output_for_python};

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
        self.agent.as_ref().map(binding::model)
    }

    fn output_schema(&self) -> Option<Json> {
        binding::output_schema(self.agent.as_ref()?).cloned().map(Json)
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

    /// Gives the setting to `method`, if it is set.
    fn set<B, T: FromPyObjectOwned<'py>>(&self, builder: B, name: &str, method: impl FnOnce(B, T) -> B) -> PyResult<B> {
        Ok(apply(builder, self.get(name)?, method))
    }

    /// The same for a list. A bare string would be a list of its letters, so it is refused.
    fn set_list<B, T>(&self, builder: B, name: &str, method: impl FnOnce(B, Vec<T>) -> B) -> PyResult<B>
    where
        T: FromPyObjectOwned<'py>,
    {
        Ok(apply(builder, self.list(name)?, method))
    }

    fn list<T: FromPyObjectOwned<'py>>(&self, name: &str) -> PyResult<Option<Vec<T>>> {
        let value = self.object.getattr(name)?;
        if value.is_instance_of::<PyString>() {
            let words = if name == "command" {
                value.call_method0("split")?
            } else {
                PyList::new(value.py(), [&value])?.into_any()
            };
            return Err(self.wrong(name, format!("it takes a list, such as {}", words.repr()?)));
        }
        if value.is_instance_of::<PyDict>() && matches!(name, "env" | "secrets") {
            return Err(self.wrong(name, "it takes a list of variables' names; set their values in os.environ"));
        }
        self.get(name)
    }

    /// The setting `command`, whose words may be paths.
    fn argv(&self) -> PyResult<Vec<String>> {
        let words: Vec<PathBuf> = self.list("command")?.unwrap_or_default();
        if words.is_empty() {
            return Err(self.wrong("command", "it must name a program"));
        }
        let spell = |word: &PathBuf| {
            let word = word.to_string_lossy();
            // A word with spaces is more likely a shell's line than a path.
            if !word.starts_with("~/") || word.contains(char::is_whitespace) {
                return Ok(word.into_owned());
            }
            let Place(path) = PyString::new(self.object.py(), &word).extract()?;
            Ok(path.to_string_lossy().into_owned())
        };
        words.iter().map(spell).collect()
    }

    fn set_flag<B>(&self, builder: B, name: &str, method: impl FnOnce(B) -> B) -> PyResult<B> {
        self.set(builder, name, |builder, on: bool| if on { method(builder) } else { builder })
    }

    fn set_seconds<B>(&self, builder: B, name: &str, method: impl FnOnce(B, Duration) -> B) -> PyResult<B> {
        Ok(apply(builder, self.seconds(name)?, method))
    }

    fn seconds(&self, name: &str) -> PyResult<Option<Duration>> {
        let time = |seconds| Duration::try_from_secs_f64(seconds).ok().filter(|time| !time.is_zero());
        let checked = |seconds| time(seconds).ok_or_else(|| self.wrong(name, "it must be a finite number above zero"));
        self.get(name)?.map(checked).transpose()
    }

    fn set_network<B>(&self, builder: B, method: impl FnOnce(B, Vec<String>) -> B) -> PyResult<B> {
        if self.object.getattr("network")?.eq("open")? {
            return Ok(method(builder, vec!["open".into()]));
        }
        self.set_list(builder, "network", method)
    }

    fn set_secrets<B>(&self, builder: B, method: impl Fn(B, String, Vec<String>) -> B) -> PyResult<B> {
        let shape = r#"it takes each variable's name with its hosts, such as {"GITHUB_TOKEN": ["api.github.com"]}"#;
        let secrets: Option<BTreeMap<String, Vec<String>>> =
            self.get("secrets").map_err(|_| self.wrong("secrets", shape))?;
        Ok(secrets.into_iter().flatten().fold(builder, |builder, (name, hosts)| method(builder, name, hosts)))
    }

    /// One of a few words.
    fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> PyResult<Option<T>> {
        let choose = |word: String| match choices.iter().find(|(known, _)| *known == word) {
            Some((_, choice)) => Ok(*choice),
            None => {
                let known: Vec<_> = choices.iter().map(|(known, _)| format!("{known:?}")).collect();
                Err(self.wrong(name, format!("{word:?} is none of {}", known.join(", "))))
            }
        };
        self.get(name)?.map(choose).transpose()
    }

    /// A word that names a variant of one of hame's stored types.
    fn variant<T: DeserializeOwned>(&self, name: &str) -> PyResult<T> {
        serde_json::from_value(self.need::<String>(name)?.into()).map_err(|error| self.wrong(name, error))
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

fn apply<B, T>(builder: B, value: Option<T>, method: impl FnOnce(B, T) -> B) -> B {
    match value {
        Some(value) => method(builder, value),
        None => builder,
    }
}
