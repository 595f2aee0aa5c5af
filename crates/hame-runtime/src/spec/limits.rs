//! How much a turn may spend, and what tokens cost.

use std::time::Duration;

use hame_core::machine::Plan;
use hame_models::Rates;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Seconds;

const TOOL_TIME: Duration = Duration::from_secs(120);
const LONGEST_COMMAND: Duration = Duration::from_secs(1_800);

/// Where a turn stops. Steps, tokens, cost and time count one turn, subagents included.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Model replies.
    #[schemars(range(min = 1))]
    steps: u64,
    /// Input and output tokens together. Default: none.
    #[schemars(range(min = 1))]
    tokens: Option<u64>,
    /// Dollars. Each model must be well known, or have a `price`. Default: none.
    #[schemars(extend("exclusiveMinimum" = 0))]
    pub(super) cost_usd: Option<f64>,
    /// Seconds, not counting waits for approval. Default: none.
    seconds: Option<Seconds>,
    /// Compact before a request would pass this. Default: a well-known model's context size, and at most 200,000.
    #[schemars(range(min = 1))]
    pub(crate) context_tokens: Option<u64>,
    /// How long a rate limit or an overload is waited out. Default: 300.
    #[schemars(range(min = 0))]
    pub(super) retry_seconds: Option<f64>,
    /// How long a tool, hook or MCP call may take. Default: 120, and the model may give a command up to 1,800.
    tool_seconds: Option<Seconds>,
    /// How long a call may wait for approval before it counts as denied. Default: for ever.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) approval_seconds: Option<Seconds>,
    /// What the model sees of one result: its head and its tail.
    #[schemars(range(min = 1))]
    pub(crate) tool_output_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            steps: 200,
            tokens: None,
            cost_usd: None,
            seconds: None,
            context_tokens: None,
            retry_seconds: None,
            tool_seconds: None,
            approval_seconds: None,
            tool_output_bytes: 30_000,
        }
    }
}

impl Limits {
    /// The defaults: 200 steps, 120 seconds a tool, 30,000 bytes a result, and no other limit.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most replies of the model.
    pub fn steps(mut self, steps: u64) -> Self {
        self.steps = steps;
        self
    }

    /// The most tokens, input and output together.
    pub fn tokens(mut self, tokens: u64) -> Self {
        self.tokens = Some(tokens);
        self
    }

    /// The most dollars. Each model must be well known, or have a [`Price`].
    pub fn cost_usd(mut self, dollars: f64) -> Self {
        self.cost_usd = Some(dollars);
        self
    }

    /// The longest time, not counting waits for approval.
    pub fn time(mut self, time: Duration) -> Self {
        self.seconds = Some(Seconds(time));
        self
    }

    /// Compacts before a request would pass this size. The default is a well-known model's context size, and at most
    /// 200,000. With any other model, compaction waits until the provider refuses a request.
    pub fn context_tokens(mut self, tokens: u64) -> Self {
        self.context_tokens = Some(tokens);
        self
    }

    /// How long a rate limit or an overload is waited out. The default is 300 seconds, and zero turns retries off.
    pub fn retry_time(mut self, time: Duration) -> Self {
        self.retry_seconds = Some(time.as_secs_f64());
        self
    }

    /// How long a tool or hook may take, unless it sets its own timeout. Without this, the model may give a
    /// command up to 1,800 seconds.
    pub fn tool_time(mut self, time: Duration) -> Self {
        self.tool_seconds = Some(Seconds(time));
        self
    }

    /// How long a call may wait for approval before it counts as denied. The default is for ever.
    pub fn approval_time(mut self, time: Duration) -> Self {
        self.approval_seconds = Some(Seconds(time));
        self
    }

    /// How much of one result the model sees: its head and its tail.
    pub fn tool_output_bytes(mut self, bytes: usize) -> Self {
        self.tool_output_bytes = bytes;
        self
    }

    /// How long a tool or a hook gets if nothing else says.
    pub(crate) fn call_time(&self) -> Duration {
        self.tool_seconds.map_or(TOOL_TIME, |Seconds(time)| time)
    }

    /// The most time that the model can ask for a command.
    pub(crate) fn longest_command(&self) -> Duration {
        self.tool_seconds.map_or(LONGEST_COMMAND, |Seconds(time)| time)
    }

    pub(crate) fn plan(&self, workspace: bool) -> Plan {
        Plan {
            steps: self.steps,
            tokens: self.tokens,
            nano_usd: self.cost_usd.map(|dollars| (dollars * 1e9).round() as u64),
            millis: self.seconds.map(|Seconds(time)| u64::try_from(time.as_millis()).unwrap_or(u64::MAX)),
            context_tokens: self.context_tokens,
            retry_millis: self.retry_seconds.map(|seconds| (seconds * 1e3) as u64),
            workspace,
            trace_parent: None,
            call_spans: false,
            retractions: true,
            keeps_inbox: true,
            ..Plan::default()
        }
    }
}

/// Dollars per million tokens. What is not set comes from hame's table of well-known models.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Price {
    /// Input.
    #[schemars(range(min = 0))]
    pub(super) input: Option<f64>,
    /// Input that the provider read from its cache. Default: a well-known model's share of `input`, or else all of it.
    #[schemars(range(min = 0))]
    pub(super) cached_input: Option<f64>,
    /// Input that the provider wrote to its cache. Default: 1.25 times `input`.
    #[schemars(range(min = 0))]
    pub(super) cache_write: Option<f64>,
    /// Output.
    #[schemars(range(min = 0))]
    pub(super) output: Option<f64>,
}

impl Price {
    /// The prices of input and output.
    pub fn new(input: f64, output: f64) -> Self {
        Self { input: Some(input), output: Some(output), ..Self::default() }
    }

    /// The price of input that the provider had cached. The default is a well-known model's share of the price of
    /// other input, or else all of it.
    pub fn cached_input(mut self, dollars: f64) -> Self {
        self.cached_input = Some(dollars);
        self
    }

    /// The price of input that the provider wrote to its cache. The default is 1.25 times that of other input.
    pub fn cache_write(mut self, dollars: f64) -> Self {
        self.cache_write = Some(dollars);
        self
    }

    /// These prices, laid over a model's list prices. There are none unless both input and output have one.
    pub(super) fn over(self, listed: Option<Rates>) -> Option<Rates> {
        let input = self.input.or(listed.map(|listed| listed.input))?;
        let cached_share = listed.map_or(1.0, |listed| listed.cached_input / listed.input);
        Some(Rates {
            input,
            cached_input: self.cached_input.unwrap_or(input * cached_share),
            cache_write: self.cache_write.unwrap_or(input * Rates::CACHE_WRITE_FACTOR),
            output: self.output.or(listed.map(|listed| listed.output))?,
            tier: listed.and_then(|listed| listed.tier).filter(|_| self.input.is_none() && self.output.is_none()),
        })
    }
}
