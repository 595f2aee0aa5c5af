//! Tests of snapshots on real folders.

mod git;
mod local;
mod nothing_lost;
mod patches;
mod random;
mod taking;
mod undoing;
mod world;
