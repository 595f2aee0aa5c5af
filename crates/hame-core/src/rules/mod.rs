//! Decides from the permission rules whether a call runs, asks or is blocked, and says why.

mod call_pattern;
mod command_pattern;
mod path_pattern;
mod permissions;
mod rule;
mod shell;

use serde::{Deserialize, Serialize};

use crate::{Risk, Verdict, nearest};
pub use call_pattern::CallPattern;
use command_pattern::Fit;
pub use permissions::{Mode, Permissions, also_guard_irreversible, rule_lists};
use rule::Rule;
pub use rule::{RuleError, check_rule, name_glob};
use shell::Line;

/// All that a verdict rests on. It is recorded, so that a replay can judge the call again without the files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Facts {
    /// The tool's name as the model sees it.
    pub tool: String,
    /// An MCP tool's `server__name`, if that had to be mapped to a legal name. Rules match either.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alias: Option<String>,
    /// The tool's risk.
    pub risk: Risk,
    /// What a rule's pattern is matched against.
    pub subject: Subject,
    /// The untrusted tool that has answered in this session, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tainted_by: Option<String>,
}

/// What a call acts on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    /// Nothing that a pattern can match.
    #[default]
    None,
    /// Nothing, and it can do no harm, as with a plan. Only a rule that names its tool stops it.
    Harmless,
    /// A shell line.
    Command(String),
    /// A file or folder, with every link followed.
    Path {
        /// Where it is.
        absolute: String,
        /// The same from the workspace's root, if it is inside: empty for the root itself.
        relative: Option<String>,
    },
}

/// [`Permissions`], checked and ready to judge calls.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    mode: Mode,
    allow: Vec<Rule>,
    ask: Vec<Rule>,
    deny: Vec<Rule>,
    untrusted: Vec<Rule>,
    guarded: Option<Vec<Rule>>,
    also_guards_irreversible: bool,
}

impl Rules {
    /// Checks every rule.
    pub fn compile(permissions: &Permissions) -> Result<Self, RuleError> {
        let compile = |rules: &[String]| rules.iter().map(|rule| Rule::parse(rule)).collect::<Result<Vec<_>, _>>();
        Ok(Self {
            mode: permissions.mode,
            allow: compile(&permissions.allow)?,
            ask: compile(&permissions.ask)?,
            deny: compile(&permissions.deny)?,
            untrusted: compile(&permissions.untrusted)?,
            guarded: permissions.guarded.as_deref().map(compile).transpose()?,
            also_guards_irreversible: permissions.also_guards_irreversible,
        })
    }

    /// The verdict on one call.
    pub fn judge(&self, facts: &Facts) -> Verdict {
        let line = match &facts.subject {
            Subject::Command(line) if self.has_patterns(facts) => Some(Line::read(line)),
            _ => None,
        };
        let call = Call { facts, line: line.as_ref() };
        let denied = call.caught_by(&self.deny);
        if let Some(catch) = denied.as_ref().filter(|catch| catch.fit == Fit::Yes) {
            return Verdict::Deny(catch.reason("deny"));
        }
        let verdict = match (denied, call.caught_by(&self.ask)) {
            (Some(catch), _) => Verdict::Ask(catch.reason("deny")),
            (None, Some(catch)) => Verdict::Ask(catch.reason("ask")),
            (None, None) => match line.as_ref().and_then(|line| line.doubt.as_ref()) {
                Some(doubt) => Verdict::Ask(format!("the rules cannot tell what this line runs: {doubt}")),
                None => return self.guard(&call, self.allowed_or_default(&call)),
            },
        };
        // One command that asks must not carry along others that the default would block.
        match self.blocked_by_default(&call) {
            Some(blocked) => blocked,
            None => self.guard(&call, verdict),
        }
    }

    /// Whether this tool's results may hold a stranger's text.
    pub fn is_untrusted(&self, tool: &str, alias: Option<&str>) -> bool {
        self.untrusted.iter().any(|rule| rule.names(tool, alias))
    }

    /// Whether a `deny` or an `ask` path rule keeps `tool` from a file that it comes across in a folder.
    pub fn restriction(&self, tool: &str, absolute: &str, relative: Option<&str>) -> Option<Mode> {
        let covers = |rule: &Rule| rule.binds(tool, None) && rule.catches_path(absolute, relative);
        let lists = [(Mode::Deny, &self.deny), (Mode::Ask, &self.ask)];
        lists.into_iter().find(|(_, rules)| rules.iter().any(covers)).map(|(mode, _)| mode)
    }

