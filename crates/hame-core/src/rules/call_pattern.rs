//! What an approval can cover beyond the one call: a file, or the prefix of each command that asks.

use serde::{Deserialize, Serialize};

use super::command_pattern::Fit;
use super::rule::Rule;
use super::shell::{Command, Line, Symbol};
use super::{Call, Facts, Rules, Subject};
use crate::Verdict;

const MOST_PATTERNS: usize = 8;
const LONGEST_RULE: usize = 200;
/// Their name alone says what they do.
const PLAIN_PROGRAMS: &str = "cat cd diff echo eslint grep head jest ls mkdir mypy printf pwd pytest tail touch tsc wc";
/// Their second word is no subcommand, and any later one can do harm.
const OPEN_ENDED_PROGRAMS: &str = "bash chmod chown cp curl find kill ln mv node perl pkill python python3 rm rmdir \
    rsync ruby scp sh ssh wget";
/// With one of these among the first two words, it takes a third to say what runs.
const NEEDS_THIRD_WORD: &str = "aws az compose dlx exec gcloud gh run x";

/// A kind of call that a person can approve as a whole.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CallPattern {
    /// In the language of the rules, such as `bash(cargo test *)` or `write_file(src/main.rs)`.
    pub rule: String,
    /// The `ask` rules that it sets aside. A call that another one catches too has another pattern, and asks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub despite: Vec<String>,
}

impl CallPattern {
    /// What stands for it in a session's state, which holds no content.
    #[doc(hidden)]
    pub fn digest(&self) -> String {
        let bound = serde_json::json!(["pattern", self.rule, self.despite]);
        blake3::hash(bound.to_string().as_bytes()).to_hex()[..32].into()
    }
}

impl Rules {
    /// The patterns that, once all are approved, answer what the rules ask about this call.
    ///
    /// There are none if only the call itself can be approved: it is guarded, a `deny` rule may cover it, its line
    /// cannot be read, or its tool has neither a command nor a path.
    pub fn patterns(&self, facts: &Facts) -> Vec<CallPattern> {
        let line = match &facts.subject {
            Subject::Command(line) => Some(Line::read(line)),
            _ => None,
        };
        let call = Call { facts, line: line.as_ref() };
        if call.caught_by(&self.deny).is_some() || !matches!(self.guard(&call, Verdict::allow()), Verdict::Allow(_)) {
            return Vec::new();
        }
        let patterns = match (&facts.subject, &line) {
            (_, Some(line)) => self.command_patterns(facts, line),
            (Subject::Path { absolute, relative }, _) => {
                let tool = if facts.tool == "edit_file" { "write_file" } else { &facts.tool };
                let path = relative.as_ref().filter(|path| !path.is_empty()).unwrap_or(absolute);
                let despite = self.asking(facts, |rule| rule.catches_path(absolute, relative.as_deref()));
                Some(vec![CallPattern { rule: format!("{tool}({})", globset::escape(path)), despite }])
            }
            _ => None,
        };
        let can_be_read = |all: &Vec<CallPattern>| all.iter().all(|pattern| pattern.rule.len() <= LONGEST_RULE);
        patterns.filter(can_be_read).unwrap_or_default()
    }

    fn command_patterns(&self, facts: &Facts, line: &Line) -> Option<Vec<CallPattern>> {
        let allowing = || self.allow.iter().filter(|rule| rule.names(&facts.tool, facts.alias.as_deref()));
        let all_may_run =
            allowing().any(|rule| !rule.has_pattern()) || matches!(self.by_default("", facts.risk), Verdict::Allow(_));
        let asks_for_all = !self.asking(facts, |_| false).is_empty();
        if line.doubt.is_some() || (line.side_effect.is_some() && (asks_for_all || !all_may_run)) {
            return None;
        }
        let mut patterns = Vec::new();
        for command in line.commands.iter().filter(|command| command.is_spelt()) {
            let despite = self.asking(facts, |rule| line.through(command).any(|inner| rule.catches(inner) != Fit::No));
            if despite.is_empty() && (all_may_run || allowing().any(|rule| rule.spells(command))) {
                continue;
            }
            let wraps = line.through(command).nth(1).is_some();
            let pattern = CallPattern { rule: format!("{}({})", facts.tool, prefix(command, wraps)?), despite };
            if !patterns.contains(&pattern) {
                patterns.push(pattern);
            }
            if patterns.len() > MOST_PATTERNS {
                return None;
            }
        }
        Some(patterns)
    }

    /// The `ask` rules that cover the whole tool, or whose pattern `catches` the call.
    fn asking(&self, facts: &Facts, catches: impl Fn(&Rule) -> bool) -> Vec<String> {
        let binding = self.ask.iter().filter(|rule| rule.binds(&facts.tool, facts.alias.as_deref()));
        binding.filter(|rule| !rule.has_pattern() || catches(rule)).map(Rule::to_string).collect()
    }
}

