//! Background jobs: waiting, input, stopping, and what rules and hooks see of them.

use hame::{
    Context, Event, Flow, Hook, Mode, Output, Permissions, Reply, Status, Subagent, Tool, ToolCall, Value, async_trait,
    json,
};

use super::{Workspace, assert_has, bash, events, last, results, scripted};

fn start(command: &str) -> Reply {
    Reply::call("bash", json!({ "command": command, "background": true }))
}

fn job(arguments: Value) -> Reply {
    Reply::call("job", arguments)
}

#[tokio::test]
async fn a_job_is_answered_waited_for_and_gives_each_line_once() {
    let workspace = Workspace::new(&[]);
    let replies = [
        start("read name; echo hello $name >&2; exit 3"),
        start("sort"),
        job(json!({ "id": 1, "input": "Ada", "wait_seconds": 60 })),
        job(json!({ "id": 1 })),
        job(json!({ "id": 2, "input": "b\na\n\u{4}", "wait_seconds": 60 })),
        job(json!({ "id": 1, "input": "late" })),
        job(json!({ "id": 3 })),
    ];
    let results = results(workspace.harness(), replies).await;
    let ended = "[job 1 ended with exit code 3]";
    assert_eq!(results[..4], ["started job 1", "started job 2", &format!("hello Ada\n{ended}"), ended]);
    assert_eq!(results[4], "a\nb\n[job 2 ended with exit code 0]");
    assert_has(&results[5], &["error", "got no input"]);
    assert_has(&results[6], &["error", "no job 3"]);
}

#[tokio::test]
async fn waiting_is_not_circling_and_a_stop_ends_all_that_the_job_started() {
    let workspace = Workspace::new(&[]);
    let waits = std::iter::repeat_n(job(json!({ "id": 1, "wait_seconds": 0 })), 12);
    let polls = std::iter::repeat_n(bash("sleep 0; echo not yet"), 12);
    let replies =
        [start("flock lock sh -c 'touch begun; sleep 600' & wait"), bash("until [ -e begun ]; do sleep 0.01; done")];
    let ending = [job(json!({ "id": 1, "stop": true })), bash("flock lock echo free")];
    let results = results(workspace.harness(), replies.into_iter().chain(waits).chain(polls).chain(ending)).await;
    assert_eq!(
        [&results[2], &results[26], &results[27]],
        ["[job 1 is still running]", "[job 1 was stopped]", "free\n"]
    );

    let repeats = std::iter::repeat_n(job(json!({ "id": 1 })), 12);
    let (agent, _) = scripted(workspace.harness(), [start("true")].into_iter().chain(repeats));
    assert_eq!(agent.run("go").await.unwrap().status, Status::Limit);
}

#[tokio::test]
async fn rules_on_bash_judge_input_and_plain_waiting_asks_only_if_a_rule_names_it() {
    let workspace = Workspace::new(&[("kept", "")]);
    let rules =
        Permissions::new().default_mode(Mode::Ask).allow(["bash(./shell)", "bash(echo *)", "bash(exit)", "job"]);
    let input = |input| job(json!({ "id": 1, "input": input, "wait_seconds": 0 }));
    std::os::unix::fs::symlink("/bin/sh", workspace.path("shell")).unwrap();
    let replies =
        [start("./shell"), input("echo 1\nrm kept"), input("echo 2; exit"), job(json!({ "id": 1 })), input("ls")];
    let (agent, model) = scripted(workspace.harness().permissions(rules.deny(["bash(rm *)"])), replies);
    let result = agent.run("go").await.unwrap();
    assert_has(last(&model).results()[1], &["blocked", "bash(rm *)"]);
    assert_has(&last(&model).results().concat(), &["2\n", "exit code 0"]);
    assert!(result.pending[0].arguments["input"] == "ls" && workspace.path("kept").exists());

    for (rules, status) in [
        (Permissions::new().default_mode(Mode::Ask).allow(["bash"]), Status::Completed),
        (Permissions::new().ask(["job"]), Status::Waiting),
    ] {
        let (agent, _) = scripted(workspace.harness().permissions(rules), [start("true"), job(json!({ "id": 1 }))]);
        assert_eq!(agent.run("go").await.unwrap().status, status);
    }
}

