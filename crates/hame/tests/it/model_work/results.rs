//! Arguments that are understood, and results that spare the model a step.

use std::time::Duration;

use hame::{Call, Context, Flow, Hook, Limits, Reply, ToolCall, Value, async_trait, json};

use super::{Workspace, assert_has, bash, last, results, scripted};

struct NoReplaceAll;

#[async_trait]
impl Hook for NoReplaceAll {
    async fn pre_tool_call(&self, _: &Context, call: &ToolCall) -> anyhow::Result<Flow<Value>> {
        Ok(if call.arguments["replace_all"] == true { Flow::refuse("one at a time") } else { Flow::Continue })
    }
}

#[tokio::test]
async fn arguments_of_the_wrong_type_are_converted_before_hooks_see_them() {
    let workspace = Workspace::new(&[("a", "one\ntwo\n")]);
    let mut twice = Reply::say("");
    twice.calls.push(Call::new("", "read_file", json!(json!({ "path": "a", "offset": "2" }).to_string()).to_string()));
    let edit =
        Reply::call("edit_file", json!({ "path": "a", "old_string": "o", "new_string": 0, "replace_all": "true" }));
    let results = results(workspace.harness().hook(NoReplaceAll), [twice, edit]).await;
    assert_eq!(results[0], "2\ttwo\n");
    assert_has(&results[1], &["blocked", "one at a time"]);
}

#[tokio::test]
async fn a_command_reads_as_on_a_terminal_and_a_timeout_says_what_would_work() {
    let workspace = Workspace::new(&[]);
    let slow = Reply::call("bash", json!({ "command": "sleep 600", "timeout_seconds": 0.1 }));
    let results =
        results(workspace.harness(), [bash(r"printf '10%%\r\033[32m100%%\033[0m\n'"), bash("if"), slow]).await;
    assert_eq!(results[0], "100%\n");
    assert_has(&results[1], &["syntax error", "exit code 2"]);
    assert_has(&results[2], &["timed out after 0.1 seconds", "up to 1800"]);
}

#[tokio::test]
async fn grep_shows_context_and_names_what_it_skipped() {
    let workspace = Workspace::new(&[("a", "1\nx\n3\nx\n5\n6\n7\nx"), ("b", "x\n2\n"), ("log", "x\0\0\0")]);
    let grep = Reply::call("grep", json!({ "pattern": "^x$", "context": 1 }));
    let expected =
        "a-1-1\na:2:x\na-3-3\na:4:x\na-5-5\n--\na-7-7\na:8:x\n--\nb:1:x\nb-2-2\n[skipped 1 binary file: log]\n";
    assert_eq!(results(workspace.harness(), [grep]).await, [expected]);
}

#[tokio::test]
async fn a_search_that_would_take_minutes_ends_at_its_time_limit() {
    let mut random = fastrand::Rng::with_seed(1);
    let letter = |at| if at % 500 == 499 { '\n' } else { random.choice(['a', 'é', ' ']).unwrap() };
    let workspace = Workspace::new(&[("prose", &(0..4_000_000).map(letter).collect::<String>())]);
    let (agent, model) =
        scripted(workspace.harness(), [Reply::call("grep", json!({ "pattern": r"\w+ .{0,300}\d{4}" }))]);
    agent.limits(Limits::new().tool_time(Duration::from_millis(300))).run("go").await.unwrap();
    assert_has(last(&model).results()[0], &["timed out"]);
}

#[tokio::test]
async fn a_pdf_is_no_noise_and_a_near_miss_names_the_look_alike() {
    let pdf = format!("%PDF-1.4\n1 0 obj\nstream\n{}", "87cURD]i,\"Ebo80~\n".repeat(2_000));
    let workspace = Workspace::new(&[("report.pdf", &pdf), ("a", "first\nit’s here\n")]);
    let edit = Reply::call("edit_file", json!({ "path": "a", "old_string": "it's", "new_string": "was" }));
    let results = results(workspace.harness(), [Reply::call("read_file", json!({ "path": "report.pdf" })), edit]).await;
    assert!(results[0].contains("pdftotext") && results[0].len() < 300, "{}", results[0]);
    assert_has(&results[1], &["U+2019", "U+0027", "2\tit’s"]);
}
