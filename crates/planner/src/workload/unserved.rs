//! Shapes that the gateway would refuse. They are blockers, and take no part in the design.

use dynaport_mql::pipeline::Pipeline;
use dynaport_mql::raw::{Doc, DocBuf, Value};
use dynaport_mql::{
    Code, Condition, Matcher, Operation, Projection, Scope, Sort, Test, Update, options, refused,
};

use super::Shape;

const READ_THE_STREAM: &str = "read the table's DynamoDB stream";

/// Operators and stages that have no equivalent, with what to do instead.
const REMEDIES: [(&[&str], &str); 4] = [
    (&["$text", "$search", "$searchMeta", "$vectorSearch"], "send it to a search engine"),
    (
        &["$near", "$nearSphere", "$geoNear", "$geoWithin", "$within", "$geoIntersects"],
        "store a geohash and query ranges of it",
    ),
    (&["$where"], "write the test with query operators or `$expr`"),
    (&["$changeStream"], READ_THE_STREAM),
];

#[derive(Clone, Debug)]
pub(crate) struct Unserved {
    pub shape: Shape,
    pub obstacle: String,
}

/// Why the command cannot be served, if it cannot. `operation` is what it was read as.
pub(super) fn obstacle(command: Doc<'_>, operation: &Operation) -> Option<String> {
    if options::flag(command, "tailable") {
        return Some(format!("DynamoDB has nothing like a tailable cursor; {READ_THE_STREAM}"));
    }
    let operators = operation.filter.leaves().into_iter().filter_map(|leaf| match leaf {
        Condition::Other(operator) | Condition::Field(_, Test::Other(operator)) => Some(operator),
        _ => None,
    });
    let known = operators.chain(&operation.stages).find_map(|operator| {
        let (_, remedy) = REMEDIES.iter().find(|(operators, _)| operators.contains(&operator.as_str()))?;
        Some(format!("DynamoDB has nothing like `{operator}`; {remedy}"))
    });
    let refusal = || refused_option(command, operation).or_else(|| refusal(command));
    known.or_else(|| refusal().map(|refusal| format!("{refusal}; rewrite the query without it")))
}

pub(super) fn refused_option(command: Doc<'_>, operation: &Operation) -> Option<String> {
    refused::first_in(operation.verb, statement_in(command)).map(|error| error.message)
}

fn statement_in(command: Doc<'_>) -> Doc<'_> {
    let first_of = |list| command.get(list)?.as_array()?.values().next()?.as_document();
    first_of("updates").or(first_of("deletes")).unwrap_or(command)
}

/// Asks the gateway's own parsers. Other errors are no obstacle: a log may have cut or masked the command.
fn refusal(command: Doc<'_>) -> Option<String> {
    let statement = statement_in(command);
    let scope = Scope::default();
    let error = |(name, value): (&[u8], Value<'_>)| match name {
        b"filter" | b"query" | b"q" => Matcher::parse(value.as_document()?, &scope).err(),
        b"projection" | b"fields" => Projection::parse(value.as_document()?, &scope).err(),
        b"sort" => Sort::parse(value.as_document()?, &scope.collation).err(),
        b"u" | b"update" => {
            Update::parse(value, statement.get("arrayFilters").and_then(Value::as_array), &scope).err()
        }
        b"pipeline" => {
            let stages = value.as_array()?.values().filter_map(Value::as_document).map(DocBuf::from);
            Pipeline::parse(&Vec::from_iter(stages), &scope).err()
        }
        _ => None,
    };
    statement
        .fields()
        .filter_map(error)
        .find(|error| error.code == Code::NotImplemented)
        .map(|error| error.message)
}
