//! The local sandbox on macOS: each command runs under `sandbox-exec`, with a profile that denies by default.
//!
//! It has never run on a Mac. It uses only portable calls, so Linux compiles it and tests the profile as text.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;

use crate::host::{self, Background};
use crate::outside::Variables;
use crate::policy::{Cover, Guard, Layout, Policy, Programs, Region, RootOnly, Scope, Scratch};
use crate::proxy::{Proxy, Serving};
use crate::refusals::{Explainer, Surroundings};
use crate::running::{Output, Running, program_of};
use crate::settings::Settings;
use crate::{Command, Ending, Needs, Process, SandboxError, Workspace, shell_files};

#[cfg(target_os = "macos")]
pub(crate) const SANDBOX_EXEC: &str = "/usr/bin/sandbox-exec";

/// Not all of `/System`, under which the whole data volume appears again.
const SYSTEM_FOLDERS: &str = "/usr /bin /sbin /opt /etc /nix/store /System/Library /System/Cryptexes \
    /System/Volumes/Preboot/Cryptexes /Library/Apple /Library/Developer /Library/Frameworks /Library/Java \
    /Applications/Xcode.app /var/db/timezone /var/db/dyld /var/db/xcode_select_link /var/select";

/// Only named sysctls can be read, since `kern.procargs2` shows another process's arguments and environment.
const BASE: &str = r#"(version 1)
(deny default)
(allow process-fork process-exec ipc-posix-sem ipc-posix-shm pseudo-tty file-read-metadata)
(allow signal process-info* (target same-sandbox))
(allow file-read-data (literal "/"))
(allow file-read* file-write-data file-ioctl (regex #"^/dev/(null|zero|u?random|ptmx|dtracehelper|fd/[0-9]+)$"))
(allow file-read* file-write* file-ioctl (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow sysctl-read (sysctl-name-prefix "hw." "machdep.cpu." "kern.os" "kern.proc.pid." "kern.proc.pgrp." "net.routetable."))
(allow sysctl-read (sysctl-name "kern.argmax" "kern.boottime" "kern.hostname" "kern.version" "kern.secure_kernel"))
(allow sysctl-read (sysctl-name "kern.maxfiles" "kern.maxfilesperproc" "kern.maxproc" "kern.ngroups" "kern.ipc.somaxconn"))
(allow sysctl-read (sysctl-name "kern.usrstack64" "sysctl.proc_cputype" "sysctl.proc_translated" "vm.loadavg"))
"#;

/// Names are resolved through a socket and services of the system's. `trustd` fetches the URLs in a certificate that it
/// is asked about, so with any other network it would be a way past the proxy.
const OPEN_NETWORK: &str = r#"(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip))
(allow system-socket)
(allow mach-lookup (global-name "com.apple.trustd.agent"))
(allow mach-lookup (global-name "com.apple.SystemConfiguration.configd" "com.apple.SystemConfiguration.DNSConfiguration"))
"#;

struct Seatbelt {
    program: PathBuf,
    layout: Layout,
    proxy: Arc<Proxy>,
    port: Option<u16>,
    variables: Variables,
    guard: Arc<Guard>,
    explainer: Arc<Explainer>,
    /// Rules are by path, so a cover stays good when the file is replaced.
    covers: Mutex<BTreeSet<(PathBuf, Cover)>>,
    background: Background,
    awaiting_lingering: tokio::task::AbortHandle,
    _serving: Option<Serving>,
    _scratch: tempfile::TempDir,
}

pub(crate) fn start(settings: &Settings, needs: &Needs, program: &Path) -> Result<Box<dyn Workspace>, SandboxError> {
    if settings.memory_mb.is_some() || settings.processes.is_some() {
        return Err(SandboxError::new("the sandbox cannot enforce `memory_mb` or `processes` on macOS; remove them"));
    }
    let failed = |error: io::Error| SandboxError::new(error.to_string());
    let mut policy = Policy::new(settings, needs, Programs::Host)?;
    policy.show_system(SYSTEM_FOLDERS, RootOnly::search());
    let Scratch { folder, home, temporary } = policy.make_scratch()?;
    policy.layout.hollow_out();

    let (listener, port) = policy.proxy.is_needed().then(|| policy.proxy.listen_on_host()).transpose()?.unzip();
    let mut variables = policy.variables(&home, port);
    variables.insert("TMPDIR".into(), temporary.into());
    let explainer = Explainer::new(&policy, Surroundings::Host);
    let proxy = Arc::new(policy.proxy);
    let guard = Arc::new(Guard::new(policy.layout.clone(), policy.facts));
    guard.rely_on_covers();
    let background = Background::default();
    let (watched, is_empty) = (guard.clone(), background.emptiness());
    let awaiting = tokio::spawn(async move { watched.await_lingering(|| std::future::ready(is_empty())).await });
    Ok(Box::new(Seatbelt {
        program: program.to_owned(),
        proxy: proxy.clone(),
        port,
        variables,
        guard,
        explainer,
        layout: policy.layout,
        covers: Mutex::default(),
        background,
        awaiting_lingering: awaiting.abort_handle(),
        _serving: listener.map(|listener| proxy.serve(listener)).transpose().map_err(failed)?,
        _scratch: folder,
    }))
}

impl Seatbelt {
    /// Of the rules that match, the last wins: so parents come before what they hold, and covers at the end.
    fn profile(&self) -> String {
        let mut profile = BASE.to_owned();
        let mut add = |rule: &str, filter: &str, path: &Path| {
            let path = path.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\"");
            let _ = writeln!(profile, "({rule} ({filter} \"{path}\"))");
        };
        for (path, region) in &self.layout.regions {
            let rules: &[_] = match region {
                Region::Empty => &["deny file-read-data file-write*"],
                Region::Read => &["allow file-read* file-map-executable", "deny file-write*"],
                Region::Write => &["allow file-read* file-map-executable file-write* network-bind network-outbound"],
            };
            rules.iter().for_each(|rule| add(rule, "subpath", path));
        }
        let (due, mut covers) =
            (self.guard.inspect(Scope::All), self.covers.lock().unwrap_or_else(PoisonError::into_inner));
        covers.extend(due.covers.iter().cloned());
        self.guard.covered(due);
        for (path, cover) in covers.iter() {
            match cover {
                Cover::Pin => add("deny file-write-unlink", "literal", path),
                Cover::Protect => add("deny file-write* file-link", "subpath", path),
                Cover::Hide => add("deny file-read-data file-read-xattr file-write* file-link", "subpath", path),
            }
        }
        if self.proxy.is_open() {
            profile += OPEN_NETWORK;
        } else if let Some(port) = self.port {
            let _ = writeln!(profile, "(allow network-outbound (remote tcp \"localhost:{port}\"))");
        }
        profile + "(allow system-socket (socket-domain AF_UNIX))\n"
    }

    fn start(&self, argv: &[String], piped_stdin: bool) -> Result<Running, SandboxError> {
        program_of(argv)?;
        self.proxy.begin_command();
        let wrapper = [self.program.to_string_lossy().into_owned(), "-p".into(), self.profile(), "--".into()];
        let (argv, variables) = ([&wrapper, argv].concat(), self.variables.clone());
        let (watch, facts) = (self.guard.watch(), self.guard.facts.clone());
        let running = host::start(&argv, self.guard.root(), variables, piped_stdin, Some(&self.background))?;
        let is_empty = self.background.emptiness();
        let ending = Box::pin(async move {
            let code = running.ending.await?.code;
            // Without a subreaper, a process that leaves its group goes unnoticed.
            watch.end(is_empty());
            Ok(Ending { code, facts: facts.take() })
        });
        Ok(Running { stdin: running.stdin, stdout: running.stdout, stderr: running.stderr, ending })
    }
}

impl Drop for Seatbelt {
    fn drop(&mut self) {
        self.awaiting_lingering.abort();
        drop(std::mem::take(&mut self.background));
        self.guard.close();
    }
}

#[async_trait]
impl Workspace for Seatbelt {
    fn root(&self) -> &Path {
        self.guard.root()
    }

    async fn exec(&self, command: Command, output: Output<'_>) -> Result<Ending, SandboxError> {
        let running = self.start(&command.argv, !command.stdin.is_empty())?;
        self.explainer.finish(running, &command.stdin, output).await
    }

    async fn spawn(&self, argv: Vec<String>) -> Result<Process, SandboxError> {
        Ok(self.explainer.clone().process(self.start(&argv, true)?))
    }

    async fn write(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        self.guard.check_write(&self.resolve(path).await?, content)?;
        shell_files::write(self, path, content).await
    }

    fn notices(&self) -> Vec<String> {
        let untested = "The macOS sandbox has not been tested on a Mac. Do not rely on it alone for hostile input.";
        [untested.to_owned()].into_iter().chain(self.guard.notice()).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::policy::real;

    /// Runs a command through a stand-in for `sandbox-exec` that prints the profile it was given.
    async fn profile_of(change: impl FnOnce(&mut Settings)) -> (String, String) {
        let folder = tempfile::tempdir().unwrap();
        let (root, stand_in) = (real(folder.path()).join("a \"b\""), folder.path().join("sandbox-exec"));
        fs::create_dir_all(root.join(".git/hooks")).unwrap();
        fs::write(root.join(".env"), "").unwrap();
        // Written by a child, since a descriptor open for writing in any thread's fork would make it busy.
        let script = r#"printf '#!/bin/sh\nprintf %%s "$2"; shift 3; exec "$@"' > "$0""#;
        assert!(std::process::Command::new("sh").args(["-c", script]).arg(&stand_in).status().unwrap().success());
        fs::set_permissions(&stand_in, fs::Permissions::from_mode(0o755)).unwrap();
        let mut settings = Settings { outside: Some(std::iter::empty().collect()), ..Settings::new(root.clone()) };
        change(&mut settings);
        let (workspace, mut printed) = (start(&settings, &Needs::default(), &stand_in).unwrap(), Vec::new());
        let ending = workspace.exec(Command::new(["sh", "-c", "exit 3"]), &mut |_, bytes| printed.extend(bytes)).await;
        assert_eq!(ending.unwrap().code, 3);
        (String::from_utf8(printed).unwrap(), root.to_str().unwrap().replace('"', "\\\""))
    }

    #[tokio::test]
    async fn the_profile_denies_by_default_and_takes_back_hidden_and_protected_paths_last() {
        let (profile, root) = profile_of(|settings| settings.hide.push(".env".into())).await;
        let at = |rule: String| profile.find(&rule).unwrap_or_else(|| panic!("no {rule} in {profile}"));
        let granted = at(format!("file-write* network-bind network-outbound (subpath \"{root}\"))"));
        assert!(profile.starts_with("(version 1)\n(deny default)\n"));
        assert!(granted < at(format!("(deny file-write* file-link (subpath \"{root}/.git/hooks\"))")));
        assert!(granted < at(format!("(deny file-write-unlink (literal \"{root}/.git\"))")));
        assert!(granted < at(format!("file-read-xattr file-write* file-link (subpath \"{root}/.env\"))")));
        assert!(profile.lines().all(|rule| rule.matches('(').count() == rule.matches(')').count()));
    }

    #[tokio::test]
    async fn the_profile_reaches_only_the_proxy_unless_the_network_is_open() {
        let (listed, _) = profile_of(|settings| settings.grants.network.push("example.com".into())).await;
        assert!(listed.contains("(remote tcp \"localhost:") && !listed.contains("(remote ip)"));
        let (open, _) = profile_of(|settings| settings.grants.network.push("open".into())).await;
        assert!(open.contains("(remote ip)"));
        assert!(open.contains("trustd") && !listed.contains("trustd"));
    }

    #[tokio::test]
    async fn the_profile_shows_no_other_processes_arguments() {
        let (profile, _) = profile_of(|_| {}).await;
        let rules = Vec::from_iter(profile.lines().filter(|rule| rule.contains("sysctl")));
        assert!(!rules.is_empty() && rules.iter().all(|rule| rule.starts_with("(allow sysctl-read (sysctl-name")));
        for name in rules.iter().flat_map(|rule| rule.split('"').skip(1).step_by(2)) {
            assert!(!"kern.procargs2".starts_with(name) && !"kern.proc.all".starts_with(name), "{name}");
        }
    }
}
