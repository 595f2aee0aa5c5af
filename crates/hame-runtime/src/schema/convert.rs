//! Mends arguments of the wrong JSON type: `"3"` for a number, a list inside a string, `null` for "leave it out".

use std::collections::HashSet;

use serde_json::Value;

use super::rule::{NodeId, Rule, Type, to_integer};
use super::{ROOT, Schema};

/// Strings within strings could otherwise nest a value deeper than any reader of JSON allows.
const DEEPEST: usize = 100;

/// A value that `fits` keeps its meaning as it is, but for `2.0`, which a typed function takes only as `2`.
pub(super) fn convert(schema: &Schema, value: &mut Value, fits: bool) -> bool {
    if fits && !has_whole_float(value) {
        return false;
    }
    let mut converter = Converter { schema, fits, changed: false };
    converter.convert(vec![ROOT], value, 0);
    converter.changed
}

fn has_whole_float(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_whole_float),
        Value::Object(fields) => fields.values().any(has_whole_float),
        _ => value.is_f64() && Type::of(value) == Type::Integer,
    }
}

struct Converter<'a> {
    schema: &'a Schema,
    fits: bool,
    changed: bool,
}

impl<'a> Converter<'a> {
    fn convert(&mut self, nodes: Vec<NodeId>, value: &mut Value, depth: usize) {
        if nodes.is_empty() || depth > DEEPEST {
            return;
        }
        let rules = self.rules(nodes);
        let types = types(&rules);
        let is_wrong = !self.fits && !types.is_empty() && !allows(&types, value);
        if is_wrong && let Some(converted) = retyped(value, &types) {
            *value = converted;
            self.changed = true;
        }
        match value {
            Value::Number(number) if number.is_f64() && types.contains(&Type::Integer) => {
                // Past this size a float is not the integer that was written.
                if let Some(integer) = to_integer(number).filter(|integer| integer.abs() < 1 << 53) {
                    *number = (integer as i64).into();
                    self.changed = true;
                }
            }
            Value::Array(items) => {
                for (at, item) in items.iter_mut().enumerate() {
                    self.convert(item_schemas(&rules, at), item, depth + 1);
                }
            }
            Value::Object(fields) => fields.retain(|name, field| {
                let schemas = field_schemas(&rules, name);
                if field.is_null() && self.means_absent(&rules, name, schemas.clone()) {
                    self.changed = true;
                    return false;
                }
                self.convert(schemas, field, depth + 1);
                true
            }),
            _ => {}
        }
    }

    /// Whether a `null` in this field can only mean that the model wanted to leave the field out.
    fn means_absent(&self, rules: &[&Rule], name: &str, schemas: Vec<NodeId>) -> bool {
        let requires =
            |rule: &&Rule| matches!(rule, Rule::Required { given: None, names } if names.iter().any(|it| it == name));
        let own = self.rules(schemas);
        let types = types(&own);
        let is_refused = match types.is_empty() {
            true => own.iter().any(|rule| matches!(rule, Rule::Never)),
            false => !types.contains(&Type::Null),
        };
        !self.fits && is_refused && !rules.iter().any(requires)
    }

    /// The rules of these schemas, and of all that may apply to the same value.
    fn rules(&self, mut open: Vec<NodeId>) -> Vec<&'a Rule> {
        let (mut rules, mut seen) = (Vec::new(), HashSet::new());
        while let Some(node) = open.pop() {
            if !seen.insert(node) {
                continue;
            }
            for rule in &self.schema.nodes[node] {
                match rule {
                    Rule::AllOf(schemas) | Rule::AnyOf(schemas) | Rule::OneOf(schemas) => open.extend(schemas),
                    Rule::If { then, otherwise, .. } => open.extend(then.iter().chain(otherwise)),
                    _ => rules.push(rule),
                }
            }
        }
        rules
    }
}

/// Each type that one of the rules names.
fn types(rules: &[&Rule]) -> Vec<Type> {
    let names = |rule: &Rule, wanted: Type| match rule {
        Rule::Type(types) => types.contains(&wanted),
        Rule::Enum { written, .. } => written.iter().any(|option| Type::of(option) == wanted),
        _ => false,
    };
    Type::ALL.into_iter().filter(|wanted| rules.iter().any(|rule| names(rule, *wanted))).collect()
}

fn allows(types: &[Type], value: &Value) -> bool {
    types.iter().any(|each| each.includes(value))
}

/// The same value in one of `types`, if nothing is lost or guessed on the way.
fn retyped(value: &Value, types: &[Type]) -> Option<Value> {
    let converted = match value {
        Value::String(text) if text.trim().eq_ignore_ascii_case("true") => Value::Bool(true),
        Value::String(text) if text.trim().eq_ignore_ascii_case("false") => Value::Bool(false),
        Value::String(text) => {
            let parsed: Value = serde_json::from_str(text).ok()?;
            let lost_digits = parsed.is_f64() && !text.contains(['.', 'e', 'E']);
            if lost_digits { return None } else { parsed }
        }
        // A fraction is left alone: it was read as 1.1, and may have been written as the version 1.10.
        Value::Number(number) if !number.is_f64() => number.to_string().into(),
        Value::Bool(flag) => flag.to_string().into(),
        _ => return None,
    };
    allows(types, &converted).then_some(converted)
}

fn item_schemas(rules: &[&Rule], index: usize) -> Vec<NodeId> {
    rules.iter().filter_map(|rule| if let Rule::Items(items) = rule { items.schema_of(index) } else { None }).collect()
}

fn field_schemas(rules: &[&Rule], name: &str) -> Vec<NodeId> {
    let mut schemas = Vec::new();
    for rule in rules {
        if let Rule::Properties(properties) = rule {
            schemas.extend(properties.schemas_of(name));
        }
    }
    schemas
}
