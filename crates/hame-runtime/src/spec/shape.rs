//! Checks keys, types and ranges against the JSON Schema of the type that a value is to become, in words for a person.
//!
//! Serde alone would speak of Rust types, would not say where a stray key belongs, and would take a list for a table.

use std::ops::RangeInclusive;

use hame_core::{did_you_mean, nearest};
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Map, Value};

use super::mistake::shown;
use super::{KeyPath, Mistake};

/// Numbers that every key takes.
const WITHIN_ALL_BOUNDS: RangeInclusive<f64> = 1.0..=65_535.0;

pub(super) const EMPTY: &str = "it cannot be empty";
pub(crate) const NOT_FINITE: &str = "expected a finite number";

/// The schema of `T` as TOML can spell it: with no references and no nulls.
pub(super) fn schema_of<T: JsonSchema>() -> Value {
    let mut settings = SchemaSettings::draft07();
    // This runs at every start, and the draft's own passes rewrite only forms that these types never have.
    settings.transforms = vec![Box::new(RecursiveTransform(simplify))];
    settings.inline_subschemas = true;
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

fn simplify(schema: &mut Schema) {
    if let Some(Value::Array(types)) = schema.get("type")
        && let Some(only) = types.iter().find(|name| *name != "null").cloned()
    {
        schema.insert("type".into(), only);
    }
    if let Some(Value::Array(choices)) = schema.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    if let Some(Value::Array(forms)) = schema.get_mut("anyOf") {
        forms.retain(|form| form["type"] != "null");
    }
    // An enum whose variants have doc comments.
    if let Some(Value::Array(variants)) = schema.remove("oneOf") {
        schema.insert("type".into(), "string".into());
        schema.insert("enum".into(), variants.iter().map(|variant| variant["const"].clone()).collect());
    }
    // A table's keys have their own defaults.
    if schema.get("default").is_some_and(|default| default.is_null() || default.is_object()) {
        schema.remove("default");
    }
    // These mean nothing to an editor: Rust's widths, such as `uint64`, and how serde is used.
    schema.remove("format");
    schema.remove("writeOnly");
}

/// Removes the keys whose value is `null`, which means that they are not set. A user's own JSON keeps its nulls.
pub(super) fn drop_unset(value: &mut Value, schema: &Value) {
    let Some(schema) = form_of(value, schema) else { return };
    match value {
        Value::Object(table) => {
            table.retain(|key, value| !value.is_null() || schema["properties"].get(key).is_none());
            for (key, value) in table {
                drop_unset(value, schema_at(schema, key));
            }
        }
        Value::Array(items) => {
            for item in items {
                drop_unset(item, &schema["items"]);
            }
        }
        _ => {}
    }
}

/// Whether all that differs from `default` is within the bounds of any key, so that no schema need be asked.
pub(super) fn is_surely_in_range(value: &Value, default: &Value) -> bool {
    match value {
        _ if value == default => true,
        Value::Object(table) => table.iter().all(|(key, value)| is_surely_in_range(value, &default[key])),
        Value::Array(items) => !items.is_empty() && items.iter().all(|item| is_surely_in_range(item, &Value::Null)),
        Value::String(text) => !text.trim().is_empty(),
        Value::Number(number) => number.as_f64().is_some_and(|number| WITHIN_ALL_BOUNDS.contains(&number)),
        Value::Bool(_) | Value::Null => true,
    }
}

/// Finds the first thing that does not fit.
pub(crate) fn check(value: &Value, schema: &Value) -> Result<(), Mistake> {
    check_at(&KeyPath::default(), value, schema)
}

/// The same, for a part of the definition that stands under the keys `at`.
pub(super) fn check_at(at: &KeyPath, value: &Value, schema: &Value) -> Result<(), Mistake> {
    Checker { root: schema }.value(at, value, schema)
}

struct Checker<'a> {
    root: &'a Value,
}

impl Checker<'_> {
    fn value(&self, at: &KeyPath, value: &Value, schema: &Value) -> Result<(), Mistake> {
        let Some(schema) = form_of(value, schema) else {
            let mut mistake = at.mistake(format_args!("expected {}, found {}", expected(schema), found(value)));
            mistake.toml_hint = toml_hint(&at.name, value, schema);
            return Err(mistake);
        };
        let fault = match value {
            Value::Object(table) => return self.table(at, table, schema),
            Value::Array(items) if items.is_empty() && schema.get("minItems").is_some() => {
                Some("the list is empty; it needs at least one entry".into())
            }
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.value(&at.index(index), item, &schema["items"])?;
                }
                None
            }
            Value::String(text) => text_fault(text, schema),
            Value::Number(number) => number.as_f64().and_then(|number| range_fault(number, schema)),
            Value::Bool(_) | Value::Null => None,
        };
        fault.map_or(Ok(()), |fault| Err(at.mistake(fault)))
    }

    fn table(&self, at: &KeyPath, table: &Map<String, Value>, schema: &Value) -> Result<(), Mistake> {
        for (key, value) in table {
            match schema_at(schema, key) {
                Value::Bool(false) => return Err(at.key(key).sentence(self.unknown(&at.name, key, schema))),
                Value::Object(_) => self.value(&at.key(key), value, schema_at(schema, key))?,
                _ => {}
            }
        }
        let Some(key) = strings(&schema["required"]).find(|key| !table.contains_key(*key)) else { return Ok(()) };
        let at = at.key(key);
        Err(at.sentence(format!("{} is missing; add it, as {}", at.name, expected(&schema["properties"][key]))))
    }

    fn unknown(&self, table: &str, key: &str, schema: &Value) -> String {
        let place = if table.is_empty() { String::new() } else { format!(" in [{table}]") };
        let near = nearest(key, keys(schema)).map(|near| format!("did you mean \"{near}\"?"));
        let home = if keys(self.root).any(|known| known == key) {
            Some("it belongs at the top of the file, above the first [table]".to_owned())
        } else {
            let holds_it = |table: &&str| self.root["properties"][*table]["properties"].get(key).is_some();
            keys(self.root).find(holds_it).map(|table| format!("it belongs under [{table}]"))
        };
        let remedy = match (home, near) {
            (Some(home), Some(near)) => format!("{home}, or {near}"),
            (Some(remedy), None) | (None, Some(remedy)) => remedy,
            (None, None) => format!("the keys here are {}", keys(schema).collect::<Vec<_>>().join(", ")),
        };
        format!("unknown key \"{}\"{place}; {remedy}", shown(key))
    }
}

