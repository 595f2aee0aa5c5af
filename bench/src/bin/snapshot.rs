//! Times snapshots of a git repository of 50,000 files with a `node_modules`, and fails if a target is missed.
//!
//! With a folder as its argument it measures a copy of that repository. Otherwise it makes one.

#![allow(clippy::print_stdout, reason = "a benchmark's report")]

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hame_snapshot::{Id, LocalStore, Options};

const FILES: usize = 50_000;
const MODULES: usize = 20_000;
const LARGE_FILE: usize = 90 << 20;
const ROUNDS: usize = 21;
const FIRST_ROUNDS: usize = 3;

/// A writing step against `git status`, a first snapshot against `cp -a`, and the growth for one change in MB.
const STEP_TARGET: f64 = 2.5;
const FIRST_TARGET: f64 = 2.0;
const GROWTH_TARGET: f64 = 10.0;

fn main() -> Result<()> {
    let top = tempfile::tempdir()?;
    let work = top.path().join("work");
    match std::env::args_os().nth(1) {
        Some(repository) => run(Command::new("cp").arg("-a").arg(repository).arg(&work))?,
        None => plant(&work)?,
    }
    // Neither git nor hame trusts the times of a file that was written a moment ago.
    std::thread::sleep(Duration::from_millis(2100));
    git(&work, "status --porcelain")?;

    let first = first_snapshot(top.path(), &work)?;
    let step = writing_step(top.path(), &work)?;
    let growth = growth_for_one_change(top.path())?;
    println!("first snapshot / cp -a      {first:.2} (target: at most {FIRST_TARGET})");
    println!("writing step / git status   {step:.2} (target: at most {STEP_TARGET})");
    println!("MB added by a small change  {growth:.2} (target: under {GROWTH_TARGET})");
    ensure!(first <= FIRST_TARGET && step <= STEP_TARGET && growth < GROWTH_TARGET, "a target was missed");
    Ok(())
}

fn take(store: &LocalStore, work: &Path, options: &Options) -> Result<Id> {
    let taken = store.take("bench", work, options)?;
    ensure!(taken.dropped.is_empty(), "the snapshot left out {:?}", taken.dropped);
    Ok(taken.id)
}

/// Each round fills a new store, and copies all that the snapshot keeps.
fn first_snapshot(top: &Path, work: &Path) -> Result<f64> {
    let (mut snapshots, mut copies) = (Times::default(), Times::default());
    for round in 0..FIRST_ROUNDS {
        let (store, copy) = (top.join(format!("store-{round}")), top.join(format!("copy-{round}")));
        run(&mut Command::new("sync"))?;
        snapshots.add(|| take(&LocalStore::open(&store)?, work, &Options::new()))?;
        fs::create_dir(&copy)?;
        let kept = fs::read_dir(work)?.flatten().map(|entry| entry.path()).filter(|it| !it.ends_with("node_modules"));
        let mut copying = Command::new("cp");
        copying.arg("-a").args(kept).arg(&copy);
        run(&mut Command::new("sync"))?;
        copies.add(|| run(&mut copying))?;
    }
    Ok(snapshots.report("first snapshot") / copies.report("cp -a"))
}

/// What hame adds to a step that writes a file: a snapshot before its call, and one after.
fn writing_step(top: &Path, work: &Path) -> Result<f64> {
    run(&mut Command::new("sync"))?;
    let store = LocalStore::open(top.join("store-0"))?;
    let (mut steps, mut statuses) = (Times::default(), Times::default());
    for round in 0..ROUNDS {
        statuses.add(|| git(work, "status --porcelain"))?;
        steps.add(|| {
            let before = take(&store, work, &Options::new())?;
            fs::write(work.join("edited"), round.to_string())?;
            ensure!(take(&store, work, &Options::new())? != before, "an edit went unseen");
            Ok(())
        })?;
    }
    Ok(steps.report("writing step") / statuses.report("git status"))
}

