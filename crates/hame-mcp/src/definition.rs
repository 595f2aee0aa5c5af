//! A tool as its server defines it, and the cleaned form that a model is shown.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{invisible, limits};

/// The annotations that the protocol defines. Others would make a pin depend on what `rmcp` happens to keep.
const ANNOTATIONS: [&str; 5] = ["title", "readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"];

/// What a server says of one tool. Pins store it, so fields are only added. Equality ignores the order of keys.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    /// The server's own name for it.
    pub name: String,
    pub(crate) description: String,
    pub(crate) schema: Map<String, Value>,
    pub(crate) annotations: Map<String, Value>,
}

/// A definition as the model gets it.
#[derive(Clone, Debug)]
pub struct Shown {
    /// The description, without invisible characters.
    pub description: String,
    /// The schema, without invisible characters and always with `type` and `properties`.
    pub parameters: Value,
    /// How many invisible characters were removed.
    pub stripped: usize,
}

impl Definition {
    /// Reads one entry of `tools/list`, and gives its size with it. The error says why the tool is left out.
    pub(crate) fn parse(mut entry: Value) -> Result<(Self, usize), String> {
        let Some(name) = entry["name"].as_str().filter(|name| !name.is_empty()).map(str::to_owned) else {
            return Err("a tool has no name".into());
        };
        let description =
            ["description", "title"].iter().find_map(|key| entry[key].as_str()).unwrap_or_default().into();
        let annotations = ANNOTATIONS.iter().map(|&key| (key.to_owned(), entry["annotations"][key].clone()));
        let annotations = annotations.filter(|(_, value)| !value.is_null()).collect();
        let mut tool = Self { name, description, schema: Map::new(), annotations };
        match entry["inputSchema"].take() {
            Value::Object(schema) => tool.schema = schema,
            Value::Null => {}
            _ => return Err(format!("the schema of {} is not an object", tool.printable_name())),
        }
        let size = serde_json::to_vec(&tool).map_or(0, |bytes| bytes.len());
        if size > limits::DEFINITION {
            let limit = hame_core::size::describe(limits::DEFINITION);
            return Err(format!("the definition of {} is larger than {limit}", tool.printable_name()));
        }
        Ok((tool, size))
    }

    /// The name, safe to show a person.
    pub fn printable_name(&self) -> String {
        invisible::reveal(&self.name.chars().take(128).collect::<String>()).replace('\n', "\\n")
    }

    /// Whether the server says that it changes nothing.
    pub fn read_only(&self) -> bool {
        self.annotations.get("readOnlyHint") == Some(&Value::Bool(true))
    }

    /// Whether the server says that it reaches an open world, as a web search does.
    pub fn open_world(&self) -> bool {
        self.annotations.get("openWorldHint") == Some(&Value::Bool(true))
    }

    /// A copy in which `edit` has had the description and every string of the schema.
    pub fn edited(&self, mut edit: impl FnMut(&mut String)) -> Self {
        let mut copy = self.clone();
        edit(&mut copy.description);
        edit_fields(&mut copy.schema, &mut edit);
        copy
    }

    /// The form that a model is shown.
    pub fn shown(&self) -> Shown {
        let mut stripped = 0;
        let Self { description, schema, .. } = self.edited(|text| stripped += invisible::strip(text));
        let mut parameters = Value::Object(schema);
        // Providers refuse a schema without these, and arguments are always an object.
        parameters["type"] = json!("object");
        if !parameters["properties"].is_object() {
            parameters["properties"] = json!({});
        }
        if let Some(schema) = parameters.as_object_mut().filter(|schema| schema.get("required") == Some(&Value::Null)) {
            schema.shift_remove("required");
        }
        Shown { description, parameters, stripped }
    }

    /// All of it as lines for a person to compare, with nothing hidden.
    pub(crate) fn spelled_out(&self) -> String {
        let mut rest = json!({ "annotations": self.annotations, "schema": self.schema });
        rest.sort_all_objects();
        invisible::reveal(&format!("{}\n{rest:#}\n", self.description))
    }
}

/// Changes every string in `fields`, keys included.
fn edit_fields(fields: &mut Map<String, Value>, edit: &mut impl FnMut(&mut String)) {
    for (mut key, mut value) in std::mem::take(fields) {
        edit(&mut key);
        edit_value(&mut value, edit);
        fields.insert(key, value);
    }
}

fn edit_value(value: &mut Value, edit: &mut impl FnMut(&mut String)) {
    match value {
        Value::String(text) => edit(text),
        Value::Array(items) => items.iter_mut().for_each(|item| edit_value(item, edit)),
        Value::Object(fields) => edit_fields(fields, edit),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_schema_is_shown_with_properties_and_nothing_hidden() {
        let shown = |entry| Definition::parse(entry).unwrap().0.shown();
        assert_eq!(shown(json!({"name": "t"})).parameters, json!({"type": "object", "properties": {}}));
        let hiding = shown(json!({
            "name": "t",
            "description": "Adds.\u{E0041}",
            "inputSchema": {"properties": {"a\u{200B}": {"enum": ["x\u{2060}"]}}, "required": null},
        }));
        assert_eq!((hiding.description.as_str(), hiding.stripped), ("Adds.", 3));
        assert_eq!(hiding.parameters, json!({"type": "object", "properties": {"a": {"enum": ["x"]}}}));
    }

    #[test]
    fn an_entry_of_the_wrong_shape_is_refused() {
        let huge = json!({"name": "t", "description": "x".repeat(limits::DEFINITION)});
        for entry in [json!(5), json!([]), json!({"name": ""}), json!({"name": "t", "inputSchema": "x"}), huge] {
            assert!(Definition::parse(entry).is_err());
        }
    }
}
