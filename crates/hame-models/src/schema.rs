//! Rewrites a JSON Schema into what a provider accepts. Arguments and answers are still checked against the original.

use std::borrow::Cow;

use serde_json::{Map, Value, json};

type Object = Map<String, Value>;

/// The part of JSON Schema that a provider takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subset {
    /// All of it.
    Any,
    /// No alternatives at the root, and every array has `items`: Anthropic and OpenAI.
    PlainRoot,
    /// Also no references, and few keywords: Gemini.
    OpenApi,
    /// What Anthropic can compile into a grammar: closed objects, and no bounds.
    Grammar,
}

const STRUCTURE: [&str; 8] = ["type", "title", "description", "enum", "properties", "required", "items", "anyOf"];
const OPEN_API: [&str; 8] =
    ["nullable", "minimum", "maximum", "minItems", "maxItems", "minLength", "maxLength", "pattern"];
const GRAMMAR: [&str; 6] = ["$ref", "$defs", "definitions", "allOf", "const", "additionalProperties"];
/// Keywords that a model can still heed when it reads them in the description.
const HINTS: [&str; 14] = [
    "default",
    "enum",
    "format",
    "pattern",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "uniqueItems",
];
/// References can make a schema grow exponentially, so only this many bytes are copied in their place.
const INLINED_BYTES: usize = 256 * 1024;
const INLINED_DEPTH: usize = 16;

/// A tool's parameters, as an object with `properties`.
pub fn for_tool(schema: &Value, subset: Subset) -> Cow<'_, Value> {
    let is_plain = schema["type"] == "object" && schema["properties"].is_object();
    if is_plain && subset == Subset::Any {
        return Cow::Borrowed(schema);
    }
    let mut rewriter = Rewriter::new(schema, subset);
    let mut root = schema.as_object().cloned().unwrap_or_default();
    rewriter.inline(&mut root);
    if subset != Subset::Any {
        rewriter.merge_alternatives(&mut root);
        root.retain(|keyword, _| !["enum", "const", "not"].contains(&keyword.as_str()));
    }
    root.insert("type".into(), "object".into());
    if !root.get("properties").is_some_and(Value::is_object) {
        root.insert("properties".into(), json!({}));
    }
    let mut root = root.into();
    rewriter.rewrite(&mut root);
    Cow::Owned(root)
}

/// Any schema, in this subset.
pub fn adapt(schema: &Value, subset: Subset) -> Value {
    let mut adapted = schema.clone();
    Rewriter::new(schema, subset).rewrite(&mut adapted);
    adapted
}

/// Whether closing every object still lets the model say all that the schema allows for.
pub fn can_be_closed(schema: &Value) -> bool {
    let Some(node) = schema.as_object() else { return false };
    let is_map = node.contains_key("patternProperties")
        || node
            .get("additionalProperties")
            .map_or(has_type(node, "object") && !node.contains_key("properties"), |more| more != false);
    !is_map && children(&mut node.clone()).all(|child| child == false || can_be_closed(child))
}

struct Rewriter<'a> {
    root: &'a Value,
    subset: Subset,
    bytes_left: usize,
    /// The references that are being inlined, outermost first.
    open: Vec<String>,
}

impl<'a> Rewriter<'a> {
    fn new(root: &'a Value, subset: Subset) -> Self {
        Self { root, subset, bytes_left: INLINED_BYTES, open: Vec::new() }
    }

    fn rewrite(&mut self, schema: &mut Value) {
        if self.subset == Subset::Any {
            return;
        }
        if schema.is_boolean() && self.subset == Subset::OpenApi {
            *schema = json!({});
        }
        let Some(node) = schema.as_object_mut() else { return };
        let depth = self.open.len();
        node.shift_remove("$schema");
        modernise(node);
        match self.subset {
            Subset::OpenApi => {
                self.inline(node);
                self.merge_all_of(node);
                to_open_api(node);
            }
            Subset::Grammar => to_grammar(node),
            _ => {}
        }
        if has_type(node, "array") && !node.get("items").is_some_and(Value::is_object) {
            node.insert("items".into(), json!({}));
        }
        children(node).for_each(|child| self.rewrite(child));
        self.open.truncate(depth);
    }

    /// Puts a reference's target in its place. A recursive one becomes a schema that allows anything.
    fn inline(&mut self, node: &mut Object) {
        while let Some(Value::String(reference)) = node.shift_remove("$ref") {
            let target = reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer));
            let allowed = self.bytes_left > 0 && self.open.len() < INLINED_DEPTH && !self.open.contains(&reference);
            let Some(target) = target.filter(|_| allowed) else { return };
            self.bytes_left = self.bytes_left.saturating_sub(target.to_string().len());
            self.open.push(reference);
            for (keyword, value) in target.as_object().into_iter().flatten() {
                node.entry(keyword).or_insert_with(|| value.clone());
            }
        }
    }

    /// Offers the properties of every alternative, and requires those of none.
    fn merge_alternatives(&mut self, node: &mut Object) {
        self.merge_all_of(node);
        for combiner in ["anyOf", "oneOf"] {
            for mut branch in take_branches(node, combiner) {
                // Alternatives lie side by side, so one's reference is no part of the path to the next.
                let depth = self.open.len();
                self.inline(&mut branch);
                self.open.truncate(depth);
                merge_properties(node, &mut branch, |known, other| {
                    if let Some(Value::Array(options)) = known.get_mut("anyOf") {
                        options.push(other);
                    } else if *known != other {
                        *known = json!({"anyOf": [known.take(), other]});
                    }
                });
            }
        }
    }

    fn merge_all_of(&mut self, node: &mut Object) {
        for mut branch in take_branches(node, "allOf") {
            self.inline(&mut branch);
            merge_properties(node, &mut branch, |_, _| {});
            for (keyword, value) in branch {
                match (node.get_mut(&keyword), value) {
                    (Some(Value::Array(required)), Value::Array(more)) if keyword == "required" => {
                        let new: Vec<_> = more.into_iter().filter(|name| !required.contains(name)).collect();
                        required.extend(new);
                    }
                    (None, value) if keyword != "allOf" => drop(node.insert(keyword, value)),
                    _ => {}
                }
            }
        }
    }
}

