//! Landlock's rules, and the second rung, which has only them and seccomp.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::confined::{Confined, Mounts};
use super::link::Link;
use super::plan::{self, Action, Ruleset, Step};
use super::seccomp::{self, Sockets};
use super::{DEVICES, HOW_TO_ALLOW_NAMESPACES, SYSTEM_FOLDERS, cannot_start, embedded, ownership_notice};
use crate::policy::{Guard, Layout, Policy, Programs, Region, RootOnly, Scope, Scratch, real};
use crate::settings::Settings;
use crate::{Needs, SandboxError};

const EXECUTE: u64 = 1;
const WRITE_FILE: u64 = 1 << 1;
const READ_FILE: u64 = 1 << 2;
const READ_DIR: u64 = 1 << 3;
const TRUNCATE: u64 = 1 << 14;
const IOCTL_DEV: u64 = 1 << 15;
const RESOLVE_UNIX: u64 = 1 << 16;
const READ: u64 = EXECUTE | READ_FILE | READ_DIR;
const DEVICE: u64 = READ | WRITE_FILE | TRUNCATE | IOCTL_DEV;
const ALL: u64 = (1 << 17) - 1;

/// The version of Landlock that this kernel has. 0 is none.
#[derive(Clone, Copy)]
pub(crate) struct Version(pub u32);

impl Version {
    pub fn current() -> Self {
        const ASK_FOR_VERSION: usize = 1;
        // SAFETY: with this flag the call reads nothing and returns a number.
        let version = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0_usize, 0_usize, ASK_FOR_VERSION) };
        Self(version.try_into().unwrap_or(0))
    }

    pub fn stops_truncating(self) -> bool {
        self.0 >= 3
    }

    pub fn stops_signals(self) -> bool {
        self.0 >= 6
    }

    /// Whether it can tell the host's Unix sockets from the sandbox's own.
    pub fn stops_unix_sockets(self) -> bool {
        self.0 >= 9
    }

    fn ruleset(self, rules: Vec<(PathBuf, u64)>) -> Ruleset {
        const ABSTRACT_SOCKETS_AND_SIGNALS: u64 = 0b11;
        let rights = match self.0 {
            0 => 0,
            1 => 13,
            2 => 14,
            3 | 4 => 15,
            5..=8 => 16,
            _ => 17,
        };
        Ruleset {
            handled: (1 << rights) - 1,
            scoped: if self.stops_signals() { ABSTRACT_SOCKETS_AND_SIGNALS } else { 0 },
            rules,
        }
    }
}

/// A second wall behind the first rung's mounts, which also shuts out host sockets in read-only folders.
pub(super) fn over_mounts(steps: &[Step]) -> Ruleset {
    let version = Version::current();
    // The first version forbids every rename between folders, which is not worth it for a second wall.
    if version.0 < 2 {
        return Ruleset::default();
    }
    let mut rules = vec![("/".into(), READ), ("/dev".into(), DEVICE), ("/proc".into(), READ | WRITE_FILE | TRUNCATE)];
    rules.extend(steps.iter().filter_map(|step| match step.action {
        Action::Write => Some((step.path.clone(), ALL)),
        Action::Tmpfs => Some((step.path.clone(), ALL & !RESOLVE_UNIX)),
        _ => None,
    }));
    version.ruleset(rules)
}

