//! Sums runs up by variant and by tool. The table, the JSON and the page all show these figures.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::statistics;
use super::trial::{Outcome, ToolUse, Trial};
use crate::figures::{dollars, percent, took};

const MESSAGES_SHOWN: usize = 3;
/// A gap that chance would make more often than this is noise.
const NOISE: f64 = 0.05;

#[derive(Serialize)]
pub struct Summary {
    pub variants: Vec<VariantRow>,
    /// The tool with the most faults first.
    pub tools: Vec<ToolRow>,
    pub comparisons: Vec<Comparison>,
}

/// Time, tokens and cost are totals over the judged runs.
#[derive(Serialize)]
#[serde(tag = "type", rename = "variant")]
pub struct VariantRow {
    pub name: String,
    /// Those that a check judged.
    pub runs: usize,
    pub passed: usize,
    pub pass_rate: Option<f64>,
    pub interval: [f64; 2],
    pub seconds: f64,
    pub tokens: u64,
    pub cost_usd: Option<f64>,
    pub denied: u64,
    pub outages: usize,
    pub broken: usize,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "tool")]
pub struct ToolRow {
    pub variant: String,
    pub tool: String,
    pub calls: u64,
    pub invalid: u64,
    pub errors: u64,
    pub blocked: u64,
    pub tokens: u64,
    /// The commonest error messages, each with its count.
    pub messages: Vec<(String, u64)>,
}

/// The variant with the best pass rate, against another.
#[derive(Serialize)]
#[serde(tag = "type", rename = "comparison")]
pub struct Comparison {
    best: String,
    other: String,
    p_value: f64,
    within_noise: bool,
    pub text: String,
}

impl Summary {
    pub fn new<'a>(names: impl Iterator<Item = &'a str>, trials: &[&Trial]) -> Self {
        let (mut variants, mut tools) = (Vec::new(), Vec::new());
        for name in names {
            let own: Vec<&Trial> = trials.iter().copied().filter(|trial| trial.variant == name).collect();
            variants.push(VariantRow::new(name, &own));
            tools.extend(ToolRow::all(name, &own));
        }
        tools.sort_by_key(|row| Reverse((row.invalid + row.errors, row.blocked, row.calls)));
        let mut ranked: Vec<&VariantRow> = variants.iter().filter(|row| row.runs > 0).collect();
        ranked.sort_by(|a, b| (b.passed * a.runs).cmp(&(a.passed * b.runs)));
        let comparisons = ranked.iter().skip(1).map(|other| Comparison::new(ranked[0], other)).collect();
        Self { variants, tools, comparisons }
    }
}

impl VariantRow {
    pub const HEADINGS: [&str; 8] =
        ["variant", "passed", "rate (95% interval)", "time/run", "tokens/run", "cost/run", "denied", "not judged"];

    fn new(name: &str, trials: &[&Trial]) -> Self {
        let count = |outcome| trials.iter().filter(|trial| trial.outcome == outcome).count();
        let judged = || trials.iter().filter(|trial| trial.outcome.is_judged());
        let (passed, runs) = (count(Outcome::Passed), judged().count());
        Self {
            name: name.into(),
            runs,
            passed,
            pass_rate: (runs > 0).then(|| passed as f64 / runs as f64),
            interval: statistics::interval(passed, runs),
            seconds: judged().fold(0.0, |sum, trial| sum + trial.seconds),
            tokens: judged().fold(0, |sum: u64, trial| sum.saturating_add(trial.tokens)),
            cost_usd: judged().filter_map(|trial| trial.cost_usd).reduce(|sum, cost| sum + cost),
            denied: judged().map(|trial| trial.denied).sum(),
            outages: count(Outcome::Outage),
            broken: count(Outcome::Broken),
        }
    }

    pub fn per_run(&self, total: f64) -> f64 {
        total / self.runs.max(1) as f64
    }

