//! Runs variants on tasks and sums up how they did.

pub mod journal;
pub mod suite;
pub mod summary;
pub mod trial;

pub mod descriptors;
mod files;
mod statistics;
