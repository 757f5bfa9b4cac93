//! What a re-key would cost, and which documents would stop it. It only reads.

use std::collections::HashSet;

use dynaport_dynamo::Segment;
use dynaport_layout::Observed;
use dynaport_layout::plan::CollectionPlan;
use dynaport_mql::raw::Doc;
use futures::{TryStreamExt, stream};
use serde::Serialize;

use super::begin::compile;
use super::mirror::{Wanted, old_row, unfit};
use super::{RekeyError, Rekeyer, Result, Unfit};
use crate::exec::Reader;

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Survey {
    pub documents: u64,
    /// Of the copy. Its writes are fenced, which doubles them.
    pub write_units: u64,
    /// Of the copy and the verification.
    pub read_units: u64,
    /// Of the new tables.
    pub bytes: u64,
}

impl Rekeyer<'_> {
    /// Lays each of a collection's documents out under a plan, and shows `each` the document or why it does not fit.
    pub async fn survey(
        &self,
        plan: &CollectionPlan,
        each: &mut (dyn FnMut(Result<Doc<'_>, Unfit>) + Send),
    ) -> Result<Survey> {
        let absent = || RekeyError::Refused(format!("{} is not in the target", plan.namespace));
        let (dynamo, live) =
            (&self.store.0.dynamo, self.snapshot().await?.meta(&plan.namespace)?.ok_or_else(absent)?);
        let (table, reader) =
            (compile(plan)?.observing(&Observed::of_empty(plan)), Reader::consistent(dynamo, &live));
        // What the old table keeps unique needs no memory here.
        let may_clash = !live.definition.plan.index_id
            || plan.indexes.iter().any(|index| index.proposed && index.definition.is_unique());
        let documents = dynamo.tables().size(&live.tables.main).await?.items;
        self.observer.begin("Reading", Some(documents));
        let mut pages = stream::select_all(
            Segment::covering(documents).map(|segment| dynamo.scan(&live.tables.main, segment)),
        );
        let (mut survey, mut taken, mut scanned_bytes) = (Survey::default(), HashSet::new(), 0);
        while let Some(page) = pages.try_next().await? {
            self.observer.advance(page.len() as u64);
            for item in page {
                let wanted = old_row(&reader, item)
                    .await
                    .and_then(|row| row.map(|row| Wanted::new(&table, row)).transpose());
                let wanted = wanted.and_then(|wanted| {
                    let clashes = |wanted: &&Wanted| {
                        let unique =
                            wanted.side.iter().filter(|(_, is_unique)| *is_unique).map(|(item, _)| item);
                        may_clash && !unique.chain([&wanted.item]).all(|item| taken.insert(item.key.digest()))
                    };
                    match wanted.iter().find(clashes) {
                        Some(second) => {
                            Err(unfit(&second.row, "another document has its key or a unique value".into()))
                        }
                        None => Ok(wanted),
                    }
                });
                let Wanted { row, item, side } = match wanted {
                    Ok(Some(wanted)) => wanted,
                    Ok(None) => continue,
                    Err(RekeyError::Unfit(unfit)) => {
                        each(Err(unfit));
                        continue;
                    }
                    Err(error) => return Err(error),
                };
                each(Ok(row.doc.as_doc()));
                let [size, copies] = [item.size as u64, 1 + table.schema().indexes.len() as u64];
                let side = || side.iter().map(|(item, _)| item.size as u64);
                survey.documents += 1;
                survey.bytes += size * copies + side().sum::<u64>();
                survey.write_units += (1 + copies) * size.div_ceil(1024)
                    + side().map(|size| 2 * size.div_ceil(1024)).sum::<u64>();
                // Each pass scans one table, and gets what that leads to.
                let item_reads = (2 + side().count() as u64) * size.div_ceil(4096);
                survey.read_units += item_reads + side().map(|size| size.div_ceil(4096)).sum::<u64>();
                scanned_bytes += 3 * size + side().sum::<u64>();
            }
        }
        survey.read_units += scanned_bytes.div_ceil(4096);
        Ok(survey)
    }
}
