//! Reads a part of hame's spec from a settings object. Each key of the part is the attribute of the same name.

use std::path::PathBuf;

use hame::spec::{self, JsonSchema, Mistake};
use pyo3::prelude::*;
use pyo3::types::{PyList, PyMapping, PySequence, PyString};
use serde::de::DeserializeOwned;
use serde_json::{Map, Number, Value};

use super::Settings;
use crate::convert::{Json, Place};

impl<'py> Settings<'py> {
    /// The part of the spec that the object stands for.
    pub(super) fn read<T: DeserializeOwned + JsonSchema + 'static>(&self) -> PyResult<T> {
        self.read_over(Map::new().into(), &[])
    }

    /// The same, with the keys of `base` for those that the object leaves unset or that are in `skipped`.
    pub(super) fn read_over<T>(&self, mut base: Value, skipped: &[&str]) -> PyResult<T>
    where
        T: DeserializeOwned + JsonSchema + 'static,
    {
        for (key, value) in self.table(&spec::schema::<T>(), skipped)? {
            base[key] = value;
        }
        spec::read(base).map_err(|mistake| self.explain(&mistake))
    }

    /// An attribute that is one of a few words, such as a risk.
    pub(super) fn variant<T: DeserializeOwned + JsonSchema + 'static>(&self, name: &str) -> PyResult<Option<T>> {
        let Some(word) = self.get::<String>(name)? else { return Ok(None) };
        spec::read(word.into()).map(Some).map_err(|mistake| self.wrong(name, mistake))
    }

    /// A bare string would be a list of its letters.
    pub(super) fn refuse_a_string_for_a_list(&self, name: &str, value: &Bound<'py, PyAny>) -> PyResult<()> {
        if !value.is_instance_of::<PyString>() {
            return Ok(());
        }
        let list = if name.ends_with("command") {
            value.call_method0("split")?
        } else {
            PyList::new(value.py(), [value])?.into_any()
        };
        Err(self.wrong(name, format!("it takes a list, such as {}", list.repr()?)))
    }

    fn explain(&self, mistake: &Mistake) -> PyErr {
        match mistake.keys() {
            [key] => self.wrong(key, mistake.problem()),
            keys => self.wrong(keys.first().map_or("", String::as_str), mistake),
        }
    }

    /// The attributes that are set, of those that are keys in `schema`.
    fn table(&self, schema: &Value, skipped: &[&str]) -> PyResult<Map<String, Value>> {
        let mut table = Map::new();
        for (key, schema) in schema["properties"].as_object().into_iter().flatten() {
            if skipped.contains(&key.as_str()) {
                continue;
            }
            if let Some(value) = self.object.getattr_opt(key)?.filter(|value| !value.is_none()) {
                self.refuse_usual_mistakes(key, &value, schema)?;
                table.insert(key.clone(), self.json(key, &value, schema)?);
            }
        }
        Ok(table)
    }

    fn refuse_usual_mistakes(&self, key: &str, value: &Bound<'py, PyAny>, schema: &Value) -> PyResult<()> {
        if schema["type"] == "array" || (key == "network" && !value.eq("open")?) {
            self.refuse_a_string_for_a_list(key, value)?;
        }
        let mapping = value.cast::<PyMapping>().ok();
        if key == "env" && mapping.is_some() {
            return Err(self.wrong(key, "it takes a list of variables' names; set their values in os.environ"));
        }
        if key == "secrets" && value.extract::<std::collections::BTreeMap<String, Vec<String>>>().is_err() {
            let example = r#"{"GITHUB_TOKEN": ["api.github.com"]}"#;
            return Err(self.wrong(key, format!("it takes each variable's name with its hosts, such as {example}")));
        }
        Ok(())
    }

    /// The attribute `key`, or a value inside it. Paths become text, and settings objects become tables.
    fn json(&self, key: &str, value: &Bound<'py, PyAny>, schema: &Value) -> PyResult<Value> {
        if value.is_instance_of::<PyString>() || value.hasattr("__fspath__")? {
            return self.text(key, value).map(Value::from);
        }
        // These also take what only acts as a number, such as a `Decimal`.
        if let (Some("integer"), Ok(number)) = (schema["type"].as_str(), value.extract::<i64>()) {
            return Ok(number.into());
        }
        if let (Some("number"), Ok(number)) = (schema["type"].as_str(), value.extract::<f64>()) {
            return Number::from_f64(number)
                .map(Value::from)
                .ok_or_else(|| self.wrong(key, "expected a finite number"));
        }
        if let Ok(items) = value.cast::<PySequence>() {
            return items.try_iter()?.map(|item| self.json(key, &item?, &schema["items"])).collect();
        }
        if schema.get("properties").is_some() && value.hasattr("__dataclass_fields__")? {
            return self.of(value.clone()).table(schema, &[]).map(Value::from);
        }
        let mut value = value.clone();
        if value.cast::<PyMapping>().is_ok() {
            value = value.py().get_type::<pyo3::types::PyDict>().call1((value,))?;
        }
        value.extract().map(|Json(json)| json).map_err(|error: PyErr| self.wrong(key, error.value(value.py())))
    }

    /// In a command, `~/` is spelt out, since no shell will do that.
    fn text(&self, key: &str, value: &Bound<'py, PyAny>) -> PyResult<String> {
        let text = match value.cast::<PyString>() {
            Ok(text) => text.to_string_lossy().into_owned(),
            Err(_) => value.extract::<PathBuf>()?.to_string_lossy().into_owned(),
        };
        // A word with spaces is more likely a shell's line than a path.
        if key.ends_with("command") && text.starts_with("~/") && !text.contains(char::is_whitespace) {
            let Place(path) = value.extract()?;
            return Ok(path.to_string_lossy().into_owned());
        }
        Ok(text)
    }
}
