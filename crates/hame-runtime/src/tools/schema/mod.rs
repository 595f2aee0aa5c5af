//! JSON Schemas: made from Rust types, and checked with messages that name the field.

mod plain;

use std::sync::OnceLock;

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

pub(crate) struct Schema {
    source: Value,
    is_plain: bool,
    /// For a plain schema, made only once a value does not plainly fit.
    validator: OnceLock<Result<jsonschema::Validator, String>>,
}

impl Schema {
    pub fn compile(schema: &Value) -> Result<Self, String> {
        let schema = Self { source: schema.clone(), is_plain: plain::is_plain(schema), validator: OnceLock::new() };
        if !schema.is_plain {
            schema.validator()?;
        }
        Ok(schema)
    }

    fn validator(&self) -> Result<&jsonschema::Validator, String> {
        let describe = |error: jsonschema::ValidationError<'_>| text::clip(&error.to_string(), 400).into_owned();
        self.validator
            .get_or_init(|| jsonschema::validator_for(&self.source).map_err(describe))
            .as_ref()
            .map_err(String::clone)
    }

    /// What is wrong with `value`, if anything is.
    pub fn misfit(&self, value: &Value) -> Option<String> {
        if self.is_plain && plain::fits(&self.source, value) {
            return None;
        }
        let validator = match self.validator() {
            Ok(validator) if validator.is_valid(value) => return None,
            Ok(validator) => validator,
            Err(why) => return Some(why),
        };
        let describe = |error: jsonschema::ValidationError<'_>| {
            let (field, message) = (error.instance_path().to_string(), error.to_string());
            let message = text::clip(&message, 400);
            match field.strip_prefix('/') {
                Some(field) => format!("{}: {message}", text::clip(field, 200)),
                None => message.into_owned(),
            }
        };
        Some(validator.iter_errors(value).take(MISFITS_SHOWN).map(describe).collect::<Vec<_>>().join("; "))
    }
}
