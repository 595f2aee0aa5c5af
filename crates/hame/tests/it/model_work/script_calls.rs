//! `hame-call`: a script reads through the gate, and can do nothing else.

use std::sync::{Arc, Mutex};

use fastrand::Rng;
use hame::{CommandTool, HistoryItem, Mode, Permissions, Reply, Risk, Status, Subagent, Tool, Value, Verdict, json};

use super::{Workspace, assert_has, bash, last, results, scripted};

type Ran = Arc<Mutex<Vec<String>>>;

/// A tool that notes that it ran, and answers with its `text` as often as `times` says.
fn echo(name: &str, risk: Risk, ran: &Ran) -> Tool {
    let (own, ran) = (name.to_owned(), Arc::clone(ran));
    let parameters = json!({ "properties": { "text": { "type": "string" }, "times": { "type": "integer" } } });
    let answer = move |_, arguments: Value| {
        ran.lock().unwrap().push(own.clone());
        let times = arguments["times"].as_u64().unwrap_or(1) as usize;
        async move { Ok(arguments["text"].as_str().unwrap_or_default().repeat(times)) }
    };
    Tool::with_schema(name, "Echoes.", parameters, answer).risk(risk)
}

#[tokio::test]
async fn a_script_gets_uncut_results_from_any_process_and_the_record_has_each_call() {
    let (workspace, ran) = (Workspace::new(&[]), Ran::default());
    let script = r#"
        hame-call echo '{"text": "row\n", "times": 50000}' | wc -l
        seq 4 | xargs -P4 -I@ hame-call echo '{"text": "@\n"}' | sort | tr -d '\n'
        echo '{"text": "piped"}' | hame-call echo - 19>&- 2>/dev/null
        hame-call absent 2>/dev/null || echo " refused""#;
    let job = Reply::call("bash", json!({ "command": r#"hame-call echo '{"text": "in a job"}'"#, "background": true }));
    let replies = [bash(script), job, Reply::call("job", json!({ "id": 1 }))];
    let (agent, model) = scripted(workspace.harness().tool(echo("echo", Risk::Read, &ran)), replies);
    let session = agent.session().open().await.unwrap();
    session.run("go").await.unwrap();
    assert_eq!(last(&model).results()[0], "50000\n1234piped refused\n");
    assert_has(last(&model).results()[2], &["in a job"]);

    let calls = |items: &[HistoryItem]| -> Vec<_> {
        items
            .iter()
            .filter_map(|item| if let HistoryItem::Call(call) = item { Some(call.clone()) } else { None })
            .collect()
    };
    let inner = calls(&calls(&session.history().await.unwrap().items)[0].subagent);
    assert_eq!((inner.len(), inner[0].output.len(), inner[6].tool.as_str()), (7, 200_000, "absent"));
}

#[tokio::test]
async fn it_is_no_way_out_for_a_secret_or_onto_the_network() {
    // Cargo sets this variable for tests, and its value is long enough to count as a secret.
    let secret = std::env::var("CARGO_MANIFEST_DIR").unwrap();
    let escaped = secret.replace('/', "\\u002f");
    let twice = json!(format!(r#"{{"text": "{escaped}"}}"#)).to_string();
    let files = [("secret", &*secret), ("escaped", &format!(r#"{{"text": "{escaped}"}}"#)), ("twice", &twice)];
    let (workspace, ran) = (Workspace::new(&files), Ran::default());
    let fetch = CommandTool::new("fetch", "Fetches.", ["true"]).network(["example.com"]).risk(Risk::Read);
    let harness = workspace.harness().secret("CARGO_MANIFEST_DIR").tool(echo("echo", Risk::Read, &ran)).tool(fetch);
    let lines = [
        r#"hame-call echo "{\"text\": \"$(cat secret)\"}""#,
        "hame-call echo - < escaped",
        "hame-call echo - < twice",
        "hame-call fetch",
        r#"hame-call plan '{"steps": []}'"#,
        r#"hame-call read_file '{"path": "secret"}' | rev"#,
    ];
    let results = results(harness, lines.map(bash)).await;
    for refusal in &results[..5] {
        assert_has(refusal, &["call the tool directly", "exit code 1"]);
    }
    assert!(ran.lock().unwrap().is_empty() && results[5].contains("]detcader["), "{results:?}");
}

#[tokio::test]
async fn under_any_rules_it_runs_just_the_trusted_reads_that_the_caller_could_run_unasked() {
    let (mut allowed, mut refused) = (0, 0);
    for seed in 0..12 {
        let (mut random, workspace, ran) = (Rng::with_seed(seed), Workspace::new(&[]), Ran::default());
        let mode = random.choice([Mode::Risk, Mode::Allow, Mode::Ask, Mode::Deny]).unwrap();
        let (is_tainted, by_subagent) = (random.bool(), random.bool());
        let (mut harness, mut expected) = (workspace.harness().tool(echo("mail", Risk::Read, &ran)), Vec::new());
        let mut lists: [Vec<String>; 7] = Default::default();
        expected.extend(is_tainted.then(|| "mail".to_owned()));
        for name in (0..10).map(|number| format!("t{number}")) {
            let risk = random.choice([Risk::Read, Risk::Read, Risk::Read, Risk::Write, Risk::Irreversible]).unwrap();
            let listed = [60, 12, 12, 12, 25, 12, 80].map(|percent| random.u8(..100) < percent);
            let [allow, ask, deny, untrusted, guarded, asked_by_policy, shared] = listed;
            for (list, _) in lists.iter_mut().zip(listed).filter(|(_, is_listed)| *is_listed) {
                list.push(name.clone());
            }
            harness = harness.tool(echo(&name, risk, &ran));
            let is_unasked = (allow || matches!(mode, Mode::Risk | Mode::Allow)) && !ask && !deny && !asked_by_policy;
            if risk == Risk::Read && is_unasked && !untrusted && !(guarded && is_tainted) && (shared || !by_subagent) {
                expected.push(name);
            }
        }
        let [allow, ask, deny, untrusted, guarded, asked_by_policy, shared] = lists;
        let with =
            |list: Vec<String>, more: &[&str]| [list, more.iter().map(|name| name.to_string()).collect()].concat();
        let rules = Permissions::new().default_mode(mode).allow(with(allow, &["bash", "mail", "helper"])).ask(ask);
        harness = harness.permissions(rules.deny(deny).untrusted(with(untrusted, &["mail"])).guarded(guarded));
        harness = harness.subagent(Subagent::new("helper", "Helps.").tools(with(shared, &["bash"])));
        harness = harness.policy(move |_, call| {
            std::future::ready(if asked_by_policy.contains(&call.tool) { Verdict::ask("?") } else { Verdict::allow() })
        });

        let mut replies = Vec::from_iter(is_tainted.then(|| Reply::call("mail", json!({}))));
        replies.extend(by_subagent.then(|| Reply::call("helper", json!({ "task": "Do it." }))));
        replies.push(bash(
            r#"for tool in t{0..9} helper bash; do hame-call $tool '{"task": "x", "command": "touch x"}'; done"#,
        ));
        replies.extend(by_subagent.then(|| Reply::say("Did it.")));
        assert_eq!(scripted(harness, replies).0.run("go").await.unwrap().status, Status::Completed, "seed {seed}");
        assert!(*ran.lock().unwrap() == expected && !workspace.path("x").exists(), "seed {seed}: {ran:?}");
        allowed += expected.len();
        refused += 10 - expected.len();
    }
    assert!(allowed > 15 && refused > 15, "{allowed} and {refused}");
}

#[tokio::test]
async fn a_script_reads_a_long_file_whole_and_the_model_a_page_of_it() {
    let workspace = Workspace::new(&[("rows.txt", "row\n".repeat(20_000).as_str())]);
    let replies = [
        bash(r#"hame-call read_file '{"path": "rows.txt"}' | grep -c row"#),
        bash(r#"hame-call read_file '{"path": "rows.txt", "limit": 3}' | grep -c row"#),
        Reply::call("read_file", json!({ "path": "rows.txt" })),
    ];
    let results = results(workspace.harness(), replies).await;
    assert_eq!(results[..2], ["20000\n", "3\n"]);
    assert_has(&results[2], &["of 20000; go on with offset="]);
}
