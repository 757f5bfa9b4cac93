//! Writers of one document take turns.
//!
//! Otherwise all of them would read the same revision, one would win, and N writers would send N² requests. In turn,
//! each begins from what the one before it wrote, and sends one. No correctness rests on this: every write is still
//! conditional.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use dynaport_layout::ItemKey;
use tokio::sync::OwnedMutexGuard;

use super::Address;

/// After this a writer goes ahead without its turn, so that one request which hangs holds up no other for long.
const MAX_WAIT: Duration = Duration::from_secs(2);

/// It holds the key of the item that the last writer wrote.
type Queue = tokio::sync::Mutex<Option<ItemKey>>;

/// By the table, and the key that the writers look up: the item's, or a unique entry's.
#[derive(Default)]
pub(crate) struct WriteQueues(Mutex<HashMap<Address, Weak<Queue>>>);

impl WriteQueues {
    pub async fn turn(&self, table: &Arc<str>, key: &ItemKey) -> Option<OwnedMutexGuard<Option<ItemKey>>> {
        let queue = {
            let mut queues = self.0.lock().expect("no holder panics");
            if queues.len() == queues.capacity() {
                queues.retain(|_, queue| queue.strong_count() > 0);
            }
            let known = queues.entry((table.clone(), key.clone())).or_default();
            let queue = known.upgrade().unwrap_or_default();
            *known = Arc::downgrade(&queue);
            queue
        };
        tokio::time::timeout(MAX_WAIT, queue.lock_owned()).await.ok()
    }
}