    pub fn cells(&self) -> [String; 8] {
        let [low, high] = self.interval.map(percent);
        let or_dash = |cell: Option<String>| cell.filter(|_| self.runs > 0).unwrap_or_else(|| "-".into());
        let unjudged =
            [(self.outages, "by outage"), (self.broken, "broken")].into_iter().filter(|(count, _)| *count > 0);
        let unjudged: Vec<String> = unjudged.map(|(count, why)| format!("{count} {why}")).collect();
        [
            self.name.clone(),
            format!("{}/{}", self.passed, self.runs),
            or_dash(self.pass_rate.map(|rate| format!("{} ({low} to {high})", percent(rate)))),
            or_dash(Some(took(self.per_run(self.seconds)))),
            or_dash(Some(format!("{:.0}", self.per_run(self.tokens as f64)))),
            or_dash(self.cost_usd.map(|cost| dollars(self.per_run(cost)))),
            self.denied.to_string(),
            if unjudged.is_empty() { "0".into() } else { unjudged.join(", ") },
        ]
    }
}

impl ToolRow {
    pub const HEADINGS: [&str; 8] =
        ["tool", "variant", "calls", "invalid", "errors", "blocked", "tokens", "commonest error"];

    fn all(variant: &str, trials: &[&Trial]) -> Vec<Self> {
        let mut tools: BTreeMap<&str, Vec<&ToolUse>> = BTreeMap::new();
        trials.iter().flat_map(|trial| &trial.tools).for_each(|(tool, used)| tools.entry(tool).or_default().push(used));
        let row = |(tool, uses): (&str, Vec<&ToolUse>)| {
            let sum = |field: fn(&ToolUse) -> u64| uses.iter().map(|used| field(used)).sum();
            let mut counts: BTreeMap<&str, u64> = BTreeMap::new();
            uses.iter()
                .flat_map(|used| &used.messages)
                .for_each(|(text, count)| *counts.entry(text).or_default() += count);
            let mut messages: Vec<(String, u64)> =
                counts.into_iter().map(|(text, count)| (text.into(), count)).collect();
            messages.sort_by_key(|(_, count)| Reverse(*count));
            messages.truncate(MESSAGES_SHOWN);
            Self {
                variant: variant.into(),
                tool: tool.into(),
                calls: sum(|used| used.calls),
                invalid: sum(|used| used.invalid),
                errors: sum(|used| used.errors),
                blocked: sum(|used| used.blocked),
                tokens: sum(|used| used.tokens),
                messages,
            }
        };
        tools.into_iter().map(row).collect()
    }

    /// With at most `messages` of its errors, a line each.
    pub fn cells(&self, messages: usize) -> [String; 8] {
        let [calls, invalid, errors, blocked, tokens] =
            [self.calls, self.invalid, self.errors, self.blocked, self.tokens].map(|count| count.to_string());
        let lines: Vec<_> =
            self.messages.iter().take(messages).map(|(text, count)| format!("{count}× {text}")).collect();
        [self.tool.clone(), self.variant.clone(), calls, invalid, errors, blocked, tokens, lines.join("\n")]
    }
}

impl Comparison {
    fn new(best: &VariantRow, other: &VariantRow) -> Self {
        let p_value = statistics::chance((best.passed, best.runs), (other.passed, other.runs));
        let [ahead, behind] = [best, other].map(|row| format!("{} ({}/{})", row.name, row.passed, row.runs));
        let text = if best.pass_rate == other.pass_rate {
            format!("{ahead} and {behind} passed equally often.")
        } else if p_value > NOISE {
            let odds = format!("equally good variants would differ this much {} of the time", percent(p_value));
            format!("The difference between {ahead} and {behind} is within noise: {odds}. Add tasks or repeats.")
        } else {
            format!("{ahead} did better than {behind} on these tasks, by more than chance explains.")
        };
        Self { best: best.name.clone(), other: other.name.clone(), p_value, within_noise: p_value > NOISE, text }
    }
}
