//! One user's machine: a home, a workspace, a config, a scripted model and the `hame` binary.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

pub const SANDBOX: &str = "[sandbox]\nworkspace = \"workspace\"\n";
/// An irreversible tool that appends its arguments to `deployed`.
pub const DEPLOY: &str = r#"
[tools.deploy]
description = "Deploy."
command = ["sh", "-c", "cat >> deployed"]
parameters = { type = "object", properties = { to = { type = "string" } } }
risk = "irreversible"
on_host = true
"#;
/// Only a test that is going to fail waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct World {
    pub root: PathBuf,
    _folder: TempDir,
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl World {
    /// A world whose `agent.toml` holds `config`, and whose model plays `replies`.
    pub fn new(config: &str, replies: &[Value]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let world = Self { root: folder.path().canonicalize().unwrap(), _folder: folder };
        for name in ["home", "workspace"] {
            fs::create_dir(world.root.join(name)).unwrap();
        }
        world.write("script.json", json!({"version": 1, "replies": replies}).to_string());
        world.configure("agent.toml", config);
        world
    }

    pub fn configure(&self, file: &str, config: &str) {
        self.write(file, format!("model = \"script/{}/script.json\"\n{config}", self.root.display()));
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.root.join(name), content).unwrap();
    }

    /// The file's text, or nothing if it is missing.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.root.join(name)).unwrap_or_default()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_hame"));
        command.args(arguments).current_dir(&self.root).env_clear().env("PATH", "/usr/local/bin:/usr/bin:/bin");
        command.env("HOME", self.root.join("home")).env("HAME_HOME", self.root.join("state")).env("USER", "tester");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn hame(&self, arguments: &[&str]) -> Ran {
        self.hame_in("", arguments)
    }

    pub fn hame_in(&self, folder: &str, arguments: &[&str]) -> Ran {
        self.command(arguments).current_dir(self.root.join(folder)).output().unwrap().into()
    }

    /// The command for a turn of the session `s`.
    pub fn turn(&self, more: &[&str]) -> Command {
        self.command(&[&["run", "--config", "agent.toml", "--session", "s"], more].concat())
    }

    pub fn run(&self, more: &[&str]) -> Ran {
        self.turn(more).output().unwrap().into()
    }

    pub fn wait_for_file(&self, name: &str) {
        let began = Instant::now();
        while !self.root.join(name).exists() {
            assert!(began.elapsed() < PATIENCE, "{name} never appeared");
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code().unwrap_or(-1), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn prints(self, words: &str) -> Self {
        assert!(self.stdout.contains(words), "no {words:?} in {self:#?}");
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "no {words:?} in {self:#?}");
        self
    }

    pub fn lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

pub fn say(text: &str) -> Value {
    json!({"text": text})
}

pub fn call(tool: &str, arguments: Value) -> Value {
    json!({"calls": [{"tool": tool, "arguments": arguments}]})
}

pub fn bash(command: &str) -> Value {
    call("bash", json!({"command": command}))
}
