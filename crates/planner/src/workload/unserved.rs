//! Shapes that DynamoDB has no equivalent for. They are blockers, and take no part in the design.

use dynaport_mql::{Condition, Test};

use super::Shape;

/// Operators and stages, with what to do instead.
const OBSTACLES: [(&[&str], &str); 3] = [
    (&["$text", "$search", "$searchMeta", "$vectorSearch"], "send it to a search engine"),
    (
        &["$near", "$nearSphere", "$geoNear", "$geoWithin", "$within", "$geoIntersects"],
        "store a geohash and query ranges of it",
    ),
    (&["$where"], "write the test with query operators or `$expr`"),
];

#[derive(Clone, Debug)]
pub(crate) struct Unserved {
    pub shape: Shape,
    pub operator: String,
    pub remedy: &'static str,
}

impl Unserved {
    pub(super) fn of(shape: &Shape) -> Option<Self> {
        let operators = shape.operation.filter.leaves().into_iter().filter_map(|leaf| match leaf {
            Condition::Other(operator) | Condition::Field(_, Test::Other(operator)) => Some(operator),
            _ => None,
        });
        operators.chain(&shape.operation.stages).find_map(|operator| {
            let (_, remedy) =
                OBSTACLES.iter().find(|(operators, _)| operators.contains(&operator.as_str()))?;
            Some(Self { shape: shape.clone(), operator: operator.clone(), remedy })
        })
    }
}