fn keys(schema: &Value) -> impl Iterator<Item = &str> {
    schema["properties"].as_object().into_iter().flat_map(|properties| properties.keys().map(String::as_str))
}

fn schema_at<'a>(table: &'a Value, key: &str) -> &'a Value {
    table["properties"].get(key).unwrap_or(&table["additionalProperties"])
}

fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// The alternatives that a schema allows, each with one type.
fn forms(schema: &Value) -> Vec<&Value> {
    schema["anyOf"].as_array().map_or_else(|| vec![schema], |each| each.iter().flat_map(forms).collect())
}

/// The alternative that has the type of `value`.
fn form_of<'a>(value: &Value, schema: &'a Value) -> Option<&'a Value> {
    forms(schema).into_iter().find(|form| match form["type"].as_str() {
        Some("string") => value.is_string(),
        Some("integer") => value.is_i64() || value.is_u64(),
        Some("number") => value.is_number(),
        Some("boolean") => value.is_boolean(),
        Some("array") => value.is_array(),
        Some("object") => value.is_object(),
        _ => true,
    })
}

fn expected(schema: &Value) -> String {
    let one = |form: &Value| match form["type"].as_str() {
        _ if form.get("enum").is_some() => {
            let choices: Vec<_> = strings(&form["enum"]).map(|each| format!("{each:?}")).collect();
            format!("{}{}", if choices.len() > 1 { "one of " } else { "" }, choices.join(", "))
        }
        Some("string") => "text in quotes".into(),
        Some("integer") => "a whole number".into(),
        Some("number") => "a number".into(),
        Some("boolean") => "true or false".into(),
        Some("array") => "a list".into(),
        _ => "a table".into(),
    };
    forms(schema).into_iter().map(one).collect::<Vec<_>>().join(" or ")
}

fn found(value: &Value) -> &'static str {
    match value {
        Value::String(_) => "text",
        Value::Number(number) if number.is_f64() => "a decimal number",
        Value::Number(_) => "a whole number",
        Value::Bool(_) => "true or false",
        Value::Array(_) => "a list",
        Value::Object(_) => "a table",
        Value::Null => "nothing",
    }
}

fn toml_hint(name: &str, value: &Value, schema: &Value) -> String {
    match (schema["type"].as_str(), value) {
        (Some("array"), Value::Object(_)) if schema["items"]["type"] == "object" => {
            format!("; start each entry with [[{name}]]")
        }
        (Some("object"), Value::Array(_)) => format!("; start it with [{name}], in single brackets"),
        (Some("array"), Value::String(_)) => "; write it as [\"one\", \"two\"]".into(),
        (Some("integer" | "number"), Value::String(text)) if text.parse::<f64>().is_ok() => "; drop the quotes".into(),
        (Some("boolean"), Value::String(_)) => "; write it with no quotes".into(),
        _ => String::new(),
    }
}

fn text_fault(text: &str, schema: &Value) -> Option<String> {
    if schema.get("enum").is_some() && !strings(&schema["enum"]).any(|choice| choice == text) {
        let hint = did_you_mean(text, strings(&schema["enum"]));
        return Some(format!("expected {}, found \"{}\"{hint}", expected(schema), shown(text)));
    }
    (text.trim().is_empty() && schema.get("minLength").is_some()).then(|| EMPTY.into())
}

fn range_fault(number: f64, schema: &Value) -> Option<String> {
    let bound = |name: &str| schema[name].as_f64();
    match (bound("minimum"), bound("exclusiveMinimum"), bound("maximum")) {
        (Some(least), _, _) if number < least => Some(format!("it must be at least {least}")),
        (_, Some(floor), _) if number <= floor => Some(format!("it must be above {floor}")),
        (_, _, Some(most)) if number > most => Some(format!("it must be at most {most}")),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_takes_what_is_sure(schema: &Value) {
        for number in [WITHIN_ALL_BOUNDS.start(), WITHIN_ALL_BOUNDS.end()] {
            assert_eq!(range_fault(*number, schema), None, "{schema}");
        }
        for bound in ["minLength", "minItems"] {
            assert!(schema[bound].as_u64().is_none_or(|least| least == 1), "{schema}");
        }
        let inner: Vec<&Value> = match schema {
            Value::Object(table) => table.values().collect(),
            Value::Array(items) => items.iter().collect(),
            _ => Vec::new(),
        };
        inner.into_iter().for_each(assert_takes_what_is_sure);
    }

    #[test]
    fn no_key_has_a_bound_that_the_quick_check_would_miss() {
        assert_takes_what_is_sure(&schema_of::<crate::spec::Spec>());
    }
}
