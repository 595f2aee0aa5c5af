//! The page of an eval. A run's transcript shows in place of the overview while it is the link's target.

use std::collections::HashMap;

use hame_core::count;

use super::{Page, Text, badge, plot, tiles};
use crate::eval::journal::Journal;
use crate::eval::suite::Suite;
use crate::eval::summary::{Summary, ToolRow, VariantRow};
use crate::eval::trial::{Outcome, Trial};
use crate::exit::Failure;
use crate::figures::{dollars, took};

/// `runs` has each run with its key in the journal.
pub fn write(
    mut page: Page,
    suite: &Suite,
    summary: &Summary,
    runs: &[(String, Trial)],
    journal: &Journal,
) -> Result<(), Failure> {
    let name = suite.path.file_name().unwrap_or_default().to_string_lossy();
    let sizes = [(suite.variants.len(), "variant"), (suite.tasks.len(), "task"), (suite.repeats, "repeat")];
    let sizes = sizes.map(|(number, noun)| count(number, noun)).join(" × ");
    page.begin(&format!("hame eval {name}"))?;
    page.add(format_args!("<div class=\"overview\"><h1>Eval of {}</h1><p class=\"meta\">{sizes}</p>", Text(&name)))?;
    page.add(table("figures", VariantRow::HEADINGS, summary.variants.iter().map(VariantRow::cells)))?;
    summary
        .comparisons
        .iter()
        .try_for_each(|it| page.add(format_args!("<p class=\"verdict\">{}</p>", Text(&it.text))))?;
    page.add(format_args!("<h2>Quality against cost</h2>{}", plot::render(&summary.variants)))?;
    page.add(format_args!(
        "<h2 id=\"tasks\">Tasks</h2><p class=\"meta\">Each mark opens its run.</p>{}",
        grid(suite, runs)
    ))?;
    if !summary.tools.is_empty() {
        page.add("<h2>Tools</h2><p class=\"meta\">The tool whose contract most needs repair comes first.</p>")?;
        page.add(table("figures tools", ToolRow::HEADINGS, summary.tools.iter().map(|row| row.cells(usize::MAX))))?;
    }
    page.add("</div>")?;
    for (place, (key, trial)) in runs.iter().enumerate() {
        page.add(run(place, trial, &journal.transcript(key)?))?;
    }
    page.finish()
}

fn table<const N: usize>(class: &str, headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let cells = |cells: [String; N]| cells.map(|cell| format!("<td>{}</td>", Text(&cell))).concat();
    framed(class, headings, rows.map(cells))
}

/// `rows` are markup.
fn framed<'a>(class: &str, headings: impl IntoIterator<Item = &'a str>, rows: impl Iterator<Item = String>) -> String {
    let headings: String = headings.into_iter().map(|heading| format!("<th>{}</th>", Text(heading))).collect();
    let rows: String = rows.map(|row| format!("<tr>{row}</tr>\n")).collect();
    format!("<div class=\"scroll\"><table class=\"{class}\"><tr>{headings}</tr>\n{rows}</table></div>")
}

fn grid(suite: &Suite, runs: &[(String, Trial)]) -> String {
    let mut cells: HashMap<(&str, &str), String> = HashMap::new();
    for (place, (_, trial)) in runs.iter().enumerate() {
        let (outcome, repeat) = (trial.outcome.name(), trial.repeat);
        let mark = match trial.outcome {
            Outcome::Passed => '✓',
            Outcome::Failed => '✗',
            Outcome::Outage | Outcome::Broken => '?',
        };
        let link =
            format!("<a class=\"mark {outcome}\" href=\"#run-{place}\" title=\"Run {repeat}: {outcome}\">{mark}</a>");
        *cells.entry((&trial.task, &trial.variant)).or_default() += &link;
    }
    let variants = || suite.variants.iter().map(|variant| variant.name.as_str());
    let row = |task: &str| {
        let marks =
            variants().map(|variant| format!("<td>{}</td>", cells.get(&(task, variant)).map_or("", String::as_str)));
        format!("<td>{}</td>{}", Text(task), marks.collect::<String>())
    };
    framed("grid", ["task"].into_iter().chain(variants()), suite.tasks.iter().map(|task| row(&task.name)))
}

fn run(place: usize, trial: &Trial, transcript: &str) -> String {
    let Trial { variant, task, repeat, status, detail, seconds, steps, tokens, cost_usd, .. } = trial;
    let figures = [
        ("turn", status.clone()),
        ("steps", steps.to_string()),
        ("tokens", tokens.to_string()),
        ("time", took(*seconds)),
    ];
    format!(
        "<section class=\"run\" id=\"run-{place}\"><a href=\"#tasks\">← All runs</a><h1>{} on {}, run {repeat} {}</h1>{}\
         {transcript}<aside><h2>The check</h2><pre class=\"output\">\n{}</pre></aside></section>",
        Text(variant),
        Text(task),
        badge(trial.outcome.name(), trial.outcome.name()),
        tiles(figures.into_iter().chain(cost_usd.map(|cost| ("cost", dollars(cost))))),
        Text(detail)
    )
}
