//! Lays a project's file over the user's own, and remembers which of them each key came from.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::Document;
use crate::spec::{self, KeyPath, Mistake, ModelSpec, Spec};
use crate::{Error, Result};

/// The lists that add up, so that no project can lift the user's guards. The user's entries come first.
const ADDED_LISTS: [&[&str]; 6] = [
    &["hooks"],
    &["sandbox", "hide"],
    &["permissions", "ask"],
    &["permissions", "deny"],
    &["permissions", "untrusted"],
    &["permissions", "guarded"],
];

/// The files of a config. It may have neither.
#[derive(Clone, Debug, Default)]
pub(super) struct Layers {
    /// Without the keys that the project's file replaces as a group, and without a workspace.
    own: Option<Layer>,
    project: Option<Layer>,
    /// Whether the user's own file names a workspace, which is not used.
    pub ignores_workspace: bool,
}

#[derive(Clone, Debug)]
struct Layer {
    document: Document,
    keys: Value,
}

impl Layer {
    fn read(document: Document) -> Result<Self> {
        let keys = document.json()?;
        spec::shape::check(&keys, &spec::schema::<Spec>()).map_err(|mistake| document.locate(&mistake))?;
        Ok(Self { document, keys })
    }

    fn get(&self, keys: &[&str]) -> Option<&Value> {
        keys.iter().try_fold(&self.keys, |value, key| match value {
            Value::Array(items) => items.get(key.parse::<usize>().ok()?),
            table => table.get(key),
        })
    }

    /// How many of `keys`, from the first, the file has.
    fn depth(&self, keys: &[&str]) -> usize {
        (1..=keys.len()).take_while(|depth| self.get(&keys[..*depth]).is_some()).count()
    }

    fn remove(&mut self, table: &[&str], key: &str) -> bool {
        let table = table.iter().try_fold(&mut self.keys, |value, name| value.get_mut(name));
        table.and_then(Value::as_object_mut).is_some_and(|table| table.shift_remove(key).is_some())
    }

    /// Whether it has untrusted tools, and leaves `guarded` at its default.
    fn guards_irreversible_tools(&self) -> bool {
        self.get(&["permissions", "untrusted", "0"]).is_some() && self.get(&["permissions", "guarded"]).is_none()
    }
}

impl Layers {
    pub fn read(own: Option<Document>, project: Option<Document>) -> Result<Self> {
        let mut own = own.map(Layer::read).transpose()?;
        let project = project.map(Layer::read).transpose()?;
        let ignores_workspace = own.as_mut().is_some_and(|own| own.remove(&["sandbox"], "workspace"));
        if let (Some(own), Some(project)) = (&mut own, &project) {
            remove_replaced_groups(own, project);
        }
        Ok(Self { own, project, ignores_workspace })
    }

    pub fn own(&self) -> Option<&Document> {
        self.own.as_ref().map(|layer| &layer.document)
    }

    pub fn project(&self) -> Option<&Document> {
        self.project.as_ref().map(|layer| &layer.document)
    }

    /// The keys of both files together.
    pub fn spec(&self) -> Result<Spec> {
        if self.own.is_none() && self.project.is_none() {
            return Ok(Spec::default());
        }
        let mut keys = Value::from(Map::new());
        for layer in self.own.iter().chain(&self.project) {
            lay_over(&mut keys, &layer.keys, &[]);
        }
        let mut spec: Spec = spec::read(keys).map_err(|mistake| self.locate(&mistake))?;
        if self.own.iter().chain(&self.project).any(Layer::guards_irreversible_tools) {
            hame_core::rules::also_guard_irreversible(&mut spec.harness.permissions);
        }
        Ok(spec)
    }

    /// The mistake as an error that names its file and line.
    pub fn locate(&self, mistake: &Mistake) -> Error {
        let keys: Vec<&str> = mistake.keys().iter().map(String::as_str).collect();
        let Some((document, keys)) = self.source(&keys) else { return mistake.clone().into() };
        let mut mistake = mistake.clone();
        mistake.at.keys = keys;
        document.locate(&mistake)
    }

    /// An error about the value at `keys`, in the file that has it.
    pub fn error(&self, keys: &[&str], message: impl Display) -> Error {
        match self.source(keys) {
            Some((document, keys)) => document.error(&keys.iter().map(String::as_str).collect::<Vec<_>>(), message),
            None => KeyPath::of(keys).mistake(message).into(),
        }
    }

    /// The absolute form of the path at `keys`, which starts at the folder of the file that has it.
    pub fn resolve(&self, keys: &[&str], written: impl AsRef<Path>) -> Result<PathBuf> {
        match self.source(keys) {
            Some((document, keys)) => document.resolve(&keys.iter().map(String::as_str).collect::<Vec<_>>(), written),
            None => Ok(written.as_ref().to_owned()),
        }
    }

    /// The file that has the value at `keys`, and the keys under which that file has it.
    pub fn source(&self, keys: &[&str]) -> Option<(&Document, Vec<String>)> {
        let mut within: Vec<String> = keys.iter().map(ToString::to_string).collect();
        let (own, project) = match (&self.own, &self.project) {
            (Some(own), Some(project)) => (own, project),
            (only, None) | (None, only) => return only.as_ref().map(|layer| (&layer.document, within)),
        };
        if let Some(list) = ADDED_LISTS.iter().find(|list| keys.starts_with(list))
            && let Some(index) = keys.get(list.len()).and_then(|key| key.parse::<usize>().ok())
        {
            let own_entries = own.get(list).and_then(Value::as_array).map_or(0, Vec::len);
            let Some(index) = index.checked_sub(own_entries) else { return Some((&own.document, within)) };
            within[list.len()] = index.to_string();
            return Some((&project.document, within));
        }
        let layer = if own.depth(keys) > project.depth(keys) { own } else { project };
        Some((&layer.document, within))
    }
}

/// Some keys make sense only together: no key or token may follow another file's address.
fn remove_replaced_groups(own: &mut Layer, project: &Layer) {
    let schema = spec::schema::<ModelSpec>();
    let model_keys: Vec<&str> = schema["properties"].as_object().into_iter().flatten().map(|(key, _)| &**key).collect();
    if model_keys.iter().any(|key| project.keys.get(key).is_some()) {
        // A project that chooses its model has not chosen the user's fallbacks.
        for key in model_keys.into_iter().chain(["fallback"]) {
            own.remove(&[], key);
        }
    }
    if project.get(&["sandbox", "kind"]).is_some_and(|kind| kind != "container") {
        own.remove(&["sandbox"], "image");
    }
    for table in ["tools", "mcp", "subagents"] {
        for (name, _) in project.keys[table].as_object().into_iter().flatten() {
            own.remove(&[table], name);
        }
    }
}

fn lay_over(below: &mut Value, above: &Value, at: &[&str]) {
    match (below, above) {
        (Value::Object(below), Value::Object(above)) => {
            for (key, value) in above {
                lay_over(below.entry(key).or_insert(Value::Null), value, &[at, &[key.as_str()]].concat());
            }
        }
        (Value::Array(below), Value::Array(above)) if ADDED_LISTS.contains(&at) => below.extend_from_slice(above),
        (below, above) => *below = above.clone(),
    }
}
