//! A container whose first process is the helper, so that commands, files and the proxy work as in a local sandbox.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;
use tokio::net::UnixListener;
use tokio::process::Command;

use super::channel::Channel;
use super::confined::{Confined, Mounts};
use super::link::Link;
use super::plan::{self, OWN_FOLDER, Plan};
use super::{PROXY_PORT, cannot_start, embedded, ownership_notice};
use crate::outside::Outside;
use crate::policy::{Cover, Guard, Policy, Programs, Region, Scope, Scratch};
use crate::proxy::Proxy;
use crate::refusals::{Explainer, Surroundings};
use crate::settings::Settings;
use crate::{Needs, SandboxError, Workspace};

/// Long enough to pull a large image.
const START_TIME: Duration = Duration::from_secs(900);
const ANSWER_TIME: Duration = Duration::from_secs(10);

/// Names the engine's program, where it should not be the first that answers.
const ENGINE_VARIABLE: &str = "HAME_CONTAINER_ENGINE";

/// All that it takes to start the container, once or again.
pub(super) struct Container {
    engine: PathBuf,
    options: Vec<String>,
    image: String,
    regions: BTreeMap<PathBuf, Region>,
    plan: Plan,
    proxy: Arc<Proxy>,
    outside: Outside,
    scratch: TempDir,
}

pub(crate) async fn start(image: &str, settings: &Settings, needs: &Needs) -> Result<Box<dyn Workspace>, SandboxError> {
    if image.is_empty() || image.starts_with('-') {
        return Err(SandboxError::new("kind = \"container\" needs an `image`, such as \"python:3.13\""));
    }
    let mut policy = Policy::new(settings, needs, Programs::Image)?;
    let engine = engine(&policy.outside).await.map_err(SandboxError::new)?;
    let Scratch { folder: scratch, home, .. } = policy.make_scratch()?;
    furnish(scratch.path()).map_err(cannot_start)?;
    let hollow = policy.layout.hollow_out();
    make_hollow(&hollow, &policy.layout.regions, scratch.path()).map_err(cannot_start)?;

    let port = policy.proxy.is_needed().then_some(PROXY_PORT);
    let mut plan = super::plan(settings, &policy.layout, policy.variables(&home, port));
    plan.proxy_port = port.unwrap_or(0);
    let explainer = Explainer::new(&policy, Surroundings::Image);
    let container = Container {
        options: options(&engine, settings, &policy).await,
        engine,
        image: image.to_owned(),
        regions: policy.layout.regions.clone(),
        plan,
        proxy: Arc::new(policy.proxy),
        outside: policy.outside,
        scratch,
    };
    let notice = ownership_notice(&policy.layout.root);
    let guard = Guard::new(policy.layout, policy.facts);
    let link = container.run(&guard).await?;
    Ok(Box::new(Confined::new(link, guard, Mounts::Restart(Box::new(container)), explainer, notice)))
}

/// Docker if its daemon answers, or else Podman. The error has the remedy.
pub(crate) async fn engine(outside: &Outside) -> Result<PathBuf, String> {
    let find = |name: &OsStr| {
        let folders = std::env::split_paths(outside.get("PATH").unwrap_or("/usr/local/bin:/usr/bin".as_ref()));
        folders.filter(|folder| folder.is_absolute()).map(|folder| folder.join(name)).find(|path| path.is_file())
    };
    if let Some(name) = outside.get(ENGINE_VARIABLE) {
        return find(name).ok_or(format!("{ENGINE_VARIABLE} names {}, which is not on PATH", name.display()));
    }
    match (find("docker".as_ref()), find("podman".as_ref())) {
        (Some(docker), Some(podman)) => {
            let is_docker = ask(&docker, &["version"], outside).await.is_some_and(|said| !said.contains("Podman"));
            Ok(if is_docker { docker } else { podman })
        }
        (docker, podman) => docker.or(podman).ok_or("neither `docker` nor `podman` is on PATH; install one".to_owned()),
    }
}

