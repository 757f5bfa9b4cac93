//! Completes the transactions that were being committed at the restored time, from their [`Redo`] records.
//!
//! A transaction holds each of its items until that is written. So if it had begun to commit, every item is either as
//! the transaction left it, or later, or exactly as the transaction found it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use dynaport_catalog::LATEST_LANDING;
use dynaport_catalog::log::{Log, Redo, RedoStep};
use dynaport_dynamo::{Consistency, Write};
use dynaport_layout::{Item, ItemKey, Revision, Stamp};
use futures::TryStreamExt;

use super::RestoreRun;
use crate::Error;

const CONCURRENCY: usize = 32;

/// What a restored item says of one write.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sign {
    Written,
    /// It was to be deleted, and is absent. It may also be that it had yet to be inserted.
    Gone,
    Unwritten,
    /// It was to be inserted, and is absent. It may also be that it had been deleted again.
    Absent,
    /// It is of an earlier time, or of a later one.
    Other,
}

/// A transaction, and what the restored tables show of it.
struct Examined {
    has_begun: bool,
    steps: Vec<(RedoStep, Sign)>,
}

/// One document at one key: a table, the key, and its stamp.
type Occupant = (String, ItemKey, Stamp);

/// Gives how many there were. `names` has each restored table by the name of its source.
pub(super) async fn complete(run: &RestoreRun<'_>, names: &BTreeMap<String, String>) -> Result<u64, Error> {
    let dynamo = &run.context.dynamo;
    let seconds = run.time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let margin = 2 * LATEST_LANDING.as_secs();
    // The record is one of the transaction's items too, so the restored log may lack it.
    let find_open = async |later_log: &str| {
        let log = Log::in_table(dynamo, later_log);
        let records = log.redo_records(seconds - margin..=seconds + margin).map_err(Error::from);
        let examined = records.map_ok(|redo| examine(run, names, redo)).try_buffer_unordered(CONCURRENCY);
        examined.try_filter(|found| std::future::ready(!found.steps.is_empty())).try_collect().await
    };
    let mut torn = choose_torn(run.just_after(&run.source.prefix.log(), find_open).await?);

    // An insert that is there a moment later had not been made yet. Otherwise a lone delete has undone it anyway.
    for table in names.keys() {
        let is_in_doubt =
            |(step, sign): &&mut (RedoStep, Sign)| *sign == Sign::Absent && step.table == *table;
        let in_doubt = Vec::from_iter(torn.iter_mut().flatten().filter(is_in_doubt));
        if in_doubt.is_empty() {
            continue;
        }
        let settle = async |later: &str| {
            for (step, sign) in in_doubt {
                let found = dynamo.get(later, &step.key, Consistency::Strong).await?;
                let is_same = |found: Item| {
                    Some(Revision::of(&found).stamp) == written(step).map(|written| written.stamp)
                };
                *sign = if found.is_some_and(is_same) { Sign::Unwritten } else { Sign::Other };
            }
            Ok(())
        };
        run.just_after(table, settle).await?;
    }
    let mut completed = 0;
    for steps in torn {
        let writes = steps.into_iter().filter(|(_, sign)| *sign == Sign::Unwritten).map(|(step, _)| {
            let table = Arc::from(&*names[&step.table]);
            step.after.map_or_else(|| Write::delete(&table, step.key), |item| Write::put(&table, item))
        });
        let writes = Vec::from_iter(writes);
        completed += u64::from(!writes.is_empty());
        dynamo.write_all(&writes).await?;
    }
    Ok(completed)
}

/// Of one that has certainly begun to commit, it keeps only the steps that may be missing.
async fn examine(
    run: &RestoreRun<'_>,
    names: &BTreeMap<String, String>,
    redo: Redo,
) -> Result<Examined, Error> {
    let (dynamo, mut steps) = (&run.context.dynamo, Vec::new());
    for step in redo.steps {
        let Some(table) = names.get(&step.table) else { continue };
        let found = dynamo.get(table, &step.key, Consistency::Strong).await?.as_ref().map(Revision::of);
        let sign = match (found, written(&step), &step.before) {
            (Some(found), Some(written), _) if found.shows(&written) => Sign::Written,
            (Some(found), _, Some((before, _))) if found.last_write() == before => Sign::Unwritten,
            (None, None, _) => Sign::Gone,
            (None, Some(_), None) => Sign::Absent,
            _ => Sign::Other,
        };
        steps.push((step, sign));
    }
    let has_begun = steps.iter().any(|(_, sign)| *sign == Sign::Written)
        || dynamo.get(&run.context.prefix.log(), &redo.key, Consistency::Strong).await?.is_some();
    steps.retain(|(_, sign)| !has_begun || matches!(sign, Sign::Unwritten | Sign::Absent));
    Ok(Examined { has_begun, steps })
}

/// The steps of the transactions that are to be whole.
fn choose_torn(mut all: Vec<Examined>) -> Vec<Vec<(RedoStep, Sign)>> {
    let inserted = |step: &RedoStep| Some((step.table.clone(), step.key.clone(), written(step)?.stamp));
    let replaced = |step: &RedoStep| Some((step.table.clone(), step.key.clone(), step.before.as_ref()?.1));
    let absent = all.iter().flat_map(|found| &found.steps).filter(|(_, sign)| *sign == Sign::Absent);
    let absent: BTreeSet<Occupant> = absent.filter_map(|(step, _)| inserted(step)).collect();
    // Where only a delete suggests that it had begun, completing it leaves it whole even if it had not.
    for Examined { has_begun, steps } in &mut all {
        let has_deleted = |(step, sign): &(RedoStep, Sign)| {
            *sign == Sign::Gone && replaced(step).is_some_and(|gone| !absent.contains(&gone))
        };
        *has_begun |= steps.iter().any(has_deleted) && steps.iter().all(|(_, sign)| *sign != Sign::Other);
    }
    // A document that a later transaction has found must be there.
    let (begun, later): (Vec<_>, Vec<_>) = all.into_iter().partition(|found| found.has_begun);
    let needed: BTreeSet<Occupant> =
        later.iter().flat_map(|found| &found.steps).filter_map(|(step, _)| replaced(step)).collect();
    let mut torn = Vec::from_iter(begun.into_iter().map(|found| found.steps));
    for (step, sign) in torn.iter_mut().flatten() {
        if *sign == Sign::Absent && inserted(step).is_some_and(|document| needed.contains(&document)) {
            *sign = Sign::Unwritten;
        }
    }
    torn
}

fn written(step: &RedoStep) -> Option<Revision> {
    step.after.as_ref().map(|item| Revision::of(&item.to_item()))
}
