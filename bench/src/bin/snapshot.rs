//! Times a snapshot of an unchanged 50,000-file tree against `git status` there, and fails above 1.5 times.
//!
//! Each snapshot opens the store afresh for a new session, as `hame run` does.

#![allow(clippy::print_stdout, reason = "a benchmark's report")]

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hame_snapshot::{Id, LocalStore, Options};

const FILES: usize = 50_000;
const ROUNDS: usize = 21;
const TARGET: f64 = 1.5;

fn main() -> Result<()> {
    let top = tempfile::tempdir()?;
    let work = top.path().join("work");
    plant(&work)?;
    // Neither git nor hame trusts the times of a file that was written a moment ago.
    std::thread::sleep(Duration::from_millis(2100));
    for arguments in ["init -q", "add -A", "commit -qm files", "status --porcelain"] {
        git(&work, arguments)?;
    }
    let take = |session: &str| -> Result<(Id, Duration)> {
        let start = Instant::now();
        let id = LocalStore::open(top.path().join("store"))?.take(session, &work, &Options::new())?;
        Ok((id, start.elapsed()))
    };
    let (first, cold) = take("first")?;

    let (mut status, mut unchanged, mut edited) = (Vec::new(), Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        status.push(git(&work, "status --porcelain")?);
        let (id, time) = take(&round.to_string())?;
        ensure!(id == first, "an unchanged tree gave another snapshot");
        unchanged.push(time);
    }
    for round in 0..ROUNDS {
        fs::write(work.join("edited"), round.to_string())?;
        let (id, time) = take("editor")?;
        ensure!(id != first, "an edit went unseen");
        edited.push(time);
    }

    let [status, unchanged, edited] = [status, unchanged, edited].map(|mut times| {
        times.sort();
        times[ROUNDS / 2]
    });
    let ratio = unchanged.div_duration_f64(status);
    println!("{FILES} files; medians of {ROUNDS} rounds");
    println!("first snapshot (once)     {cold:.1?}");
    println!("snapshot, one file edited {edited:.1?}");
    println!("snapshot, unchanged       {unchanged:.1?}");
    println!("git status                {status:.1?}");
    println!("unchanged / git status    {ratio:.2} (target: at most {TARGET})");
    ensure!(ratio <= TARGET, "the target was missed");
    Ok(())
}

/// A source tree: 20 files a folder, two levels deep, all different, with a usual ignore file.
fn plant(work: &Path) -> Result<()> {
    for number in 0..FILES {
        let folder = work.join(format!("package_{}/module_{}", number / 1000, number / 20));
        fs::create_dir_all(&folder)?;
        fs::write(folder.join(format!("source_{number}.rs")), format!("// line of file {number}\n").repeat(40))?;
    }
    let ignored = "target/\nnode_modules/\n__pycache__/\n/dist\n*.o\n*.log\n*.py[cod]\n.env*\n*~\n.DS_Store\n";
    Ok(fs::write(work.join(".gitignore"), ignored)?)
}

fn git(work: &Path, arguments: &str) -> Result<Duration> {
    let mut command = Command::new("git");
    command.current_dir(work).env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
    for setting in ["user.name=bench", "user.email=bench@example.com", "gc.auto=0", "maintenance.auto=false"] {
        command.args(["-c", setting]);
    }
    let start = Instant::now();
    let output = command.args(arguments.split(' ')).output()?;
    ensure!(output.status.success(), "git {arguments}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(start.elapsed())
}
