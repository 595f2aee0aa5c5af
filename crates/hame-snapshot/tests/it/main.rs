//! Tests of snapshots on real folders.

mod local;
mod random;
mod taking;
mod undoing;
mod world;