/// Knows only of `bash`.
struct ShellGuard;

#[async_trait]
impl Hook for ShellGuard {
    async fn pre_tool_call(&self, _: &Context, call: &ToolCall) -> anyhow::Result<Flow<Value>> {
        Ok(match call.arguments["command"].as_str().filter(|_| call.tool == "bash") {
            Some("forbidden") => Flow::refuse("no"),
            Some("rude") => Flow::Replace(json!({ "command": "polite card-1234" })),
            _ => Flow::Continue,
        })
    }

    async fn post_tool_call(&self, _: &Context, call: &ToolCall, result: &Output) -> anyhow::Result<Flow<String>> {
        Ok(if call.tool == "bash" { Flow::Replace(result.text.replace("1234", "****")) } else { Flow::Continue })
    }
}

#[tokio::test]
async fn hooks_on_bash_see_a_jobs_input_and_its_output() {
    let workspace = Workspace::new(&[]);
    let input = |input| job(json!({ "id": 1, "input": input, "wait_seconds": 60 }));
    let results =
        results(workspace.harness().hook(ShellGuard), [start("head -1"), input("forbidden"), input("rude")]).await;
    assert_has(&results[1], &["blocked"]);
    assert_has(&results[2], &["polite card-****\n"]);
}

#[tokio::test]
async fn a_users_own_job_or_plan_takes_the_name() {
    let workspace = Workspace::new(&[]);
    let own = Tool::with_schema("job", "Posts a job.", json!({}), |_, _| async { Ok("posted") });
    let harness = workspace.harness().tool(own).subagent(Subagent::new("plan", "Plans."));
    let (agent, model) = scripted(harness, [job(json!({ "input": "rm -rf" }))]);
    agent.run("go").await.unwrap();
    let request = last(&model);
    assert_eq!((request.results(), request.tools.len()), (vec!["posted"], 9));
    assert!(request.tools[0].parameters["properties"].get("background").is_none());
}

#[tokio::test]
async fn output_is_shown_as_it_comes_rendered_redacted_and_bounded() {
    // Cargo sets this variable for tests, and its value is long enough to count as a secret.
    let secret = std::env::var("CARGO_MANIFEST_DIR").unwrap();
    let workspace = Workspace::new(&[("secret", &secret)]);
    let line =
        "yes | head -c 3000000; printf '\\033[31m'; head -c 9 secret; sleep 0.6; tail -c +10 secret; echo; sleep 2";
    let (agent, _) = scripted(workspace.harness().secret("CARGO_MANIFEST_DIR"), [bash(line)]);
    let mut shown = String::new();
    for event in events(&agent).await {
        if let Event::Progress { message, .. } = event {
            assert!(message.len() <= 4096);
            shown += &message;
        }
    }
    assert!(shown.ends_with("y\n[redacted]\n") && shown.len() < 500_000, "{} bytes", shown.len());
}

#[tokio::test]
async fn what_python_prints_is_not_lost_when_it_is_stopped() {
    let server = "import time\nprint('Serving')\nopen('ready', 'w').close()\ntime.sleep(600)\n";
    let workspace = Workspace::new(&[("server.py", server)]);
    let replies = [
        start("python3 server.py"),
        bash("until [ -e ready ]; do sleep 0.05; done"),
        job(json!({ "id": 1, "wait_seconds": 0.2 })),
        job(json!({ "id": 1, "stop": true })),
    ];
    let results = results(workspace.harness(), replies).await;
    assert_has(&results[2..].concat(), &["Serving", "was stopped"]);
}
