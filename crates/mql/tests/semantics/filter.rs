//! The filters of partial indexes. `crates/oracle` compares what they match with mongod.

use dynaport_mql::{Collation, PartialFilter, Unsupported};

use crate::support::{bson, view};

#[test]
fn what_cannot_be_evaluated_is_refused_by_name() {
    for (text, named) in [
        ("{a: {$ne: 1}}", "$ne"),
        ("{a: {$gt: 1, $size: 2}}", "$size"),
        ("{$nor: [{a: 1}]}", "$nor"),
        ("{$or: []}", "$or"),
        ("{a: /x/}", "regular expression"),
        ("{a: {$in: [/x/]}}", "$in"),
        ("{a: {$type: 'text'}}", "$type"),
        ("{'a..b': 1}", "a..b"),
    ] {
        let Unsupported(message) = PartialFilter::parse(view(&bson(text)), &Collation::SIMPLE).unwrap_err();
        assert!(message.contains(named), "{text}: {message}");
    }
}
