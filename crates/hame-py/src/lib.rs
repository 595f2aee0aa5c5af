//! The native part of the Python package, `hame._native`. `python/hame/_native.pyi` describes it from the other side.
//!
//! Tokio's threads never touch the interpreter, and nothing that they hold is a Python object. They leave letters in
//! a [`Mailbox`](mailbox::Mailbox), which an asyncio loop reads, and they name Python's functions by number. So no
//! thread waits for the interpreter's lock, the collector sees every cycle, and Python can exit at any moment.

#![cfg(unix)]

mod agent;
mod callback;
mod convert;
mod definition;
mod durable;
mod mailbox;
mod prompt;
mod runtime;
mod scripted;
mod serve;
mod session;
mod trace;

use std::ffi::OsString;

use hame::sync::lock;

use pyo3::prelude::*;

#[pymodule]
#[pyo3(name = "_native")]
fn native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<agent::Agent>()?;
    module.add_class::<agent::Store>()?;
    module.add_class::<callback::Request>()?;
    module.add_class::<definition::ConfigFile>()?;
    module.add_class::<definition::Messages>()?;
    module.add_class::<definition::ReplyStream>()?;
    module.add_class::<durable::Cluster>()?;
    module.add_class::<mailbox::Job>()?;
    module.add_class::<mailbox::Mailbox>()?;
    module.add_class::<prompt::Prompt>()?;
    module.add_class::<scripted::ScriptedModel>()?;
    module.add_class::<session::Events>()?;
    module.add_class::<session::Session>()?;
    module.add_function(wrap_pyfunction!(main, module)?)?;
    module.add_function(wrap_pyfunction!(runtime::shut_down, module)?)
}

/// Runs the `hame` command, and gives its exit code.
#[pyfunction]
fn main(py: Python<'_>, arguments: Vec<OsString>) -> i32 {
    py.detach(|| hame_cli::main(arguments))
}
