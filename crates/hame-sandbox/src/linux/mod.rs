//! The sandboxes that the embedded helper serves: both rungs of the local one, and containers.

#[allow(dead_code, reason = "the helper uses the rest")]
#[path = "../../helper/call.rs"]
mod call;
mod channel;
mod confined;
pub(crate) mod container;
mod embedded;
pub(crate) mod landlock;
mod link;
mod namespaces;
mod patrol;
#[allow(dead_code, reason = "the helper uses the other half")]
#[path = "../../helper/plan.rs"]
mod plan;
mod seccomp;
mod supervised;
#[allow(dead_code, reason = "the helper uses the other half")]
#[path = "../../helper/wire.rs"]
mod wire;

use std::io;
use std::path::Path;

use self::link::Failure;
use self::plan::Plan;
use crate::outside::Variables;
use crate::policy::Layout;
use crate::settings::Settings;
use crate::{Needs, SandboxError, Workspace};

/// Names the one rung to use, so that CI can insist on the first or try out the second.
const RUNG_VARIABLE: &str = "HAME_SANDBOX_RUNG";

/// Above the range from which the kernel picks ports, so that no server inside is given it.
const PROXY_PORT: u16 = 61_080;

const SYSTEM_FOLDERS: &str = "/usr /bin /sbin /lib /lib32 /lib64 /libx32 /etc /opt /snap /nix/store /nix/var/nix/profiles \
    /run/current-system /home/linuxbrew /var/lib/dpkg /sys/devices/system/cpu /sys/fs/cgroup \
    /sys/kernel/mm/transparent_hugepage /etc/resolv.conf";

const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

pub(crate) const HOW_TO_ALLOW_NAMESPACES: &str = "On Ubuntu, run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`. \
    In Docker, pass `--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined`.";

/// The mechanism that a local sandbox got.
pub(crate) enum Rung {
    Namespaces,
    Landlock {
        why_no_namespaces: String,
        /// None if it has a supervisor.
        why_no_supervisor: Option<String>,
    },
}

/// Tries the whole set-up on the best rung. Only a machine that forbids namespaces leads to the next one: any other
/// failure could have been arranged by a command, in an earlier session.
pub(crate) async fn start(settings: &Settings, needs: &Needs) -> Result<(Box<dyn Workspace>, Rung), SandboxError> {
    let wanted = settings.outside().get(RUNG_VARIABLE).map(|rung| rung.to_string_lossy().into_owned());
    let why = match wanted.as_deref() {
        Some("landlock") => format!("{RUNG_VARIABLE} is \"landlock\""),
        None | Some("namespaces") => match namespaces::start(settings, needs).await {
            Ok(confined) => return Ok((Box::new(confined), Rung::Namespaces)),
            Err(Failure::Other(error)) => return Err(error),
            Err(Failure::Forbidden(why)) if wanted.is_none() => format!("this machine forbids namespaces ({why})"),
            Err(Failure::Forbidden(why)) => {
                return Err(SandboxError::new(format!(
                    "{RUNG_VARIABLE} asks for namespaces, which this machine forbids ({why}). {HOW_TO_ALLOW_NAMESPACES}"
                )));
            }
        },
        Some(other) => {
            return Err(SandboxError::new(format!("{RUNG_VARIABLE} is {other:?}; use \"namespaces\" or \"landlock\"")));
        }
    };
    let (confined, why_no_supervisor) = supervised::start(settings, needs, &why).await?;
    Ok((Box::new(confined), Rung::Landlock { why_no_namespaces: why, why_no_supervisor }))
}

/// What every plan has.
fn plan(settings: &Settings, layout: &Layout, variables: Variables) -> Plan {
    Plan {
        root: layout.root.clone(),
        variables: variables.into_iter().collect(),
        seccomp: seccomp::program(seccomp::Sockets::Any),
        memory_mb: settings.memory_mb.unwrap_or(0),
        processes: settings.processes.unwrap_or(0).into(),
        ..Plan::default()
    }
}

/// Whether a kernel's release, as `uname -r` prints it, is at least this version.
fn is_at_least(release: &str, major: u32, minor: u32) -> bool {
    let mut numbers = release.split(|letter: char| !letter.is_ascii_digit()).map(|number| number.parse::<u32>().ok());
    (numbers.next().flatten(), numbers.next().flatten()) >= (Some(major), Some(minor))
}

/// Root without capabilities can write only what it owns.
fn ownership_notice(root: &Path) -> Option<String> {
    use std::os::unix::fs::MetadataExt;
    let metadata = root.metadata().ok().filter(|metadata| metadata.uid() != 0 && metadata.mode() & 0o002 == 0)?;
    rustix::process::geteuid().is_root().then(|| {
        format!(
            "The workspace belongs to user {}, and root has no privileges in the sandbox, so commands cannot write to it. \
             Run hame as that user.",
            metadata.uid()
        )
    })
}

fn cannot_start(error: io::Error) -> SandboxError {
    SandboxError::new(format!("{error}; `hame doctor` says what this machine allows"))
}
