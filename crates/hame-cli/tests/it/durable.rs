//! `hame worker` and `--durable`: real processes that are killed, paused and told to stop, on real servers.

#[path = "../../../hame-temporal/tests/it/server.rs"]
mod server;

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::{Value, json};

use crate::world::{DEPLOY, Ran, SANDBOX, World, bash, call, say};
use server::{Running, Temporal, free_port, program, wait_until};

/// An irreversible tool that notes its start, waits for the file `go`, and then changes the workspace.
const PAY: &str = r#"
[tools.pay]
description = "Pay."
command = ["sh", "-c", "echo paid >> paid; for _ in $(seq 1200); do [ -e go ] && break; sleep 0.1; done; touch $HAME_WORKSPACE/late; touch ended"]
parameters = { type = "object", properties = {} }
risk = "irreversible"
on_host = true
[permissions]
allow = ["pay"]
"#;

struct Fleet {
    world: World,
    /// Names both the agent and the session.
    id: String,
    variables: Vec<(&'static str, String)>,
    _server: Arc<Temporal>,
}

impl Fleet {
    fn new(config: &str, replies: &[Value]) -> Self {
        let (server, id) = (Temporal::shared(), hame::Session::generate_id());
        let world = World::new(&format!("name = \"{id}\"\n{config}"), replies);
        fs::create_dir(world.root.join("tmp")).unwrap();
        let inside = |name| world.root.join(name).to_str().unwrap().to_owned();
        let variables = vec![
            ("TEMPORAL_ADDRESS", server.address.clone()),
            ("HAME_STORE", inside("store")),
            ("TMPDIR", inside("tmp")),
        ];
        Self { world, id, variables, _server: server }
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.world.command(arguments);
        command.envs(self.variables.clone());
        command
    }

