//! `$indexStats`: how often each server has used each index.

use std::collections::{BTreeMap, BTreeSet};

use dynaport_mql::Namespace;
use dynaport_mql::raw::Doc;

use crate::entry::{child, count, date, text};
use crate::evidence::Evidence;
use crate::gaps::duration;
use crate::observed::IndexUse;

/// How many unused indexes a gap names.
const MAX_NAMED: usize = 10;

/// The rows so far, by index and then by host, so that a server which is named twice counts once.
#[derive(Default)]
pub struct IndexStats(BTreeMap<(Namespace, String), BTreeMap<String, IndexAccesses>>);

struct IndexAccesses {
    operations: u64,
    seconds: f64,
}

impl IndexStats {
    /// Takes what one URI gave. Each row has the server's time in `now`.
    pub fn take(&mut self, rows: &[(&Namespace, Vec<u8>)], evidence: &mut Evidence) {
        let mut longest: Option<f64> = None;
        let mut indexes = BTreeSet::new();
        for (namespace, row) in rows {
            let Some((index, host, accesses)) = Doc::parse(row).ok().and_then(parse) else {
                evidence.unreadable += 1;
                continue;
            };
            longest = Some(accesses.seconds.max(longest.unwrap_or(0.0)));
            let key = ((*namespace).clone(), index.to_owned());
            self.0.entry(key.clone()).or_default().insert(host.into(), accesses);
            indexes.insert(key);
        }
        evidence.gaps.extend(longest.map(|seconds| {
            format!(
                "Its counters start again at each restart, cover at most {}, and are those of one member of each \
                 replica set; name the other members too, with `directConnection=true`.",
                duration(seconds)
            )
        }));

        indexes
            .retain(|key| key.1 != "_id_" && self.0[key].values().all(|accesses| accesses.operations == 0));
        if !indexes.is_empty() {
            let named =
                indexes.iter().take(MAX_NAMED).map(|(namespace, index)| format!("`{index}` on {namespace}"));
            let mut list = named.collect::<Vec<_>>().join(", ");
            if indexes.len() > MAX_NAMED {
                list += &format!(" or {} more", indexes.len() - MAX_NAMED);
            }
            evidence.gaps.push(format!(
                "No query used {list} in that time; check for rare jobs before you drop an index."
            ));
        }
    }

    pub fn finish(self) -> Vec<IndexUse> {
        let uses = self.0.into_iter().map(|((namespace, index), hosts)| IndexUse {
            namespace,
            index,
            operations: hosts.values().map(|accesses| accesses.operations).sum(),
            seconds: hosts.values().map(|accesses| accesses.seconds).fold(0.0, f64::max),
        });
        uses.collect()
    }
}

fn parse(row: Doc<'_>) -> Option<(&str, &str, IndexAccesses)> {
    let accesses = child(row, "accesses")?;
    let seconds = date(row, "now")?.abs_diff(date(accesses, "since")?) as f64 / 1000.0;
    Some((
        text(row, "name")?,
        text(row, "host")?,
        IndexAccesses { operations: count(accesses, "ops")?, seconds },
    ))
}
