//! Subagents: their own context and tools, and their parent's rules, budget and record.

use hame::model::{Delta, ModelError, Request};
use hame::*;

use crate::scripts::{Runs, agent, call, results};

fn delegate(task: &str) -> Reply {
    Reply::call("helper", json!({ "task": task }))
}

#[tokio::test]
async fn one_has_only_its_task_and_tools_and_its_approvals_reach_the_person() {
    let runs = Runs::default();
    let helper = Subagent::new("helper", "Helps.").instructions("Be strict.").tools(["dep*"]);
    let harness = Harness::new().tool(runs.tool("deploy", Risk::Irreversible)).tool(runs.tool("other", Risk::Read));
    let (agent, model) =
        agent(harness.subagent(helper), [delegate("Ship."), call("other"), call("deploy"), Reply::say("Shipped.")]);
    let agent = agent.instructions("The parent's.");
    let session = agent.session().open().await.unwrap();
    let waiting = session.run("go").await.unwrap();
    assert_eq!(waiting.pending[0].subagent.as_deref(), Some("helper"));
    let child = &model.requests()[1];
    assert_eq!((child.instructions.as_str(), child.tools.len(), child.messages.len()), ("Be strict.", 1, 1));

    let elsewhere = agent.session().existing(session.id()).open().await.unwrap();
    assert_eq!(elsewhere.decide(None, Decision::approve()).await.unwrap().steps, 5);
    assert_eq!((results(&model), runs.all().len()), (vec!["Shipped.".to_owned()], 1));
    let HistoryItem::Call(recorded) = &elsewhere.history().await.unwrap().items[2] else { panic!() };
    assert!(matches!(&recorded.subagent[2], HistoryItem::Call(inner) if inner.status == Some(CallStatus::Blocked)));
}

#[tokio::test]
async fn its_steps_count_against_the_turn() {
    let (agent, model) =
        agent(Harness::new().subagent(Subagent::new("helper", "")), [delegate("x"), call("a"), call("b")]);
    let result = agent.limits(Limits::new().steps(2)).run("go").await.unwrap();
    assert_eq!((result.status, model.requests().len()), (Status::Limit, 2));
}

/// Scripted: delegates twice, and each subagent answers only once both are asking.
struct Meeting(tokio::sync::Barrier);

#[async_trait]
impl Model for Meeting {
    fn name(&self) -> &str {
        "scripted"
    }

    async fn reply(
        &self,
        request: Request<'_>,
        _: &mut (dyn for<'a> FnMut(Delta<'a>) + Send),
    ) -> Result<Reply, ModelError> {
        Ok(match request.messages {
            [prompt] if prompt.text() == "go" => delegate("left").and_call("helper", json!({ "task": "right" })),
            [task] => {
                self.0.wait().await;
                Reply::say(task.text())
            }
            all => Reply::say(all[2..].iter().map(|result| result.text()).collect::<Vec<_>>().join(" ")),
        })
    }
}

#[tokio::test]
async fn those_that_only_read_run_side_by_side() {
    let harness = Harness::new().tool(Runs::default().tool("look", Risk::Read)).subagent(Subagent::new("helper", ""));
    let agent = Agent::with_model(Meeting(tokio::sync::Barrier::new(2))).harness(harness);
    assert_eq!(agent.run("go").await.unwrap().answer, "left right");
}

#[tokio::test]
async fn replay_names_a_call_to_a_tool_that_it_no_longer_has() {
    let (store, tool) = (Store::memory(), Runs::default().tool("look", Risk::Read));
    let with = |helper| {
        let harness = Harness::new().tool(tool.clone()).subagent(helper);
        agent(harness, [delegate("x"), call("look"), Reply::say("seen")])
            .0
            .store(store.clone())
            .session()
            .id("s")
            .open()
    };
    with(Subagent::new("helper", "")).await.unwrap().run("go").await.unwrap();
    let replay = with(Subagent::new("helper", "").tools(["other"])).await.unwrap().replay().await.unwrap();
    assert_eq!(replay.differences.iter().map(|it| it.tool.as_str()).collect::<Vec<_>>(), ["look"]);
}
