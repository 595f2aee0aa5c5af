//! Shares and large numbers, as people read them.

pub use hame::words::{dollars, moment, moment_at, took};

pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// Such as `950`, `1.2k` or `200k`.
pub fn thousands(number: u64) -> String {
    match number {
        0..1_000 => number.to_string(),
        1_000..9_950 => format!("{:.1}k", number as f64 / 1e3),
        _ => format!("{:.0}k", number as f64 / 1e3),
    }
}