    fn worker(&self) -> Running {
        let mut command = self.command(&["worker", "--config", "agent.toml"]);
        Running(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }

    fn begin(&self, prompt: &str) -> Child {
        self.command(&["run", "--durable", "--config", "agent.toml", "--session", &self.id, prompt]).spawn().unwrap()
    }

    fn hame(&self, command: &str, more: &[&str]) -> Ran {
        finish(self.command(&[&[command, "--durable", &self.id], more].concat()).spawn().unwrap())
    }
}

fn finish(mut client: Child) -> Ran {
    wait_until("the client has ended", || client.try_wait().unwrap().is_some());
    client.wait_with_output().unwrap().into()
}

fn signal(process: &Child, signal: Signal) {
    kill_process(Pid::from_child(process), signal).unwrap();
}

#[test]
fn the_subfolder_in_which_a_worker_starts_is_nothing_to_its_sessions() {
    let fleet = Fleet::new(SANDBOX, &[bash("touch made"), say("Done.")]);
    let project = fleet.world.root.join("project");
    fs::create_dir_all(project.join(".git")).unwrap();
    fs::create_dir(project.join("deploy")).unwrap();
    fleet.world.write("project/.git/HEAD", "ref: refs/heads/main\n");
    fleet.world.configure("project/hame.toml", &format!("name = \"{}\"\n[sandbox]", fleet.id));
    fleet.world.hame_in("project/deploy", &["trust"]).exits(0);

    let mut worker = fleet.command(&["worker"]);
    worker.current_dir(project.join("deploy")).stdout(Stdio::null()).stderr(Stdio::null());
    let _worker = Running(worker.spawn().unwrap());
    finish(fleet.begin("go")).exits(0);
    fleet.hame("diff", &[]).prints("b/made");
}

#[test]
fn a_lost_worker_is_replaced_and_neither_repeats_nor_overwrites_anything() {
    let replies = [bash("echo once >> log; echo out > .gitignore; touch out"), call("pay", json!({}))];
    let replies = [&replies[..], &[bash("echo after >> log; ls"), say("Done.")]].concat();
    let config = format!("{SANDBOX}setup = \"echo set up >> setups\"\n{PAY}");
    let try_with = |blow| {
        let fleet = Fleet::new(&config, &replies);
        let (mut first, client) = (fleet.worker(), fleet.begin("go"));
        fleet.world.wait_for_file("paid");
        signal(&first.0, blow);
        let _second = fleet.worker();
        let ran = finish(client).exits(0).says("another takes over");

        // The call of a worker that was only paused finishes, and the worker wakes and tries to report it.
        fleet.world.write("go", "");
        if blow == Signal::STOP {
            fleet.world.wait_for_file("ended");
            signal(&first.0, Signal::CONT);
            std::thread::sleep(std::time::Duration::from_secs(2));
            assert!(first.0.try_wait().unwrap().is_none());
        }
        let shown = fleet.hame("show", &[]).prints("interrupted").prints("so are ignored files");
        assert!(
            shown.stdout.contains("setups") && !shown.stdout.lines().any(|line| line.trim() == "out"),
            "{shown:#?}"
        );
        fleet.hame("files", &["copy"]).exits(0);
        let files = ["paid", "copy/log", "copy/setups"].map(|name| fleet.world.read(name));
        assert_eq!(files, ["paid\n", "once\nafter\n", "set up\nset up\n"], "{ran:#?}");
        assert!(!fleet.world.root.join("copy/late").exists());
    };
    std::thread::scope(|scope| _ = [Signal::KILL, Signal::STOP].map(|blow| scope.spawn(move || try_with(blow))));
}

#[test]
fn a_slow_call_outlasts_its_client_and_sigterm_and_runs_once() {
    let fleet = Fleet::new(&format!("{SANDBOX}{PAY}"), &[call("pay", json!({})), say("Done.")]);
    let (mut first, client) = (fleet.worker(), fleet.begin("go"));
    fleet.world.wait_for_file("paid");
    signal(&client, Signal::TERM);
    finish(client).exits(1).says("hame resume --durable");
    signal(&first.0, Signal::TERM);
    let _second = fleet.worker();
    // Longer than a silent worker is given.
    std::thread::sleep(std::time::Duration::from_secs(12));
    fleet.world.write("go", "");
    assert_eq!(fleet.hame("resume", &[]).exits(0).stdout, "Done.\n");
    wait_until("the worker has drained", || first.0.try_wait().unwrap().is_some());
    assert!(first.0.wait().unwrap().success());
    fleet.hame("files", &["copy"]).exits(0);
    assert_eq!(fleet.world.read("paid"), "paid\n");
    assert!(fleet.world.root.join("copy/late").exists());
}

#[test]
fn ctrl_c_cancels_the_turn_and_ends_its_call() {
    let fleet = Fleet::new(PAY, &[call("pay", json!({})), say("Done.")]);
    let (_worker, client) = (fleet.worker(), fleet.begin("go"));
    fleet.world.wait_for_file("paid");
    signal(&client, Signal::INT);
    finish(client).exits(130).says("hame resume --durable");
    fleet.hame("resume", &[]).exits(0).prints("Done.");
    fleet.world.write("go", "");
    fleet.hame("show", &[]).prints("interrupted");
    assert!(!fleet.world.root.join("ended").exists());
}

#[test]
fn a_config_in_the_workspace_is_read_only_in_the_workers_copy() {
    let fleet = Fleet::new("", &[bash("echo x >> hame.toml; echo y > other"), say("Done.")]);
    fleet.world.configure("workspace/hame.toml", &format!("name = \"{}\"\n[sandbox]", fleet.id));
    let config = ["--config", "workspace/hame.toml"];
    let _worker = Running(fleet.command(&["worker"]).args(config).stderr(Stdio::null()).spawn().unwrap());
    finish(fleet.command(&["run", "--durable", "--session", &fleet.id, "go"]).args(config).spawn().unwrap()).exits(0);
    fleet.hame("files", &["copy"]).exits(0);
    assert_eq!(fleet.world.read("copy/other"), "y\n");
    assert_eq!(fleet.world.read("copy/hame.toml"), fleet.world.read("workspace/hame.toml"));
}

/// SeaweedFS, as the leader of a process group of its own.
struct Seaweed(Running);

impl Drop for Seaweed {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.0.0), Signal::KILL);
    }
}

