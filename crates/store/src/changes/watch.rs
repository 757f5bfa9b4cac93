//! Turning the log on for a scope, and off again when nobody has read it for long enough.

use std::time::Duration;

use dynaport_catalog::{Amendment, Definition, Watch, WatchScope, WriteOwner};
use dynaport_dynamo::{Action, Outcome};
use dynaport_mql::raw::DocBuf;
use dynaport_mql::{Code, Error};

use super::Event;
use crate::Result;
use crate::catalog_cache::{CatalogCache, Decision, Snapshot};
use crate::ddl::read_definition;
use crate::error::from_target;

impl CatalogCache {
    /// Has the scope's changes logged from now on, for at least so long. It sends nothing if they will be.
    pub async fn watch(&self, scope: &WatchScope, at_least: Duration) -> Result<()> {
        let needed = self.dynamo.clock().unix_seconds() + at_least.as_secs();
        // Each extension is a change of the catalog, so they are made in steps.
        let until = needed + at_least.as_secs().min(3600);
        loop {
            let snapshot = self.trusted_snapshot().await?;
            let found = snapshot.contents.watches.get(scope).cloned();
            let since = match &found {
                Some(Watch { since: Some(_), until, .. }) if *until >= needed || !self.has_lease => {
                    return Ok(());
                }
                Some(Watch { since: None, version, .. }) if self.has_lease => {
                    self.settle(*version).await?;
                    // DynamoDB's own deletes would have no events. The sweeper tries again if this fails.
                    for meta in snapshot
                        .metas()
                        .filter(|meta| scope.includes(&meta.namespace) && meta.write.expires())
                    {
                        _ = self.stop_native_ttl(&meta.tables.main).await;
                    }
                    Some(self.change_log.barrier().await?)
                }
                Some(Watch { since: since @ Some(_), .. }) => *since,
                _ => {
                    self.require_loggable(&snapshot, scope)?;
                    self.prepare_log().await?;
                    None
                }
            };
            let decide = |snapshot: &Snapshot| {
                if snapshot.contents.watches.get(scope) != found.as_ref() {
                    return Ok(Decision::unchanged(()));
                }
                let version = found.as_ref().map_or(snapshot.contents.version + 1, |found| found.version);
                let until = until.max(found.as_ref().map_or(0, |found| found.until));
                let watch = Watch { scope: scope.clone(), version, since, until };
                Ok(Decision { amendments: vec![Amendment::Watch(scope.clone(), Some(watch))], reply: () })
            };
            self.amend(decide).await?;
        }
    }

    /// Only gateways log their writes, so a stream would be silent about a follower's.
    fn require_loggable(&self, snapshot: &Snapshot, scope: &WatchScope) -> Result<()> {
        let is_migrating = |namespace: &&_| {
            scope.includes(namespace) && !matches!(snapshot.write_owner(namespace), WriteOwner::Target { .. })
        };
        let reason = match snapshot.namespaces().find(is_migrating) {
            _ if !self.has_lease => "this store, or its AWS credentials, may only read".into(),
            Some(namespace) => format!("{namespace} is still being copied or followed"),
            None => return Ok(()),
        };
        Err(Error::new(Code::IllegalOperation, format!("changes cannot be logged, because {reason}")))
    }

    /// The time after which the log has had every change in the scope, as of all that has been written by now.
    pub async fn logged_since(&self, scope: &WatchScope) -> Result<Option<u64>> {
        self.catch_up().await?;
        Ok(self.snapshot().contents.logged_since(scope))
    }

    pub fn has_expired_watches(&self) -> bool {
        self.expired_watch(&self.snapshot()).is_some()
    }

    pub async fn remove_expired_watches(&self) -> Result<()> {
        let decide = |snapshot: &Snapshot| {
            let amendments =
                Vec::from_iter(self.expired_watch(snapshot).map(|scope| Amendment::Watch(scope, None)));
            Ok(Decision { reply: !amendments.is_empty(), amendments })
        };
        while self.amend(decide).await? {}
        Ok(())
    }

    fn expired_watch(&self, snapshot: &Snapshot) -> Option<WatchScope> {
        let now = self.dynamo.clock().unix_seconds();
        snapshot.contents.watches.values().find(|watch| watch.until < now).map(|watch| watch.scope.clone())
    }

    /// Logs a definition's events once, however many workers do its phase.
    pub async fn log_definition(&self, definition: &Definition) -> Result<()> {
        let events = definition.events.iter().map(|event| read_definition(Some(event)));
        let events: Vec<_> = events.collect::<Result<_>>()?;
        let once = events.first().and_then(|event| Event(event.as_doc()).nonce()).map(String::from);
        self.log_alone(events, once.as_deref()).await
    }

    /// Logs those of the events that anybody watches, after every earlier commit and before every later one.
    pub async fn log_alone(&self, mut events: Vec<DocBuf>, once: Option<&str>) -> Result<()> {
        let snapshot = self.snapshot();
        events.retain(|event| {
            snapshot.contents.watches.keys().any(|scope| Event(event.as_doc()).concerns(scope))
        });
        if events.is_empty() {
            return Ok(());
        }
        let (log, change_log) = (&self.target.log, &self.change_log);
        let payload = log.pack_events(&events).await.map_err(from_target)?;
        change_log.latest().await?;
        loop {
            let mut ticket = change_log.ticket().await?;
            let mut actions: Vec<Action> = Vec::from_iter(once.map(|nonce| log.note_once(nonce)));
            actions.extend(log.append(ticket.fence, ticket.time, &payload));
            match ticket.deadline.within(self.dynamo.transact(&actions)).await.map_err(from_target)? {
                Outcome::Refused(refusals) if once.is_some() && refusals[0].action == 0 => break,
                Outcome::Refused(_) => change_log.note_fenced(ticket.fence),
                _ => break ticket.is_applied = true,
            }
        }
        change_log.barrier().await.map(drop)
    }
}
