//! How much a turn may spend, and what tokens cost.

use std::time::Duration;

use hame_core::machine::{Plan, Spent};
use hame_core::message::Usage;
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
    /// Dollars, by the `price` table. Default: none.
    #[schemars(extend("exclusiveMinimum" = 0))]
    pub(super) cost_usd: Option<f64>,
    /// Seconds, not counting waits for approval. Default: none.
    seconds: Option<Seconds>,
    /// Compact before a request would pass this. Default: when the provider refuses one.
    #[schemars(range(min = 1))]
    context_tokens: Option<u64>,
    /// How long a tool, hook or MCP call may take. Default: 120, and the model may give a command up to 1,800.
    tool_seconds: Option<Seconds>,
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
            tool_seconds: None,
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

    /// The most dollars. It needs a [`Price`].
    pub fn cost_usd(mut self, dollars: f64) -> Self {
        self.cost_usd = Some(dollars);
        self
    }

    /// The longest time, not counting waits for approval.
    pub fn time(mut self, time: Duration) -> Self {
        self.seconds = Some(Seconds(time));
        self
    }

    /// Compacts before a request would pass this size. Without it, compaction waits until the provider refuses one.
    pub fn context_tokens(mut self, tokens: u64) -> Self {
        self.context_tokens = Some(tokens);
        self
    }

    /// How long a tool or hook may take, unless it sets its own timeout. Without this, the model may give a
    /// command up to 1,800 seconds.
    pub fn tool_time(mut self, time: Duration) -> Self {
        self.tool_seconds = Some(Seconds(time));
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
            workspace,
            call_spans: false,
        }
    }
}

/// Dollars per million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Price {
    /// Input. Default: 0.
    #[schemars(range(min = 0))]
    pub(super) input: Option<f64>,
    /// Input that the provider read from its cache. Default: as `input`.
    #[schemars(range(min = 0))]
    pub(super) cached_input: Option<f64>,
    /// Output. Default: 0.
    #[schemars(range(min = 0))]
    pub(super) output: Option<f64>,
}

impl Price {
    /// The prices of input and output.
    pub fn new(input: f64, output: f64) -> Self {
        Self { input: Some(input), cached_input: None, output: Some(output) }
    }

    /// The price of input that the provider had cached. The default is the price of other input.
    pub fn cached_input(mut self, dollars: f64) -> Self {
        self.cached_input = Some(dollars);
        self
    }

    fn rates(&self) -> [f64; 3] {
        [self.input, self.cached_input.or(self.input), self.output].map(Option::unwrap_or_default)
    }

    pub(crate) fn of(price: Option<&Self>, usage: Usage) -> Spent {
        let cached = usage.cached_input_tokens.min(usage.input_tokens);
        let tokens = [usage.input_tokens - cached, cached, usage.output_tokens];
        let rates = price.map_or([0.0; 3], Self::rates);
        let micro_usd: f64 = tokens.iter().zip(rates).map(|(&tokens, rate)| tokens as f64 * rate).sum();
        Spent { usage, nano_usd: (micro_usd * 1e3).round() as u64 }
    }
}
