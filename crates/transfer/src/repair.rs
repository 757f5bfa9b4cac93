//! `repair`: the store's scrubber, run over every collection, with its findings in a file.

use std::sync::Mutex;

use dynaport_mongo::Selection;
use dynaport_mql::Namespace;
pub use dynaport_store::{Damage, RepairOptions};
use dynaport_store::{RepairObserver, Repaired, Repairer, ScrubTally};
use serde::Serialize;

use crate::journal::Journal;
use crate::{Context, Error, Findings};

const FILE: &str = "damage.jsonl";

#[derive(Clone, Debug, Default, Serialize)]
pub struct Repair {
    pub dry_run: bool,
    /// With what an interrupted repair had done, if this one went on from it.
    #[serde(flatten)]
    pub tally: ScrubTally,
    pub resumed: Vec<Namespace>,
    pub skipped: Vec<Skipped>,
    /// What only a person can mend.
    pub damage: Findings<Damage>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Skipped {
    pub namespace: Namespace,
    pub reason: &'static str,
}

impl Repair {
    /// Whether every collection was scrubbed, and nothing is left to mend.
    pub fn is_clean(&self) -> bool {
        self.tally.damaged == 0 && self.skipped.is_empty() && !(self.dry_run && self.tally.changes() > 0)
    }
}

/// Makes the entries and parts of the selected collections agree with their items, while gateways go on working.
pub async fn repair(
    context: &Context,
    selection: &Selection,
    options: RepairOptions,
) -> Result<Repair, Error> {
    context.catalog().await?;
    let context = if options.dry_run { context } else { &context.heeding_epoch().await? };
    if !options.dry_run {
        Box::pin(context.finish_transactions()).await?;
    }
    run(context, Some(selection), options).await
}

/// Writes to the context's Region, active or not.
pub(crate) async fn run(
    context: &Context,
    selection: Option<&Selection>,
    options: RepairOptions,
) -> Result<Repair, Error> {
    let journal = Journal::replacing(context.out.join(FILE))?;
    let listener = Listener { context, found: Mutex::new((Findings::default(), journal, Ok(()))) };
    let mut repair = Repair { dry_run: options.dry_run, ..Repair::default() };
    let repairer = Repairer::open(context.dynamo.clone(), context.prefix.clone(), options).await?;
    let scrub = async {
        let (all, mut chosen) = (repairer.collections().len(), repairer.collections());
        chosen.retain(|namespace| selection.is_none_or(|selection| selection.includes(namespace)));
        if chosen.is_empty() && all > 0 {
            return Err(Error::NothingToRepair);
        }
        context.observer.begin("Repairing", None, 0);
        for namespace in chosen {
            match repairer.repair(&namespace, &listener).await? {
                Repaired::Scrubbed { tally, is_resumed } => {
                    repair.tally += tally;
                    repair.resumed.extend(is_resumed.then_some(namespace));
                }
                Repaired::Skipped(reason) => repair.skipped.push(Skipped { namespace, reason }),
            }
        }
        Ok(())
    };
    let outcome = Box::pin(scrub).await;
    repairer.close().await;
    let (damage, mut journal, written) = listener.found.into_inner().expect("no holder panics");
    outcome.and(written).and(journal.sync()).map(|()| Repair { damage, ..repair })
}

struct Listener<'a> {
    context: &'a Context,
    /// With the first failure to write the file.
    found: Mutex<(Findings<Damage>, Journal, Result<(), Error>)>,
}

impl RepairObserver for Listener<'_> {
    fn advance(&self, count: u64) {
        self.context.observer.advance(count);
    }

    fn damage(&self, damage: Damage) {
        let (findings, journal, written) = &mut *self.found.lock().expect("no holder panics");
        if written.is_ok() {
            *written = journal.append(&damage);
        }
        findings.file = Some(journal.path.clone());
        findings.note(damage);
    }
}
