//! Times, shares and sums of money, as people read them.

use std::time::{Duration, SystemTime};

/// A moment in UTC, to the second.
pub fn moment(time: SystemTime) -> String {
    jiff::Timestamp::try_from(time).map(|time| format!("{time:.0}")).unwrap_or_default()
}

/// The same for milliseconds since 1970.
pub fn moment_at(millis: u64) -> String {
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis)).map(moment).unwrap_or_default()
}

/// A length of time at the precision that a person cares for.
pub fn took(seconds: f64) -> String {
    let time = Duration::try_from_secs_f64(seconds).unwrap_or_default();
    match time.as_secs() {
        0 => format!("{} ms", time.as_millis()),
        1..60 => format!("{:.1} s", time.as_secs_f64()),
        seconds => format!("{} min {} s", seconds / 60, seconds % 60),
    }
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// With enough digits that a cheap run does not look free.
pub fn dollars(amount: f64) -> String {
    let digits = if amount > 0.0 { (1.0 - amount.log10().floor()).clamp(2.0, 9.0) as usize } else { 2 };
    format!("${amount:.digits$}")
}

/// Such as `950`, `1.2k` or `200k`.
pub fn thousands(number: u64) -> String {
    match number {
        0..1_000 => number.to_string(),
        1_000..9_950 => format!("{:.1}k", number as f64 / 1e3),
        _ => format!("{:.0}k", number as f64 / 1e3),
    }
}
