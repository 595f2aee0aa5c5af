//! A TOML file that a person wrote: reads it, and says where in it a mistake is. It knows no keys.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use hame_core::size;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Map, Number, Value};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::Error;
use crate::spec::{self, KeyPath, Mistake, shape};
use crate::text::decode::decode;

/// The text of a TOML file, read once, so that what is hashed is what is parsed.
#[derive(Clone, Debug)]
pub struct Document {
    /// As the user spelt it, for messages.
    shown: PathBuf,
    path: PathBuf,
    text: String,
    digest: String,
}

impl Document {
    /// Reads a file of up to [`size::CONFIG`] bytes.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::read_from(Path::new(""), path.as_ref())
    }

    /// The same, for a path that starts at `folder`. Messages show it as it was given.
    pub(super) fn read_from(folder: &Path, given: &Path) -> Result<Self, Error> {
        let path = folder.join(given);
        let bytes =
            read_bytes(&path).map_err(|why| Error::config(format!("cannot read {}: {why}", given.display())))?;
        Ok(Self { shown: given.to_owned(), ..Self::new(path, &bytes)? })
    }

    /// A document as if `bytes` had been read from `path`.
    pub fn new(path: impl AsRef<Path>, bytes: &[u8]) -> Result<Self, Error> {
        let shown = path.as_ref().to_owned();
        let path = absolute(&shown).map_err(|why| Error::config(format!("cannot find {}: {why}", shown.display())))?;
        Ok(Self { shown, path, text: decode(bytes), digest: blake3::hash(bytes).to_hex().to_string() })
    }

    /// The file's absolute path. If the file is a link, this is the link.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The folder at which relative paths start.
    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// Its text, decoded.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The hash of the file's bytes.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    /// Parses the text. `T`'s JSON Schema says which keys, types and ranges are allowed.
    pub fn parse<T: DeserializeOwned + JsonSchema + 'static>(&self) -> Result<T, Error> {
        spec::read(self.json()?).map_err(|mistake| self.locate(&mistake))
    }

    /// The file's keys and values, in the order in which they are written.
    pub(super) fn json(&self) -> Result<Value, Error> {
        let root = self.tree().map_err(|error| self.syntax_error(&error))?;
        json_of(&KeyPath::default(), root.get_ref()).map_err(|mistake| self.locate(&mistake))
    }

    /// An error about the value at `keys`, such as `["hooks", "0", "command"]`.
    ///
    /// It points at the line of the deepest of those keys that the file has.
    pub fn error(&self, keys: &[&str], message: impl Display) -> Error {
        let (path, offset) = self.find(keys);
        self.error_at(offset, path.mistake(message))
    }

    /// The mistake as an error that names this file and the line.
    pub(super) fn locate(&self, mistake: &Mistake) -> Error {
        let keys: Vec<&str> = mistake.keys().iter().map(String::as_str).collect();
        self.error_at(self.find(&keys).1, format_args!("{mistake}{}", mistake.toml_hint))
    }

    /// The path that `keys` spell, and where the deepest of them that the file has begins.
    fn find(&self, keys: &[&str]) -> (KeyPath, usize) {
        let mut offset = 0;
        let mut path = KeyPath::default();
        let root = self.tree().ok();
        let mut value = root.as_ref();
        for key in keys {
            let is_list = value.is_some_and(|value| value.get_ref().is_array());
            if let Some(index) = key.parse::<usize>().ok().filter(|_| is_list) {
                value = value.and_then(|value| value.get_ref().get(index));
                path = path.index(index);
            } else {
                value = value.and_then(|value| value.get_ref().get(*key));
                path = path.key(key);
            }
            offset = value.map_or(offset, |value| value.span().start);
        }
        (path, offset)
    }

    /// The absolute form of the path written at `keys`.
    pub fn resolve(&self, keys: &[&str], written: impl AsRef<Path>) -> Result<PathBuf, Error> {
        let written = written.as_ref();
        if written.as_os_str().as_encoded_bytes().contains(&0) {
            return Err(self.error(keys, "a path cannot hold a NUL character"));
        }
        let path = match written.strip_prefix("~") {
            Ok(rest) => match dirs::home_dir() {
                Some(home) => home.join(rest),
                None => return Err(self.error(keys, "there is no home folder for ~; set HOME, or write the path out")),
            },
            Err(_) => self.folder().join(written),
        };
        Ok(path.components().filter(|part| *part != Component::CurDir).collect())
    }

    /// The text of the file that is named at `keys`, under the same size limit as the document.
    pub fn read_beside(&self, keys: &[&str], written: &str) -> Result<String, Error> {
        let path = self.resolve(keys, written)?;
        match read_bytes(&path) {
            Ok(bytes) => Ok(decode(&bytes)),
            Err(why) => Err(self.error(keys, format_args!("cannot read {}: {why}", path.display()))),
        }
    }

    fn tree(&self) -> Result<Spanned<DeValue<'_>>, toml::de::Error> {
        DeTable::parse(&self.text).map(|table| Spanned::new(table.span(), DeValue::Table(table.into_inner())))
    }

    fn error_at(&self, offset: usize, message: impl Display) -> Error {
        let line = 1 + self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
        Error::config(format!("{}:{line}: {message}", self.shown.display()))
    }

    /// Names the line's key but never repeats its value, which may be a pasted secret.
    fn syntax_error(&self, error: &toml::de::Error) -> Error {
        let offset = error.span().map_or(0, |span| span.start).min(self.text.trim_end().len());
        let start = self.text.get(..offset).and_then(|before| before.rfind('\n')).map_or(0, |end| end + 1);
        let line = self.text[start..].lines().next().unwrap_or_default();
        let is_key = |key: &&str| key.len() < 64 && key.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
        let key = line.split_once('=').map(|(key, _)| key.trim()).filter(is_key).filter(|key| !key.is_empty());
        let hint = if line.contains(['“', '”', '‘', '’']) {
            "; replace the curly quotes with straight ones"
        } else if line.starts_with("```") {
            "; remove the Markdown fence around the text"
        } else if line.contains('\u{a0}') {
            "; replace the no-break space with a plain one"
        } else if error.message().contains("escape") {
            "; write a backslash as \\\\, or put the text in single quotes"
        } else {
            ""
        };
        let key = key.map(|key| format!("{key}: ")).unwrap_or_default();
        self.error_at(offset, format_args!("{key}not valid TOML: {}{hint}", error.message()))
    }
}

