//! The name of a stored record.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Names one immutable record. No two writers share a `writer`, so a late write can never replace another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ref {
    /// Who wrote it.
    pub writer: u64,
    /// Its place among that writer's records.
    pub number: u64,
}

impl fmt::Display for Ref {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}-{:x}", self.writer, self.number)
    }
}

impl FromStr for Ref {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let hex = |part| u64::from_str_radix(part, 16).ok();
        text.split_once('-')
            .and_then(|(writer, number)| Some(Self { writer: hex(writer)?, number: hex(number)? }))
            .ok_or_else(|| format!("{text:?} names no record"))
    }
}

impl Serialize for Ref {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // The same as `Display`, which is several times slower; a step stores dozens of these.
        let mut text = [b'-'; 33];
        let dash = write_hex(&mut text, self.number) - 1;
        let start = write_hex(&mut text[..dash], self.writer);
        serializer.serialize_str(str::from_utf8(&text[start..]).map_err(serde::ser::Error::custom)?)
    }
}

impl<'de> Deserialize<'de> for Ref {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// Writes `number` at the end of `text`, and gives the place where it starts.
fn write_hex(text: &mut [u8], mut number: u64) -> usize {
    let mut start = text.len();
    loop {
        start -= 1;
        text[start] = b"0123456789abcdef"[(number % 16) as usize];
        number /= 16;
        if number == 0 {
            return start;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_stored_as_it_is_shown() {
        let numbers = [0, 9, 15, 16, 0xabc0, u64::MAX];
        for (writer, number) in numbers.iter().flat_map(|writer| numbers.map(|number| (*writer, number))) {
            let name = Ref { writer, number };
            assert_eq!(serde_json::to_value(name).unwrap(), name.to_string());
        }
    }
}
