//! `hame eval`: compares configurations on the same tasks.

use std::path::PathBuf;

use clap::ValueHint;
use futures_util::{StreamExt, stream};
use hame::words::count;

use crate::eval::descriptors;
use crate::eval::journal::{self, Journal};
use crate::eval::suite::{Suite, Task, Variant};
use crate::eval::summary::{Summary, ToolRow, VariantRow};
use crate::eval::trial::{self, Outcome, Trial};
use crate::exit::{self, Exit, Failure};
use crate::figures::percent;
use crate::pages;
use crate::signals::Signals;
use crate::terminal::streams::{self, print, print_table, tell, tell_note, tell_part};
use crate::terminal::visible::{json_line, one_line, visible};

const BAR_WIDTH: usize = 30;

#[derive(clap::Args)]
pub struct Args {
    /// The suite's file
    #[arg(value_hint = ValueHint::FilePath)]
    suite: PathBuf,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    /// Also write the report as one self-contained page
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    html: Option<PathBuf>,
    /// How many runs go side by side
    #[arg(long, short, default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..))]
    jobs: u16,
    /// Exit 1 unless every variant passes this often, as in 0.8 or 80%
    #[arg(long, value_name = "RATE", value_parser = parse_rate)]
    min_pass_rate: Option<f64>,
    /// Start again, rather than where an interrupted eval stopped
    #[arg(long)]
    fresh: bool,
    /// Ask no model: show that each task's check fails as it stands, and passes with its `fix`
    #[arg(long, conflicts_with_all = ["json", "html", "min_pass_rate", "fresh"])]
    verify: bool,
}

fn parse_rate(text: &str) -> Result<f64, &'static str> {
    let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
    let rate = number.parse::<f64>().ok().map(|number| number / whole);
    rate.filter(|rate| (0.0..=1.0).contains(rate)).ok_or("write a share from 0 to 1, or a percentage such as 80%")
}

pub async fn run(args: Args) -> Exit {
    let (suite, mut signals) = (Suite::read(&args.suite)?, Signals::catch()?);
    let working = async { if args.verify { verify(&suite).await } else { evaluate(&args, &suite).await } };
    tokio::select! {
        exit = working => exit,
        _ = signals.next() => {
            tell("\ninterrupted; the same command goes on from here");
            Ok(exit::CANCELLED)
        }
    }
}

async fn evaluate(args: &Args, suite: &Suite) -> Exit {
    // Every mistake that can be found is found before any money is spent.
    let empty = tempfile::tempdir().map_err(|why| Failure::failed(format!("cannot make a temporary folder: {why}")))?;
    for variant in &suite.variants {
        variant.agent(empty.path())?;
        if variant.config(empty.path())?.model()?.starts_with("script/") {
            tell_note(&format!("the model of variant {} is scripted", variant.name));
        }
    }
    let page = args.html.as_deref().map(pages::Page::create).transpose()?;
    let journal = Journal::open(&suite.path)?;
    if args.fresh {
        journal.clear()?;
    }

    let wanted = usize::from(args.jobs).min(suite.repeats * suite.variants.len() * suite.tasks.len());
    let jobs = descriptors::room_for(wanted);
    if jobs < wanted {
        tell_note(&format!("the limit on open files (ulimit -n) leaves room for {} at a time", count(jobs, "run")));
    }
    let runs = run_all(suite, &journal, jobs).await?;
    let trials: Vec<&Trial> = runs.iter().map(|(_, trial)| trial).collect();
    let summary = Summary::new(suite.variants.iter().map(|variant| variant.name.as_str()), &trials);
    if args.json { print_json(&summary, &trials) } else { print_tables(&summary) }?;
    if let Some(page) = page {
        pages::report::write(page, suite, &summary, &runs, &journal)?;
    }
    if let Some(trial) = trials.iter().find(|trial| trial.check_was_missing()) {
        tell_note(&format!("the check of task {} may lack a program: {}", trial.task, one_line(&trial.detail, 400)));
    }
    let unjudged: Vec<_> = trials.iter().filter(|trial| !trial.outcome.is_judged()).collect();
    match unjudged.first() {
        None => journal.clear()?,
        Some(first) => tell_note(&format!(
            "{} could not be judged; the same command runs just those again. The first, of {}: {}",
            count(unjudged.len(), "run"),
            first.variant,
            first.detail
        )),
    }
    gate(&summary, args.min_pass_rate)
}

/// Every run with its key in the journal, in the order of the suite.
async fn run_all(suite: &Suite, journal: &Journal, jobs: usize) -> Result<Vec<(String, Trial)>, Failure> {
    // The variants take turns, so that a provider's bad hour, or an interruption, falls on all alike.
    let on_task = |repeat, task| suite.variants.iter().map(move |variant| (variant, task, repeat));
    let planned = (1..=suite.repeats).flat_map(|repeat| suite.tasks.iter().flat_map(move |task| on_task(repeat, task)));
    let (mut done, mut due) = (Vec::new(), Vec::<(usize, String, &Variant, &Task, usize)>::new());
    for (place, (variant, task, repeat)) in planned.enumerate() {
        let key = journal::key(variant, task, repeat);
        match journal.trial(&key)?.filter(|trial| trial.outcome.is_judged()) {
            Some(trial) => done.push((place, key, trial)),
            None => due.push((place, key, variant, task, repeat)),
        }
    }
    let total = done.len() + due.len();
    if !done.is_empty() {
        tell_note(&format!("going on after {} of {total} runs; --fresh starts again", done.len()));
    }
    show_progress(done.len(), total, None);
    let running = stream::iter(due).map(|(place, key, variant, task, repeat)| async move {
        let (trial, items) = trial::run(variant, task, repeat).await?;
        journal.write(&key, &trial, hame::serve::pages::timeline(&items))?;
        Ok::<_, Failure>((place, key, trial))
    });
    let mut running = running.buffer_unordered(jobs);
    while let Some(finished) = running.next().await {
        let finished = finished?;
        show_progress(done.len() + 1, total, Some(&finished.2));
        done.push(finished);
    }
    done.sort_by_key(|(place, ..)| *place);
    Ok(done.into_iter().map(|(_, key, trial)| (key, trial)).collect())
}

