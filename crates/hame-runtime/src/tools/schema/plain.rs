//! Accepts values that plainly fit a plain schema. Starting the full validator costs more than all the rest of a
//! short run, and most tools' schemas and most calls never need it.

use serde_json::Value;

const TYPES: [&str; 7] = ["array", "boolean", "integer", "null", "number", "object", "string"];
/// The formats that `schemars` gives to Rust's numbers. JSON Schema defines none of them.
const NUMBER_FORMATS: [&str; 4] = ["int", "uint", "float", "double"];
const DEEPEST: usize = 8;

/// Whether the schema is valid, and has only keywords that [`fits`] knows.
pub(super) fn is_plain(schema: &Value) -> bool {
    is_plain_within(schema, DEEPEST)
}

fn is_plain_within(schema: &Value, depth: usize) -> bool {
    let is_inner = |inner| depth > 0 && is_plain_within(inner, depth - 1);
    let is_type = |name: &Value| TYPES.iter().any(|known| name == known);
    schema.as_object().is_some_and(|keywords| {
        keywords.iter().all(|(keyword, value)| match (keyword.as_str(), value) {
            ("title" | "description", Value::String(_)) | ("additionalProperties", Value::Bool(_)) | ("default", _) => {
                true
            }
            ("format", Value::String(format)) => NUMBER_FORMATS.iter().any(|known| format.starts_with(known)),
            ("type", Value::Array(names)) => !names.is_empty() && are_distinct(names) && names.iter().all(is_type),
            ("type", name) => is_type(name),
            ("required", Value::Array(names)) => are_distinct(names),
            ("enum", Value::Array(names)) => !names.is_empty() && are_distinct(names),
            ("minimum" | "maximum", bound) => bound.is_i64(),
            ("properties", Value::Object(properties)) => properties.values().all(is_inner),
            ("items", items) => is_inner(items),
            _ => false,
        })
    })
}

/// Whether they are a few strings, no two alike.
fn are_distinct(names: &[Value]) -> bool {
    names.len() <= 64 && names.iter().enumerate().all(|(at, name)| name.is_string() && !names[..at].contains(name))
}

/// Whether the value surely fits a plain schema. If not, the full validator decides, and says why.
pub(super) fn fits(schema: &Value, value: &Value) -> bool {
    let has_type = |name: &Value| match value {
        Value::Null => name == "null",
        Value::Bool(_) => name == "boolean",
        Value::Number(number) => name == "number" || (name == "integer" && number.is_i64()),
        Value::String(_) => name == "string",
        Value::Array(_) => name == "array",
        Value::Object(_) => name == "object",
    };
    schema.as_object().into_iter().flatten().all(|(keyword, rule)| match (keyword.as_str(), rule, value) {
        ("type", Value::Array(names), _) => names.iter().any(has_type),
        ("type", name, _) => has_type(name),
        ("enum", Value::Array(options), _) => options.contains(value),
        ("minimum", _, Value::Number(number)) => number.is_i64() && number.as_i64() >= rule.as_i64(),
        ("maximum", _, Value::Number(number)) => number.is_i64() && number.as_i64() <= rule.as_i64(),
        ("items", _, Value::Array(items)) => items.iter().all(|item| fits(rule, item)),
        ("required", Value::Array(names), Value::Object(fields)) => {
            names.iter().filter_map(Value::as_str).all(|name| fields.contains_key(name))
        }
        ("properties", _, Value::Object(fields)) => fields.iter().all(|(name, field)| fits(&rule[name], field)),
        ("additionalProperties", Value::Bool(false), Value::Object(fields)) => {
            fields.keys().all(|name| schema["properties"].get(name).is_some())
        }
        _ => true,
    })
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use serde_json::json;

    use super::*;

    fn value(random: &mut Rng, depth: u8) -> Value {
        let scalars =
            [json!(null), json!(true), json!(-1), json!(3), json!(2.5), json!(u64::MAX), json!("a"), json!("b")];
        match random.u8(..if depth == 0 { 1 } else { 4 }) {
            0 => random.choice(scalars).unwrap(),
            1 => (0..random.u8(..3)).map(|_| value(random, depth - 1)).collect(),
            _ => (0..random.u8(..3)).map(|_| (random.choice(["a", "b"]).unwrap(), value(random, depth - 1))).collect(),
        }
    }

    fn schema(random: &mut Rng, depth: u8) -> Value {
        let keyword = |random: &mut Rng| {
            let (keyword, rule) = match random.u8(..if depth == 0 { 8 } else { 11 }) {
                0 => ("type", json!(random.choice(TYPES))),
                1 => ("type", json!([random.choice(TYPES), random.choice(TYPES)])),
                2 => ("required", json!(["a", random.choice(["a", "b"])])),
                3 => ("enum", json!(["a"])),
                4 => (random.choice(["minimum", "maximum"]).unwrap(), json!(random.i8(-1..4))),
                5 => ("additionalProperties", json!(random.bool())),
                6 => ("format", json!("uint32")),
                7 => (random.choice(["description", "default", "minLength"]).unwrap(), json!("a")),
                8 => ("items", schema(random, depth - 1)),
                _ => ("properties", json!({ "a": schema(random, depth - 1) })),
            };
            (keyword, if random.u8(..12) == 0 { value(random, 1) } else { rule })
        };
        (0..random.u8(..4)).map(|_| keyword(random)).collect()
    }

    #[test]
    fn it_accepts_nothing_that_the_full_validator_refuses() {
        let (mut random, mut accepted, mut refused) = (Rng::with_seed(1), 0, 0);
        for _ in 0..1500 {
            let schema = schema(&mut random, 2);
            if !is_plain(&schema) {
                continue;
            }
            let full = jsonschema::validator_for(&schema).unwrap_or_else(|error| panic!("{schema}: {error}"));
            for value in (0..20).map(|_| value(&mut random, 2)) {
                assert!(!fits(&schema, &value) || full.is_valid(&value), "{schema} and {value}");
                *if fits(&schema, &value) { &mut accepted } else { &mut refused } += 1;
            }
        }
        assert!(accepted > 1000 && refused > 1000, "{accepted} and {refused}");
    }
}
