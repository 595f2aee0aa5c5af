//! Turns a schema's keywords into rules, and its references into places. It refuses a keyword of the wrong shape.

use std::cmp::Ordering;
use std::collections::HashMap;

use fancy_regex::Regex;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use url::Url;

use super::explain::{address, path_to};
use super::rule::{Items, NodeId, Properties, Rule, Type, compare, to_integer};
use crate::text::clip;

/// The address of a schema that gives itself none.
const DEFAULT_BASE: &str = "hame:///";
/// Up to draft 7 a `format` is a demand, and after it only a remark.
const FORMATS: [(&str, &str); 5] = [
    ("date", r"^\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])$"),
    ("time", r"^([01]\d|2[0-3]):[0-5]\d:([0-5]\d|60)(\.\d+)?([Zz]|[+-]\d\d:\d\d)$"),
    (
        "date-time",
        r"^\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])[Tt]([01]\d|2[0-3]):[0-5]\d:([0-5]\d|60)(\.\d+)?([Zz]|[+-]\d\d:\d\d)$",
    ),
    ("email", r"^.+@[^@\s]+$"),
    ("uri", r"^[A-Za-z][A-Za-z0-9+.-]*:\S*$"),
];

/// A part of the schema, and what it should have been.
struct Mistake<'a>(&'a Value, &'static str);

type Result<'a, T> = std::result::Result<T, Mistake<'a>>;

pub(super) fn compile(schema: &Value) -> std::result::Result<Vec<Vec<Rule>>, String> {
    let dialect = schema["$schema"].as_str().unwrap_or_default();
    let mut compiler = Compiler {
        is_old_draft: dialect.contains("draft-0"),
        id_keyword: if dialect.contains("draft-04") { "id" } else { "$id" },
        ..Compiler::default()
    };
    compiler.targets.insert(DEFAULT_BASE.into(), schema);
    match compiler.node(schema, DEFAULT_BASE).and_then(|_| compiler.resolve_references()) {
        Ok(()) => Ok(compiler.nodes),
        Err(Mistake(part, wanted)) => {
            let problem = format!("{} must be {wanted}", clip(&part.to_string(), 200));
            Err(path_to(schema, part).map_or(problem.clone(), |path| format!("{path}: {problem}")))
        }
    }
}

#[derive(Default)]
struct Compiler<'a> {
    /// Whether the schema says that it is of draft 7 or earlier.
    is_old_draft: bool,
    id_keyword: &'static str,
    nodes: Vec<Vec<Rule>>,
    /// By the address in memory of their JSON.
    compiled: HashMap<usize, NodeId>,
    /// The schemas that have a URL or an anchor.
    targets: HashMap<String, &'a Value>,
    /// Each reference that is still open: the schema that holds it, its URL, and its JSON.
    references: Vec<(NodeId, String, &'a Value)>,
}

