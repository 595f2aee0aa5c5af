//! The agent that talks to the [scripted server](crate::model_server).

use hame::{Agent, Harness, Limits};

/// Look up one record.
#[hame::tool(risk = "read")]
async fn lookup(step: u32) -> anyhow::Result<String> {
    Ok(format!("result-{step}:{}", "x".repeat(1000)))
}

pub fn agent(url: &str, steps: u64) -> Agent {
    Agent::new("compatible/bench")
        .base_url(url)
        .limits(Limits::new().steps(steps + 1))
        .harness(Harness::new().tool(lookup))
}
