//! One rule: a glob on a tool's name, and perhaps a pattern for its command or path.

use std::fmt;

use globset::{Glob, GlobMatcher};

use super::command_pattern::{CommandPattern, Fit};
use super::path_pattern::PathPattern;
use super::shell::Command;

const MAX_RULE_BYTES: usize = 4096;
const SHELL_TOOL: &str = "bash";
const FILE_TOOLS: [&str; 5] = ["read_file", "write_file", "edit_file", "grep", "list_files"];

/// Why a rule cannot be used, with the remedy.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("bad rule {rule:?}: {problem}")]
pub struct RuleError {
    rule: String,
    problem: String,
}

/// Checks one rule, so that a config loader can say on which line it is.
pub fn check_rule(rule: &str) -> Result<(), RuleError> {
    Rule::parse(rule).map(drop)
}

#[derive(Clone, Debug)]
pub(super) struct Rule {
    text: String,
    tool: String,
    /// Absent for a plain name, which spares building a regular expression.
    tool_glob: Option<GlobMatcher>,
    command: Option<CommandPattern>,
    /// Other agents write `git push:*` for `git push *`. A restriction that was copied from one must still bind.
    command_as_prefix: Option<CommandPattern>,
    path: Option<PathPattern>,
}

impl Rule {
    pub fn parse(text: &str) -> Result<Self, RuleError> {
        Self::from_text(text.trim()).map_err(|problem| RuleError { rule: text.chars().take(200).collect(), problem })
    }

    fn from_text(text: &str) -> Result<Self, String> {
        check_length(text)?;
        let (tool, pattern) = match text.split_once('(') {
            Some((tool, rest)) => {
                (tool.trim_end(), Some(rest.strip_suffix(')').ok_or("it must end with the `)` of its pattern")?.trim()))
            }
            None => (text, None),
        };
        if tool.is_empty() || tool.contains(')') {
            return Err("write a tool's name, then any pattern in brackets, as in \"bash(cargo test *)\"".into());
        }
        // An MCP tool's own name may hold spaces.
        if tool.contains(char::is_whitespace) && !tool.contains("__") {
            return Err(format!("a tool's name has no spaces; for a shell command, write \"bash({text})\""));
        }
        let tool_glob = tool.contains(['*', '?', '[', '{']).then(|| name_glob(tool)).transpose()?;
        let mut rule = Self {
            text: text.into(),
            tool: tool.into(),
            tool_glob,
            command: None,
            command_as_prefix: None,
            path: None,
        };
        match pattern {
            None => {}
            Some("") => return Err(format!("its pattern is empty; to cover every call, write \"{tool}\"")),
            Some("*") if tool == SHELL_TOOL => {}
            Some(pattern) if tool == SHELL_TOOL => rule.command = Some(CommandPattern::parse(pattern)?),
            Some(pattern) if FILE_TOOLS.contains(&tool) => rule.path = Some(PathPattern::parse(pattern)?),
            Some(pattern) => match (CommandPattern::parse(pattern), PathPattern::parse(pattern)) {
                (Err(problem), Err(_)) => return Err(problem),
                (command, path) => (rule.command, rule.path) = (command.ok(), path.ok()),
            },
        }
        let prefix = pattern.and_then(|pattern| pattern.strip_suffix(":*")).filter(|_| rule.command.is_some());
        rule.command_as_prefix = prefix.and_then(|prefix| CommandPattern::parse(&format!("{prefix} *")).ok());
        Ok(rule)
    }

    pub fn tool(&self) -> &str {
        &self.tool
    }

    pub fn has_pattern(&self) -> bool {
        self.command.is_some() || self.path.is_some()
    }

    /// Whether calls of `tool` have the kind of subject that the pattern matches.
    pub fn pattern_suits(&self, tool: &str) -> bool {
        (self.command.is_some() && tool == SHELL_TOOL) || (self.path.is_some() && FILE_TOOLS.contains(&tool))
    }

    pub fn names(&self, tool: &str, alias: Option<&str>) -> bool {
        let fits = |name: &str| name == self.tool || self.tool_glob.as_ref().is_some_and(|glob| glob.is_match(name));
        fits(tool) || alias.is_some_and(fits)
    }

    pub fn covers_whole(&self, tool: &str, alias: Option<&str>) -> bool {
        !self.has_pattern() && self.names(tool, alias)
    }

    /// Whether, as a restriction, it applies to `tool`: a path rule also binds the tool that could get around it.
    pub fn binds(&self, tool: &str, alias: Option<&str>) -> bool {
        let sister = match tool {
            "edit_file" => Some("write_file"),
            "grep" => Some("read_file"),
            _ => None,
        };
        self.names(tool, alias) || (self.path.is_some() && sister.is_some_and(|sister| self.names(sister, None)))
    }

    pub fn spells(&self, command: &Command) -> bool {
        self.command.as_ref().is_some_and(|pattern| pattern.spells(command))
    }

    pub fn catches(&self, command: &Command) -> Fit {
        let patterns = self.command.iter().chain(&self.command_as_prefix);
        patterns.map(|pattern| pattern.catches(command)).max().unwrap_or(Fit::No)
    }

    pub fn spells_path(&self, absolute: &str, relative: Option<&str>) -> bool {
        self.path.as_ref().is_some_and(|pattern| pattern.spells(absolute, relative))
    }

    pub fn catches_path(&self, absolute: &str, relative: Option<&str>) -> bool {
        self.path.as_ref().is_some_and(|pattern| pattern.catches(absolute, relative))
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Compiles a glob on tools' names, wherever a user gives one.
pub fn name_glob(glob: &str) -> Result<GlobMatcher, String> {
    check_length(glob)?;
    compile_glob(Glob::new(glob))
}

fn check_length(text: &str) -> Result<(), String> {
    if text.len() > MAX_RULE_BYTES { Err(format!("it is longer than {MAX_RULE_BYTES} bytes")) } else { Ok(()) }
}

pub(super) fn compile_glob(glob: Result<Glob, globset::Error>) -> Result<GlobMatcher, String> {
    let glob = glob.map_err(|error| error.kind().to_string())?;
    // `compile_matcher` panics on an expression that nests too deeply.
    if glob.glob().matches('{').count() > 32 {
        return Err("it has more than 32 groups in braces; split it into several".into());
    }
    Ok(glob.compile_matcher())
}
