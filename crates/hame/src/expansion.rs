//! What the code that `#[hame::tool]` writes relies on. It is not public API.

use std::any::{Any, type_name};
use std::fmt::Display;

pub use {anyhow, schemars, serde};

use crate::{Context, State};

pub fn state<T: Any + Send + Sync>(context: &Context) -> anyhow::Result<State<T>> {
    let missing = || anyhow::anyhow!("no {} was given to Harness::state or SessionBuilder::deps", type_name::<T>());
    context.deps().map(State).ok_or_else(missing)
}

/// Runs a plain function where it cannot stall other sessions.
pub async fn blocking<T: Send + 'static>(function: impl FnOnce() -> T + Send + 'static) -> anyhow::Result<T> {
    Ok(tokio::task::spawn_blocking(function).await?)
}

/// `(&value).returned()` finds [`Fallible`] for a `Result`, however it is spelt, and [`Plain`] for anything else,
/// since a method that needs no further reference is preferred.
pub trait ReturnsResult {
    fn returned(&self) -> Fallible {
        Fallible
    }
}

impl<T, E> ReturnsResult for Result<T, E> {}

pub trait ReturnsValue {
    fn returned(&self) -> Plain {
        Plain
    }
}

impl<T> ReturnsValue for &T {}

pub struct Fallible;

impl Fallible {
    pub fn settle<T, E: Display>(self, result: Result<T, E>) -> anyhow::Result<T> {
        result.map_err(|error| anyhow::anyhow!("{error:#}"))
    }
}

pub struct Plain;

impl Plain {
    pub fn settle<T>(self, value: T) -> anyhow::Result<T> {
        Ok(value)
    }
}