impl<'a> Compiler<'a> {
    fn node(&mut self, schema: &'a Value, base: &str) -> Result<'a, NodeId> {
        if let Some(&id) = self.compiled.get(&address(schema)) {
            return Ok(id);
        }
        let id = self.nodes.len();
        self.nodes.push(Vec::new());
        self.compiled.insert(address(schema), id);
        self.nodes[id] = match schema {
            Value::Bool(true) => Vec::new(),
            Value::Bool(false) => vec![Rule::Never],
            Value::Object(_) => self.rules(id, schema, base)?,
            _ => return Err(Mistake(schema, "a schema: an object, true or false")),
        };
        Ok(id)
    }

    fn rules(&mut self, id: NodeId, schema: &'a Value, base: &str) -> Result<'a, Vec<Rule>> {
        let ignores_siblings = self.is_old_draft && schema.get("$ref").is_some();
        let base = if ignores_siblings { base.to_owned() } else { self.register(schema, base)? };
        let mut rules = Vec::new();
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            match keyword.as_str() {
                "$ref" | "$dynamicRef" | "$recursiveRef" => self.references.push((id, join(&base, value)?, value)),
                "$defs" | "definitions" => drop(self.by_name(value, &base)?),
                _ if ignores_siblings => {}
                "dependencies" | "dependentRequired" | "dependentSchemas" => {
                    rules.extend(self.dependencies(value, &base)?);
                }
                "format" if self.is_old_draft => rules.extend(format_rule(value)),
                _ => {
                    rules.extend(value_rule(keyword, value, schema)?);
                    rules.extend(self.applicator(keyword, value, schema, &base)?);
                }
            }
        }
        if !ignores_siblings {
            rules.extend(self.items(schema, &base)?);
            rules.extend(self.properties(schema, &base)?);
        }
        Ok(rules)
    }

    /// Notes the schema's URL and anchors, and gives the base of the references inside it.
    fn register(&mut self, schema: &'a Value, base: &str) -> Result<'a, String> {
        let mut base = base.to_owned();
        // Generators put pointers such as `#/properties/name` here too, and those name nothing new.
        if let Some(id) = schema.get(self.id_keyword).filter(|id| id.is_string()) {
            let url = join(&base, id)?;
            base = url.split('#').next().unwrap_or_default().into();
            self.targets.entry(url.trim_end_matches('#').into()).or_insert(schema);
        }
        for keyword in ["$anchor", "$dynamicAnchor"] {
            if let Some(anchor) = schema[keyword].as_str() {
                self.targets.insert(format!("{base}#{anchor}"), schema);
            }
        }
        // Which of several such anchors a reference means depends on the way there, which the checker does not keep.
        for keyword in ["$dynamicAnchor", "$recursiveAnchor"] {
            if let Some(anchor) = schema.get(keyword).filter(|anchor| **anchor != false)
                && self.targets.insert(format!("dynamic {anchor}"), schema).is_some()
            {
                return Err(Mistake(anchor, "the only dynamic anchor of its name"));
            }
        }
        Ok(base)
    }

    fn resolve_references(&mut self) -> Result<'a, ()> {
        while let Some((holder, url, written)) = self.references.pop() {
            let (base, fragment) = url.split_once('#').unwrap_or((&url, ""));
            let target = if fragment.is_empty() || fragment.starts_with('/') {
                let pointer = percent_decode_str(fragment).decode_utf8_lossy();
                self.targets.get(base).and_then(|document| document.pointer(&pointer))
            } else {
                self.targets.get(&url).copied()
            };
            let rule = match target {
                Some(target) => Rule::AllOf(vec![self.node(target, base)?]),
                // An argument that is itself a schema.
                None if base.contains("://json-schema.org/") && fragment.is_empty() => {
                    Rule::Type(vec![Type::Object, Type::Boolean])
                }
                None => return Err(Mistake(written, "a reference to a part of this schema")),
            };
            self.nodes[holder].push(rule);
        }
        Ok(())
    }

    /// The rule of a keyword that holds other schemas.
    fn applicator(
        &mut self,
        keyword: &str,
        value: &'a Value,
        schema: &'a Value,
        base: &str,
    ) -> Result<'a, Option<Rule>> {
        Ok(Some(match keyword {
            "allOf" => Rule::AllOf(self.list(value, base)?),
            "anyOf" => Rule::AnyOf(self.list(value, base)?),
            "oneOf" => Rule::OneOf(self.list(value, base)?),
            "not" => Rule::Not(self.node(value, base)?),
            "propertyNames" => Rule::PropertyNames(self.node(value, base)?),
            "unevaluatedItems" => Rule::Unevaluated { of: Type::Array, schema: self.node(value, base)? },
            "unevaluatedProperties" => Rule::Unevaluated { of: Type::Object, schema: self.node(value, base)? },
            "if" => Rule::If {
                condition: self.node(value, base)?,
                then: self.optional(schema.get("then"), base)?,
                otherwise: self.optional(schema.get("else"), base)?,
            },
            // Without an `if` they demand nothing, but a reference may lead into them.
            "then" | "else" => return self.node(value, base).map(|_| None),
            "contains" => Rule::Contains {
                schema: self.node(value, base)?,
                least: schema.get("minContains").map_or(Ok(1), count)?,
                most: schema.get("maxContains").map_or(Ok(usize::MAX), count)?,
            },
            _ => return Ok(None),
        }))
    }

