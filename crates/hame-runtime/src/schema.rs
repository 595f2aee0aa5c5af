//! JSON Schemas: made from Rust types, and checked with messages that name the field.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::Value;

use crate::text;

const MISFITS_SHOWN: usize = 5;

/// The schema of `T`, without the keywords that only cost tokens.
pub(crate) fn of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.meta_schema = None;
        settings.inline_subschemas = true;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    schema.to_value()
}

pub(crate) struct Schema(jsonschema::Validator);

impl Schema {
    pub fn compile(schema: &Value) -> Result<Self, String> {
        jsonschema::validator_for(schema).map(Self).map_err(|error| text::clip(&error.to_string(), 400).into_owned())
    }

    /// What is wrong with `value`, if anything is.
    pub fn misfit(&self, value: &Value) -> Option<String> {
        if self.0.is_valid(value) {
            return None;
        }
        let describe = |error: jsonschema::ValidationError<'_>| {
            let (field, message) = (error.instance_path().to_string(), error.to_string());
            let message = text::clip(&message, 400);
            match field.strip_prefix('/') {
                Some(field) => format!("{}: {message}", text::clip(field, 200)),
                None => message.into_owned(),
            }
        };
        Some(self.0.iter_errors(value).take(MISFITS_SHOWN).map(describe).collect::<Vec<_>>().join("; "))
    }
}
