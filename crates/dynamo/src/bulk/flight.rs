//! The batches in flight, collected several at a time.
//!
//! Waking the writer's thread for each reply, and then another thread for the one batch that replaces it, costs
//! more than signing that batch.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::task::JoinSet;

pub(super) struct InFlight<T> {
    tasks: JoinSet<T>,
    /// A permit for each task that has ended and is not yet collected.
    ended: Arc<Semaphore>,
}

impl<T: Send + 'static> InFlight<T> {
    pub fn new() -> Self {
        Self { tasks: JoinSet::new(), ended: Semaphore::new(0).into() }
    }

    pub fn len(&self) -> usize {
        self.tasks.len()
    }

    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    pub fn launch(&mut self, batch: impl Future<Output = T> + Send + 'static) {
        let ended = self.ended.clone();
        self.tasks.spawn(async move {
            let outcome = batch.await;
            ended.add_permits(1);
            outcome
        });
    }

    /// Gives all that have ended, once `wanted` have or, after `timeout`, once any has. `None` if there are
    /// none to wait for. Dropping this future loses nothing.
    pub async fn collect(&mut self, wanted: u32, timeout: Duration) -> Option<Vec<T>> {
        if wanted > 1 {
            _ = tokio::time::timeout(timeout, self.ended.acquire_many(wanted)).await;
        }
        let first = self.tasks.join_next().await?;
        let all = std::iter::successors(Some(first), |_| self.tasks.try_join_next());
        let all = Vec::from_iter(
            all.map(|joined| joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic()))),
        );
        self.ended.forget_permits(all.len());
        Some(all)
    }

    /// Waits for all, however they end.
    pub async fn drain(mut self) {
        while self.tasks.join_next().await.is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::task::yield_now;

    use super::*;

    #[tokio::test]
    async fn it_waits_for_several_only_until_the_timeout() {
        let mut flight = InFlight::new();
        for _ in 0..2 {
            (0..2).for_each(|number| flight.launch(async move { number }));
            yield_now().await;
            assert_eq!(flight.collect(3, Duration::MAX).now_or_never(), None);
            flight.launch(async { 2 });
            assert_eq!(flight.collect(3, Duration::MAX).await, Some(vec![0, 1, 2]));
        }

        flight.launch(std::future::pending());
        flight.launch(async { 3 });
        assert_eq!(flight.collect(2, Duration::ZERO).await, Some(vec![3]));
        assert_eq!(flight.len(), 1);
    }

    #[tokio::test]
    async fn draining_waits_for_the_rest_after_one_has_panicked() {
        let (mut flight, (sender, mut landed)) = (InFlight::new(), tokio::sync::oneshot::channel());
        flight.launch(async { panic!("the first batch") });
        flight.launch(async {
            yield_now().await;
            sender.send(()).unwrap();
        });
        flight.drain().await;
        assert_eq!(landed.try_recv(), Ok(()));
    }
}