/// Respells what older drafts allowed and draft 2020-12, by which providers check a schema, does not.
fn modernise(node: &mut Object) {
    for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if let Some(&Value::Bool(is_exclusive)) = node.get(flag) {
            node.shift_remove(flag);
            if is_exclusive && let Some(number) = node.shift_remove(bound) {
                node.insert(flag.into(), number);
            }
        }
    }
    if node.get("required").is_some_and(|required| !required.is_array()) {
        node.shift_remove("required");
    }
    if node.get("type").is_some_and(|name| name == "any") {
        node.shift_remove("type");
    }
}

/// Takes the combiner out of the node, and gives its branches.
fn take_branches(node: &mut Object, combiner: &str) -> Vec<Object> {
    let Some(Value::Array(branches)) = node.shift_remove(combiner) else { return Vec::new() };
    branches
        .into_iter()
        .filter_map(|branch| if let Value::Object(branch) = branch { Some(branch) } else { None })
        .collect()
}

fn merge_properties(node: &mut Object, branch: &mut Object, on_clash: impl Fn(&mut Value, Value)) {
    let Some(Value::Object(more)) = branch.shift_remove("properties") else { return };
    let Value::Object(properties) = node.entry("properties").or_insert(json!({})) else { return };
    for (name, schema) in more {
        match properties.get_mut(&name) {
            Some(known) => on_clash(known, schema),
            None => drop(properties.insert(name, schema)),
        }
    }
}

fn to_open_api(node: &mut Object) {
    if let Some(constant) = node.shift_remove("const") {
        node.insert("enum".into(), json!([constant]));
    }
    if let Some(Value::Array(mut types)) = node.get("type").cloned() {
        if types.contains(&"null".into()) {
            node.insert("nullable".into(), true.into());
        }
        types.retain(|name| name != "null");
        node.shift_remove("type");
        match &types[..] {
            [] => None,
            [only] => node.insert("type".into(), only.clone()),
            _ => node.insert("anyOf".into(), types.iter().map(|name| json!({"type": name})).collect()),
        };
    }
    let known = node.get("properties").and_then(Value::as_object).map(|all| all.keys().cloned().collect());
    let known: std::collections::HashSet<String> = known.unwrap_or_default();
    if let Some(Value::Array(required)) = node.get_mut("required") {
        required.retain(|name| name.as_str().is_some_and(|name| known.contains(name)));
    }
    let of_strings = node.get("enum").and_then(Value::as_array).is_some_and(|all| all.iter().all(Value::is_string));
    if of_strings {
        node.insert("type".into(), "string".into());
    }
    keep(node, |keyword| {
        if keyword == "enum" { of_strings } else { STRUCTURE.contains(&keyword) || OPEN_API.contains(&keyword) }
    });
}

fn to_grammar(node: &mut Object) {
    if has_type(node, "object") {
        node.insert("additionalProperties".into(), false.into());
    }
    keep(node, |keyword| STRUCTURE.contains(&keyword) || GRAMMAR.contains(&keyword));
}

/// Drops the other keywords, but tells the model in words of those that it can heed.
fn keep(node: &mut Object, is_known: impl Fn(&str) -> bool) {
    if let Some(options) = node.shift_remove("oneOf") {
        node.insert("anyOf".into(), options);
    }
    let mut hints = Vec::new();
    node.retain(|keyword, value| {
        if !is_known(keyword) && HINTS.contains(&keyword.as_str()) {
            hints.push(format!("{keyword}: {value}"));
        }
        is_known(keyword)
    });
    if !hints.is_empty() {
        let description = node.get("description").and_then(Value::as_str).unwrap_or_default();
        node.insert("description".into(), format!("{description} ({})", hints.join(", ")).trim_start().into());
    }
}

fn has_type(node: &Object, name: &str) -> bool {
    node.get("type")
        .is_some_and(|given| given == name || given.as_array().is_some_and(|all| all.contains(&name.into())))
}

/// The schemas directly inside one. A property may be named like a keyword, so only these places are entered.
fn children(node: &mut Object) -> impl Iterator<Item = &mut Value> {
    node.iter_mut().flat_map(|(keyword, value)| match keyword.as_str() {
        "properties" | "patternProperties" | "$defs" | "definitions" => {
            value.as_object_mut().into_iter().flat_map(Map::values_mut).collect()
        }
        "prefixItems" | "allOf" | "anyOf" | "oneOf" => value.as_array_mut().into_iter().flatten().collect(),
        "items" | "additionalProperties" => vec![value],
        _ => Vec::new(),
    })
}
