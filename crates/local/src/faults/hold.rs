//! Requests that wait on their way to the database until a test lets them land.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;

/// Orders a race without sleeping. A held request lands on release, even if its sender has gone.
/// Clones are the same hold.
///
/// ```
/// use dynaport_local::{Fault, Faults, Hold, Local, Operation};
///
/// # async fn race(local: Local) {
/// let hold = Hold::default();
/// local.set_faults(Faults::default().on(Operation::UpdateItem, 1, Fault::Hold(hold.clone())));
/// // Start an update in another task.
/// hold.wait_for(1).await;
/// // Do what the update is to land after.
/// hold.release().await;
/// # }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Hold {
    state: Arc<Mutex<HoldState>>,
    /// Unlike a `watch`, it wakes requests in the order in which they came.
    changed: Arc<Notify>,
}

#[derive(Debug, Default)]
struct HoldState {
    arrived: usize,
    landed: usize,
    is_released: bool,
}

/// One held request. It counts as landed once this is dropped.
pub(crate) struct Held(Hold);

impl Hold {
    /// How many requests have met this hold.
    pub fn arrived(&self) -> usize {
        self.state().arrived
    }

    /// Waits until so many requests have met this hold.
    pub async fn wait_for(&self, requests: usize) {
        self.until(|state| state.arrived >= requests).await;
    }

    /// Lets the held requests go, and waits until they have been run. Later ones are not held.
    pub async fn release(&self) {
        self.update(|state| state.is_released = true);
        self.until(|state| state.landed == state.arrived).await;
    }

    pub(crate) fn enter(&self) -> Held {
        self.update(|state| state.arrived += 1);
        Held(self.clone())
    }

    async fn until(&self, is_reached: impl Fn(&HoldState) -> bool) {
        loop {
            let changed = self.changed.notified();
            if is_reached(&self.state()) {
                return;
            }
            changed.await;
        }
    }

    fn update(&self, change: impl FnOnce(&mut HoldState)) {
        change(&mut self.state());
        self.changed.notify_waiters();
    }

    fn state(&self) -> MutexGuard<'_, HoldState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Held {
    pub async fn released(&self) {
        self.0.until(|state| state.is_released).await;
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.0.update(|state| state.landed += 1);
    }
}

impl PartialEq for Hold {
    fn eq(&self, other: &Hold) -> bool {
        Arc::ptr_eq(&self.state, &other.state)
    }
}

impl Eq for Hold {}
