//! An agent harness: it decides whether a model's call runs, runs it in a sandbox and records it.
