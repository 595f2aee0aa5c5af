//! What is wrong with a definition, and at which key.

use std::fmt::{self, Display};

/// What is wrong with a definition, and at which key.
#[derive(Clone, Debug)]
pub struct Mistake {
    pub(crate) at: KeyPath,
    problem: String,
    /// Whether the problem names the key by itself.
    names_key: bool,
    /// A remedy that makes sense only in a TOML file, from its `; ` on.
    pub(crate) toml_hint: String,
}

impl Mistake {
    /// The way to the value at fault, such as `["hooks", "0", "command"]`.
    pub fn keys(&self) -> &[String] {
        &self.at.keys
    }

    /// What is wrong with the value, and what to do.
    pub fn problem(&self) -> &str {
        &self.problem
    }
}

impl Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.names_key && !self.at.name.is_empty() {
            write!(f, "{}: ", self.at.name)?;
        }
        f.write_str(&self.problem)
    }
}

impl std::error::Error for Mistake {}

impl From<Mistake> for crate::Error {
    fn from(mistake: Mistake) -> Self {
        Self::config(mistake.to_string())
    }
}

/// The way from the top of a definition to one value.
#[derive(Clone, Debug, Default)]
pub(crate) struct KeyPath {
    pub keys: Vec<String>,
    /// The keys with dots between them, and without the positions in lists.
    pub name: String,
}

impl KeyPath {
    pub fn of(keys: &[&str]) -> Self {
        keys.iter().fold(Self::default(), |path, key| path.key(key))
    }

    pub fn key(&self, key: &str) -> Self {
        let mut path = self.clone();
        path.keys.push(key.to_owned());
        if !path.name.is_empty() {
            path.name.push('.');
        }
        path.name.push_str(&shown(key));
        path
    }

    pub fn index(&self, index: usize) -> Self {
        let mut path = self.clone();
        path.keys.push(index.to_string());
        path
    }

    pub fn mistake(&self, problem: impl Display) -> Mistake {
        Mistake { at: self.clone(), problem: problem.to_string(), names_key: false, toml_hint: String::new() }
    }

    /// A mistake whose sentence says which key it is about.
    pub fn sentence(&self, sentence: String) -> Mistake {
        Mistake { names_key: true, ..self.mistake(sentence) }
    }
}

/// A user's word, short and with no control characters, for a message.
pub(super) fn shown(word: &str) -> String {
    word.chars().take(80).flat_map(char::escape_debug).collect()
}
