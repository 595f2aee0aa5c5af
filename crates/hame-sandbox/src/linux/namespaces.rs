//! The first rung: namespaces and a root of the sandbox's own, with Landlock and seccomp on top.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::confined::{Confined, Mounts};
use super::link::{Failure, Link};
use super::plan::{self, Action, OWN_FOLDER, Step};
use super::{DEVICES, PROXY_PORT, SYSTEM_FOLDERS, embedded, landlock, ownership_notice};
use crate::policy::{Cover, Guard, Home, Layout, Policy, Programs, Region, RootOnly, Scope, real};
use crate::refusals::{Explainer, Surroundings};
use crate::settings::Settings;
use crate::{Needs, hosts};

/// Writable, in memory, and gone with the sandbox.
const PRIVATE_FOLDERS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

/// Root may write these without any capability, and they act on the whole machine.
const KERNEL_SETTINGS: &str =
    "/proc/sys /proc/sysrq-trigger /proc/irq /proc/bus /proc/fs /proc/acpi /proc/scsi /proc/driver";

pub(super) async fn start(settings: &Settings, needs: &Needs) -> Result<Confined, Failure> {
    let open = settings.grants(needs)?.network.iter().any(|entry| entry == hosts::OPEN);
    let mode = if open { plan::NAMESPACES_WITH_HOST_NETWORK } else { plan::NAMESPACES };
    let root_only = RootOnly::search();
    let init = embedded::start(mode, &settings.outside())?;

    let mut policy = Policy::new(settings, needs, Programs::Host)?;
    let home = make_room(&mut policy);
    policy.show_system(SYSTEM_FOLDERS, root_only);
    let hollow = policy.layout.hollow_out();
    let (listener, port) =
        (open && policy.proxy.is_needed()).then(|| policy.proxy.listen_on_host()).transpose()?.unzip();
    let mut plan =
        super::plan(settings, &policy.layout, policy.variables(&home, port.or((!open).then_some(PROXY_PORT))));
    plan.proxy_port = if open { 0 } else { PROXY_PORT };
    plan.own_pid_max = has_own_pid_max(&rustix::system::uname().release().to_string_lossy());
    plan.steps = steps(&policy.layout, &policy.home, &home, &hollow, settings.memory_mb);
    plan.landlock = landlock::over_mounts(landlock::Version::usable(&policy.outside), &plan.steps);

    let notice = ownership_notice(&policy.layout.root);
    let explainer = Explainer::new(&policy, Surroundings::Empty);
    let guard = Guard::new(policy.layout, policy.facts);
    let due = guard.inspect(Scope::All);
    plan.steps.extend(cover_steps(&due.covers));
    let link = Link::establish(init, &plan, &Arc::new(policy.proxy), listener).await?;
    guard.covered(due);
    Ok(Confined::new(link, guard, Mounts::Keeper, explainer, notice))
}

/// Marks the private folders, and returns the home's path. That is the user's own, unless they granted the real one.
fn make_room(Policy { layout, home, .. }: &mut Policy) -> PathBuf {
    // A mount on top of the root would not be seen, so its entries are granted in its place.
    if let Some(region) = layout.regions.remove(Path::new("/")) {
        let entries = std::fs::read_dir("/").into_iter().flatten().flatten().map(|entry| entry.path());
        for entry in
            entries.filter(|entry| !["/proc", "/dev", "/sys", "/run"].iter().any(|own| entry == Path::new(own)))
        {
            layout.show(&entry, region);
        }
    }
    let users = home.outside.as_deref().filter(|home| home.is_dir() && home.parent().is_some());
    let home = match users.filter(|home| layout.region(&real(home)) == Region::Empty) {
        Some(home) if layout.show(home, Region::Empty) => real(home),
        _ => Path::new(OWN_FOLDER).join("home"),
    };
    for folder in PRIVATE_FOLDERS.iter().map(PathBuf::from).chain([home.clone()]) {
        if !layout.is_writable(&folder) {
            layout.regions.entry(folder).or_insert(Region::Empty);
        }
    }
    home
}

fn steps(layout: &Layout, home: &Home, home_path: &Path, hollow: &[PathBuf], memory_mb: Option<u64>) -> Vec<Step> {
    let size = memory_mb.map_or(String::new(), |megabytes| format!(",size={}m", megabytes.min(u32::MAX.into())));
    let mut steps = vec![Step::new(Action::Terminals, "/dev/pts", "")];
    // Read-only, or root could change their modes. A device can be written all the same.
    steps.extend(
        DEVICES
            .iter()
            .filter(|device| Path::new(device).exists())
            .map(|device| Step::new(Action::Read, device, device)),
    );
    let links =
        [("fd", "/proc/self/fd"), ("stdin", "fd/0"), ("stdout", "fd/1"), ("stderr", "fd/2"), ("ptmx", "pts/ptmx")];
    steps.extend(links.map(|(name, target)| Step::new(Action::Link, Path::new("/dev").join(name), target)));
    steps.extend(layout.regions.iter().map(|(path, region)| match region {
        Region::Read => Step::new(Action::Read, path, path),
        Region::Write => Step::new(Action::Write, path, path),
        Region::Empty if hollow.contains(path) => Step::new(Action::Tmpfs, path, "mode=111"),
        Region::Empty if path == home_path => Step::new(Action::Tmpfs, path, format!("mode=700{size}")),
        Region::Empty => Step::new(Action::Tmpfs, path, format!("mode=1777{size}")),
    }));
    let links = layout.links.iter().filter(|(link, _)| layout.region(link) == Region::Empty);
    steps.extend(links.map(|(link, target)| Step::new(Action::Link, link, target)));

    // What the user granted under the home wins over hame's stand-ins.
    let free = |name: &Path| {
        let path = home_path.join(name);
        let linked = path.ancestors().any(|ancestor| layout.links.contains_key(ancestor));
        (layout.region(&path) == Region::Empty && !layout.has_region_within(&path) && !linked).then_some(path)
    };
    let files =
        home.files.iter().filter_map(|(name, content)| Some((free(name)?, OsString::from_vec(content.clone()))));
    steps.extend(files.map(|(path, content)| Step::new(Action::File, path, content)));
    steps.extend(home.caches.iter().filter_map(|(name, kept)| Some(Step::new(Action::Write, free(name)?, kept))));
    if home_path.starts_with(OWN_FOLDER) {
        steps.extend(home.toolchain_links().map(|(name, real)| Step::new(Action::Link, home_path.join(name), real)));
    }

    steps.sort_by(|one, other| one.path.cmp(&other.path));
    steps.extend(hollow.iter().map(|path| Step::new(Action::Seal, path, "")));
    if rustix::process::geteuid().is_root() {
        steps.extend(KERNEL_SETTINGS.split(' ').map(|path| Step::new(Action::Protect, path, "")));
    }
    steps
}

pub(super) fn cover_steps(covers: &BTreeSet<(PathBuf, Cover)>) -> Vec<Step> {
    let action = |cover: &Cover| match cover {
        Cover::Pin => Action::Pin,
        Cover::Protect => Action::Protect,
        Cover::Hide => Action::Hide,
    };
    covers.iter().map(|(path, cover)| Step::new(action(cover), path, "")).collect()
}

fn has_own_pid_max(release: &str) -> bool {
    super::is_at_least(release, 6, 14)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pid_max_is_never_written_on_a_kernel_where_it_is_the_whole_machines() {
        for (release, own) in
            [("6.8.0-51-generic", false), ("6.13.12", false), ("odd", false), ("6.14.0", true), ("7.0", true)]
        {
            assert_eq!(has_own_pid_max(release), own, "{release}");
        }
    }
}