#[test]
fn the_store_can_be_s3() {
    const SECRET: &str = "a-key-for-this-test-only";
    let replies = [bash("tr a-z A-Z < input > output"), call("deploy", json!({})), say("Shipped.")];
    let (weed, mut fleet) = (program("weed"), Fleet::new(&format!("{SANDBOX}{DEPLOY}"), &replies));
    let (port, root) = (free_port(), &fleet.world.root);
    fs::create_dir(root.join("s3")).unwrap();
    let keys = [("AWS_ACCESS_KEY_ID", "tester".to_owned()), ("AWS_SECRET_ACCESS_KEY", SECRET.to_owned())];
    let mut command = Command::new(weed);
    command.args(["server", "-dir=s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3"]);
    command.args(["-master.peers=none", "-master.volumeSizeLimitMB=64", "-volume.max=40", "-volume.minFreeSpace=0"]);
    command.args(["-s3.port.iceberg=0", &format!("-s3.port={port}")]);
    for name in ["master.port", "volume.port", "filer.port"] {
        command.args([format!("-{name}={}", free_port()), format!("-{name}.grpc={}", free_port())]);
    }
    command.arg(format!("-s3.port.grpc={}", free_port())).current_dir(root).env_clear().env("HOME", root);
    command.envs(keys.clone()).process_group(0).stdout(Stdio::null()).stderr(Stdio::null());
    let _seaweed = Seaweed(Running(command.spawn().unwrap()));
    let endpoint = format!("http://127.0.0.1:{port}");
    let request = |method, path| {
        let mut curl = Command::new("curl");
        curl.args(["-sf", "--noproxy", "*", "--aws-sigv4", "aws:amz:us-east-1:s3", "-u", &format!("tester:{SECRET}")]);
        curl.args(["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "-X", method, &format!("{endpoint}/{path}")]);
        curl.output().unwrap().status.success()
    };
    wait_until("the bucket is made", || request("PUT", "agents"));
    wait_until("the bucket takes objects", || request("PUT", "agents/first"));

    fleet.variables.extend(keys.into_iter().chain([("HAME_STORE", "s3://agents/a/b".into())]));
    fleet.variables.push(("AWS_ENDPOINT_URL", endpoint.clone()));
    fleet.world.write("workspace/input", "from the client");
    let _worker = fleet.worker();
    finish(fleet.begin(&format!("The key is {SECRET}."))).exits(3).says("hame approve --durable");
    fleet.hame("approve", &[]).exits(0).prints("Shipped.");
    fleet.hame("show", &[]).prints("The key is [redacted].");
    fleet.hame("files", &["copy"]).exits(0);
    assert_eq!(fleet.world.read("copy/output"), "FROM THE CLIENT");
    assert!(request("GET", "agents/a/b/format") && !fleet.world.root.join("store").exists());

    fleet.variables.push(("AWS_SECRET_ACCESS_KEY", "a-wrong-key".into()));
    fleet.hame("show", &[]).exits(1).says("the store s3://agents/a/b failed");
}

#[test]
fn a_server_that_is_not_there_is_named() {
    let (world, address) = (World::new(SANDBOX, &[]), format!("127.0.0.1:{}", free_port()));
    for arguments in [&["run", "--durable", "-c", "agent.toml", "go"][..], &["worker", "-c", "agent.toml"]] {
        Ran::from(world.command(arguments).env("TEMPORAL_ADDRESS", &address).output().unwrap()).exits(1).says(&address);
    }
}
