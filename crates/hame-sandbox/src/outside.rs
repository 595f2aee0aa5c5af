//! The environment of the process that starts a sandbox, and the little of it that every command gets.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};

/// The variables of a command.
pub(crate) type Variables = BTreeMap<OsString, OsString>;

/// Nobody is there to page, edit or type a password.
const UNATTENDED: [(&str, &str); 9] = [
    ("TERM", "dumb"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("EDITOR", "true"),
    ("VISUAL", "true"),
    ("GIT_EDITOR", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("DEBIAN_FRONTEND", "noninteractive"),
    // With no terminal, Python holds its output back: a job would seem silent, and a timeout would lose it.
    ("PYTHONUNBUFFERED", "1"),
];

#[derive(Clone)]
pub(crate) struct Outside(Variables);

impl Outside {
    pub fn current() -> Self {
        std::env::vars_os().collect()
    }

    /// An empty variable counts as unset.
    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    pub fn home(&self) -> Option<PathBuf> {
        self.get("HOME").map(PathBuf::from).or_else(std::env::home_dir).filter(|home| home.is_absolute())
    }

    /// Replaces a leading `~` with the home folder.
    pub fn expand(&self, path: &Path) -> PathBuf {
        match (path.strip_prefix("~"), self.home()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => path.to_owned(),
        }
    }

    #[cfg(helper)]
    pub fn all(&self) -> &Variables {
        &self.0
    }

    /// Those of `names` that are set.
    pub fn pick(&self, names: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Variables {
        let found = names.into_iter().filter_map(|name| self.0.get_key_value(name.as_ref()));
        found.map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    /// The locale, the user's name, and the settings that keep a command from waiting for a person.
    pub fn basics(&self) -> Variables {
        let mut variables = self.pick(["LANG", "LANGUAGE", "TZ", "USER", "LOGNAME"]);
        variables.extend(self.pick(self.0.keys().filter(|name| name.as_encoded_bytes().starts_with(b"LC_"))));
        variables.extend(UNATTENDED.map(|(name, value)| (name.into(), value.into())));
        variables
    }
}

impl FromIterator<(OsString, OsString)> for Outside {
    fn from_iter<T: IntoIterator<Item = (OsString, OsString)>>(variables: T) -> Self {
        Self(variables.into_iter().collect())
    }
}

/// Shows names only, since the values include keys.
impl fmt::Debug for Outside {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_set().entries(self.0.keys()).finish()
    }
}

/// Checks a name in `env` or `secrets`. The error does not repeat it, since it may be a pasted value.
pub fn check_variable(name: &str) -> Result<(), String> {
    let legal = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if legal && name.starts_with(|first: char| !first.is_ascii_digit()) {
        return Ok(());
    }
    Err("`env` and `secrets` take the names of variables, such as \"RUST_LOG\", not values or patterns".to_owned())
}
