//! Times the local sandbox against what it competes with, in one run, and fails if either target is missed.
//!
//! A command in a running sandbox is set against a bare `bash -c true` with the same environment and pipes. A cold
//! `hame exec -- true` is set against bubblewrap, with the mounts that hame makes.

#![allow(clippy::print_stdout, reason = "a benchmark's report")]

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{self, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hame::sandbox::{Command, EntryKind, Needs, Workspace};
use hame::{LocalSandbox, Sandbox};

const WARM_ROUNDS: usize = 1_000;
const WARM_TARGET: f64 = 1.25;
const COLD_ROUNDS: usize = 200;
const COLD_TARGET: f64 = 1.5;
const FOLDERS: usize = 500;
const FILES_EACH: usize = 100;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let top = tempfile::tempdir()?;
    let work = top.path().canonicalize()?.join("work");
    time(process::Command::new("git").args(["init", "-q"]).arg(&work))?;
    let sandbox = LocalSandbox::new(&work).start(&Needs::default()).await?;
    let has_namespaces = sandbox.exec(Command::new(["sh", "-c", "[ -e /.hame ]"]), &mut |_, _| {}).await?.code == 0;
    ensure!(has_namespaces, "this needs namespaces; `hame doctor` says how to allow them");

    let warm = compare("command in a running sandbox", "bare bash -c true", warm(&*sandbox).await?, WARM_TARGET);
    let cold = compare("cold hame exec -- true", "bwrap --unshare-all true", cold(&work)?, COLD_TARGET);
    search(&*sandbox).await?;
    ensure!(warm && cold, "a target was missed");
    Ok(())
}

async fn warm(sandbox: &dyn Workspace) -> Result<Vec<[Duration; 2]>> {
    let mut printed = Vec::new();
    sandbox.exec(Command::new(["env", "-0"]), &mut |_, bytes| printed.extend(bytes)).await?;
    let printed = String::from_utf8(printed)?;
    let mut bare = process::Command::new("bash");
    // With its PATH left alone, `std` starts it by the fastest way that it has.
    bare.args(["-c", "true"]).current_dir(sandbox.root());
    let inside: Vec<_> = printed.split('\0').filter_map(|line| line.split_once('=')).collect();
    std::env::vars_os().filter(|(name, _)| name != "PATH").for_each(|(name, _)| _ = bare.env_remove(name));
    bare.envs(inside.into_iter().filter(|(name, _)| *name != "PATH"));

    let mut rounds = Vec::new();
    for _ in 0..WARM_ROUNDS {
        let began = Instant::now();
        ensure!(sandbox.exec(Command::new(["bash", "-c", "true"]), &mut |_, _| {}).await?.code == 0);
        rounds.push([began.elapsed(), time(&mut bare)?]);
    }
    Ok(rounds)
}

fn cold(work: &Path) -> Result<Vec<[Duration; 2]>> {
    let mut hame = process::Command::new(std::env::current_exe()?.with_file_name("hame"));
    hame.args(["exec", "--", "true"]).current_dir(work).env("HAME_HOME", work.with_file_name("state"));
    let mut bwrap = process::Command::new("bwrap");
    bwrap.args(["--unshare-all", "--die-with-parent", "--new-session"]).args(mounts(work)?).arg("true");
    let mut rounds = Vec::new();
    for _ in 0..COLD_ROUNDS {
        let mut round = [Duration::ZERO; 2];
        for (taken, command) in round.iter_mut().zip([&mut hame, &mut bwrap]) {
            // The kernel takes namespaces down in the background, which must not slow the other side.
            std::thread::sleep(Duration::from_millis(25));
            *taken = time(command)?;
        }
        rounds.push(round);
    }
    Ok(rounds)
}

/// The system, toolchains, caches, workspace and protected paths. hame's covers in `/etc` and `/proc` are left out.
fn mounts(work: &Path) -> Result<Vec<OsString>> {
    let home = std::env::home_dir().context("there is no home folder")?;
    let private = "--proc /proc --dev /dev --tmpfs /tmp --tmpfs /var/tmp --tmpfs /dev/shm --tmpfs";
    let mut options: Vec<OsString> = private.split(' ').map(Into::into).chain([home.clone().into()]).collect();
    let mut add = |option: &str, from: &Path, to: &Path| options.extend([option.into(), from.into(), to.into()]);
    let system =
        "/usr /bin /sbin /lib /lib64 /etc /opt /sys/devices/system/cpu /sys/fs/cgroup".split(' ').map(PathBuf::from);
    let toolchains = [".cargo/bin", ".rustup", ".pyenv", ".nvm", ".local/bin"].map(|name| home.join(name));
    for path in system.chain(toolchains) {
        match fs::read_link(&path) {
            Ok(target) if !path.starts_with(&home) => add("--symlink", &target, &path),
            _ => add("--ro-bind-try", &path, &path),
        }
    }
    for cache in [".cache", ".npm", ".cargo/registry", ".cargo/git", "go/pkg", ".m2/repository", ".gradle"] {
        let kept = work.with_file_name("caches").join(cache);
        fs::create_dir_all(&kept)?;
        add("--bind", &kept, &home.join(cache));
    }
    for (option, name) in
        [("--bind", ""), ("--bind", ".git"), ("--ro-bind", ".git/hooks"), ("--ro-bind", ".git/config")]
    {
        add(option, &work.join(name), &work.join(name));
    }
    Ok(options)
}

/// Lists and reads a large tree as `grep` does.
async fn search(sandbox: &dyn Workspace) -> Result<()> {
    let tree = sandbox.root().join("tree");
    for folder in (0..FOLDERS).map(|number| tree.join(number.to_string())) {
        fs::create_dir_all(&folder)?;
        (0..FILES_EACH).try_for_each(|number| fs::write(folder.join(number.to_string()), "some text\n"))?;
    }
    let (began, mut folders, mut files) = (Instant::now(), vec![tree], 0);
    while let Some(folder) = folders.pop() {
        for entry in sandbox.list(&folder).await? {
            match entry.kind {
                EntryKind::Folder => folders.push(folder.join(entry.name)),
                _ => files += usize::from(!sandbox.read(&folder.join(entry.name), usize::MAX).await?.is_empty()),
            }
        }
    }
    ensure!(files == FOLDERS * FILES_EACH, "only {files} files were read");
    println!("listing and reading {files} files through the sandbox: {:.0?}", began.elapsed());
    Ok(())
}

fn time(command: &mut process::Command) -> Result<Duration> {
    let began = Instant::now();
    let output =
        command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {:?}", command.get_program()))?;
    let taken = began.elapsed();
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(taken)
}

fn compare(ours: &str, theirs: &str, rounds: Vec<[Duration; 2]>, target: f64) -> bool {
    let [first, second] = [0, 1].map(|side| {
        let mut times: Vec<_> = rounds.iter().map(|round| round[side]).collect();
        times.sort();
        times[times.len() / 2]
    });
    let ratio = first.div_duration_f64(second);
    println!("{ours:<30}{first:.2?}\n{theirs:<30}{second:.2?}");
    println!("ratio of medians of {:<10}{ratio:.2} (target: at most {target})\n", rounds.len());
    ratio <= target
}