/// The change inserts a few bytes near the start, which moves all the rest.
fn growth_for_one_change(top: &Path) -> Result<f64> {
    let (work, folder) = (top.join("large"), top.join("large-store"));
    fs::create_dir(&work)?;
    let mut bytes = vec![0; LARGE_FILE];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    let mut sizes = Vec::new();
    for _ in 0..2 {
        fs::write(work.join("file"), &bytes)?;
        take(&LocalStore::open(&folder)?, &work, &Options::new())?;
        sizes.push(size(&folder)?);
        bytes.splice(1000..1000, *b"a few more bytes");
    }
    Ok((sizes[1] - sizes[0]) as f64 / f64::from(1 << 20))
}

fn size(path: &Path) -> Result<u64> {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| size(&entry?.path())).sum(),
        Err(_) => Ok(path.metadata()?.len()),
    }
}

/// The wall time and the CPU time of each round, child processes included.
#[derive(Default)]
struct Times {
    wall: Vec<Duration>,
    cpu: Vec<Duration>,
}

impl Times {
    fn add<T>(&mut self, work: impl FnOnce() -> Result<T>) -> Result<()> {
        let (began, cpu_before) = (Instant::now(), cpu_time());
        work()?;
        self.wall.push(began.elapsed());
        self.cpu.push(cpu_time() - cpu_before);
        Ok(())
    }

    /// Prints the medians, and gives that of the wall time in seconds.
    fn report(&mut self, name: &str) -> f64 {
        self.wall.sort();
        self.cpu.sort();
        let rounds = self.wall.len();
        let (wall, cpu) = (self.wall[rounds / 2], self.cpu[rounds / 2]);
        println!("{name:16} {wall:8.1?}, {cpu:8.1?} of CPU (medians of {rounds})");
        wall.as_secs_f64()
    }
}

fn cpu_time() -> Duration {
    let of = |who| {
        // SAFETY: zeros are a valid `rusage`, and `getrusage` writes only to the one that it is given.
        let usage = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::getrusage(who, &raw mut usage);
            usage
        };
        let time = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
        time(usage.ru_utime) + time(usage.ru_stime)
    };
    of(libc::RUSAGE_SELF) + of(libc::RUSAGE_CHILDREN)
}

/// A source tree with 20 files a folder, committed and packed, and a usual ignore file. The files all differ, and
/// run from 200 bytes to 50 KB, most of them small.
fn plant(work: &Path) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(1);
    for number in 0..FILES + MODULES {
        let top = if number < FILES { "" } else { "node_modules/" };
        let folder = work.join(format!("{top}package_{}/module_{}", number / 1000, number / 20));
        fs::create_dir_all(&folder)?;
        let lines = 2_f64.powf(3.0 + 8.0 * random.f64()) as usize;
        let text: String = (0..lines).map(|_| format!("    let value = {};\n", random.u32(..1 << 24))).collect();
        fs::write(folder.join(format!("source_{number}.rs")), text)?;
    }
    let ignored = "target/\nnode_modules/\n__pycache__/\n/dist\n*.o\n*.log\n*.py[cod]\n.env*\n*~\n.DS_Store\n";
    fs::write(work.join(".gitignore"), ignored)?;
    // The low threshold has git write straight into a pack, as a clone would leave it.
    for arguments in
        ["init -q", "-c core.bigFileThreshold=1 -c pack.compression=1 add -A", "commit -qm files", "repack -dq"]
    {
        git(work, arguments)?;
    }
    Ok(())
}

fn git(work: &Path, arguments: &str) -> Result<()> {
    let mut command = Command::new("git");
    command.current_dir(work).env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
    for setting in ["user.name=bench", "user.email=bench@example.com", "gc.auto=0", "maintenance.auto=false"] {
        command.args(["-c", setting]);
    }
    run(command.args(arguments.split(' ')))
}

fn run(command: &mut Command) -> Result<()> {
    let output = command.output()?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}
