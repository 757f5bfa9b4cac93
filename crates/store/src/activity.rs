//! What a task is working on, so that metrics can put each request down to a query shape.

use std::sync::{Arc, OnceLock};

tokio::task_local! {
    static CURRENT: Activity;
}

/// One command. Its shape is that of its first query, so a `$lookup` counts towards the query that it joins.
#[derive(Clone, Debug)]
pub struct Activity {
    pub command: &'static str,
    shape: Arc<OnceLock<String>>,
}

impl Activity {
    pub fn new(command: &'static str) -> Self {
        Self { command, shape: Arc::default() }
    }

    /// The one that the running task carries out, if any.
    pub fn current() -> Option<Self> {
        CURRENT.try_with(Self::clone).ok()
    }

    /// Gives the current activity its shape, unless it has one. Without an activity this costs nothing.
    pub fn describe(shape: impl FnOnce() -> String) {
        let _ = CURRENT.try_with(|activity| _ = activity.shape.get_or_init(shape));
    }

    /// It names fields, never values. Empty until a query or an insert has begun.
    pub fn shape(&self) -> &str {
        self.shape.get().map_or("", String::as_str)
    }

    pub fn carry_out<Work: Future>(&self, work: Work) -> impl Future<Output = Work::Output> + use<Work> {
        CURRENT.scope(self.clone(), work)
    }
}
