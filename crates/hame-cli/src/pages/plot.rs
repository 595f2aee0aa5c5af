//! The plot of each variant's pass rate against its cost.

use hame::serve::pages::Text;
use maud::{Markup, PreEscaped, html};

use crate::eval::summary::VariantRow;
use crate::figures::{dollars, percent};
use crate::terminal::visible::one_line;

const LEFT: f64 = 56.0;
const TOP: f64 = 16.0;
const WIDTH: f64 = 620.0;
const HEIGHT: f64 = 220.0;
const LINE_HEIGHT: f64 = 15.0;

pub fn render(variants: &[VariantRow]) -> Markup {
    let judged: Vec<&VariantRow> = variants.iter().filter(|row| row.runs > 0).collect();
    let priced = judged.iter().all(|row| row.cost_usd.is_some_and(|cost| cost > 0.0));
    let cost = |row: &VariantRow| row.per_run(row.cost_usd.filter(|_| priced).unwrap_or(row.tokens as f64));
    let most = judged.iter().map(|row| cost(row)).fold(0.0, f64::max);
    let step = round_step(if priced && most > 0.0 { most } else { most.max(4.0) } / 4.0);
    let (x, y) = (|cost: f64| LEFT + WIDTH * cost / (5.0 * step), |rate: f64| TOP + HEIGHT * (1.0 - rate));

    let mut marks = String::new();
    for rate in [0.0, 0.25, 0.5, 0.75, 1.0] {
        marks += &format!("<path class=\"rule\" d=\"M{LEFT} {0}h{WIDTH}\"/>", y(rate));
        marks += &label("axis", "end", LEFT - 12.0, y(rate) + 4.0, &percent(rate));
    }
    for cost in (0..=5).map(|tick| f64::from(tick) * step) {
        marks += &label(
            "axis",
            "middle",
            x(cost),
            y(0.0) + 22.0,
            &if priced { dollars(cost) } else { format!("{cost:.0}") },
        );
    }
    let unit = if priced { "cost per run" } else { "tokens per run (not every variant has a price)" };
    marks += &label("axis", "middle", LEFT + WIDTH / 2.0, y(0.0) + 44.0, unit);

    let mut taken: Vec<(f64, f64)> = Vec::new();
    for row in judged {
        let (across, down, [low, high]) = (x(cost(row)), y(row.pass_rate.unwrap_or(0.0)), row.interval.map(y));
        marks += &format!("<path class=\"interval\" d=\"M{across:.1} {low:.1}V{high:.1}\"/>");
        marks += &format!("<circle cx=\"{across:.1}\" cy=\"{down:.1}\" r=\"6\"/>");
        // Variants that did alike would have their names on top of each other.
        let (mut line, away) = (down + 4.0, if down > y(0.5) { -LINE_HEIGHT } else { LINE_HEIGHT });
        while taken.iter().any(|(left, top)| (left - across).abs() < 140.0 && (top - line).abs() < LINE_HEIGHT - 1.0) {
            line += away;
        }
        taken.push((across, line));
        marks += &label("name", "start", across + 11.0, line, &one_line(&row.name, 24));
    }
    let description = "Each variant's pass rate, with its 95% interval, against its cost per run";
    html! { svg.plot viewBox="0 0 760 290" role="img" aria-label=(description) { (PreEscaped(marks)) } }
}

fn label(class: &str, anchor: &str, x: f64, y: f64, text: &str) -> String {
    html! { text class=(class) text-anchor=(anchor) x=(format!("{x:.1}")) y=(format!("{y:.1}")) { (Text(text)) } }.0
}

/// The least of 1, 2, 5, 10, 20 and so on, at any scale, that is not below `least`.
fn round_step(least: f64) -> f64 {
    let scale = 10f64.powf(least.log10().floor());
    [1.0, 2.0, 5.0].map(|digit| digit * scale).into_iter().find(|step| *step >= least).unwrap_or(10.0 * scale)
}