fn json_of(at: &KeyPath, value: &DeValue<'_>) -> Result<Value, Mistake> {
    match value {
        DeValue::Table(table) => {
            let mut entries: Vec<_> = table.iter().collect();
            entries.sort_by_key(|(key, _)| key.span().start);
            let mut object = Map::new();
            for (key, value) in entries {
                let key = key.get_ref();
                object.insert(key.to_string(), json_of(&at.key(key), value.get_ref())?);
            }
            Ok(object.into())
        }
        DeValue::Array(items) => {
            items.iter().enumerate().map(|(index, item)| json_of(&at.index(index), item.get_ref())).collect()
        }
        DeValue::String(text) => Ok(text.to_string().into()),
        DeValue::Integer(number) => match i64::from_str_radix(number.as_str(), number.radix()) {
            Ok(number) => Ok(number.into()),
            Err(_) => Err(at.mistake("the number is too large")),
        },
        DeValue::Float(number) => match number.as_str().parse().ok().and_then(Number::from_f64) {
            Some(number) => Ok(number.into()),
            None => Err(at.mistake(shape::NOT_FINITE)),
        },
        DeValue::Boolean(flag) => Ok((*flag).into()),
        DeValue::Datetime(_) => Err(at.mistake("a date must be in quotes")),
    }
}

/// Follows links in the folder but not in the name, so that a linked file's paths start beside the link.
fn absolute(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    Ok(match (path.parent().and_then(|folder| folder.canonicalize().ok()), path.file_name()) {
        (Some(folder), Some(name)) => folder.join(name),
        _ => path,
    })
}

fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(size::CONFIG as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > size::CONFIG {
        return Err(io::Error::other(format!("it is over the limit of {}", size::describe(size::CONFIG))));
    }
    Ok(bytes)
}
