//! Taking a mutex, whatever became of its last holder.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// No lock in hame guards a change of several steps, so one that a panic has poisoned is still sound.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
