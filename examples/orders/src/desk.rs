//! The agent, with its tools.

use std::time::Duration;

use anyhow::{Result, ensure};
use hame::{Agent, Harness, Limits, State};

const A_DAY: Duration = Duration::from_secs(24 * 3600);

/// Stands in for one customer's part of the shop's own data.
struct Account {
    customer: String,
    orders: Vec<&'static str>,
}

/// Lists this customer's open orders.
#[hame::tool(risk = "read")]
async fn list_orders(account: State<Account>) -> Result<String> {
    Ok(account.orders.join(", "))
}

/// Cancels one of this customer's orders.
#[hame::tool(risk = "irreversible")]
async fn cancel_order(account: State<Account>, item: String) -> Result<String> {
    ensure!(account.orders.contains(&item.as_str()), "there is no order for {item:?}");
    Ok(format!("cancelled the {item} of {}", account.customer))
}

/// Makes an agent that has only its model into the desk.
pub fn desk(agent: Agent) -> Agent {
    // The account comes from the session's owner, so no prompt can reach someone else's.
    let harness = Harness::new().tool(list_orders).tool(cancel_order).deps(|context| Account {
        customer: context.owner().unwrap_or_default().into(),
        orders: vec!["lamp", "chair"],
    });
    agent.instructions("You are the orders desk of a shop.").harness(harness).limits(Limits::new().approval_time(A_DAY))
}

#[cfg(test)]
mod tests {
    use hame::{Reply, ScriptedModel, Status, json};

    use super::*;

    #[tokio::test]
    async fn an_approved_cancellation_is_for_the_sessions_owner() -> Result<()> {
        let model = ScriptedModel::new([Reply::call("cancel_order", json!({ "item": "lamp" })), Reply::say("Done.")]);
        let agent = desk(Agent::with_model(model.clone()));
        let asked = agent.session().id("chat").owner("customer1").open().await?.run("Cancel my lamp.").await?;
        assert_eq!(asked.status, Status::Waiting);

        let as_manager = agent.session().existing("chat").open().await?;
        as_manager.approve(&asked.pending[0].call, "the manager").await?;
        assert_eq!(model.requests()[1].results(), ["cancelled the lamp of customer1"]);
        Ok(())
    }
}