/// A context chooses the daemon as often as `DOCKER_HOST` does, so only the daemon can say.
async fn is_rootless(docker: &Path, outside: &Outside) -> bool {
    let options = ask(docker, &["info", "--format", "{{json .SecurityOptions}}"], outside).await;
    options.is_some_and(|options| options.contains("\"name=rootless\""))
}

/// What an engine prints, if it answers.
async fn ask(engine: &Path, arguments: &[&str], outside: &Outside) -> Option<String> {
    let mut command = Command::new(engine);
    command.args(arguments).env_clear().envs(outside.all()).stdin(Stdio::null()).kill_on_drop(true);
    let output = tokio::time::timeout(ANSWER_TIME, command.output()).await.ok()?.ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Makes the folder that becomes hame's own inside, and what covers hidden paths.
fn furnish(scratch: &Path) -> io::Result<()> {
    fs::create_dir(scratch.join("own"))?;
    embedded::write_to(&scratch.join("own/helper"))?;
    fs::DirBuilder::new().mode(0o400).create(scratch.join("hidden-folder"))?;
    File::options().write(true).create_new(true).mode(0o000).open(scratch.join("hidden-file")).map(drop)
}

/// Makes a stand-in for each hidden folder that holds regions. Podman would copy the real one into a tmpfs.
fn make_hollow(hollow: &[PathBuf], regions: &BTreeMap<PathBuf, Region>, scratch: &Path) -> io::Result<()> {
    for path in regions.keys().filter(|path| hollow.iter().any(|folder| path.starts_with(folder))) {
        let stand_in = stand_in(scratch, path);
        fs::create_dir_all(stand_in.parent().unwrap_or(scratch))?;
        if path.is_dir() { fs::create_dir_all(stand_in) } else { fs::write(stand_in, "") }?;
    }
    Ok(())
}

fn stand_in(scratch: &Path, path: &Path) -> PathBuf {
    scratch.join("hollow").join(path.strip_prefix("/").unwrap_or(path))
}

async fn options(engine: &Path, settings: &Settings, policy: &Policy) -> Vec<String> {
    let fixed =
        "run --rm --cap-drop=ALL --security-opt=no-new-privileges --security-opt=label=disable --no-healthcheck";
    let mut options: Vec<_> = fixed.split(' ').map(String::from).collect();
    options.extend(["--label=hame=sandbox".to_owned(), format!("--entrypoint={OWN_FOLDER}/helper")]);
    let (user, group) = (rustix::process::geteuid(), rustix::process::getegid());
    let podman = engine.file_name().is_some_and(|name| name.to_string_lossy().contains("podman"));
    if podman {
        options.push("--http-proxy=false".into());
        options.extend((!user.is_root()).then(|| "--userns=keep-id".into()));
    }
    // Under rootless Docker, the container's root is the user.
    let rootless = !podman && is_rootless(engine, &policy.outside).await;
    options.push(if rootless { "--user=0:0".into() } else { format!("--user={}:{}", user.as_raw(), group.as_raw()) });
    options.extend((!policy.proxy.is_open()).then(|| "--network=none".into()));
    // The watchdog acts first, and can say why. These are the hard limits behind it.
    options.extend(
        settings.memory_mb.map(|megabytes| format!("--memory={}m", megabytes.saturating_add(megabytes / 4 + 64))),
    );
    options.extend(settings.processes.map(|count| format!("--pids-limit={}", u64::from(count) + 8)));
    options
}

impl Container {
    pub async fn restart(&self, guard: &Guard) -> Result<Link, SandboxError> {
        guard.uncover();
        guard.facts.add(
            "The container was restarted to cover a protected or hidden file that had changed. \
             Background processes, and files outside the workspace and the home folder, are gone.",
        );
        self.run(guard).await
    }

    async fn run(&self, guard: &Guard) -> Result<Link, SandboxError> {
        let due = guard.inspect(Scope::All);
        let own = File::open(self.scratch.path().join("own")).map_err(cannot_start)?;
        // The real path may be too long for a socket's address.
        let socket = format!("/proc/self/fd/{}/socket", own.as_raw_fd());
        let _ = fs::remove_file(&socket);
        let listener = UnixListener::bind(&socket).map_err(cannot_start)?;

        let mut command = Command::new(&self.engine);
        command.args(&self.options).args(self.mounts(due.covers.iter()));
        command.args([&self.image, plan::CONTAINER, &format!("{OWN_FOLDER}/socket")]);
        // In a group of its own, so that Ctrl-C does not keep it from removing the container.
        command.env_clear().envs(self.outside.all()).current_dir("/").process_group(0);
        let mut complaints = tempfile::tempfile().map_err(cannot_start)?;
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(complaints.try_clone().map_err(cannot_start)?);
        let mut engine = command.spawn().map_err(cannot_start)?;

        let (helper, _) = tokio::select! {
            accepted = listener.accept() => accepted.map_err(cannot_start)?,
            _ = tokio::time::timeout(START_TIME, engine.wait()) => {
                let _ = (engine.start_kill(), io::Seek::rewind(&mut complaints));
                let said = io::read_to_string(complaints).unwrap_or_default();
                let last: Vec<_> = said.lines().rev().take(3).collect();
                return Err(SandboxError::new(format!(
                    "{} could not start a container of {}; check `image`, and that the engine runs on this machine: {}",
                    self.engine.display(),
                    self.image,
                    last.into_iter().rev().collect::<Vec<_>>().join(" ")
                )));
            }
        };
        let helper = fs::remove_file(&socket).and_then(|()| Channel::new(helper.into_std()?)).map_err(cannot_start)?;
        let link = Link::establish(helper, &self.plan, &self.proxy, None).await?;
        guard.covered(due);
        Ok(link)
    }

    fn mounts<'a>(&self, covers: impl Iterator<Item = &'a (PathBuf, Cover)>) -> Vec<OsString> {
        let scratch = self.scratch.path();
        // For each path inside, its source and whether it is read-only.
        let mut mounts = BTreeMap::from([(PathBuf::from(OWN_FOLDER), (scratch.join("own"), true))]);
        for (path, region) in &self.regions {
            let source = if *region == Region::Empty { stand_in(scratch, path) } else { path.clone() };
            mounts.insert(path.clone(), (source, *region != Region::Write));
        }
        // An engine follows a link that it is asked to mount. Where it leads has a cover of its own.
        for (path, cover) in covers.filter(|(path, _)| !path.is_symlink()) {
            let Some((above, (source, read_only))) = path.ancestors().find_map(|above| mounts.get_key_value(above))
            else {
                continue;
            };
            // Under a stand-in there is nothing to cover, and a bind would bring the real thing back.
            if above == source {
                let mask = scratch.join(if path.is_dir() { "hidden-folder" } else { "hidden-file" });
                let source = if *cover == Cover::Hide { mask } else { path.clone() };
                mounts.insert(path.clone(), (source, *read_only || *cover != Cover::Pin));
            }
        }
        let option = |(target, (source, read_only)): (PathBuf, (PathBuf, bool))| {
            let mut option = OsString::from("--mount=type=bind");
            add_field(&mut option, "source", &source);
            add_field(&mut option, "target", &target);
            option.push(if read_only { ",readonly" } else { "" });
            option
        };
        mounts.into_iter().map(option).collect()
    }
}

/// Engines read a mount as a line of CSV, and a path may hold commas and quotes.
fn add_field(option: &mut OsString, name: &str, path: &Path) {
    let path = path.to_string_lossy();
    option.push(if path.contains([',', '"', '\n']) {
        format!(",\"{name}={}\"", path.replace('"', "\"\""))
    } else {
        format!(",{name}={path}")
    });
}
