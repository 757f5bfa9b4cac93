//! Holds a gateway's writes while it opens a change stream.
//!
//! MongoDB opens one at once, so applications call `watch` and write without waiting for its reply, and expect the event.

use std::time::Duration;

use dynaport_catalog::WatchScope;
use dynaport_mql::Namespace;
use tokio::sync::watch::Sender;

/// A stream can wait a whole lease for a gateway that is frozen. Writes must not.
const MAX_WAIT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct OpeningStreams(Sender<Vec<WatchScope>>);

/// The stream is open once this is dropped.
pub(crate) struct Opening<'a>(&'a OpeningStreams, WatchScope);

impl OpeningStreams {
    pub fn begin(&self, scope: &WatchScope) -> Opening<'_> {
        self.0.send_modify(|scopes| scopes.push(scope.clone()));
        Opening(self, scope.clone())
    }

    pub async fn wait(&self, namespace: &Namespace) {
        let is_clear = |scopes: &Vec<WatchScope>| !scopes.iter().any(|scope| scope.includes(namespace));
        if !is_clear(&self.0.borrow()) {
            let mut scopes = self.0.subscribe();
            let clear = async { scopes.wait_for(is_clear).await.is_ok() };
            let _ = Box::pin(tokio::time::timeout(MAX_WAIT, clear)).await;
        }
    }
}

impl Drop for Opening<'_> {
    fn drop(&mut self) {
        self.0.0.send_modify(|scopes| {
            if let Some(place) = scopes.iter().position(|scope| *scope == self.1) {
                scopes.swap_remove(place);
            }
        });
    }
}
