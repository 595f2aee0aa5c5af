//! The context size, output limit and list prices of well-known models, as of 2026-12-29.
//!
//! The figures are those of the price lists in `litellm` 1.115.1 and `genai-prices` 0.4.1.

use hame_core::message::Usage;

/// What is known of a model without asking it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Known {
    /// The most input tokens.
    pub context_tokens: u64,
    pub max_output_tokens: u64,
    pub rates: Rates,
}

/// Dollars per million tokens.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rates {
    pub input: f64,
    pub cached_input: f64,
    pub cache_write: f64,
    pub output: f64,
    pub tier: Option<Tier>,
}

/// A request with more input than `above_tokens` is dearer, in all of its tokens.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tier {
    pub above_tokens: u64,
    pub input_factor: f64,
    pub output_factor: f64,
}

impl Rates {
    /// What a write to the cache costs, as a multiple of plain input, at every provider that reports such writes.
    pub const CACHE_WRITE_FACTOR: f64 = 1.25;

    /// What one request cost, in billionths of a dollar.
    pub fn nano_usd(&self, usage: Usage) -> u64 {
        let cached = usage.cached_input_tokens.min(usage.input_tokens);
        let written = usage.cache_write_tokens.min(usage.input_tokens - cached);
        let plain = usage.input_tokens - cached - written;
        let mut input =
            plain as f64 * self.input + cached as f64 * self.cached_input + written as f64 * self.cache_write;
        let mut output = usage.output_tokens as f64 * self.output;
        if let Some(tier) = self.tier.filter(|tier| usage.input_tokens > tier.above_tokens) {
            input *= tier.input_factor;
            output *= tier.output_factor;
        }
        ((input + output) * 1e3).round() as u64
    }
}

const FLAT: Option<Tier> = None;
const HAIKU: Option<Tier> = Some(Tier { above_tokens: 100_000, input_factor: 5.0, output_factor: 5.0 });
const GPT: Option<Tier> = Some(Tier { above_tokens: 272_000, input_factor: 2.0, output_factor: 1.5 });
const GEMINI: Option<Tier> = Some(Tier { above_tokens: 200_000, input_factor: 2.0, output_factor: 1.5 });

/// Names, context, output limit, the prices of input, cached input and output, and the tier.
type Row = (&'static [&'static str], u64, u64, [f64; 3], Option<Tier>);

#[rustfmt::skip]
const MISTRAL_MODELS: &[Row] = &[
    (&["mistral-large-4", "mistral-large-4-0", "mistral-large-latest"], 1_048_576, 1_048_576, [0.7, 0.07, 2.1], FLAT),
    (&["mistral-large-3", "mistral-large-2512"], 262_144, 262_144, [0.5, 0.05, 1.5], FLAT),
    (&["mistral-medium-3-5", "mistral-medium-2604", "mistral-medium-latest"], 262_144, 262_144, [1.5, 0.15, 7.5], FLAT),
    (&["mistral-small-2603", "mistral-small-latest"], 262_144, 262_144, [0.15, 0.015, 0.6], FLAT),
    (&["ministral-14b-2512", "ministral-14b-latest"], 262_144, 262_144, [0.2, 0.02, 0.2], FLAT),
    (&["ministral-8b-2512", "ministral-8b-latest"], 262_144, 262_144, [0.15, 0.015, 0.15], FLAT),
    (&["ministral-3b-2512", "ministral-3b-latest"], 131_072, 131_072, [0.1, 0.01, 0.1], FLAT),
    (&["codestral-2508", "codestral-latest"], 128_000, 128_000, [0.3, 0.03, 0.9], FLAT),
];

#[rustfmt::skip]
const ANTHROPIC_MODELS: &[Row] = &[
    (&["claude-fable-5-2"], 1_000_000, 128_000, [8.0, 0.2, 40.0], FLAT),
    (&["claude-fable-5-1"], 1_000_000, 128_000, [10.0, 0.25, 50.0], FLAT),
    (&["claude-fable-5"], 1_000_000, 128_000, [10.0, 1.0, 50.0], FLAT),
    (&["claude-opus-5-6", "claude-opus-5-5"], 1_000_000, 128_000, [4.0, 0.2, 20.0], FLAT),
    (&["claude-opus-5", "claude-opus-4-8", "claude-opus-4-7", "claude-opus-4-6"], 1_000_000, 128_000, [5.0, 0.5, 25.0], FLAT),
    (&["claude-opus-4-5"], 200_000, 64_000, [5.0, 0.5, 25.0], FLAT),
    (&["claude-sonnet-5-6", "claude-sonnet-5-5"], 1_000_000, 128_000, [2.0, 0.1, 10.0], FLAT),
    (&["claude-sonnet-5"], 1_000_000, 128_000, [2.0, 0.2, 10.0], FLAT),
    (&["claude-sonnet-4-6"], 1_000_000, 128_000, [3.0, 0.3, 15.0], FLAT),
    (&["claude-sonnet-4-5"], 200_000, 64_000, [3.0, 0.3, 15.0], FLAT),
    (&["claude-haiku-5-5"], 1_000_000, 128_000, [0.1, 0.01, 0.5], HAIKU),
    (&["claude-haiku-4-5"], 200_000, 64_000, [1.0, 0.1, 5.0], FLAT),
];

