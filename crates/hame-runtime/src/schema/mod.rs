//! JSON Schemas: made from Rust types, and checked with messages that name the field.
//!
//! The validator is hame's own. It has to say what is wrong in time and memory that grow only with the schema times
//! the value, whereas the libraries list the failures of every alternative at every level of a recursive `anyOf`.

mod check;
mod compile;
mod convert;
mod explain;
mod rule;
#[cfg(test)]
mod tests;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::Value;

use check::Checker;
use rule::{NodeId, Rule};

const ROOT: NodeId = 0;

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

/// A schema of draft 4 to 2020-12, ready to check values.
pub(crate) struct Schema {
    /// The rules of the schema itself, then those of each schema inside it.
    nodes: Vec<Vec<Rule>>,
}

impl Schema {
    /// The error names the keyword that is wrong, and where it is.
    pub fn compile(schema: &Value) -> Result<Self, String> {
        compile::compile(schema).map(|nodes| Self { nodes })
    }

    /// What is wrong with `value`, if anything is.
    pub fn misfit(&self, value: &Value) -> Option<String> {
        let mut checker = Checker::new(self);
        let misfits = checker.check(ROOT, value, 0);
        if checker.gave_up {
            return Some("the schema refers to itself too deeply to be checked".into());
        }
        (!misfits.is_empty()).then(|| explain::explain(value, &misfits))
    }

    /// Converts each part of `value` that has the wrong JSON type, where the schema leaves it one meaning.
    /// Says whether anything changed.
    pub fn convert(&self, value: &mut Value) -> bool {
        let fits = Checker::new(self).check(ROOT, value, 0).is_empty();
        convert::convert(self, value, fits)
    }
}
