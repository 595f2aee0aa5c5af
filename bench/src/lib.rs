//! Benchmarks of hame.

pub mod cost;
pub mod kills;
pub mod lookup;
pub mod model_server;
