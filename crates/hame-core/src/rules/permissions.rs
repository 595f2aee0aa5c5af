//! The permission settings, as a user writes them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What happens to a call that no rule covers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Mode {
    /// Read and write tools run, and irreversible ones ask.
    #[default]
    Risk,
    /// It runs.
    Allow,
    /// It waits for a person.
    Ask,
    /// It is blocked.
    Deny,
}

/// Rules that say which calls run, which wait for a person and which are blocked. Give them to `Harness::permissions`.
///
/// A rule is a glob on a tool's name, with an optional pattern for its command or path. If several match, `deny` wins
/// over `ask`, and `ask` over `allow`. If none does, the [`Mode`] decides; by default only irreversible tools ask.
///
/// ```
/// # mod hame { pub use hame_core::rules::*; }
/// use hame::{Mode, Permissions};
///
/// let permissions = Permissions::new()
///     .default_mode(Mode::Ask)
///     .allow(["read_file", "github__list_*", "bash(cargo test *)"])
///     .deny(["write_file(migrations/**)"]);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Permissions {
    /// For calls that no rule matches. Under "risk", only irreversible tools ask.
    #[serde(rename = "default")]
    pub(super) mode: Mode,
    /// Rules such as "github__list_*" or "bash(cargo test *)", for calls that run.
    pub(super) allow: Vec<String>,
    /// Rules for calls that wait for a person.
    pub(super) ask: Vec<String>,
    /// Rules for calls that are blocked.
    pub(super) deny: Vec<String>,
    /// Tools whose results are outside text. Once one has answered, guarded tools ask.
    pub(super) untrusted: Vec<String>,
    /// Tools that ask after untrusted text, even if allowed. Default: every irreversible tool.
    pub(super) guarded: Option<Vec<String>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schemars(skip)]
    pub(super) also_guards_irreversible: bool,
}

/// Keeps the default of `guarded` beside its list, for rules that come from two files of which only one has a list.
pub fn also_guard_irreversible(permissions: &mut Permissions) {
    permissions.also_guards_irreversible = permissions.guarded.is_some();
}

/// Each list of rules, by its key.
pub fn rule_lists(permissions: &Permissions) -> [(&'static str, &[String]); 5] {
    [
        ("allow", &permissions.allow),
        ("ask", &permissions.ask),
        ("deny", &permissions.deny),
        ("untrusted", &permissions.untrusted),
        ("guarded", permissions.guarded.as_deref().unwrap_or_default()),
    ]
}

impl Permissions {
    /// No rules: each call is decided by its tool's risk.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets what happens to a call that no rule covers.
    pub fn default_mode(mut self, mode: Mode) -> Self {
        self.mode = mode;
        self
    }

    /// Adds rules for calls that run without asking.
    pub fn allow(mut self, rules: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.allow.extend(rules.into_iter().map(Into::into));
        self
    }

    /// Adds rules for calls that wait for a person.
    pub fn ask(mut self, rules: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.ask.extend(rules.into_iter().map(Into::into));
        self
    }

    /// Adds rules for calls that are blocked.
    pub fn deny(mut self, rules: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.deny.extend(rules.into_iter().map(Into::into));
        self
    }

    /// Adds tools whose results may hold a stranger's text. Once one has answered in a session, guarded calls ask.
    pub fn untrusted(mut self, tools: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.untrusted.extend(tools.into_iter().map(Into::into));
        self
    }

    /// Adds rules for calls that ask, even if allowed, once an untrusted tool has answered.
    /// Until this is called, every irreversible tool is guarded.
    pub fn guarded(mut self, rules: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.guarded.get_or_insert_default().extend(rules.into_iter().map(Into::into));
        self
    }
}
