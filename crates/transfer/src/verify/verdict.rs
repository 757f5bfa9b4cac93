//! Notes a verification's result in the catalog, and lets documents expire once their copy is proven.

use dynaport_catalog::{Catalog, Verified, WriteOwner};
use dynaport_layout::Table;

use super::Verification;
use super::round::{Round, abandon};
use crate::follow::PendingPlan;
use crate::late_batches::LateBatches;
use crate::state::{CopyState, Expiry, Stage, timestamp};
use crate::{Context, Error, Verdict};

impl Verification<'_> {
    pub(super) async fn record(&self, verdicts: &[Verdict]) -> Result<(), Error> {
        let Some(live) = self.live else {
            for (number, verdict) in verdicts.iter().enumerate() {
                // The verdict stands even for someone who may only read the target.
                if let Err(error) = self.record_one(self.catalog, number, *verdict).await {
                    let namespace = &self.rounds.each[number].0;
                    self.context.observer.warn(&format!("{namespace}: the result was not recorded: {error}"));
                }
            }
            return Ok(());
        };
        live.turn(async |follower| {
            let mut clean = 0;
            for (number, verdict) in verdicts.iter().enumerate() {
                clean += usize::from(
                    self.record_one(&follower.catalog, number, *verdict).await? && verdict.differences == 0,
                );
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

    /// Says whether the verdict counts: it must be about a finished copy of this very source, as it is still
    /// defined, and no other worker must have recorded it.
    async fn record_one(&self, catalog: &Catalog, number: usize, verdict: Verdict) -> Result<bool, Error> {
        let collection = &self.job.collections[number];
        let (namespace, round) = &self.rounds.each[number];
        if self.rounds.is_shared && catalog.get::<Round>(namespace).await?.as_ref() != Some(round) {
            return Ok(false);
        }
        let is_followed = catalog.write_owner(namespace).await? == WriteOwner::Following;
        let state = catalog.get::<CopyState>(namespace).await?.filter(|state| {
            !matches!(state.stage, Stage::Copying { .. })
                && state.fingerprint == collection.survey.fingerprint
                && is_followed == self.live.is_some()
        });
        if self.rounds.is_shared {
            abandon(catalog, namespace).await?;
        }
        let Some(mut state) = state else { return Ok(false) };
        if is_followed {
            if verdict.differences == 0 {
                PendingPlan::promote(catalog, namespace).await?;
            }
            let began = round.at.parse().map_or(0, jiff::Timestamp::as_second);
            if catalog.get::<LateBatches>(namespace).await?.is_some_and(|late| began > late.until) {
                catalog.remove::<LateBatches>(namespace).await?;
            }
        }
        state.stage = Stage::Verified { at: timestamp(), differences: verdict.differences };
        catalog.save([(namespace, &state)]).await?;
        if verdict.differences == 0 && !is_followed {
            begin_expiry(self.context, catalog, &collection.table, state).await?;
        }
        Ok(true)
    }
}

/// For a collection that is verified and writable.
pub(crate) async fn begin_expiry(
    context: &Context,
    catalog: &Catalog,
    table: &Table,
    state: CopyState,
) -> Result<(), Error> {
    let namespace = &table.plan().namespace;
    catalog.save([(namespace, &Verified {})]).await?;
    if table.expires() {
        catalog.publish().await?;
    }
    // DynamoDB's TTL deletes an item and nothing else, so it is safe only where there is nothing else.
    if table.expires()
        && !table.has_entries()
        && state.expiry != Expiry::Started
        && let Err(error) = start_native_expiry(context, catalog, table, state).await
    {
        context
            .observer
            .warn(&format!("{namespace}: DynamoDB's TTL may still be off; run the command again: {error}"));
    }
    Ok(())
}

async fn start_native_expiry(
    context: &Context,
    catalog: &Catalog,
    table: &Table,
    state: CopyState,
) -> Result<(), Error> {
    let (namespace, tables) = (&table.plan().namespace, context.tables(table.plan()));
    if !context.dynamo.is_empty(&tables.side).await? {
        context.observer.warn(&format!(
            "{namespace}: DynamoDB's TTL stays off, because it would leave large documents' parts behind"
        ));
        return Ok(());
    }
    catalog.save([(namespace, &CopyState { expiry: Expiry::Starting, ..state.clone() })]).await?;
    context.dynamo.start_expiry(&tables.main).await?;
    Ok(catalog.save([(namespace, &CopyState { expiry: Expiry::Started, ..state })]).await?)
}
