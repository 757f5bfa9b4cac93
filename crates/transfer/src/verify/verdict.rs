//! Notes a verification's result in the catalog, and lets documents expire once their copy is verified.

use dynaport_catalog::{
    Catalog, CopyInfo, Definition, Expiry, ExpiryStream, LateBatches, Lifecycle, Verification, VerifyTally,
};
use dynaport_layout::Table;
use dynaport_mql::Namespace;

use super::Verifier;
use super::round::{Round, abandon};
use crate::state::timestamp;
use crate::{Context, Error};

impl Verifier<'_> {
    pub(super) async fn record(&self, verdicts: &[VerifyTally]) -> Result<(), Error> {
        let Some(live) = self.live else {
            // The verdict stands even for someone who may only read the target.
            if let Err(error) = Box::pin(self.record_unfollowed(verdicts)).await {
                self.context.observer.warn(&format!("the result was not recorded: {error}"));
            }
            return Ok(());
        };
        live.turn(async |follower| {
            let mut clean = 0;
            for (number, verdict) in verdicts.iter().enumerate() {
                let counts = self.end_round(&follower.catalog, number).await?
                    && self.record_one(&follower.catalog, number, *verdict).await?;
                clean += usize::from(counts && verdict.differences == 0);
            }
            let began = self.rounds.each.iter().filter_map(|(_, round)| round.began.as_ref()).min();
            match began.filter(|began| clean == follower.collections() && **began > follower.state.checked) {
                Some(began) => {
                    follower.state.checked = began.clone();
                    follower.save().await
                }
                None => Ok(()),
            }
        })
        .await
    }

    async fn record_unfollowed(&self, verdicts: &[VerifyTally]) -> Result<(), Error> {
        let (definitions, mut counted) = (self.catalog.definitions().await?, Vec::new());
        for (number, (namespace, _)) in self.rounds.each.iter().enumerate() {
            if self.end_round(self.catalog, number).await?
                && definitions.get(namespace).is_some_and(|found| self.is_about(number, &found.lifecycle))
            {
                counted.push(number);
            }
        }
        if counted.is_empty() {
            return Ok(());
        }
        // A comparison can be made in either Region, but a definition changes only in the active one.
        let context = self.context.heeding_epoch().await?;
        let catalog = context.catalog().await?;
        if catalog.has_old_gateways().await? {
            return Err(Error::OldGateways);
        }
        catalog.upgrade().await?;
        for number in counted {
            if self.record_one(&catalog, number, verdicts[number]).await? && verdicts[number].differences == 0
            {
                begin_expiry(&context, &catalog, &self.job.collections[number].table).await?;
            }
        }
        Ok(())
    }

    /// False if the round was abandoned, or another worker has ended it. Its verdict then does not count.
    async fn end_round(&self, catalog: &Catalog, number: usize) -> Result<bool, Error> {
        let (namespace, round) = &self.rounds.each[number];
        if !self.rounds.is_shared {
            return Ok(true);
        }
        if catalog.get::<Round>(namespace).await?.as_ref() != Some(round) {
            return Ok(false);
        }
        abandon(catalog, namespace).await.map(|()| true)
    }

    /// Whether the collection holds a finished copy of the very source that was compared.
    fn is_about(&self, number: usize, lifecycle: &Lifecycle) -> bool {
        let fingerprint = &self.job.collections[number].survey.fingerprint;
        lifecycle.is_whole()
            && lifecycle.is_followed() == self.live.is_some()
            && lifecycle.copy().is_some_and(|copy| copy.fingerprint == *fingerprint)
    }

    /// Says whether the verdict counts.
    async fn record_one(
        &self,
        catalog: &Catalog,
        number: usize,
        verdict: VerifyTally,
    ) -> Result<bool, Error> {
        let (namespace, round) = &self.rounds.each[number];
        let began = round.at.parse().map_or(0, jiff::Timestamp::as_second).unsigned_abs();
        let verification =
            Verification { at: timestamp(self.context.dynamo.clock()), differences: verdict.differences };
        let (is_followed, mut counts, mut has_new_indexes) = (self.live.is_some(), false, false);
        let record = |_: &Namespace, mut found: Option<Definition>| {
            let definition = found.as_mut().filter(|found| self.is_about(number, &found.lifecycle));
            counts = definition.is_some();
            if let Some(definition) = definition {
                has_new_indexes = verdict.differences == 0 && definition.finish_building();
                let copy = definition.lifecycle.copy_mut().expect("the verdict is about a copy");
                copy.verification = Some(verification.clone());
                copy.stalled_until.take_if(|until| is_followed && began > *until);
            }
            Ok::<_, Error>(found)
        };
        catalog.redefine([namespace], record).await?;
        if has_new_indexes {
            catalog.publish().await?;
        }
        if counts && is_followed {
            catalog
                .update(namespace, |late: Option<LateBatches>| late.filter(|late| began <= late.until))
                .await?;
        }
        Ok(counts)
    }
}

/// For a collection that is verified and no longer followed.
pub(crate) async fn begin_expiry(context: &Context, catalog: &Catalog, table: &Table) -> Result<(), Error> {
    let namespace = &table.plan().namespace;
    let Some(expiry) = raise_expiry(catalog, namespace, Expiry::Swept).await? else { return Ok(()) };
    if table.expires() {
        catalog.publish().await?;
    }
    let observed = catalog.definition(namespace).await?.map(|found| found.observed).unwrap_or_default();
    if table.clone().observing(&observed).suits_native_ttl()
        && expiry != Expiry::Started
        && let Err(error) = start_native_expiry(context, catalog, table).await
    {
        context
            .observer
            .warn(&format!("{namespace}: DynamoDB's TTL may still be off; run the command again: {error}"));
    }
    Ok(())
}

async fn start_native_expiry(context: &Context, catalog: &Catalog, table: &Table) -> Result<(), Error> {
    let (namespace, tables) = (&table.plan().namespace, context.tables(table.plan()));
    if table.entry_indexes().next().is_some() || !context.dynamo.is_empty(&tables.side).await? {
        ExpiryStream::start(catalog, &context.dynamo, &tables.main).await?;
    }

    if raise_expiry(catalog, namespace, Expiry::Starting).await?.is_some() {
        context.dynamo.tables().start_expiry(&tables.main).await?;
    }
    raise_expiry(catalog, namespace, Expiry::Started).await.map(drop)
}

/// Gives the step that it is at then. `None` if the copy is not a verified one, as after another process has started
/// over.
async fn raise_expiry(
    catalog: &Catalog,
    namespace: &Namespace,
    expiry: Expiry,
) -> Result<Option<Expiry>, Error> {
    let mut reached = None;
    let raise = |lifecycle: &mut Lifecycle| {
        let may_expire = lifecycle.may_expire();
        let is_verified =
            |copy: &&mut CopyInfo| copy.verification.as_ref().is_some_and(|last| last.differences == 0);
        reached = lifecycle.copy_mut().filter(|copy| may_expire || is_verified(copy)).map(|copy| {
            copy.expiry = copy.expiry.max(expiry);
            copy.expiry
        });
    };
    catalog.transition([namespace], raise).await?;
    Ok(reached)
}
