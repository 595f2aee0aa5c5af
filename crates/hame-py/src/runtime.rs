//! The process's Tokio runtime: started on first use, started anew in the child of a fork, and ended at exit.

use std::sync::Mutex;
use std::time::Duration;

use pyo3::prelude::*;
use tokio::runtime::{Builder, Handle, Runtime};

use crate::lock;

/// One interpreter cannot feed more, and each further thread costs time at start and wake-ups later.
const MOST_THREADS: usize = 4;
const STACK_BYTES: usize = 8 << 20;
const TIME_TO_END: Duration = Duration::from_secs(2);

static RUNTIME: Mutex<Option<Local<Runtime>>> = Mutex::new(None);

/// The interpreter's lock is held, so no `fork` can fall while ours is.
pub fn handle(py: Python<'_>) -> PyResult<Handle> {
    let mut runtime = lock(&RUNTIME);
    if let Some(runtime) = runtime.as_ref().and_then(Local::here) {
        return Ok(runtime.handle().clone());
    }
    hame::telemetry::log_to_stderr(false).map_err(|error| crate::convert::exception(py, &error))?;
    // One core is left to the interpreter.
    let threads = std::thread::available_parallelism().map_or(1, |cores| (cores.get() - 1).clamp(1, MOST_THREADS));
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(threads).thread_name("hame").thread_stack_size(STACK_BYTES).enable_all();
    let started = builder.build()?;
    let handle = started.handle().clone();
    *runtime = Some(Local::new(started));
    Ok(handle)
}

/// Drops all work, which ends its commands.
#[pyfunction]
pub fn shut_down(py: Python<'_>) {
    let runtime = lock(&RUNTIME).take();
    if let Some(runtime) = runtime.and_then(|mut runtime| runtime.take()) {
        py.detach(|| runtime.shutdown_timeout(TIME_TO_END));
    }
}

/// A value that belongs to the process that made it. The child of a fork has none of the threads behind it, and
/// shares its sandboxes and files with the parent, so there it is never dropped.
pub struct Local<T> {
    value: Option<T>,
    process: u32,
}

impl<T> Local<T> {
    pub fn new(value: T) -> Self {
        Self { value: Some(value), process: std::process::id() }
    }

    pub fn here(&self) -> Option<&T> {
        self.value.as_ref().filter(|_| self.process == std::process::id())
    }

    pub fn take(&mut self) -> Option<T> {
        self.value.take_if(|_| self.process == std::process::id())
    }
}

impl<T> Drop for Local<T> {
    fn drop(&mut self) {
        drop(self.take());
        std::mem::forget(self.value.take());
    }
}

/// A value of hame's that Python holds. Python drops it on any thread, and its destructor may need the runtime.
pub struct Held<T>(Mutex<Local<T>>);

impl<T: Clone> Held<T> {
    pub fn new(value: T) -> Self {
        Self(Mutex::new(Local::new(value)))
    }

    /// The value, unless it was taken or belongs to another process.
    pub fn get(&self) -> Option<T> {
        lock(&self.0).here().cloned()
    }

    pub fn take(&self) -> Option<T> {
        lock(&self.0).take()
    }
}

impl<T> Drop for Held<T> {
    fn drop(&mut self) {
        let Some(value) = lock(&self.0).take() else { return };
        let handle = match Handle::try_current() {
            Ok(_) => None,
            Err(_) => lock(&RUNTIME).as_ref().and_then(Local::here).map(|runtime| runtime.handle().clone()),
        };
        let _entered = handle.as_ref().map(Handle::enter);
        drop(value);
    }
}
