//! Benchmarks of hame.

pub mod kills;