    /// The verdict on a tool apart from its arguments. The reason lists the rules that depend on them.
    pub fn summary(&self, tool: &str, alias: Option<&str>, risk: Risk) -> Verdict {
        let alias_owned = alias.map(str::to_owned);
        let facts = Facts { tool: tool.into(), alias: alias_owned, risk, subject: Subject::None, tainted_by: None };
        let mut verdict = self.judge(&facts);
        let (Verdict::Allow(reason) | Verdict::Ask(reason)) = &mut verdict else {
            if self.deny.iter().any(|rule| rule.covers_whole(tool, alias)) {
                return verdict;
            }
            return Verdict::Deny(format!("{}{}", verdict.reason(), self.exceptions(tool, alias)));
        };
        reason.push_str(&self.exceptions(tool, alias));
        verdict
    }

    /// A sentence for each rule that cannot do what it says with these tools, given as name and alias.
    pub fn unmatched(&self, tools: &[(&str, Option<&str>)]) -> Vec<String> {
        let lists = [
            ("allow", &self.allow[..]),
            ("ask", &self.ask),
            ("deny", &self.deny),
            ("untrusted", &self.untrusted),
            ("guarded", self.guarded.as_deref().unwrap_or_default()),
        ];
        let notice = |list: &str, rule: &Rule| {
            let named: Vec<_> = tools.iter().filter(|(tool, alias)| rule.names(tool, *alias)).collect();
            let fault = if named.is_empty() {
                match nearest(rule.tool(), tools.iter().map(|(tool, _)| *tool)) {
                    Some(near) => format!("matches no tool; did you mean \"{near}\"?"),
                    None => "matches no tool; `hame tools` lists them".into(),
                }
            } else if !rule.has_pattern() {
                return None;
            } else if list == "untrusted" {
                "has a pattern, which is ignored: the whole tool is untrusted".into()
            } else if named.iter().any(|(tool, _)| rule.pattern_suits(tool)) {
                return None;
            } else {
                format!("can match no call: only bash and the file tools take a pattern; write \"{}\"", rule.tool())
            };
            Some(format!("the {list} rule \"{rule}\" {fault}"))
        };
        lists.iter().flat_map(|(list, rules)| rules.iter().filter_map(|rule| notice(list, rule))).collect()
    }

    fn has_patterns(&self, facts: &Facts) -> bool {
        let guarded = self.guarded.iter().flatten().filter(|_| facts.tainted_by.is_some());
        let mut rules = self.allow.iter().chain(&self.ask).chain(&self.deny).chain(guarded);
        rules.any(|rule| rule.has_pattern() && rule.names(&facts.tool, facts.alias.as_deref()))
    }

    fn exceptions(&self, tool: &str, alias: Option<&str>) -> String {
        let mut text = String::new();
        for (list, rules) in [("deny", &self.deny), ("ask", &self.ask), ("allow", &self.allow)] {
            let applies =
                |rule: &&Rule| if list == "allow" { rule.names(tool, alias) } else { rule.binds(tool, alias) };
            for rule in rules.iter().filter(applies).filter(|rule| rule.pattern_suits(tool)) {
                text.push_str(&format!("; {list} {rule}"));
            }
        }
        text
    }

    fn allowed_or_default(&self, call: &Call) -> Verdict {
        let Facts { tool, alias, subject, risk, .. } = call.facts;
        if *subject == Subject::Harmless {
            return Verdict::Allow(format!("it does no harm, and no rule names {tool}"));
        }
        let mut rules = self.allow.iter().filter(|rule| rule.names(tool, alias.as_deref()));
        let covers = |rule: &&Rule| match subject {
            _ if !rule.has_pattern() => true,
            Subject::Path { absolute, relative } => rule.spells_path(absolute, relative.as_deref()),
            _ => false,
        };
        if let Some(rule) = rules.clone().find(covers) {
            return Verdict::Allow(format!("the allow rule \"{rule}\" covers it"));
        }
        let Some(line) = call.line.filter(|_| rules.any(Rule::has_pattern)) else {
            return self.by_default(&format!("no rule covers {tool}"), *risk);
        };
        let mut used = Vec::new();
        for command in line.commands.iter().filter(|command| command.is_spelt()) {
            match self.allow.iter().find(|rule| rule.names(tool, alias.as_deref()) && rule.spells(command)) {
                Some(rule) if used.contains(&format!("\"{rule}\"")) => {}
                Some(rule) => used.push(format!("\"{rule}\"")),
                None => return self.by_default(&format!("no allow rule covers `{command}`"), *risk),
            }
        }
        match &line.side_effect {
            Some(effect) => self.by_default(&format!("no allow rule covers {effect}"), *risk),
            None if used.is_empty() => self.by_default("the line has no command for a rule to cover", *risk),
            None => Verdict::Allow(format!("every command is covered by an allow rule: {}", used.join(", "))),
        }
    }

