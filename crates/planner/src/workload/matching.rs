//! Matches exports, which do not say which database they came from, with a workload, which does.

use std::collections::{BTreeMap, BTreeSet};

use dynaport_layout::plan::Plan;
use dynaport_mql::Namespace;

use super::some_of;

/// For a collection of the workload, the one in the source that it is taken to be.
#[derive(Default)]
pub(super) struct Matches {
    renamed: BTreeMap<Namespace, Namespace>,
    /// What the user is to know of that.
    pub notes: Vec<String>,
}

impl Matches {
    /// Each assumed database is the one of the workload that shares most collections with it. A tie matches nothing.
    pub fn find(assumed: &BTreeSet<Namespace>, used: &BTreeSet<Namespace>, plan: &Plan) -> Self {
        let planned = BTreeSet::from_iter(plan.collections.iter().map(|collection| &collection.namespace));
        let mut matches = Self::default();
        for database in BTreeSet::from_iter(assumed.iter().map(|namespace| &namespace.database)) {
            let mut candidates = BTreeMap::<&str, Vec<_>>::new();
            for namespace in used.iter().filter(|namespace| !matches.renamed.contains_key(namespace)) {
                let export = Namespace::new(database, &namespace.collection);
                if assumed.contains(&export) && (export == *namespace || !planned.contains(namespace)) {
                    candidates.entry(&namespace.database).or_default().push((namespace.clone(), export));
                }
            }
            let most = candidates.values().map(Vec::len).max();
            candidates.retain(|_, pairs| Some(pairs.len()) == most);
            if candidates.contains_key(&**database) {
                continue;
            }
            match Vec::from_iter(candidates).as_mut_slice() {
                [] => {}
                [(real, pairs)] => {
                    matches.notes.push(format!(
                        "The workload's {} matches the exports in `{database}` by name. For the application to find \
                         them in `{real}`, migrate with --db {real}.",
                        some_of(&Vec::from_iter(pairs.iter().map(|(namespace, _)| namespace)))
                    ));
                    matches.renamed.extend(pairs.drain(..));
                }
                tied => matches.notes.push(format!(
                    "The exports in `{database}` match {} of the workload equally well; say which with --db.",
                    some_of(&Vec::from_iter(tied.iter().map(|(name, _)| format!("`{name}`"))))
                )),
            }
        }
        matches
    }

    pub fn is_empty(&self) -> bool {
        self.renamed.is_empty()
    }

    pub fn apply(&self, namespace: &mut Namespace) {
        if let Some(export) = self.renamed.get(namespace) {
            namespace.clone_from(export);
        }
    }
}
