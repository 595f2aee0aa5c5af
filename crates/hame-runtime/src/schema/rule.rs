//! What a compiled schema demands, and JSON Schema's own notions of type and equality.

use std::cmp::Ordering;
use std::collections::HashMap;

use fancy_regex::Regex;
use serde_json::{Map, Number, Value};

/// The place of a schema among [`Schema::nodes`](super::Schema).
pub(super) type NodeId = usize;

/// One demand on a value. A rule about one type accepts the values of every other.
pub(super) enum Rule {
    Never,
    Type(Vec<Type>),
    /// `sorted` is for searching, and `written` for messages.
    Enum {
        sorted: Vec<Value>,
        written: Vec<Value>,
    },
    /// The number must not lie on the `beyond` side of `limit`.
    Bound {
        limit: Number,
        beyond: Ordering,
        exclusive: bool,
    },
    MultipleOf(Number),
    /// The same for the length of a string, an array or an object.
    Length {
        of: Type,
        limit: usize,
        beyond: Ordering,
    },
    Pattern(Regex),
    Format(&'static str, Regex),
    Items(Items),
    Contains {
        schema: NodeId,
        least: usize,
        most: usize,
    },
    UniqueItems,
    /// The properties that an object must have: always, or if it has the property `given`.
    Required {
        given: Option<String>,
        names: Vec<String>,
    },
    Properties(Properties),
    PropertyNames(NodeId),
    DependentSchema {
        given: String,
        schema: NodeId,
    },
    /// `allOf`, and `$ref` as a list of one.
    AllOf(Vec<NodeId>),
    AnyOf(Vec<NodeId>),
    OneOf(Vec<NodeId>),
    Not(NodeId),
    If {
        condition: NodeId,
        then: Option<NodeId>,
        otherwise: Option<NodeId>,
    },
    /// For the items or properties that no other rule has looked at.
    Unevaluated {
        of: Type,
        schema: NodeId,
    },
}

#[derive(Default)]
pub(super) struct Items {
    pub first: Vec<NodeId>,
    pub rest: Option<NodeId>,
}

impl Items {
    pub fn schema_of(&self, index: usize) -> Option<NodeId> {
        self.first.get(index).copied().or(self.rest)
    }
}

#[derive(Default)]
pub(super) struct Properties {
    pub named: HashMap<String, NodeId>,
    pub patterns: Vec<(Regex, NodeId)>,
    pub others: Option<NodeId>,
}

impl Properties {
    pub fn schemas_of(&self, name: &str) -> Vec<NodeId> {
        let mut schemas = Vec::from_iter(self.named.get(name).copied());
        for (pattern, schema) in &self.patterns {
            if matches(pattern, name) {
                schemas.push(*schema);
            }
        }
        if schemas.is_empty() {
            schemas.extend(self.others);
        }
        schemas
    }
}

/// A search that reaches the limit on backtracking counts as no match.
pub(super) fn matches(pattern: &Regex, text: &str) -> bool {
    pattern.is_match(text).unwrap_or(false)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Type {
    Null,
    Boolean,
    Integer,
    Number,
    String,
    Array,
    Object,
}

impl Type {
    pub const ALL: [Self; 7] =
        [Self::Null, Self::Boolean, Self::Integer, Self::Number, Self::String, Self::Array, Self::Object];

    /// The narrowest type of a value. `2.0` is an integer.
    pub fn of(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(_) => Self::Boolean,
            Value::Number(number) if to_float(number).fract() == 0.0 => Self::Integer,
            Value::Number(_) => Self::Number,
            Value::String(_) => Self::String,
            Value::Array(_) => Self::Array,
            Value::Object(_) => Self::Object,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Boolean => "boolean",
            Self::Integer => "integer",
            Self::Number => "number",
            Self::String => "string",
            Self::Array => "array",
            Self::Object => "object",
        }
    }

    pub fn includes(self, value: &Value) -> bool {
        self == Self::of(value) || (self == Self::Number && value.is_number())
    }
}

/// A total order in which values are equal just when JSON Schema says so: `1` is `1.0`, and keys have no order.
pub(super) fn compare(a: &Value, b: &Value) -> Ordering {
    match (a, b) {
        (Value::Bool(a), Value::Bool(b)) => a.cmp(b),
        (Value::Number(a), Value::Number(b)) => compare_numbers(a, b),
        (Value::String(a), Value::String(b)) => a.cmp(b),
        (Value::Array(a), Value::Array(b)) => {
            a.len().cmp(&b.len()).then_with(|| first_difference(a.iter().zip(b).map(|(a, b)| compare(a, b))))
        }
        (Value::Object(a), Value::Object(b)) => a.len().cmp(&b.len()).then_with(|| {
            let pairs = by_name(a).into_iter().zip(by_name(b));
            first_difference(pairs.map(|(a, b)| a.0.cmp(b.0).then_with(|| compare(a.1, b.1))))
        }),
        _ => Type::of(a).cmp(&Type::of(b)),
    }
}

fn first_difference(mut orders: impl Iterator<Item = Ordering>) -> Ordering {
    orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}

fn by_name(object: &Map<String, Value>) -> Vec<(&String, &Value)> {
    let mut fields: Vec<_> = object.iter().collect();
    fields.sort_unstable_by_key(|(name, _)| *name);
    fields
}

pub(super) fn compare_numbers(a: &Number, b: &Number) -> Ordering {
    match (to_integer(a), to_integer(b)) {
        (Some(a), Some(b)) => a.cmp(&b),
        _ => to_float(a).total_cmp(&to_float(b)),
    }
}

pub(super) fn is_multiple(number: &Number, factor: &Number) -> bool {
    if let (Some(number), Some(factor)) = (to_integer(number), to_integer(factor)) {
        return number % factor == 0;
    }
    // 0.3 is meant as a multiple of 0.1, though neither is exact in binary.
    let quotient = to_float(number) / to_float(factor);
    match quotient.is_finite() {
        true => (quotient - quotient.round()).abs() <= quotient.abs() * 4.0 * f64::EPSILON,
        false => to_float(number) % to_float(factor) == 0.0,
    }
}

/// Floats lose the last digits of large integers, so these are compared as they are.
pub(super) fn to_integer(number: &Number) -> Option<i128> {
    let float = to_float(number);
    number.as_i128().or_else(|| (float.fract() == 0.0 && float.abs() < 1e38).then_some(float as i128))
}

fn to_float(number: &Number) -> f64 {
    number.as_f64().unwrap_or_default()
}
