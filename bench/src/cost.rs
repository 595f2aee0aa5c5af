//! What a process cost, as the kernel counted it.

use std::fmt;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

#[derive(Clone, Copy)]
pub struct Cost {
    wall_ms: f64,
    cpu_ms: f64,
    peak_mb: f64,
}

impl Cost {
    /// Runs the command to its end, and also gives what it printed.
    pub fn of(command: &mut Command) -> Result<(Self, String)> {
        let start = Instant::now();
        let mut child = command.stdout(Stdio::piped()).spawn()?;
        let output = std::io::read_to_string(child.stdout.take().context("no pipe")?)?;
        Ok((Self::at_end(child, start)?, output))
    }

    /// Waits for a process that began at `start`.
    pub fn at_end(child: Child, start: Instant) -> Result<Self> {
        // SAFETY: `rusage` is all integers, for which zero is valid.
        let (mut status, mut usage) = (0, unsafe { std::mem::zeroed::<libc::rusage>() });
        // SAFETY: both pointers are to live locals, and nothing else waits for this child.
        let waited = unsafe { libc::wait4(child.id().cast_signed(), &mut status, 0, &mut usage) };
        let wall_ms = start.elapsed().as_secs_f64() * 1000.0;
        ensure!(waited > 0 && status == 0, "it failed, with the wait status {status}");
        let ms = |time: libc::timeval| time.tv_sec as f64 * 1000.0 + time.tv_usec as f64 / 1000.0;
        let (cpu_ms, peak_mb) = (ms(usage.ru_utime) + ms(usage.ru_stime), usage.ru_maxrss as f64 / 1024.0);
        Ok(Self { wall_ms, cpu_ms, peak_mb })
    }

    pub fn median(costs: &[Self]) -> Self {
        let median = |figure: fn(&Self) -> f64| {
            let mut figures: Vec<_> = costs.iter().map(figure).collect();
            figures.sort_by(f64::total_cmp);
            figures[figures.len() / 2]
        };
        Self { wall_ms: median(|c| c.wall_ms), cpu_ms: median(|c| c.cpu_ms), peak_mb: median(|c| c.peak_mb) }
    }

    /// Whether its CPU time and its memory are at most `factor` times another's.
    pub fn is_within(&self, factor: f64, base: &Self) -> bool {
        self.cpu_ms <= factor * base.cpu_ms && self.peak_mb <= factor * base.peak_mb
    }

    /// The three figures as multiples of another's.
    pub fn relative_to(&self, base: &Self) -> String {
        let (wall, cpu, peak) = (self.wall_ms / base.wall_ms, self.cpu_ms / base.cpu_ms, self.peak_mb / base.peak_mb);
        format!("{wall:6.1}x {cpu:6.1}x {peak:5.1}x")
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "wall {:9.1} ms  cpu {:9.1} ms  peak {:6.1} MB", self.wall_ms, self.cpu_ms, self.peak_mb)
    }
}
