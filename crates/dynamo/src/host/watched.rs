//! A value that tasks can wait on.

use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use tokio::sync::Notify;

/// Like tokio's `watch`, but it wakes its waiters in the order in which they came. `watch` wakes them in a random
/// order that no seed fixes, so a simulation could not be replayed.
#[derive(Debug, Default)]
pub struct Watched<T> {
    value: RwLock<T>,
    changed: Notify,
}

impl<T> Watched<T> {
    pub fn new(value: T) -> Self {
        Self { value: value.into(), changed: Notify::new() }
    }

    /// Changes wait for the guard, so do not keep it.
    pub fn borrow(&self) -> RwLockReadGuard<'_, T> {
        self.value.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the value, and wakes the waiters.
    pub fn modify<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let result = change(&mut self.value.write().unwrap_or_else(PoisonError::into_inner));
        self.changed.notify_waiters();
        result
    }

    /// Gives the old value.
    pub fn replace(&self, new: T) -> T {
        self.modify(|value| std::mem::replace(value, new))
    }

    /// Waits until `find` gives something for the value.
    pub async fn wait_map<R>(&self, mut find: impl FnMut(&T) -> Option<R>) -> R {
        loop {
            // Made before the value is read, so it hears of every change after that.
            let changed = self.changed.notified();
            if let Some(found) = find(&self.borrow()) {
                return found;
            }
            changed.await;
        }
    }

    pub async fn wait_for(&self, mut is_ready: impl FnMut(&T) -> bool) {
        self.wait_map(|value| is_ready(value).then_some(())).await;
    }
}
