//! Benchmarks of hame.
