//! Internal to hame: durable runs on Temporal.
