//! Runs variants on tasks and sums up how they did.

pub mod journal;
pub mod suite;
pub mod summary;
pub mod trial;

mod files;
mod statistics;
