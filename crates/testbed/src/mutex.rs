//! Locking that survives a panic.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poisoning, because a test that has panicked must still be cleaned up.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