/// `why` is why there are no namespaces.
pub(super) async fn start(settings: &Settings, needs: &Needs, why: &str) -> Result<Confined, SandboxError> {
    let version = Version::current();
    if version.0 == 0 {
        return Err(SandboxError::new(format!(
            "{why}, and the kernel has no Landlock. {HOW_TO_ALLOW_NAMESPACES} \
             Or use kind = \"container\"."
        )));
    }
    let mut policy = Policy::for_session(settings, needs, Programs::Host)?;
    refuse_unenforceable(settings, &policy, why)?;
    policy.show_system(SYSTEM_FOLDERS, RootOnly::search());
    show_cargo_settings(&mut policy);

    let Scratch { folder, home, temporary } = policy.make_scratch()?;

    let open = policy.proxy.is_open();
    let (listener, port) =
        (open && policy.proxy.is_needed()).then(|| policy.proxy.listen_on_host()).transpose()?.unzip();
    let mut variables = policy.variables(&home, port);
    // Java ignores `TMPDIR`.
    let java = variables.entry("JAVA_TOOL_OPTIONS".into()).or_default();
    java.push(format!(" -Djava.io.tmpdir=\"{}\"", temporary.display()));
    variables.insert("TMPDIR".into(), temporary.into());
    if let Some(path) = variables.get_mut(std::ffi::OsStr::new("PATH")) {
        // A shell stops at a program that it can see but not run, though the next folder may have one that it can.
        let usable = std::env::split_paths(path).filter(|folder| policy.layout.region(&real(folder)) != Region::Empty);
        *path = std::env::join_paths(usable).unwrap_or_default();
    }
    let mut plan = super::plan(settings, &policy.layout, variables);
    plan.landlock = version.ruleset(rules(&policy.layout));
    plan.seccomp = seccomp::program(Sockets::Only { internet: open, unix: version.stops_unix_sockets() });
    plan.scratch = real(folder.path());

    let notice = format!(
        "The sandbox has only Landlock and seccomp, since {why}. A command can change .git/hooks, .git/config and other \
         files in the workspace that the host executes. `hame doctor` says how to get the rest."
    );
    let notices = [Some(notice), ownership_notice(&policy.layout.root)];
    let guard = Guard::new(policy.layout, policy.facts);
    guard.covered(guard.inspect(Scope::All));
    let init = embedded::start(plan::LANDLOCK, &policy.outside).map_err(cannot_start)?;
    let link = Link::establish(init, &plan, &Arc::new(policy.proxy), listener).await?;
    // From here the keeper removes it, even if this process is killed.
    let _ = folder.keep();
    Ok(Confined::new(link, guard, Mounts::None, notices.into_iter().flatten()))
}

/// Landlock only adds rights, so nothing can be taken out of a writable folder; and it knows ports, not hosts.
fn refuse_unenforceable(
    settings: &Settings,
    Policy { layout, proxy, .. }: &Policy,
    why: &str,
) -> Result<(), SandboxError> {
    let (what, instead) = if proxy.has_allowlist() {
        ("a list of hosts in `network`", "use `network = \"open\"` or none")
    } else if !settings.hide.is_empty() {
        ("`hide`", "move those files out of the workspace")
    } else if layout.hidden.iter().any(|hidden| layout.is_writable(hidden)) {
        ("hiding hame's own state in a writable folder", "set HAME_HOME to a folder outside the workspace")
    } else {
        return Ok(());
    };
    Err(SandboxError::new(format!(
        "it cannot enforce {what}, since {why}. {HOW_TO_ALLOW_NAMESPACES} Or use kind = \"container\", or {instead}."
    )))
}

/// Cargo reads `.cargo/config.toml` in every folder above a project, and stops if it sees one that it may not open.
fn show_cargo_settings(Policy { layout, .. }: &mut Policy) {
    let files: Vec<_> = layout.root.ancestors().skip(1).map(|folder| folder.join(".cargo/config.toml")).collect();
    for file in files.iter().filter(|file| file.is_file()) {
        if std::fs::read_to_string(file)
            .is_ok_and(|text| !["token", "@", "[env"].iter().any(|sign| text.contains(sign)))
        {
            layout.show(file, Region::Read);
        }
    }
}

fn rules(layout: &Layout) -> Vec<(PathBuf, u64)> {
    let mut rules = vec![("/proc".into(), READ), ("/dev/shm".into(), ALL & !RESOLVE_UNIX)];
    rules.extend(DEVICES.iter().chain(&["/dev/ptmx", "/dev/pts"]).map(|device| (real(Path::new(device)), DEVICE)));
    let hidden: Vec<_> = layout.hidden.iter().map(|path| real(path)).collect();
    for (path, region) in &layout.regions {
        match region {
            Region::Write => rules.push((path.clone(), ALL)),
            Region::Read => read_around(path, &hidden, &mut rules),
            Region::Empty => {}
        }
    }
    rules
}

/// Grants reading `path` but for what is hidden in it, by granting its other entries one by one.
fn read_around(path: &Path, hidden: &[PathBuf], rules: &mut Vec<(PathBuf, u64)>) {
    if !hidden.iter().any(|hidden| hidden.starts_with(path)) {
        rules.push((path.to_owned(), READ));
    } else if !hidden.iter().any(|hidden| hidden == path) {
        rules.push((path.to_owned(), READ_DIR));
        let entries = std::fs::read_dir(path).into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink())) {
            read_around(&entry.path(), hidden, rules);
        }
    }
}
