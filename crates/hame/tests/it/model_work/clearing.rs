//! Old results are cleared in batches, and the plan outlasts a summary.

use hame::{Event, HistoryItem, Limits, Message, Mode, Permissions, Reply, StepStatus, Store, json};

use super::{Workspace, assert_has, events, last, results, scripted, text_of};

/// Forty reads of about 1,500 tokens each.
fn reads(workspace: &Workspace) -> Vec<Reply> {
    let read = |number| {
        workspace.write(&format!("{number}"), &format!("file {number} {}", "x".repeat(6_000)));
        let mut reply = Reply::call("read_file", json!({ "path": format!("{number}") }));
        reply.calls[0].id = format!("read{number}");
        reply
    };
    (0..40).map(read).collect()
}

#[tokio::test]
async fn old_results_go_in_few_batches_and_can_be_read_again_by_another_process() {
    let (workspace, store) = (Workspace::new(&[]), Store::memory());
    let (agent, model) = scripted(workspace.harness(), reads(&workspace));
    agent.store(store.clone()).session().id("s").open().await.unwrap().run("go").await.unwrap();
    let requests = model.requests();
    let breaks = requests.windows(2).filter(|pair| !pair[1].messages.starts_with(&pair[0].messages)).count();
    assert!(breaks == 2 && requests.iter().all(|request| request.tools == requests[0].tools), "{breaks}");
    let before = last(&model);
    assert_has(before.results()[0], &["read_output(call=\"read0\")"]);
    assert!(before.results()[30..].iter().all(|result| result.len() > 6_000));

    let (agent, model) = scripted(workspace.harness(), [Reply::call("read_output", json!({ "call": "read0" }))]);
    let session = agent.store(store).session().id("s").open().await.unwrap();
    session.run("Again.").await.unwrap();
    assert!(model.requests()[0].messages.starts_with(&before.messages));
    assert_has(last(&model).results().last().unwrap(), &["file 0 xxx"]);
    let items = session.history().await.unwrap().items;
    assert_eq!(
        items.iter().filter(|item| matches!(item, HistoryItem::Call(call) if call.output.len() > 6_000)).count(),
        41
    );
}

#[tokio::test]
async fn where_reading_again_is_forbidden_results_stay_until_the_context_is_full() {
    let workspace = Workspace::new(&[]);
    let harness = workspace.harness().permissions(Permissions::new().deny(["read_output"]));
    assert!(results(harness.clone(), reads(&workspace)).await.iter().all(|result| result.len() > 6_000));

    // The script has no reply for a summary, so clearing alone must make room.
    let (agent, model) = scripted(harness, reads(&workspace));
    assert_eq!(agent.limits(Limits::new().context_tokens(20_000)).run("go").await.unwrap().answer, "done");
    assert!(model.requests().iter().all(|request| !request.tools.is_empty() && text_of(request).len() < 80_000));
}

#[tokio::test]
async fn the_latest_plan_is_an_event_asks_nobody_and_outlasts_each_summary() {
    let plan = |text| Reply::call("plan", json!({ "steps": [{ "text": text, "status": "doing" }] }));
    let long =
        |number| Reply::say(format!("{number} {}", "word ".repeat(2_500))).and_call("absent", json!({ "n": number }));
    let workspace = Workspace::new(&[]);
    let harness = workspace.harness().permissions(Permissions::new().default_mode(Mode::Ask));
    let replies = [plan("Peel the pear"), plan("Mend the quince")].into_iter().chain((0..12).map(long));
    let (agent, model) = scripted(harness, replies.chain([Reply::say("done")]));
    let events = events(&agent.limits(Limits::new().context_tokens(8_000))).await;

    let steps =
        events.iter().filter_map(|event| if let Event::Plan { steps, .. } = event { Some(steps) } else { None });
    let steps: Vec<_> = steps.map(|steps| (steps[0].text.as_str(), steps[0].status)).collect();
    assert_eq!(steps, [("Peel the pear", StepStatus::Doing), ("Mend the quince", StepStatus::Doing)]);
    let requests = model.requests();
    assert!(requests.iter().filter(|request| request.tools.is_empty()).count() >= 2);
    let request = requests.iter().rfind(|request| !request.tools.is_empty()).unwrap();
    let plans =
        request.messages.iter().filter(|message| matches!(&***message, Message::User(text) if text.contains("quince")));
    assert!(plans.count() == 1 && !text_of(request).contains("pear"));
}

#[tokio::test]
async fn one_step_that_fills_the_context_is_met_by_clearing_and_no_summary() {
    let workspace = Workspace::new(&[]);
    let mut replies = reads(&workspace);
    let many = replies.split_off(14).into_iter().take(10).flat_map(|reply| reply.calls);
    replies.push(Reply::say(""));
    replies[14].calls.extend(many);
    let (agent, model) = scripted(workspace.harness(), replies);
    assert_eq!(agent.limits(Limits::new().context_tokens(40_000)).run("go").await.unwrap().answer, "done");
    assert!(model.requests().iter().all(|request| !request.tools.is_empty()));
    assert_has(last(&model).results()[13], &["cleared"]);
}
