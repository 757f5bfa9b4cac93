//! Counts and distinct values that counters give, with no look at items or entries.

use dynaport_layout::{Counter, Table};
use dynaport_mql::raw::Value;
use dynaport_mql::{Comparison, Condition, Operation, Path, Test};

/// One Query for each of a counter's shards.
#[derive(Clone, Debug, PartialEq)]
pub struct CounterAccess {
    pub counter: Counter,
    /// How the sort keys begin of the counts that add up to the answer. Unset for `distinct`, which reads all.
    pub prefix: Option<String>,
    pub is_consistent: bool,
}

/// The fields of the counter that would answer an operation, each with the value that it is asked for.
pub fn counted_fields(operation: &Operation) -> Option<Vec<(&Path, Option<Value<'_>>)>> {
    fn equality(condition: &Condition) -> Option<(&Path, Option<Value<'_>>)> {
        let (path, value) = match condition {
            Condition::Field(path, Test::Compare(Comparison::Equal, value)) => (path, value.as_value()),
            // An array could hold several of a longer list, and its document would be counted twice.
            Condition::Field(path, Test::In(values)) if values.len() == 1 => (path, values[0].as_value()),
            _ => return None,
        };
        Counter::tells(value).then_some((path, Some(value)))
    }
    let conjuncts = operation.filter.conjuncts();
    match &operation.distinct {
        _ if operation.change.is_some() => None,
        Some(field) => conjuncts.is_empty().then(|| vec![(field, None)]),
        None if operation.only_counts => conjuncts.into_iter().map(equality).collect(),
        None => None,
    }
}

impl CounterAccess {
    pub fn choose(table: &Table, operation: &Operation) -> Option<Self> {
        table.counters().first()?;
        let wanted = counted_fields(operation)?;
        if !wanted.is_empty()
            && operation.collation.as_ref().is_some_and(|collation| collation != table.collation())
        {
            return None;
        }
        let asked = |field: &Path| wanted.iter().find(|(path, _)| *path == field).map(|(_, value)| *value);
        table.counters().iter().filter(|counter| counter.fields.len() == wanted.len()).find_map(|counter| {
            let values: Vec<_> = counter.fields.iter().map(asked).collect::<Option<_>>()?;
            let prefix = values.into_iter().collect::<Option<Vec<_>>>().map(|values| counter.prefix(&values));
            Some(Self { counter: counter.clone(), prefix, is_consistent: !operation.accepts_lag })
        })
    }
}
