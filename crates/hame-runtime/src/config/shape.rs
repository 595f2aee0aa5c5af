//! Checks a TOML tree against the JSON Schema of the type that it is to become, in words for the file's author.
//!
//! Serde alone would speak of Rust types, would not say where a stray key belongs, and would take a list for a table.

use hame_core::{did_you_mean, nearest};
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::Value;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// The first thing in a file that does not fit.
pub(super) struct Misfit {
    pub offset: usize,
    pub message: String,
}

/// The schema of `T` as TOML can spell it: with no references and no nulls.
pub(super) fn schema_of<T: JsonSchema>() -> Value {
    let mut settings = SchemaSettings::draft07();
    // This runs at every start, and the draft's own passes rewrite only forms that these types never have.
    settings.transforms = vec![Box::new(RecursiveTransform(drop_null))];
    settings.inline_subschemas = true;
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

fn drop_null(schema: &mut Schema) {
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
    if schema.get("default").is_some_and(Value::is_null) {
        schema.remove("default");
    }
    // Rust's widths, such as `uint64`, mean nothing to an editor.
    schema.remove("format");
}

pub(super) fn check(root: &Spanned<DeValue<'_>>, schema: &Value) -> Result<(), Misfit> {
    Checker { root: schema }.value("", root, schema)
}

/// The dotted name of `key` in the table called `table`.
pub(super) fn join(table: &str, key: &str) -> String {
    let key = key.chars().take(80).flat_map(char::escape_debug).collect::<String>();
    if table.is_empty() { key } else { format!("{table}.{key}") }
}

struct Checker<'a> {
    root: &'a Value,
}

impl Checker<'_> {
    fn value(&self, name: &str, value: &Spanned<DeValue<'_>>, schema: &Value) -> Result<(), Misfit> {
        let misfit = |why: String| Err(Misfit { offset: value.span().start, message: format!("{name}: {why}") });
        let Some(schema) = forms(schema).into_iter().find(|form| has_type(value.get_ref(), form)) else {
            let hint = hint(name, value.get_ref(), schema);
            return misfit(format!("expected {}, found {}{hint}", expected(schema), found(value.get_ref())));
        };
        match value.get_ref() {
            DeValue::Table(table) => self.table(name, value.span().start, table, schema),
            DeValue::Array(items) if items.is_empty() && schema.get("minItems").is_some() => {
                misfit("the list is empty; it needs at least one entry".into())
            }
            DeValue::Array(items) => items.iter().try_for_each(|item| self.value(name, item, &schema["items"])),
            DeValue::String(text) => text_fault(text, schema).map_or(Ok(()), misfit),
            DeValue::Integer(number) => match i64::from_str_radix(number.as_str(), number.radix()) {
                Ok(number) => range_fault(number as f64, schema).map_or(Ok(()), misfit),
                Err(_) => misfit("the number is too large".into()),
            },
            DeValue::Float(number) => match number.as_str().parse::<f64>() {
                Ok(number) if number.is_finite() => range_fault(number, schema).map_or(Ok(()), misfit),
                _ => misfit("expected a finite number".into()),
            },
            DeValue::Datetime(_) => misfit("a date must be in quotes".into()),
            DeValue::Boolean(_) => Ok(()),
        }
    }

    fn table(&self, name: &str, offset: usize, table: &DeTable<'_>, schema: &Value) -> Result<(), Misfit> {
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(key, _)| key.span().start);
        for (key, value) in entries {
            let (offset, key) = (key.span().start, key.get_ref().as_ref());
            match schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]) {
                Value::Bool(false) => return Err(Misfit { offset, message: self.unknown(name, key, schema) }),
                schema => self.value(&join(name, key), value, schema)?,
            }
        }
        match strings(&schema["required"]).find(|key| table.get(*key).is_none()) {
            Some(key) => {
                let wanted = expected(&schema["properties"][key]);
                Err(Misfit { offset, message: format!("{} is missing; add it, as {wanted}", join(name, key)) })
            }
            None => Ok(()),
        }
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
        format!("unknown key \"{}\"{place}; {remedy}", join("", key))
    }
}

fn keys(schema: &Value) -> impl Iterator<Item = &str> {
    schema["properties"].as_object().into_iter().flat_map(|properties| properties.keys().map(String::as_str))
}

fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// The alternatives that a schema allows, each with one type.
fn forms(schema: &Value) -> Vec<&Value> {
    schema["anyOf"].as_array().map_or_else(|| vec![schema], |each| each.iter().flat_map(forms).collect())
}

fn has_type(value: &DeValue<'_>, schema: &Value) -> bool {
    matches!(
        (schema["type"].as_str(), value),
        (None, _)
            | (Some("string"), DeValue::String(_))
            | (Some("integer" | "number"), DeValue::Integer(_))
            | (Some("number"), DeValue::Float(_))
            | (Some("boolean"), DeValue::Boolean(_))
            | (Some("array"), DeValue::Array(_))
            | (Some("object"), DeValue::Table(_))
    )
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

fn found(value: &DeValue<'_>) -> &'static str {
    match value {
        DeValue::String(_) => "text",
        DeValue::Integer(_) => "a whole number",
        DeValue::Float(_) => "a decimal number",
        DeValue::Boolean(_) => "true or false",
        DeValue::Datetime(_) => "a date",
        DeValue::Array(_) => "a list",
        DeValue::Table(_) => "a table",
    }
}

fn hint(name: &str, value: &DeValue<'_>, schema: &Value) -> String {
    match (schema["type"].as_str(), value) {
        (Some("array"), DeValue::Table(_)) if schema["items"]["type"] == "object" => {
            format!("; start each entry with [[{name}]]")
        }
        (Some("object"), DeValue::Array(_)) => format!("; start it with [{name}], in single brackets"),
        (Some("array"), DeValue::String(_)) => "; write it as [\"one\", \"two\"]".into(),
        (Some("integer" | "number"), DeValue::String(text)) if text.parse::<f64>().is_ok() => {
            "; drop the quotes".into()
        }
        (Some("boolean"), DeValue::String(_)) => "; write it with no quotes".into(),
        _ => String::new(),
    }
}

fn text_fault(text: &str, schema: &Value) -> Option<String> {
    if schema.get("enum").is_some() && !strings(&schema["enum"]).any(|choice| choice == text) {
        let hint = did_you_mean(text, strings(&schema["enum"]));
        return Some(format!("expected {}, found \"{}\"{hint}", expected(schema), join("", text)));
    }
    (text.trim().is_empty() && schema.get("minLength").is_some()).then(|| "it cannot be empty".into())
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