    fn items(&mut self, schema: &'a Value, base: &str) -> Result<'a, Option<Rule>> {
        let (first, rest) = match schema.get("items") {
            Some(tuple @ Value::Array(_)) => (Some(tuple), schema.get("additionalItems")),
            rest => (schema.get("prefixItems"), rest),
        };
        if first.is_none() && rest.is_none() {
            return Ok(None);
        }
        let first = first.map_or(Ok(Vec::new()), |first| self.list(first, base))?;
        Ok(Some(Rule::Items(Items { first, rest: self.optional(rest, base)? })))
    }

    fn properties(&mut self, schema: &'a Value, base: &str) -> Result<'a, Option<Rule>> {
        let mut properties = Properties::default();
        if let Some(named) = schema.get("properties") {
            properties.named = self.by_name(named, base)?.into_iter().collect();
        }
        if let Some(patterns) = schema.get("patternProperties") {
            for (pattern, schema) in self.by_name(patterns, base)? {
                let pattern = regex(&pattern).ok_or(Mistake(patterns, "keyed by regular expressions"))?;
                properties.patterns.push((pattern, schema));
            }
        }
        properties.others = self.optional(schema.get("additionalProperties"), base)?;
        let is_empty = properties.named.is_empty() && properties.patterns.is_empty() && properties.others.is_none();
        Ok((!is_empty).then_some(Rule::Properties(properties)))
    }

    fn dependencies(&mut self, value: &'a Value, base: &str) -> Result<'a, Vec<Rule>> {
        let mut rules = Vec::new();
        for (given, demand) in value.as_object().ok_or(Mistake(value, "an object"))? {
            rules.push(match demand {
                Value::Array(_) => Rule::Required { given: Some(given.clone()), names: names(demand)? },
                _ => Rule::DependentSchema { given: given.clone(), schema: self.node(demand, base)? },
            });
        }
        Ok(rules)
    }

    fn optional(&mut self, schema: Option<&'a Value>, base: &str) -> Result<'a, Option<NodeId>> {
        schema.map(|schema| self.node(schema, base)).transpose()
    }

    fn list(&mut self, value: &'a Value, base: &str) -> Result<'a, Vec<NodeId>> {
        let schemas = value.as_array().ok_or(Mistake(value, "a list of schemas"))?;
        schemas.iter().map(|schema| self.node(schema, base)).collect()
    }

    fn by_name(&mut self, value: &'a Value, base: &str) -> Result<'a, Vec<(String, NodeId)>> {
        let schemas = value.as_object().ok_or(Mistake(value, "an object of schemas"))?;
        schemas.iter().map(|(name, schema)| Ok((name.clone(), self.node(schema, base)?))).collect()
    }
}

/// The rule of a keyword that holds no schema.
fn value_rule<'a>(keyword: &str, value: &'a Value, schema: &Value) -> Result<'a, Option<Rule>> {
    let number = || value.as_number().cloned().ok_or(Mistake(value, "a number"));
    let bound = |beyond, exclusive| Ok(Rule::Bound { limit: number()?, beyond, exclusive });
    let length = |of, beyond| Ok(Rule::Length { of, limit: count(value)?, beyond });
    Ok(Some(match keyword {
        "type" => Rule::Type(types(value)?),
        "const" => options(std::slice::from_ref(value)),
        "enum" => options(value.as_array().ok_or(Mistake(value, "a list"))?),
        // In draft 4, the exclusive keywords are flags on these two.
        "minimum" => bound(Ordering::Less, schema["exclusiveMinimum"] == true)?,
        "maximum" => bound(Ordering::Greater, schema["exclusiveMaximum"] == true)?,
        "exclusiveMinimum" if !value.is_boolean() => bound(Ordering::Less, true)?,
        "exclusiveMaximum" if !value.is_boolean() => bound(Ordering::Greater, true)?,
        "multipleOf" if value.as_f64().is_some_and(|factor| factor > 0.0) => Rule::MultipleOf(number()?),
        "multipleOf" => return Err(Mistake(value, "a number above zero")),
        "minLength" => length(Type::String, Ordering::Less)?,
        "maxLength" => length(Type::String, Ordering::Greater)?,
        "minItems" => length(Type::Array, Ordering::Less)?,
        "maxItems" => length(Type::Array, Ordering::Greater)?,
        "minProperties" => length(Type::Object, Ordering::Less)?,
        "maxProperties" => length(Type::Object, Ordering::Greater)?,
        "pattern" => Rule::Pattern(value.as_str().and_then(regex).ok_or(Mistake(value, "a regular expression"))?),
        "uniqueItems" if value.as_bool().ok_or(Mistake(value, "true or false"))? => Rule::UniqueItems,
        "required" => Rule::Required { given: None, names: names(value)? },
        _ => return Ok(None),
    }))
}

fn format_rule(value: &Value) -> Option<Rule> {
    let (name, pattern) = FORMATS.into_iter().find(|(name, _)| value == name)?;
    Some(Rule::Format(name, regex(pattern)?))
}

fn types(value: &Value) -> Result<'_, Vec<Type>> {
    let written = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let named = written.iter().map(|name| Type::ALL.into_iter().find(|known| name == known.name()));
    let types = named.collect::<Option<Vec<_>>>().filter(|types| !types.is_empty());
    types.ok_or(Mistake(value, "among null, boolean, integer, number, string, array and object"))
}

fn options(written: &[Value]) -> Rule {
    let mut sorted = written.to_vec();
    sorted.sort_by(compare);
    Rule::Enum { sorted, written: written.to_vec() }
}

fn names(value: &Value) -> Result<'_, Vec<String>> {
    let names = value.as_array().and_then(|names| names.iter().map(|name| name.as_str().map(str::to_owned)).collect());
    names.ok_or(Mistake(value, "a list of names"))
}

fn count(value: &Value) -> Result<'_, usize> {
    let count = value.as_number().and_then(to_integer).filter(|count| *count >= 0);
    count
        .map(|count| usize::try_from(count).unwrap_or(usize::MAX))
        .ok_or(Mistake(value, "a whole number, zero or more"))
}

/// A pattern in JavaScript's syntax, as JSON Schema has them.
fn regex(pattern: &str) -> Option<Regex> {
    Regex::new(&jsonschema_regex::to_rust_regex(pattern).ok()?).ok()
}

fn join<'a>(base: &str, reference: &'a Value) -> Result<'a, String> {
    let joined = match reference.as_str() {
        Some(fragment) if fragment.starts_with('#') => Some(format!("{base}{fragment}")),
        Some(url) => Url::parse(base).and_then(|base| base.join(url)).map(String::from).ok(),
        None => None,
    };
    joined.ok_or(Mistake(reference, "a URL"))
}
