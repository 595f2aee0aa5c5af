//! One user's machine: a home, a workspace, an environment, and a sandbox of some kind.

use std::ffi::OsString;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use hame_sandbox::{Command, ContainerSandbox, Ending, LocalSandbox, Needs, Sandbox, SandboxError, Stream};
use hame_sandbox::{Unconfined, WithEnvironment, Workspace};

pub const GIT: &str = "git -c user.name=Test -c user.email=test@example.com";
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
pub const IMAGE: &str = "localhost/hame-test-empty";

/// Settings under which Podman also runs inside a virtual machine with few privileges and low limits.
const CONTAINERS_CONF: &str = "[containers]\ndefault_ulimits = ['nofile=1024:1024', 'nproc=4096:4096']\n\
    [engine]\nruntime = 'runc'\ncgroup_manager = 'cgroupfs'\nevents_logger = 'none'\n";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Namespaces,
    Landlock,
    /// Landlock as Linux 6.8 has it, which judges neither signals nor Unix sockets.
    OlderLandlock,
    Container,
    Unconfined,
    /// One that a user plugs in, with nothing but `root` and `exec`.
    Hosted,
}

impl Kind {
    pub fn is_supervised(self) -> bool {
        matches!(self, Self::Landlock | Self::OlderLandlock)
    }

    pub fn named(name: &str) -> Option<Self> {
        match name {
            "namespaces" => Some(Self::Namespaces),
            "landlock" => Some(Self::Landlock),
            "older_landlock" => Some(Self::OlderLandlock),
            "container" => has("podman").then_some(Self::Container),
            "unconfined" => Some(Self::Unconfined),
            "hosted" => Some(Self::Hosted),
            other => panic!("no kind is called {other}"),
        }
    }
}

/// Whether a program is installed. A missing one is reported past the test harness, and fails in CI.
pub fn has(program: &str) -> bool {
    let found = PATH.split(':').any(|folder| Path::new(folder).join(program).exists());
    if !found {
        assert!(std::env::var_os("CI").is_none(), "{program} is missing: run scripts/setup");
        let _ = writeln!(std::io::stderr(), "SKIPPED: a test needs {program}; run scripts/setup");
    }
    found
}

/// The keys of `[sandbox]`.
#[derive(Clone, Default)]
pub struct Keys {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub hide: Vec<&'static str>,
    pub network: Vec<String>,
    pub env: Vec<&'static str>,
    /// The hosts of `API_TOKEN`.
    pub secret_hosts: Vec<String>,
    pub memory_mb: Option<u64>,
    pub processes: Option<u32>,
    pub force: bool,
}

pub struct World {
    pub kind: Kind,
    pub top: PathBuf,
    pub home: PathBuf,
    pub workspace: PathBuf,
    pub keys: Keys,
    pub needs: Needs,
    variables: Vec<(OsString, OsString)>,
    _folder: tempfile::TempDir,
}

