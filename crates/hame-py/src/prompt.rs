//! A prompt, from a string or from a list of parts.

use hame::Part;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::convert::{Text, config_error};

/// A prompt with parts, which have been checked.
#[pyclass(frozen, module = "hame._native")]
pub struct Prompt(hame::Prompt);

#[derive(FromPyObject)]
enum GivenPart {
    Text(Text),
    File(Text, PyBackedBytes),
}

#[pymethods]
impl Prompt {
    #[new]
    fn new(py: Python<'_>, given: Vec<GivenPart>) -> PyResult<Self> {
        let part = |given| match given {
            GivenPart::Text(Text(text)) => Ok(Part::Text(text)),
            GivenPart::File(Text(name), bytes) => Part::from_file(name, &bytes),
        };
        let parts: Result<Vec<Part>, _> = given.into_iter().map(part).collect();
        parts.map(|parts| Self(parts.into())).map_err(|error| config_error(py, error.to_string()))
    }
}

/// A string, or a [`Prompt`].
pub struct AnyPrompt(pub hame::Prompt);

impl FromPyObject<'_, '_> for AnyPrompt {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        match object.cast::<Prompt>() {
            Ok(prompt) => Ok(Self(prompt.get().0.clone())),
            Err(_) => object.extract().map(|Text(text)| Self(text.into())),
        }
    }
}
