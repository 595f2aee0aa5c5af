//! Recognises an event that differs from an earlier one in a single string.
//!
//! Most events of a stream do: the same envelope around the next few letters. Parsing the envelope again each time
//! would be the largest cost of a step.

use crate::json::Field;

/// What an event's one string adds to.
#[derive(Clone, Copy)]
pub enum Target {
    Text,
    /// Reasoning, in the member of this name.
    Reasoning(&'static str),
    /// The arguments of the call with this index.
    Arguments(Option<u64>),
}

/// An event with its string cut out.
#[derive(Default)]
pub struct Repeat {
    /// What came before the string, and then what came after it.
    envelope: String,
    gap: usize,
    target: Option<Target>,
}

impl Repeat {
    /// Remembers an event that did nothing but add `string`, which is one of its own fields, to `target`.
    pub fn remember(&mut self, event: &str, string: Field<'_>, target: Target) {
        self.gap = string.raw().as_ptr().addr() - event.as_ptr().addr();
        self.envelope.clear();
        self.envelope.push_str(&event[..self.gap]);
        self.envelope.push_str(&event[self.gap + string.raw().len()..]);
        self.target = Some(target);
    }

    /// The string that fills the gap, if `event` is the same envelope around exactly one.
    pub fn recognise<'a>(&self, event: &'a str) -> Option<(Target, Field<'a>)> {
        let target = self.target?;
        let (before, after) = self.envelope.split_at(self.gap);
        let middle = event.strip_suffix(after)?.strip_prefix(before)?;
        let string = serde_json::from_str::<Field<'_>>(middle).ok()?;
        string.is_string().then_some((target, string))
    }
}
