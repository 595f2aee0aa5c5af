//! The second rung, for machines that forbid namespaces: Landlock, seccomp, and a supervisor for what those cannot judge.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::confined::{Confined, Mounts};
use super::landlock::{self, Version};
use super::link::{Failure, Link};
use super::plan::{self, Plan, Supervision};
use super::seccomp::{self, Sockets, Supervised};
use super::{HOW_TO_ALLOW_NAMESPACES, SYSTEM_FOLDERS, embedded, is_at_least, ownership_notice};
use crate::outside::Variables;
use crate::policy::{Guard, Layout, Policy, Programs, Region, RootOnly, Scope, Scratch, real};
use crate::refusals::{Explainer, Surroundings};
use crate::settings::Settings;
use crate::{Needs, SandboxError};

/// `why` is why there are no namespaces. Also returns why there is no supervisor, if the machine forbids that too.
pub(super) async fn start(
    settings: &Settings,
    needs: &Needs,
    why: &str,
) -> Result<(Confined, Option<String>), SandboxError> {
    let version = Version::usable(&settings.outside());
    if version.0 == 0 {
        return Err(SandboxError::new(format!(
            "{why}, and the kernel has no Landlock. {HOW_TO_ALLOW_NAMESPACES} Or use kind = \"container\"."
        )));
    }
    let why_no_supervisor = if is_at_least(&rustix::system::uname().release().to_string_lossy(), 5, 14) {
        match try_start(settings, needs, version, why, true).await {
            Ok(confined) => return Ok((confined, None)),
            Err(Failure::Other(error)) => return Err(error),
            Err(Failure::Forbidden(cause)) => format!("no supervisor can run here ({cause})"),
        }
    } else {
        "a supervisor needs Linux 5.14".to_owned()
    };
    let confined = try_start(settings, needs, version, &format!("{why}, and {why_no_supervisor}"), false).await?;
    Ok((confined, Some(why_no_supervisor)))
}

async fn try_start(
    settings: &Settings,
    needs: &Needs,
    version: Version,
    why: &str,
    supervised: bool,
) -> Result<Confined, Failure> {
    let mut policy = Policy::new(settings, needs, Programs::Host)?;
    refuse_unenforceable(settings, &policy, why, supervised)?;
    let init = embedded::start(plan::LANDLOCK, &policy.outside)?;
    policy.show_system(SYSTEM_FOLDERS, RootOnly::search());
    show_cargo_settings(&mut policy);
    let Scratch { folder, home, temporary } = policy.make_scratch()?;

    let open = policy.proxy.is_open();
    let has_proxy = policy.proxy.is_needed() && (open || supervised);
    let (listener, port) = has_proxy.then(|| policy.proxy.listen_on_host()).transpose()?.unzip();
    let password = if supervised && !open { policy.proxy.take_password_first() } else { Vec::new() };
    let mut plan = super::plan(settings, &policy.layout, variables(&policy, &home, &temporary, port));
    plan.scratch = real(folder.path());

    let mut notices = Vec::from_iter(ownership_notice(&policy.layout.root));
    if supervised {
        let mut supervision = supervise(&mut plan, &policy.layout, version, open);
        supervision.proxy_port = port.unwrap_or(0);
        supervision.proxy_password = password;
        notices.extend(supervision.hidden.first().map(|state| {
            format!(
                "hame's state is in a writable folder, at {}. The sandbox keeps ordinary commands out of it, but not a \
                 program that means to get in, since {why}. Set HAME_HOME to a folder elsewhere.",
                state.display()
            )
        }));
        plan.supervision = Some(supervision);
    } else {
        let mut rules = landlock::for_commands(&policy.layout);
        rules.extend(landlock::shared_with_host(false));
        plan.landlock = version.ruleset(rules);
        plan.seccomp = seccomp::program(Sockets::Only { internet: open, unix: version.stops_unix_sockets() });
        notices.push(format!(
            "The sandbox has only Landlock and seccomp, since {why}. A command can use your terminals and shared memory, \
             and change the modes of your files. `hame doctor` says how to get the rest."
        ));
    }

    let explainer = Explainer::new(&policy, Surroundings::Host);
    let guard = Guard::new(policy.layout, policy.facts);
    guard.covered(guard.inspect(Scope::All));
    let link = Link::establish(init, &plan, &Arc::new(policy.proxy), listener).await?;
    // From here the keeper removes it, even if this process is killed.
    let _ = folder.keep();
    Ok(Confined::new(link, guard, Mounts::None, explainer, notices))
}

/// Sets the commands' rules, and returns the supervisor's.
fn supervise(plan: &mut Plan, layout: &Layout, version: Version, open_network: bool) -> Supervision {
    let rules = landlock::for_commands(layout);
    let own = version.ruleset([&rules[..], &landlock::shared_with_host(true)].concat());
    plan.landlock = version.ruleset(rules);
    if !open_network {
        plan.landlock.network = version.tcp_rights();
    }
    let hidden = hidden_in_writable(layout);
    let regions = |wanted: &dyn Fn(&Path, Region) -> bool| {
        layout.regions.iter().filter(|(path, region)| wanted(path, **region)).map(|(path, _)| path.clone()).collect()
    };
    Supervision {
        own,
        seccomp: seccomp::for_supervisor(Supervised {
            open_network,
            unix_sockets: !version.stops_unix_sockets(),
            signals: !version.stops_signals(),
            hidden_paths: !hidden.is_empty(),
        }),
        writable: regions(&|_, region| region == Region::Write),
        shown: regions(&|path, _| hidden.iter().any(|hidden| path.starts_with(hidden))),
        hidden,
        open_network,
        landlock_judges_sockets: version.stops_unix_sockets(),
        ..Supervision::default()
    }
}

fn hidden_in_writable(layout: &Layout) -> Vec<PathBuf> {
    layout.hidden.iter().map(|path| real(path)).filter(|path| layout.is_writable(path)).collect()
}

fn variables(policy: &Policy, home: &Path, temporary: &Path, proxy_port: Option<u16>) -> Variables {
    let mut variables = policy.variables(home, proxy_port);
    // Java ignores `TMPDIR`.
    let java = variables.entry("JAVA_TOOL_OPTIONS".into()).or_default();
    java.push(format!(" -Djava.io.tmpdir=\"{}\"", temporary.display()));
    variables.insert("TMPDIR".into(), temporary.into());
    if let Some(path) = variables.get_mut(OsStr::new("PATH")) {
        // A shell stops at a program that it can see but not run, though the next folder may have one that it can.
        let usable = std::env::split_paths(path).filter(|folder| policy.layout.region(&real(folder)) != Region::Empty);
        *path = std::env::join_paths(usable).unwrap_or_default();
    }
    variables
}

/// Landlock only adds rights, so nothing can be taken out of a writable folder; and it knows ports, not hosts.
fn refuse_unenforceable(settings: &Settings, policy: &Policy, why: &str, supervised: bool) -> Result<(), SandboxError> {
    let (what, instead) = if !settings.hide.is_empty() {
        ("`hide`", "move those files out of the workspace")
    } else if supervised {
        return Ok(());
    } else if policy.proxy.has_allowlist() {
        ("a list of hosts in `network`", "use `network = \"open\"` or none")
    } else if !hidden_in_writable(&policy.layout).is_empty() {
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
