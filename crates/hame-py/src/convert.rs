//! Values and errors on their way between Rust and Python.

use std::path::PathBuf;

use hame::{Error, ErrorKind};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use serde::Serialize;
use serde_json::{Map, Number, Value};

/// Below what the store can read back, and it ends a value that holds itself.
const DEEPEST: usize = 100;

/// A Rust value that becomes a Python one once it has reached the interpreter's thread.
pub struct Parcel(Box<Conversion>);

type Conversion = dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send;

impl Parcel {
    pub fn new<T: for<'py> IntoPyObject<'py> + Send + 'static>(value: T) -> Self {
        Self(Box::new(|py| value.into_py_any(py)))
    }

    pub fn open(self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        self.0(py)
    }
}

/// JSON, which in Python is dicts, lists, strings, numbers, booleans and `None`.
pub struct Json(pub Value);

impl Json {
    pub fn of(value: &impl Serialize) -> Self {
        // Only a map whose keys are not strings can fail, and hame's types have none.
        Self(serde_json::to_value(value).unwrap_or_default())
    }
}

impl<'py> IntoPyObject<'py> for Json {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        match self.0 {
            Value::Null => Ok(py.None().into_bound(py)),
            Value::Bool(value) => value.into_bound_py_any(py),
            Value::Number(number) => match number.as_i128() {
                Some(whole) => whole.into_bound_py_any(py),
                None => number.as_f64().into_bound_py_any(py),
            },
            Value::String(text) => text.into_bound_py_any(py),
            Value::Array(items) => PyList::new(py, items.into_iter().map(Self)).map(Bound::into_any),
            Value::Object(fields) => {
                let dict = PyDict::new(py);
                fields.into_iter().try_for_each(|(name, value)| dict.set_item(name, Self(value)))?;
                Ok(dict.into_any())
            }
        }
    }
}

impl FromPyObject<'_, '_> for Json {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        value_of(&object, 0).map(Self)
    }
}

fn value_of(object: &Bound<'_, PyAny>, depth: usize) -> PyResult<Value> {
    if depth > DEEPEST {
        return Err(config_error(object.py(), format!("it is nested more than {DEEPEST} deep, or holds itself")));
    }
    let no_number = || config_error(object.py(), format!("JSON has no room for the number {object}"));
    if object.is_none() {
        Ok(Value::Null)
    } else if let Ok(text) = object.cast::<PyString>() {
        Ok(text.to_string_lossy().into())
    } else if let Ok(flag) = object.cast::<PyBool>() {
        Ok(flag.is_true().into())
    } else if object.is_instance_of::<PyInt>() {
        object.extract().ok().and_then(Number::from_i128).map(Value::Number).ok_or_else(no_number)
    } else if let Ok(number) = object.cast::<PyFloat>() {
        Number::from_f64(number.value()).map(Value::Number).ok_or_else(no_number)
    } else if let Ok(dict) = object.cast::<PyDict>() {
        let field =
            |(name, value): (Bound<'_, PyAny>, _)| Ok((name.extract::<Text>()?.0, value_of(&value, depth + 1)?));
        dict.iter().map(field).collect::<PyResult<Map<_, _>>>().map(Value::Object)
    } else if object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() {
        object.try_iter()?.map(|item| value_of(&item?, depth + 1)).collect()
    } else {
        Err(PyTypeError::new_err(format!("a {} is not JSON", object.get_type().name()?)))
    }
}

/// A `str`, even one with the lone surrogates that Python makes of a file name that is not UTF-8.
pub struct Text(pub String);

impl FromPyObject<'_, '_> for Text {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Ok(Self(object.cast::<PyString>()?.to_string_lossy().into_owned()))
    }
}

/// A path in which `~` is the home folder, as it is in `hame.toml`.
pub struct Place(pub PathBuf);

impl FromPyObject<'_, '_> for Place {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        object.py().import("os.path")?.call_method1("expanduser", (object,))?.extract().map(Self)
    }
}

/// The package's exception for `error`.
pub fn exception(py: Python<'_>, error: &Error) -> PyErr {
    let class = match error.kind() {
        ErrorKind::Config => "ConfigError",
        ErrorKind::Failed => "TurnFailed",
        ErrorKind::NotFound => "SessionNotFound",
        ErrorKind::Busy => "SessionBusy",
        ErrorKind::Refused => "Refused",
        ErrorKind::Store => "StoreError",
        _ => "Error",
    };
    let make = || {
        let made = py.import("hame._errors")?.call_method1(class, (error.to_string(),))?;
        if let Some(failure) = error.failure() {
            made.call_method1("_set_details", (Json::of(&failure), Json::of(&error.usage()), error.cost_usd()))?;
        }
        PyResult::Ok(made)
    };
    make().map_or_else(|failure| failure, PyErr::from_value)
}

pub fn config_error(py: Python<'_>, message: impl Into<String>) -> PyErr {
    exception(py, &Error::new(ErrorKind::Config, message))
}
