//! The page of an eval. A run's transcript shows in place of the overview while it is the link's target.

use std::collections::HashMap;

use hame::serve::pages::{self, Text, badge, tiles};
use hame::words::count;
use maud::{Markup, PreEscaped, html};

use super::{Page, plot};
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
    page.add(pages::start(&format!("hame eval {name}")))?;
    let overview = html! {
        div.overview {
            h1 { "Eval of " (Text(&name)) }
            p.meta { (sizes) }
            (table("figures", VariantRow::HEADINGS, summary.variants.iter().map(VariantRow::cells)))
            @for comparison in &summary.comparisons { p.verdict { (Text(&comparison.text)) } }
            h2 { "Quality against cost" }
            (plot::render(&summary.variants))
            h2 #tasks { "Tasks" }
            p.meta { "Each mark opens its run." }
            (grid(suite, runs))
            @if !summary.tools.is_empty() {
                h2 { "Tools" }
                p.meta { "The tool whose contract most needs repair comes first." }
                (table("figures tools", ToolRow::HEADINGS, summary.tools.iter().map(|row| row.cells(usize::MAX))))
            }
        }
    };
    page.add(overview.0)?;
    for (place, (key, trial)) in runs.iter().enumerate() {
        page.add(run(place, trial, &journal.transcript(key)?).0)?;
    }
    page.add(pages::END)?;
    page.finish()
}

fn table<const N: usize>(class: &str, headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Markup {
    framed(class, headings, html! { @for row in rows { tr { @for cell in &row { td { (Text(cell)) } } } } })
}

fn framed<'a>(class: &str, headings: impl IntoIterator<Item = &'a str>, rows: Markup) -> Markup {
    html! { div.scroll { table class=(class) { tr { @for heading in headings { th { (Text(heading)) } } } (rows) } } }
}

fn grid(suite: &Suite, runs: &[(String, Trial)]) -> Markup {
    let mut cells: HashMap<(&str, &str), Vec<Markup>> = HashMap::new();
    for (place, (_, trial)) in runs.iter().enumerate() {
        let outcome = trial.outcome.name();
        let mark = match trial.outcome {
            Outcome::Passed => '✓',
            Outcome::Failed => '✗',
            Outcome::Outage | Outcome::Broken => '?',
        };
        let link = html! { a.mark.(outcome) href={ "#run-" (place) } title={ "Run " (trial.repeat) ": " (outcome) } { (mark) } };
        cells.entry((&trial.task, &trial.variant)).or_default().push(link);
    }
    let variants = || suite.variants.iter().map(|variant| variant.name.as_str());
    let rows = html! {
        @for task in &suite.tasks {
            tr {
                td { (Text(&task.name)) }
                @for variant in variants() {
                    td { @for link in cells.get(&(task.name.as_str(), variant)).into_iter().flatten() { (link) } }
                }
            }
        }
    };
    framed("grid", ["task"].into_iter().chain(variants()), rows)
}

/// `transcript` is markup.
fn run(place: usize, trial: &Trial, transcript: &str) -> Markup {
    let Trial { variant, task, repeat, status, detail, seconds, steps, tokens, cost_usd, outcome, .. } = trial;
    let mut figures = vec![
        ("turn", status.clone()),
        ("steps", steps.to_string()),
        ("tokens", tokens.to_string()),
        ("time", took(*seconds)),
    ];
    figures.extend(cost_usd.map(|cost| ("cost", dollars(cost))));
    html! {
        section.run id={ "run-" (place) } {
            a href="#tasks" { "← All runs" }
            h1 { (Text(variant)) " on " (Text(task)) ", run " (repeat) " " (badge(outcome.name(), outcome.name())) }
            (tiles(&figures))
            (PreEscaped(transcript))
            aside { h2 { "The check" } pre.output { "\n" (Text(detail)) } }
        }
    }
}