/// A bar at a terminal, and a line a run in a log.
fn show_progress(done: usize, total: usize, last: Option<&Trial>) {
    let last =
        last.map(|trial| format!("{} on {} #{}: {}", trial.variant, trial.task, trial.repeat, trial.outcome.name()));
    if streams::is_live() {
        let filled = BAR_WIDTH * done / total;
        let line = format!(
            "{}{} {done}/{total} {}",
            "█".repeat(filled),
            "░".repeat(BAR_WIDTH - filled),
            last.unwrap_or_default()
        );
        tell_part(&format!(
            "\r\x1b[2K{}",
            if done < total { one_line(&line, streams::width() - 1) } else { String::new() }
        ));
    } else if let Some(last) = last {
        tell(format_args!("[{done}/{total}] {}", one_line(&last, usize::MAX)));
    }
}

fn print_json(summary: &Summary, trials: &[&Trial]) -> Result<(), Failure> {
    let run = |trial: &&Trial| {
        let Trial { variant, task, repeat, outcome, status, seconds, steps, tokens, cost_usd, denied, .. } = trial;
        serde_json::json!({
            "type": "run", "variant": variant, "task": task, "repeat": repeat, "outcome": outcome, "status": status,
            "seconds": seconds, "steps": steps, "tokens": tokens, "cost_usd": cost_usd, "denied": denied,
        })
    };
    trials.iter().try_for_each(|trial| print(json_line(&run(trial))))?;
    summary.tools.iter().try_for_each(|row| print(json_line(row)))?;
    summary.comparisons.iter().try_for_each(|row| print(json_line(row)))?;
    summary.variants.iter().try_for_each(|row| print(json_line(row)))
}

fn print_tables(summary: &Summary) -> Result<(), Failure> {
    let safe = |cells: [String; 8]| cells.map(|cell| one_line(&cell, 70));
    print_table(VariantRow::HEADINGS, summary.variants.iter().map(|row| safe(row.cells())).collect())?;
    summary.comparisons.iter().try_for_each(|comparison| print(format_args!("\n{}", visible(&comparison.text))))?;
    if summary.tools.is_empty() {
        return Ok(());
    }
    print("")?;
    print_table(ToolRow::HEADINGS, summary.tools.iter().map(|row| safe(row.cells(1))).collect())
}

fn gate(summary: &Summary, least: Option<f64>) -> Exit {
    if summary.variants.iter().all(|row| row.runs == 0) {
        return Err(Failure::failed("no run could be judged"));
    }
    let Some(least) = least else { return Ok(exit::OK) };
    let short = summary.variants.iter().filter(|row| row.pass_rate.is_none_or(|rate| rate + 1e-9 < least));
    let short: Vec<String> = short.map(|row| format!("{} passed {} of {}", row.name, row.passed, row.runs)).collect();
    match short.is_empty() {
        true => Ok(exit::OK),
        false => {
            Err(Failure::failed(format!("below the minimum pass rate of {}: {}", percent(least), short.join(", "))))
        }
    }
}

async fn verify(suite: &Suite) -> Exit {
    let (mut rows, mut unsound) = (Vec::new(), 0);
    for task in &suite.tasks {
        let (name, judged) = (one_line(&task.name, usize::MAX), trial::verify(&suite.variants[0], task).await?);
        let stages = judged.iter().zip([(Outcome::Failed, "as it stands"), (Outcome::Passed, "with its fix")]);
        let mut sound = true;
        for (judged, (expected, stage)) in stages {
            if let Some((outcome, detail)) = judged.as_ref().filter(|(outcome, _)| *outcome != expected) {
                tell_note(&format!("{name}, {stage}: {}\n{detail}", outcome.name()));
                sound = false;
            }
        }
        // With no fix, nothing shows that the check could ever pass.
        if let [Some((Outcome::Failed, detail)), None] = &judged
            && trial::tells_of_missing_check(detail)
        {
            tell_note(&format!("{name}: its check cannot start\n{detail}"));
            sound = false;
        }
        unsound += u64::from(!sound);
        let [before, after] =
            judged.map(|judged| judged.map_or("no fix given", |(outcome, _)| outcome.name()).to_owned());
        rows.push([name, before, after]);
    }
    print_table(["task", "as it stands", "with its fix"], rows)?;
    match unsound {
        0 => Ok(exit::OK),
        _ => Err(Failure::failed(format!("{} cannot tell a fix from none", count(unsound, "task")))),
    }
}