#[rustfmt::skip]
const OPENAI_MODELS: &[Row] = &[
    (&["gpt-6.3-astra", "gpt-6.2-astra"], 922_000, 128_000, [8.0, 0.4, 40.0], GPT),
    (&["gpt-6.2-sol", "gpt-6.1-sol"], 922_000, 128_000, [2.0, 0.1, 10.0], GPT),
    (&["gpt-6.1-terra"], 922_000, 128_000, [1.0, 0.05, 5.0], GPT),
    (&["gpt-6-astra"], 922_000, 128_000, [10.0, 1.0, 50.0], GPT),
    (&["gpt-6-sol"], 922_000, 128_000, [2.0, 0.2, 10.0], GPT),
    (&["gpt-6-luna"], 922_000, 128_000, [0.1, 0.01, 0.5], GPT),
    (&["gpt-5.6", "gpt-5.6-sol", "gpt-5.5"], 922_000, 128_000, [5.0, 0.5, 30.0], GPT),
    (&["gpt-5.6-terra"], 922_000, 128_000, [2.0, 0.2, 12.0], GPT),
    (&["gpt-5.6-luna"], 922_000, 128_000, [0.2, 0.02, 1.2], GPT),
    (&["gpt-5.4"], 922_000, 128_000, [2.5, 0.25, 15.0], GPT),
    (&["gpt-5.4-mini"], 272_000, 128_000, [0.75, 0.075, 4.5], FLAT),
    (&["gpt-5.4-nano"], 272_000, 128_000, [0.2, 0.02, 1.25], FLAT),
    (&["gpt-5.3-codex", "gpt-5.2"], 272_000, 128_000, [1.75, 0.175, 14.0], FLAT),
    (&["gpt-5.1"], 272_000, 128_000, [1.25, 0.125, 10.0], FLAT),
    (&["gpt-4.1"], 1_047_576, 32_768, [2.0, 0.5, 8.0], FLAT),
    (&["gpt-4.1-mini"], 1_047_576, 32_768, [0.4, 0.1, 1.6], FLAT),
    (&["gpt-4o"], 128_000, 16_384, [2.5, 1.25, 10.0], FLAT),
    (&["gpt-4o-mini"], 128_000, 16_384, [0.15, 0.075, 0.6], FLAT),
];

#[rustfmt::skip]
const GEMINI_MODELS: &[Row] = &[
    (&["gemini-4-carbon"], 1_048_576, 1_048_576, [4.0, 0.2, 20.0], FLAT),
    (&["gemini-4-neon"], 1_048_576, 1_048_576, [3.0, 0.15, 15.0], FLAT),
    (&["gemini-4-hydrogen"], 1_048_576, 1_048_576, [1.5, 0.075, 7.5], FLAT),
    (&["gemini-pro-latest", "gemini-3.1-pro-preview"], 1_048_576, 65_536, [2.0, 0.2, 12.0], GEMINI),
    (&["gemini-flash-latest", "gemini-3.8-flash", "gemini-3.7-flash", "gemini-3.6-flash"], 1_048_576, 65_536, [0.75, 0.075, 3.75], FLAT),
    (&["gemini-3.5-flash"], 1_048_576, 65_536, [1.5, 0.15, 9.0], FLAT),
    (&["gemini-flash-lite-latest", "gemini-3.5-flash-lite"], 1_048_576, 65_536, [0.3, 0.03, 2.5], FLAT),
    (&["gemini-3.1-flash-lite"], 1_048_576, 65_536, [0.25, 0.025, 1.5], FLAT),
];

/// What is known of the model of this name, such as `anthropic/claude-sonnet-5-6`.
pub fn known(name: &str) -> Option<Known> {
    // OpenRouter passes its providers' list prices on, and has its own names for two of them.
    let name = name.strip_prefix("openrouter/").unwrap_or(name);
    let (rows, model) = match name.split_once('/').unwrap_or(("mistral", name)) {
        ("mistral" | "mistralai", model) => (MISTRAL_MODELS, model),
        ("anthropic", model) => (ANTHROPIC_MODELS, undated(model)),
        ("openai", model) => (OPENAI_MODELS, model),
        ("gemini" | "google", model) => (GEMINI_MODELS, model),
        _ => return None,
    };
    let model = model.replace('.', "-");
    let row = rows.iter().find(|row| row.0.iter().any(|name| name.replace('.', "-") == model))?;
    let &(_, context_tokens, max_output_tokens, [input, cached_input, output], tier) = row;
    let rates = Rates { input, cached_input, cache_write: input * Rates::CACHE_WRITE_FACTOR, output, tier };
    Some(Known { context_tokens, max_output_tokens, rates })
}

/// `claude-haiku-4-5` for `claude-haiku-4-5-20251001`.
fn undated(model: &str) -> &str {
    match model.rsplit_once('-') {
        Some((stem, date)) if date.len() == 8 && date.bytes().all(|byte| byte.is_ascii_digit()) => stem,
        _ => model,
    }
}
