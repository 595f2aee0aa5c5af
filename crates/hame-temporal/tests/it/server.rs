//! Temporal's development server, on loopback. The command line's tests and the benchmark use this file too.

#![allow(dead_code, reason = "each user needs a part of it")]

use std::fs::File;
use std::io::Write;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use tempfile::TempDir;

/// Lifts the rate limit that makes each activity take 100 ms.
pub const QUICK: &str = "history.transferProcessorMaxPollRPS=1000";

const STARTS: usize = 3;
const LOG: &str = "log";

/// A process that ends with its owner.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Temporal {
    pub address: String,
    process: Option<Running>,
    program: PathBuf,
    settings: Vec<String>,
    pub folder: TempDir,
}

impl Temporal {
    /// One server for the tests that are running at the moment. Each uses names of its own.
    pub fn shared() -> Arc<Self> {
        static SHARED: Mutex<Weak<Temporal>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        let settings = [QUICK, "limit.historyCount.suggestContinueAsNew=100"];
        let server = shared.upgrade().unwrap_or_else(|| Arc::new(Self::start(&settings)));
        *shared = Arc::downgrade(&server);
        server
    }

    pub fn start(settings: &[&str]) -> Self {
        let (program, folder) = (program("temporal"), tempfile::tempdir().unwrap());
        let (address, settings) =
            (format!("127.0.0.1:{}", free_port()), settings.iter().map(|&it| it.into()).collect());
        let mut server = Self { address, process: None, program, settings, folder };
        server.restart();
        server
    }

    /// Kills it, and starts it again on the same database.
    ///
    /// The server picks ports for its parts some time before it binds them, so a start can fail by chance.
    pub fn restart(&mut self) {
        for _ in 0..STARTS {
            if self.comes_up() {
                return;
            }
            let log = std::fs::read_to_string(self.folder.path().join(LOG)).unwrap_or_default();
            let _ = writeln!(std::io::stderr(), "Temporal did not start. It said:\n{log}");
        }
        panic!("Temporal failed to start {STARTS} times");
    }

    fn comes_up(&mut self) -> bool {
        self.process = None;
        let mut command = self.bare_command();
        command.args(["server", "start-dev", "--headless", "--ip", "127.0.0.1", "--db-filename", "db"]);
        command.args(["--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=OFF"]);
        command.args(["--port", self.address.rsplit(':').next().unwrap()]);
        command.args(self.settings.iter().flat_map(|setting| ["--dynamic-config-value", setting]));
        let log = File::create(self.folder.path().join(LOG)).unwrap();
        let mut process = Running(command.stdout(Stdio::null()).stderr(log).spawn().unwrap());
        let began = Instant::now();
        while process.0.try_wait().unwrap().is_none() && began.elapsed() < Duration::from_secs(60) {
            if self.command(&["workflow", "list"]).output().unwrap().status.success() {
                self.process = Some(process);
                return true;
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        false
    }

    fn bare_command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.env_clear().env("TEMPORAL_VERSION_CHECK_DISABLED", "1").env("HOME", self.folder.path());
        command.current_dir(&self.folder).stdin(Stdio::null());
        command
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.bare_command();
        command.args(arguments).args(["--address", &self.address]);
        command
    }

    /// What the `temporal` command prints.
    pub fn ask(&self, arguments: &[&str]) -> String {
        let output = self.command(arguments).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}

/// A program that `scripts/setup` installs. A test that lacks it fails.
pub fn program(name: &str) -> PathBuf {
    let own = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().map(|folder| folder.join(".tools/bin"));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = own.chain(std::env::split_paths(&path)).map(|folder| folder.join(name)).find(|file| file.is_file());
    found.unwrap_or_else(|| panic!("{name} is missing: run scripts/setup"))
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(120), "it never happened that {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}