    /// Under `default = "deny"`, the verdict on a line with a command that neither `allow` nor `ask` covers.
    fn blocked_by_default(&self, call: &Call) -> Option<Verdict> {
        let (tool, alias) = (call.facts.tool.as_str(), call.facts.alias.as_deref());
        let line = call.line.filter(|_| self.mode == Mode::Deny)?;
        if self.allow.iter().chain(&self.ask).any(|rule| rule.covers_whole(tool, alias)) {
            return None;
        }
        let covered = |command| {
            self.allow.iter().any(|rule| rule.names(tool, alias) && rule.spells(command))
                || line
                    .through(command)
                    .any(|inner| self.ask.iter().any(|rule| rule.names(tool, alias) && rule.catches(inner) != Fit::No))
        };
        let stray = line.commands.iter().find(|command| command.is_spelt() && !covered(command))?;
        Some(self.by_default(&format!("no allow rule covers `{stray}`"), call.facts.risk))
    }

    fn by_default(&self, gap: &str, risk: Risk) -> Verdict {
        match (self.mode, risk) {
            (Mode::Risk, Risk::Read | Risk::Write) => Verdict::Allow(format!("{gap}, and {risk} tools run by default")),
            (Mode::Risk, _) => Verdict::Ask(format!("{gap}, and {risk} tools ask by default")),
            (Mode::Allow, _) => Verdict::Allow(format!("{gap}, and the default is allow")),
            (Mode::Ask, _) => Verdict::Ask(format!("{gap}, and the default is ask")),
            (Mode::Deny, _) => Verdict::Deny(format!("{gap}, and the default is deny")),
        }
    }

    /// A call that would ask anyway gets this reason too: whoever approves should know what the model has read.
    fn guard(&self, call: &Call, verdict: Verdict) -> Verdict {
        let Facts { tool, risk, tainted_by: Some(source), .. } = call.facts else { return verdict };
        let guards_irreversible = self.guarded.is_none() || self.also_guards_irreversible;
        let is_listed = self.guarded.as_ref().is_some_and(|rules| call.caught_by(rules).is_some());
        let is_irreversible = *risk == Risk::Irreversible && call.facts.subject != Subject::Harmless;
        let guarded = is_listed || (guards_irreversible && is_irreversible);
        let warning = format!("{tool} is guarded, and the untrusted tool {source} has answered in this session");
        match verdict {
            Verdict::Allow(_) if guarded => Verdict::Ask(warning),
            Verdict::Ask(reason) if guarded => Verdict::Ask(format!("{warning}; also, {reason}")),
            verdict => verdict,
        }
    }
}

/// A call, with its shell line read if any rule looks inside it.
struct Call<'a> {
    facts: &'a Facts,
    line: Option<&'a Line>,
}

/// A restricting rule that applies to a call, and the part of the call that it applies to.
struct Catch<'a> {
    rule: &'a Rule,
    part: String,
    fit: Fit,
}

impl Call<'_> {
    /// The first rule that surely applies, or else the first that might.
    fn caught_by<'r>(&self, rules: &'r [Rule]) -> Option<Catch<'r>> {
        let Facts { tool, alias, subject, .. } = self.facts;
        let mut possible = None;
        for rule in rules.iter().filter(|rule| rule.binds(tool, alias.as_deref())) {
            if !rule.has_pattern() {
                return Some(Catch { rule, part: tool.clone(), fit: Fit::Yes });
            }
            if let Subject::Path { absolute, relative } = subject
                && rule.catches_path(absolute, relative.as_deref())
            {
                let path = relative.as_ref().filter(|path| !path.is_empty()).unwrap_or(absolute);
                return Some(Catch { rule, part: path.clone(), fit: Fit::Yes });
            }
            for command in self.line.iter().flat_map(|line| &line.commands) {
                let catch = |fit| Some(Catch { rule, part: format!("`{command}`"), fit });
                match rule.catches(command) {
                    Fit::Yes => return catch(Fit::Yes),
                    Fit::Maybe if possible.is_none() => possible = catch(Fit::Maybe),
                    _ => {}
                }
            }
        }
        possible
    }
}

impl Catch<'_> {
    fn reason(&self, list: &str) -> String {
        let Self { rule, part, fit } = self;
        let verb = if *fit == Fit::Yes { "covers" } else { "may cover" };
        format!("the {list} rule \"{rule}\" {verb} {part}")
    }
}