impl World {
    pub fn new(kind: Kind) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        let (home, workspace) = (top.join("home"), top.join("workspace"));
        [&home, &workspace].into_iter().for_each(|folder| fs::create_dir(folder).unwrap());
        let variables = vec![("PATH".into(), PATH.into()), ("HOME".into(), home.clone().into())];
        let (keys, needs) = Default::default();
        let mut world = Self { kind, top, home, workspace, keys, needs, variables, _folder: folder };
        world.set("HAME_SANDBOX_RUNG", if kind.is_supervised() { "landlock" } else { "namespaces" });
        if kind == Kind::OlderLandlock {
            world.set("HAME_LANDLOCK_ABI", "4");
        }
        if kind == Kind::Container {
            world.prepare_podman();
        }
        world
    }

    /// The image holds only links into `/usr`, which is mounted from the host, so nothing is downloaded.
    fn prepare_podman(&mut self) {
        static IMPORTED: LazyLock<bool> = LazyLock::new(|| {
            let make = "mkdir usr etc tmp && chmod 1777 tmp && for d in bin sbin lib lib64; do ln -s usr/$d $d; done";
            let script = format!("podman image exists {IMAGE} || {{ {make} && tar c . | podman import - {IMAGE}; }}");
            let folder = tempfile::tempdir().unwrap();
            process::Command::new("sh").args(["-c", &script]).current_dir(&folder).output().unwrap().status.success()
        });
        assert!(*IMPORTED, "podman could not import an image");
        self.put("../containers.conf", CONTAINERS_CONF);
        self.set("CONTAINERS_CONF", self.top.join("containers.conf"));
        self.set("HAME_CONTAINER_ENGINE", "podman");
        let data = std::env::var_os("XDG_DATA_HOME").map(PathBuf::from);
        self.set("XDG_DATA_HOME", data.unwrap_or(std::env::home_dir().unwrap().join(".local/share")));
        std::env::var_os("XDG_RUNTIME_DIR").into_iter().for_each(|folder| self.set("XDG_RUNTIME_DIR", folder));
        self.keys.read.push("/usr".into());
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.variables.push((name.into(), value.into()));
    }

    /// Writes a file, by its path from the workspace.
    pub fn put(&self, name: &str, content: &str) -> PathBuf {
        let path = self.workspace.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path.canonicalize().unwrap()
    }

    pub fn get(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.workspace.join(name)).ok()
    }

    pub fn has(&self, name: &str) -> bool {
        self.workspace.join(name).symlink_metadata().is_ok()
    }

    /// Runs a line that must succeed with no sandbox, which shows that a guard has something to stop.
    pub fn unconfined(&self, line: &str) -> String {
        let mut bash = process::Command::new("bash");
        bash.args(["-c", line]).current_dir(&self.workspace).env_clear().envs(self.variables.clone());
        let output = bash.output().unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    pub fn repository(&self) {
        self.unconfined(&format!("echo 1 > a && git init -q . && git add . && {GIT} commit -qm first"));
    }

    pub async fn try_start(&self) -> Result<Inside, SandboxError> {
        macro_rules! with_keys {
            ($sandbox:expr) => {{
                let keys = self.keys.clone();
                let mut sandbox = $sandbox.outside_environment(self.variables.clone()).force(keys.force);
                sandbox = sandbox.read(keys.read).write(keys.write).hide(keys.hide).network(keys.network).env(keys.env);
                if !keys.secret_hosts.is_empty() {
                    sandbox = sandbox.secret("API_TOKEN", keys.secret_hosts);
                }
                sandbox = keys.memory_mb.into_iter().fold(sandbox, |sandbox, limit| sandbox.memory_mb(limit));
                keys.processes.into_iter().fold(sandbox, |sandbox, limit| sandbox.processes(limit))
            }};
        }
        let sandbox: Box<dyn Sandbox> = match self.kind {
            Kind::Namespaces | Kind::Landlock | Kind::OlderLandlock => {
                Box::new(with_keys!(LocalSandbox::new(&self.workspace)))
            }
            Kind::Container => Box::new(with_keys!(ContainerSandbox::new(IMAGE, &self.workspace))),
            Kind::Unconfined | Kind::Hosted => Box::new(with_keys!(Unconfined::new(&self.workspace))),
        };
        let workspace = sandbox.start(&self.needs).await?;
        Ok(Inside(if self.kind == Kind::Hosted { Box::new(Hosted(workspace)) } else { workspace }))
    }

    pub async fn start(&self) -> Inside {
        self.try_start().await.unwrap()
    }

    pub async fn refusal(&self) -> String {
        self.try_start().await.err().expect("the sandbox started").to_string()
    }
}

struct Hosted(Box<dyn Workspace>);

#[async_trait]
impl Workspace for Hosted {
    fn root(&self) -> &Path {
        self.0.root()
    }

    async fn exec(
        &self,
        command: Command,
        output: &mut (dyn for<'a> FnMut(Stream, &'a [u8]) + Send),
    ) -> Result<Ending, SandboxError> {
        self.0.exec(command, output).await
    }
}

pub struct Inside(pub Box<dyn Workspace>);

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub output: String,
    pub facts: String,
}

impl Inside {
    pub async fn run(&self, line: &str) -> Ran {
        let mut output = Vec::new();
        let ending =
            self.0.exec(Command::new(["bash", "-c", line]), &mut |_, bytes| output.extend(bytes)).await.unwrap();
        Ran { code: ending.code, output: String::from_utf8_lossy(&output).into_owned(), facts: ending.facts.join("\n") }
    }

    /// The output of a line that must succeed.
    pub async fn ok(&self, line: &str) -> String {
        let ran = self.run(line).await;
        assert_eq!(ran.code, 0, "{line}: {ran:?}");
        ran.output
    }

    /// Runs lines that must each fail.
    pub async fn fails(&self, lines: &[&str]) {
        for line in lines {
            let ran = self.run(line).await;
            assert!(ran.code != 0 && ran.code != 127, "{line}: {ran:?}");
        }
    }

    pub async fn read(&self, path: impl AsRef<Path>) -> std::io::Result<String> {
        self.0.read(path.as_ref(), usize::MAX).await.map(|bytes| String::from_utf8(bytes).unwrap())
    }

    pub async fn write(&self, path: impl AsRef<Path>, content: &str) -> std::io::Result<()> {
        self.0.write(path.as_ref(), content.as_bytes()).await
    }
}

/// A length of sleep by which its process can be recognised.
pub fn nap() -> String {
    format!("120.{}", fastrand::u64(..))
}

pub fn napping(nap: &str) -> usize {
    let lines =
        fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| fs::read(entry.path().join("cmdline")).ok());
    lines.filter(|line| *line == format!("sleep\0{nap}\0").as_bytes()).count()
}

pub async fn eventually(condition: impl Fn() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(60), "it never happened");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
