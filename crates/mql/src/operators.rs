//! The names of the operators in filters and updates, by what dynaport does with them.

/// Those that stand in a filter where a field could.
pub const FILTER: &[&str] = &[
    "$and",
    "$or",
    "$nor",
    "$expr",
    "$jsonSchema",
    "$comment",
    "$alwaysTrue",
    "$alwaysFalse",
    "$text",
    "$sampleRate",
    "$where",
];

/// Those that test a field.
#[rustfmt::skip]
pub const FIELD: &[&str] = &[
    "$eq", "$ne", "$gt", "$gte", "$lt", "$lte", "$in", "$nin", "$not", "$exists", "$type", "$all",
    "$elemMatch", "$size", "$regex", "$options", "$mod", "$bitsAllSet", "$bitsAllClear", "$bitsAnySet",
    "$bitsAnyClear", "$geoWithin", "$geoIntersects", "$near", "$nearSphere", "$geoNear", "$within",
];

#[rustfmt::skip]
pub const UPDATE: &[&str] = &[
    "$set", "$setOnInsert", "$unset", "$inc", "$mul", "$min", "$max", "$rename", "$currentDate", "$bit",
    "$push", "$addToSet", "$pop", "$pull", "$pullAll",
];

pub(crate) fn is_among(operators: &[&str], name: &[u8]) -> bool {
    operators.iter().any(|operator| operator.as_bytes() == name)
}
