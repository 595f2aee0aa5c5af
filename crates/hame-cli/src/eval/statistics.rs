//! How sure a pass rate is, and whether two differ by more than chance.

/// The normal quantile for 95%.
const Z: f64 = 1.959_964;

/// The 95% Wilson score interval of `passed` in `runs`.
pub fn interval(passed: usize, runs: usize) -> [f64; 2] {
    if runs == 0 {
        return [0.0, 1.0];
    }
    let (passed, runs) = (passed as f64, runs as f64);
    let centre = (passed + Z * Z / 2.0) / (runs + Z * Z);
    let reach = Z * (passed * (runs - passed) / runs + Z * Z / 4.0).sqrt() / (runs + Z * Z);
    [if passed == 0.0 { 0.0 } else { centre - reach }, if passed == runs { 1.0 } else { centre + reach }]
}

/// How likely a gap at least this wide is between two equally good variants: Fisher's exact test, two-sided.
/// Each is given as its passes and its runs.
pub fn chance(a: (usize, usize), b: (usize, usize)) -> f64 {
    let (passes, runs) = (a.0 + b.0, a.1 + b.1);
    let mut log_factorial = vec![0.0];
    (1..=runs).for_each(|n| log_factorial.push(log_factorial[n - 1] + (n as f64).ln()));
    let log_choose = |n: usize, k: usize| log_factorial[n] - log_factorial[k] - log_factorial[n - k];
    let probability =
        |of_a: usize| (log_choose(a.1, of_a) + log_choose(b.1, passes - of_a) - log_choose(runs, passes)).exp();
    // The margin keeps rounding from parting two tables that are equally likely.
    let seen = probability(a.0) * (1.0 + 1e-7);
    (passes.saturating_sub(b.1)..=passes.min(a.1)).map(probability).filter(|&each| each <= seen).sum::<f64>().min(1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_figures_match_known_values() {
        let close = |a: f64, b: f64| assert!((a - b).abs() < 5e-4, "{a} is not {b}");
        for (passed, runs, low, high) in [(3, 3, 0.4385, 1.0), (0, 10, 0.0, 0.2775), (81, 263, 0.2553, 0.3662)] {
            close(interval(passed, runs)[0], low);
            close(interval(passed, runs)[1], high);
        }
        for (a, b, expected) in
            [((3, 3), (0, 3), 0.1), ((3, 4), (1, 4), 0.4857), ((1, 10), (11, 14), 0.0028), ((5, 5), (5, 5), 1.0)]
        {
            close(chance(a, b), expected);
        }
    }
}
