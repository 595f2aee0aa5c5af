//! The scripted model.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::convert::Json;
use crate::definition::{Messages, request_for_python};

#[pyclass(frozen, module = "hame._native")]
pub struct ScriptedModel(pub hame::ScriptedModel);

#[pymethods]
impl ScriptedModel {
    #[new]
    fn new() -> Self {
        Self(hame::ScriptedModel::default())
    }

    fn then(&self, reply: Json) -> PyResult<()> {
        let reply =
            serde_json::from_value(reply.0).map_err(|why| PyValueError::new_err(format!("a bad reply: {why}")))?;
        self.0.clone().then(reply);
        Ok(())
    }

    fn requests(&self) -> Vec<(Json, Messages)> {
        self.0.requests().into_iter().map(request_for_python).collect()
    }
}
