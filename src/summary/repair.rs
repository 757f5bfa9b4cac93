//! The result of `repair`, which `failover` and `restore` show too.

use dynaport_transfer::{Repair, Restore};

use super::{Summary, count, findings, next, number, paragraphs};

impl Summary<'_> {
    pub fn restore(
        &self,
        Restore { time, collections, lost, completed_transactions, repair }: &Restore,
    ) -> String {
        paragraphs([
            format!(
                "Restored {} as of {time}. Transactions that were being committed then, and are now whole: {completed_transactions}.\n",
                count(collections.len() as u64, "collection")
            ),
            lost.iter()
                .map(|name| format!("{name} is left out, because its table has been deleted since.\n"))
                .collect(),
            repaired(repair),
            next([(format!("dynaport serve{}", self.options()), "serve the restored tables")]),
        ])
    }

    pub fn repair(&self, repair: &Repair) -> String {
        let command = format!("dynaport repair{}", self.options());
        let step = match repair {
            Repair { dry_run: true, tally, .. } if tally.changes() > 0 => {
                next([(command, "make those changes")])
            }
            Repair { tally, .. } if tally.damaged > 0 => next([(command, "once you have mended those")]),
            _ => String::new(),
        };
        paragraphs([repaired(repair), step])
    }
}

pub(super) fn repaired(repair: &Repair) -> String {
    let tally = &repair.tally;
    let [added, removed, items, parts, reassigned, expiries] = [
        tally.entries_added,
        tally.entries_removed,
        tally.items_removed,
        tally.parts_removed,
        tally.parts_corrected,
        tally.expiries_corrected,
    ]
    .map(number);
    let mut text = format!("Checked {}. ", count(tally.items, "item"));
    if tally.changes() == 0 {
        text += "Nothing needs to be changed.\n";
    } else {
        text += if repair.dry_run { "This is a dry run; these changes were not made.\n" } else { "" };
        text += &format!("Index entries added: {added}; removed: {removed}. Items removed: {items}. ");
        text += &format!(
            "Parts removed: {parts}; corrected: {reassigned}. Times of expiry corrected: {expiries}.\n"
        );
        if tally.counts_corrected > 0 {
            text += "Counters disagreed with the documents. Counts do without any that gateways must build again.\n";
        }
    }
    for namespace in &repair.resumed {
        text += &format!("{namespace}: it went on from an interrupted repair, whose counts are included.\n");
    }
    for skipped in &repair.skipped {
        text += &format!("{} was not checked, because {}.\n", skipped.namespace, skipped.reason);
    }
    if let earlier @ 1.. = tally.damaged.saturating_sub(repair.damage.count) {
        text += &format!(
            "The interrupted repair found {}; run it again to list them.\n",
            count(earlier, "damaged document")
        );
    }
    text + &findings(&repair.damage, "damaged document")
}
