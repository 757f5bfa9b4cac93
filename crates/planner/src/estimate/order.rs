//! Whether a read without a sort gets its documents in another order than MongoDB would give.

use dynaport_layout::key::Part;
use dynaport_layout::{Index, Table};
use dynaport_mql::Path;
use dynaport_query::route::{Access, Via};

use crate::workload::Shape;

/// Whether it reads the whole table in a Scan's order or that of the `_id`s, and not that of insertion.
pub(super) fn is_unordered_scan(table: &Table, access: &Access) -> bool {
    access.via == Via::Table && access.is_scan && !table.plan().index_insertion
}

/// Whether its key orders the matches by a field that MongoDB would not, since no declared index has it in that place.
pub(super) fn has_own_order(table: &Table, shape: &Shape, access: &Access) -> bool {
    let index = access.via.index().and_then(|name| table.index(name));
    if access.is_unique || index.is_some_and(|index| index.spec.as_computed().is_some()) {
        return false;
    }
    let varies = |path: &&Path| !shape.looks_up(path);
    let key = index.map_or(table.key(), |index| &index.key);
    let first = key.sort.iter().flat_map(Part::inputs).find(varies);
    let orders_alike = |index: &Index| {
        let mut paths = index.spec.fields.iter().map(|field| &field.path).peekable();
        index.is_declared
            && !index.is_hidden
            && paths.peek().is_some_and(|path| shape.tests(path))
            && paths.find(varies) == first
    };
    first.is_some_and(|path| *path != Path::id()) && !table.indexes().iter().any(orders_alike)
}
