//! Keeps the values of secrets out of results, events, errors and the store.

use std::borrow::Cow;
use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use serde_json::Value;

/// What stands in a secret's place.
pub(crate) const MARK: &str = "[redacted]";
/// A shorter value is a stand-in such as `none`, and replacing it would mangle ordinary text.
pub(crate) const SHORTEST: usize = 8;
/// The words by which people say that no value is needed or known, as in `not-needed` and `your-api-key-here`.
const STAND_IN_WORDS: &str = "anything change changeme dummy empty example here ignored lm no none not ollama placeholder replace todo unused your";
/// The words that go with those. Alone, one is a default that everybody knows.
const FILLER_WORDS: &str = "a admin api dev key local me mysql needed password postgres required root secret sk studio \
    test the this token used value with";

/// Whether a value is one that anybody could guess, and that ordinary text and code may hold.
pub(crate) fn is_stand_in(value: &str) -> bool {
    let value = value.to_ascii_lowercase();
    let words: Vec<_> = value.split(['-', '_', ' ', '.', '<', '>', '*']).filter(|word| !word.is_empty()).collect();
    let is_in = |list: &str, word: &str| list.split(' ').any(|known| known == word);
    let says_so = |word: &&str| is_in(STAND_IN_WORDS, word) || word.bytes().all(|byte| byte == b'x');
    words.iter().all(|word| says_so(word) || is_in(FILLER_WORDS, word))
        && (words.len() < 2 || words.iter().any(says_so))
}

/// A text as it stands inside a JSON string.
pub(crate) fn json_escaped(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

/// The values to redact, the longest first.
#[derive(Default)]
pub(crate) struct Secrets(RwLock<Vec<String>>);

impl Secrets {
    pub fn from_variables(variables: &[String]) -> Self {
        let secrets = Self::default();
        variables.iter().filter_map(|variable| std::env::var(variable).ok()).for_each(|value| secrets.add(&value));
        secrets
    }

    /// Adds a value: as it is, as JSON would escape it, and without the scheme of a header such as `Bearer …`.
    pub fn add(&self, value: &str) {
        let value = value.trim();
        let escaped = json_escaped(value);
        let token = value.split_once(' ').filter(|(_, token)| !token.contains(' ')).map(|(_, token)| token);
        let mut values = self.0.write().unwrap_or_else(PoisonError::into_inner);
        for form in [Some(value), Some(&escaped), token].into_iter().flatten() {
            if form.len() >= SHORTEST && !is_stand_in(form) && !values.iter().any(|known| known == form) {
                values.push(form.into());
            }
        }
        values.sort_by_key(|value| std::cmp::Reverse(value.len()));
    }

    pub fn values(&self) -> RwLockReadGuard<'_, Vec<String>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.values().iter().fold(text.into(), |text: Cow<'a, str>, value| {
            if text.contains(value.as_str()) { text.replace(value.as_str(), MARK).into() } else { text }
        })
    }

    /// Redacts in place, and says whether there was anything to redact.
    pub fn scrub(&self, text: &mut String) -> bool {
        let Cow::Owned(redacted) = self.redact(text) else { return false };
        *text = redacted;
        true
    }

    pub fn scrub_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => drop(self.scrub(text)),
            Value::Array(items) => items.iter_mut().for_each(|item| self.scrub_json(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.scrub_json(field)),
            _ => {}
        }
    }

    /// Redacts JSON as it was written, where escapes can spell a value in many ways. Says whether it held a secret.
    pub fn scrub_written_json(&self, written: &mut String) -> bool {
        let held_one = self.scrub(written);
        if (written.contains("\\u") || written.contains("\\/"))
            && let Ok(value) = serde_json::from_str::<Value>(written)
        {
            let mut plain = value.to_string();
            if self.scrub(&mut plain) {
                *written = plain;
                return true;
            }
        }
        held_one
    }

    /// Redacts text that arrives in pieces. What may be the start of a secret stays in `held` until the next piece.
    pub fn redact_piece(&self, held: &mut String, piece: &str) -> String {
        held.push_str(piece);
        self.scrub(held);
        let values = self.values();
        let earliest = held.len().saturating_sub(values.first().map_or(0, String::len));
        let begins_one = |&at: &usize| held.get(at..).is_some_and(|end| values.iter().any(|v| v.starts_with(end)));
        let kept = held.split_off((earliest..held.len()).find(begins_one).unwrap_or(held.len()));
        std::mem::replace(held, kept)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_redacted_however_json_escapes_it() {
        let secrets = Secrets::default();
        secrets.add("tök/123456789");
        for (written, redacted) in [
            (r#"{"a": "t\u00f6k/123456789"}"#, r#"{"a":"[redacted]"}"#),
            (r#"{"a": "tök\/123456789"}"#, r#"{"a":"[redacted]"}"#),
            (r#"{"a": "t\u00f6k"}"#, r#"{"a": "t\u00f6k"}"#),
        ] {
            let mut written = written.to_owned();
            secrets.scrub_written_json(&mut written);
            assert_eq!(written, redacted);
        }
    }

    #[test]
    fn a_secret_is_redacted_wherever_the_stream_is_split() {
        let secrets = Secrets::default();
        secrets.add("Bearer tök-123456789");
        let text = "é tök-1 then tök-123456789, and Bearer tök-123456789.";
        for seed in 0..200 {
            let (mut random, mut held, mut shown, mut rest) =
                (fastrand::Rng::with_seed(seed), String::new(), String::new(), text);
            while !rest.is_empty() {
                let (piece, later) = rest.split_at(rest.ceil_char_boundary(random.usize(1..9)));
                shown += &secrets.redact_piece(&mut held, piece);
                rest = later;
            }
            assert_eq!(shown + &held, "é tök-1 then [redacted], and [redacted].");
        }
    }
}
