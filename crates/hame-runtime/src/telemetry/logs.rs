//! `HAME_LOG`: hame's own `tracing` events, as lines on standard error.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::prelude::*;

use crate::{Error, Result};

/// Whoever names a collector wants to know if it refuses the spans.
const QUIET: &str = "hame_runtime::telemetry=warn";

/// Writes hame's logs to standard error, at the levels in `HAME_LOG`, such as `debug` or `warn,hame_temporal=debug`.
///
/// If that is not set, `each_turn` chooses between `info` and only saying when a collector refuses spans. A program
/// that has a `tracing` subscriber of its own gets the events there, and this then does nothing.
pub fn log_to_stderr(each_turn: bool) -> Result<()> {
    let asked = std::env::var("HAME_LOG").ok().filter(|levels| !levels.trim().is_empty());
    let levels = parse(asked.as_deref().unwrap_or(if each_turn { "info" } else { QUIET }))?;
    // Other crates log whole requests and results.
    let only_hame = filter_fn(|event| event.target().starts_with("hame"));
    let lines =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_ansi(false).log_internal_errors(false);
    let subscriber = tracing_subscriber::registry().with(lines).with(only_hame).with(levels);
    let _ = tracing::subscriber::set_global_default(subscriber);
    Ok(())
}

fn parse(levels: &str) -> Result<Targets> {
    let entries: Vec<&str> = levels.split(',').map(str::trim).filter(|entry| !entry.is_empty()).collect();
    // Any other bare word would be taken for a target, and nothing would be logged.
    let is_clear =
        |entry: &&str| entry.contains('=') || entry.starts_with("hame") || entry.parse::<LevelFilter>().is_ok();
    let targets = entries.join(",").parse().ok().filter(|_| entries.iter().all(is_clear));
    targets.ok_or_else(|| {
        Error::config("HAME_LOG takes off, error, warn, info or debug, or a list such as warn,hame_temporal=debug")
    })
}
