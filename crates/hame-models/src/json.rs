//! Writes JSON straight into a request's buffer, and reads the fields of events without copying them.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

/// JSON text that is being written.
#[derive(Default)]
pub struct Writer(pub Vec<u8>);

impl Writer {
    /// Adds text that is JSON already.
    pub fn raw(&mut self, json: &str) -> &mut Self {
        self.0.extend_from_slice(json.as_bytes());
        self
    }

    pub fn value(&mut self, value: &(impl Serialize + ?Sized)) -> &mut Self {
        serde_json::to_writer(&mut self.0, value).expect("strings, numbers and JSON values always serialise");
        self
    }

    /// Starts the next element or member, with a comma unless it is the first.
    pub fn next(&mut self) -> &mut Self {
        if matches!(self.0.last(), Some(b'[' | b'{')) { self } else { self.raw(",") }
    }

    pub fn member(&mut self, key: &str, value: &(impl Serialize + ?Sized)) -> &mut Self {
        self.next().value(key).raw(":").value(value)
    }

    /// Adds the member if it has a value.
    pub fn optional(&mut self, key: &str, value: Option<impl Serialize>) -> &mut Self {
        match value {
            Some(value) => self.member(key, &value),
            None => self,
        }
    }

    pub fn members(&mut self, members: Option<&Map<String, Value>>) -> &mut Self {
        for (key, value) in members.into_iter().flatten() {
            self.member(key, value);
        }
        self
    }
}

/// A field of an event, left unparsed until it is wanted. Servers disagree on types, and so none is an error here.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(transparent)]
pub struct Field<'a>(#[serde(borrow)] Option<&'a RawValue>);

impl<'a> Field<'a> {
    /// The field's JSON text, which is empty if it is absent or null.
    pub fn raw(self) -> &'a str {
        self.0.map_or("", RawValue::get)
    }

    pub fn is_present(self) -> bool {
        self.0.is_some()
    }

    pub fn is_string(self) -> bool {
        self.raw().starts_with('"')
    }

    /// The contents of a string, or the JSON text of anything else.
    pub fn text(self) -> Cow<'a, str> {
        let raw = self.raw();
        match raw.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            None => raw.into(),
            Some(plain) if !plain.as_bytes().contains(&b'\\') => plain.into(),
            Some(_) => Lossy.deserialize(&mut serde_json::Deserializer::from_str(raw)).unwrap_or_default().into(),
        }
    }

    pub fn number(self) -> Option<u64> {
        self.text().parse().ok().or_else(|| self.parse::<f64>().map(|number| number as u64))
    }

    /// The field as a `T`, if it is present and has that shape.
    pub fn parse<T: Deserialize<'a>>(self) -> Option<T> {
        serde_json::from_str(self.0?.get()).ok()
    }
}

/// Reads a string as bytes, since only then does half of a surrogate pair not fail the whole event.
struct Lossy;

impl<'de> DeserializeSeed<'de> for Lossy {
    type Value = String;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<String, D::Error> {
        deserializer.deserialize_bytes(self)
    }
}

impl Visitor<'_> for Lossy {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
        Ok(String::from_utf8_lossy(bytes).into_owned())
    }
}

/// The first element of a list, read with no allocation.
pub struct First<T>(pub Option<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for First<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct List<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for List<T> {
            type Value = First<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a list")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<First<T>, A::Error> {
                let first = list.next_element()?;
                while first.is_some() && list.next_element::<IgnoredAny>()?.is_some() {}
                Ok(First(first))
            }
        }

        deserializer.deserialize_seq(List(PhantomData))
    }
}

/// Whether the text is a whole JSON object that any provider's parser would take.
pub fn is_object(text: &str) -> bool {
    text.trim_end().ends_with('}') && matches!(serde_json::from_str(text), Ok(Value::Object(_)))
}

/// The members of an object, without those that are null.
pub fn members_of(object: Value) -> Map<String, Value> {
    let Value::Object(mut members) = object else { return Map::new() };
    members.retain(|_, value| !value.is_null());
    members
}

/// Lays `patch` over `members`: objects merge, a null takes a member out, and anything else replaces it.
pub fn merge(members: &mut Map<String, Value>, patch: &Map<String, Value>) {
    for (key, value) in patch {
        match (members.get_mut(key), value) {
            (_, Value::Null) => drop(members.shift_remove(key)),
            (Some(Value::Object(inner)), Value::Object(patch)) => merge(inner, patch),
            _ => drop(members.insert(key.clone(), value.clone())),
        }
    }
}
