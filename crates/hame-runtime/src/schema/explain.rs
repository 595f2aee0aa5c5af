//! Puts misfits into words, each after the path of its field.

use std::cmp::Ordering;

use hame_core::{count, did_you_mean};
use serde_json::Value;

use super::check::{Misfit, Problem};
use super::rule::{Rule, Type};
use crate::text::clip;

pub(super) fn explain(whole: &Value, misfits: &[Misfit<'_>]) -> String {
    let mut sentences = Vec::new();
    for misfit in misfits {
        let sentence = match path_to(whole, misfit.value) {
            Some(path) => format!("{path}: {}", describe(misfit)),
            None => describe(misfit),
        };
        if !sentences.contains(&sentence) {
            sentences.push(sentence);
        }
    }
    sentences.join("; ")
}

/// What tells one part of a value from an equal one.
pub(super) fn address(value: &Value) -> usize {
    std::ptr::from_ref(value).addr()
}

/// Where `part` lies inside `whole`, such as `steps/0/text`. There is none for `whole` itself.
pub(super) fn path_to(whole: &Value, part: &Value) -> Option<String> {
    let through = |name: &dyn std::fmt::Display, inner: &Value| match std::ptr::eq(inner, part) {
        true => Some(name.to_string()),
        false => path_to(inner, part).map(|rest| clip(&format!("{name}/{rest}"), 200).into_owned()),
    };
    match whole {
        Value::Array(items) => items.iter().enumerate().find_map(|(at, item)| through(&at, item)),
        Value::Object(fields) => fields.iter().find_map(|(name, field)| through(&clip(name, 100), field)),
        _ => None,
    }
}

fn describe(misfit: &Misfit<'_>) -> String {
    let problem = match misfit.problem {
        Problem::Lacks(name) => return format!("{name:?} is a required property"),
        Problem::Has(name, known) => {
            let mut known: Vec<&str> = known.iter().flat_map(|known| known.named.keys().map(String::as_str)).collect();
            known.retain(|other| *other != name);
            known.sort_unstable();
            let name = clip(name, 100);
            return format!("the property {name:?} is not allowed{}", did_you_mean(&name, known));
        }
        Problem::FitsSeveral => "fits more than one alternative, and must fit exactly one".into(),
        Problem::Breaks(rule) => broken(rule),
    };
    format!("{} {}", clip(&misfit.value.to_string(), 160), clip(&problem, 600))
}

fn broken(rule: &Rule) -> String {
    match rule {
        Rule::Type(types) => {
            let names: Vec<String> = types.iter().map(|each| format!("{:?}", each.name())).collect();
            format!("is not of type {}", names.join(" or "))
        }
        Rule::Enum { written, .. } => match &written[..] {
            [only] => format!("is not {only}"),
            several => format!("is not one of {}", Value::from(several)),
        },
        Rule::Bound { limit, beyond, exclusive } => match (beyond, exclusive) {
            (Ordering::Less, false) => format!("is less than the minimum of {limit}"),
            (Ordering::Less, true) => format!("must be more than {limit}"),
            (_, false) => format!("is more than the maximum of {limit}"),
            (_, true) => format!("must be less than {limit}"),
        },
        Rule::MultipleOf(factor) => format!("is not a multiple of {factor}"),
        Rule::Length { of, limit, beyond } => {
            let unit = match of {
                Type::String => "character",
                Type::Array => "item",
                _ => "field",
            };
            format!("must have at {} {}", if beyond.is_lt() { "least" } else { "most" }, count(*limit, unit))
        }
        Rule::Pattern(pattern) => format!("does not match {}", pattern.as_str()),
        Rule::Format(name, _) => format!("is not in the format {name:?}"),
        Rule::Contains { least, most: usize::MAX, .. } => {
            format!("must have at least {} of the kind under \"contains\"", count(*least, "item"))
        }
        Rule::Contains { least, most, .. } => {
            format!("must have {least} to {most} items of the kind under \"contains\"")
        }
        Rule::UniqueItems => "has the same item twice".into(),
        Rule::AnyOf(schemas) | Rule::OneOf(schemas) => format!("fits none of {}", count(schemas.len(), "alternative")),
        _ => "is not allowed here".into(),
    }
}