/// The first words and a `*`, where those say what the command does. Otherwise the whole command, if it is known.
fn prefix(command: &Command, wraps: bool) -> Option<String> {
    if !command.variables.is_empty() {
        return None;
    }
    let words: Vec<Option<String>> = command.text.split(|symbol| *symbol == Symbol::Gap).map(quoted).collect();
    let word = |index: usize| words.get(index).and_then(Option::as_deref).unwrap_or_default();
    let is_among = |list: &str, index| list.split(' ').any(|listed| word(index).rsplit('/').next() == Some(listed));
    let is_subcommand = |index| {
        let is_name = word(index).chars().all(|c| c.is_ascii_alphanumeric() || "-_:".contains(c));
        is_name && word(index).starts_with(|c: char| c.is_ascii_lowercase()) && !is_among(OPEN_ENDED_PROGRAMS, index)
    };
    let length = if is_among(PLAIN_PROGRAMS, 0) {
        Some(1)
    } else if is_among("python python3", 0) && word(1) == "-m" {
        is_subcommand(2).then_some(3)
    } else if is_among(OPEN_ENDED_PROGRAMS, 0) || !is_subcommand(1) {
        None
    } else if is_among(NEEDS_THIRD_WORD, 0) || is_among(NEEDS_THIRD_WORD, 1) {
        is_subcommand(2).then_some(3)
    } else {
        (!wraps).then_some(2)
    };
    let mut kept: Vec<String> = words.iter().take(length.unwrap_or(usize::MAX)).cloned().collect::<Option<_>>()?;
    kept.extend(length.map(|_| "*".into()));
    Some(kept.join(" "))
}

/// A word as a pattern spells it, if it is known before the line runs.
fn quoted(word: &[Symbol]) -> Option<String> {
    let letter = |symbol: &Symbol| if let Symbol::Char(c) = symbol { Some(*c) } else { None };
    let text: String = word.iter().map(letter).collect::<Option<_>>()?;
    let is_plain = !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "_-./:@%+=,".contains(c));
    if text.contains(char::is_control) {
        return None;
    }
    Some(if is_plain { text } else { format!("'{}'", text.replace('\'', r"'\''")) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Risk;
    use crate::rules::{Mode, Permissions};

    fn patterns(permissions: &Permissions, line: &str, tainted_by: Option<String>) -> Vec<CallPattern> {
        let subject = Subject::Command(line.into());
        let facts = Facts { tool: "bash".into(), alias: None, risk: Risk::Write, subject, tainted_by };
        Rules::compile(permissions).unwrap().patterns(&facts)
    }

    #[test]
    fn a_prefix_is_offered_only_where_it_says_what_runs() {
        let permissions = Permissions::new().default_mode(Mode::Ask).allow(["bash(wc *)"]).deny(["bash(git gc *)"]);
        for (line, expected) in [
            ("cd app && cargo test -p a 2>&1 | wc -l", "bash(cd *) bash(cargo test *)"),
            ("cargo test $(id -u)", "bash(cargo test *) bash(id -u)"),
            ("npm run build -- -w; gh pr view 1", "bash(npm run build *) bash(gh pr view *)"),
            ("python -m pytest -q; python -c 'a * b'", "bash(python -m pytest *) bash(python -c 'a * b')"),
            ("rm build; /bin/rm build", "bash(rm build) bash(/bin/rm build)"),
            ("git -C a status", "bash(git -C a status)"),
            ("sudo make x", "bash(sudo make x)"),
            ("uv run python x.py", "bash(uv run python x.py)"),
            ("rm $FILES", ""),
            ("PATH=. cargo test", ""),
            ("cargo test > out", ""),
            ("$TOOL test", ""),
            ("git $VERB", ""),
        ] {
            let mut rules: Vec<String> = patterns(&permissions, line, None).into_iter().map(|it| it.rule).collect();
            rules.sort_by_key(|rule| expected.find(rule.as_str()));
            assert_eq!(rules.join(" "), expected, "{line}");
        }
    }

    #[test]
    fn a_narrower_ask_rule_or_a_guard_still_asks() {
        let permissions = Permissions::new().ask(["bash(git push *)", "bash(git push --force *)"]).guarded(["bash"]);
        let approved = patterns(&permissions, "make && git push origin main", None);
        assert_eq!(approved.len(), 1);
        assert_eq!(patterns(&permissions, "git push", None), approved);
        assert_ne!(patterns(&permissions, "git push --force", None), approved);
        assert_eq!(patterns(&permissions, "git push", Some("inbox".into())), []);
    }
}
