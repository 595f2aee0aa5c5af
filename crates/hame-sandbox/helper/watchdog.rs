//! Holds `memory_mb` and `processes` by looking and killing, since an ordinary user has no cgroup to set.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use crate::plan::Plan;
use crate::processes::{Process, descendants, read_one};
use crate::sys;

const INTERVAL: Duration = Duration::from_millis(100);

pub struct Watchdog {
    memory_mb: u64,
    processes: u64,
    workers: HashSet<i32>,
    /// None when there is no limit to hold.
    due: Option<Instant>,
}

impl Watchdog {
    pub fn new(plan: &Plan) -> Self {
        let due = (plan.memory_mb != 0 || plan.processes != 0).then(|| Instant::now() + INTERVAL);
        Self { memory_mb: plan.memory_mb, processes: plan.processes, workers: HashSet::new(), due }
    }

    /// Leaves a worker out of the counts.
    pub fn spare(&mut self, worker: i32) {
        self.workers.insert(worker);
    }

    pub fn next_look(&self) -> Option<Duration> {
        self.due.map(|due| due.saturating_duration_since(Instant::now()))
    }

    pub fn look_if_due(&mut self, events: &File) {
        let began = Instant::now();
        if self.due.is_none_or(|due| began < due) {
            return;
        }
        let commands = self.commands();
        if self.processes != 0 && commands.iter().map(|process| process.threads).sum::<u64>() > self.processes {
            self.kill_all(events);
        } else if self.memory_mb != 0 {
            self.hold_memory(&commands, events);
        }
        // On a crowded machine, look less often rather than use more than a tenth of a core.
        self.due = Some(Instant::now() + (began.elapsed() * 10).clamp(INTERVAL, 5 * INTERVAL));
    }

    /// When there is no room even for a worker, no command could clear up, so the sandbox does.
    pub fn make_room(&mut self, events: &File) -> io::Result<()> {
        if self.commands().is_empty() {
            return Err(io::Error::other("the machine has no room for another process"));
        }
        self.kill_all(events);
        Ok(())
    }

    pub fn commands(&mut self) -> Vec<Process> {
        let own = std::process::id() as i32;
        let (workers, commands): (Vec<_>, _) =
            descendants().into_iter().partition(|process| process.parent == own && self.workers.contains(&process.id));
        self.workers = workers.iter().map(|worker| worker.id).collect();
        commands
    }

    /// A fork bomb has no one culprit.
    fn kill_all(&mut self, events: &File) {
        report(events, "The sandbox killed all its processes: there were more than `processes` in [sandbox] allows.");
        // Or a worker could report its command's end, and start the next one, while the killing goes on.
        self.signal_workers(sys::SIGSTOP);
        let mut killed = HashSet::new();
        repeat_until(|| {
            let commands = self.commands();
            commands.iter().for_each(|process| _ = sys::kill(process.id, sys::SIGKILL));
            killed.extend(commands.iter().map(|process| process.id));
            commands.iter().all(|process| process.has_ended)
        });
        self.signal_workers(sys::SIGCONT);
        // They count against the kernel's cap until the workers have reaped them.
        repeat_until(|| !self.commands().iter().any(|process| killed.contains(&process.id)));
    }

    fn signal_workers(&self, signal: i32) {
        self.workers.iter().for_each(|&worker| _ = sys::kill(worker, signal));
    }

    fn hold_memory(&self, commands: &[Process], events: &File) {
        let limit = self.memory_mb.saturating_mul(1024);
        // The resident size is cheap and never too low. It counts shared and cached pages, so it is not the last word.
        if commands.iter().map(resident_kilobytes).sum::<u64>() <= limit {
            return;
        }
        let mut held: Vec<_> = commands.iter().map(|process| (own_kilobytes(process), process)).collect();
        held.sort_by_key(|(kilobytes, _)| *kilobytes);
        let mut total: u64 = held.iter().map(|(kilobytes, _)| kilobytes).sum();
        while total > limit
            && let Some((kilobytes, largest)) = held.pop()
        {
            let (name, limit) = (&largest.name, self.memory_mb);
            let why = format!("its processes held more than the {limit} MB of `memory_mb` in [sandbox]");
            report(events, &format!("The sandbox killed `{name}` for memory: {why}."));
            sys::kill(largest.id, sys::SIGKILL);
            total -= kilobytes;
        }
    }
}

/// Gives up after a moment, and leaves the rest to the next look.
fn repeat_until(mut is_done: impl FnMut() -> bool) {
    for _ in 0..100 {
        if is_done() {
            return;
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Comes before the kill, so that the host has it when it hears that the command ended.
fn report(mut events: &File, fact: &str) {
    let _ = events.write(format!("{fact}\n").as_bytes());
}

fn resident_kilobytes(process: &Process) -> u64 {
    process.resident_pages * sys::getpagesize() as u64 / 1024
}

/// A process's share of the memory that no file backs.
fn own_kilobytes(process: &Process) -> u64 {
    let rollup = read_one(process.id, "smaps_rollup");
    if rollup.is_empty() {
        return resident_kilobytes(process);
    }
    let shares = rollup.lines().filter_map(|line| line.strip_prefix("Pss_Anon:").or(line.strip_prefix("Pss_Shmem:")));
    shares.filter_map(|share| share.split_whitespace().next()?.parse::<u64>().ok()).sum()
}
