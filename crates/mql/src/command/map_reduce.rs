//! `mapReduce`, which runs as a pipeline, as it does in MongoDB.

use super::Result;
use super::arguments::Arguments;
use super::body::Body;
use super::parser::CommandParser;
use super::spec::{Access, Category, CommandSpec, InTransaction, Options};
use crate::raw::{Builder, Doc, DocBuf, OwnedValue, Value};
use crate::{Aggregation, Code, Error, Namespace};

pub(super) const MAP_REDUCE: CommandSpec = CommandSpec {
    names: &["mapReduce", "mapreduce"],
    category: Category::Read,
    access: Access::Read,
    in_transaction: InTransaction::Refused,
    options: Options {
        honoured: &[
            "map",
            "reduce",
            "finalize",
            "out",
            "query",
            "sort",
            "limit",
            "scope",
            "collation",
            "bypassDocumentValidation",
        ],
        ignored: &["jsMode", "verbose"],
        ..Options::NONE
    },
    stable_api: None,
    parse,
};

#[derive(Clone, Debug)]
pub struct MapReduce {
    pub namespace: Namespace,
    pub aggregation: Aggregation,
    /// What the reply calls the collection that is written. Unset if the results are in the reply.
    pub result: Option<OwnedValue>,
}

fn one(name: &str, value: impl Into<OwnedValue>) -> DocBuf {
    Builder::new().with(name, value).finish()
}

fn list<const N: usize>(values: [OwnedValue; N]) -> OwnedValue {
    OwnedValue::array(values.iter().map(OwnedValue::as_value))
}

fn parse(parser: &CommandParser<'_>) -> Result<Body> {
    let arguments = parser.arguments;
    let required = |name| arguments.value(name).ok_or_else(|| arguments.missing(name));
    let (scope, finalize) =
        (OwnedValue::from(one("$literal", arguments.owned_document("scope")?)), arguments.value("finalize"));
    let script = |role: &str, codes: &[Value<'_>], values: OwnedValue| {
        one(
            role,
            Builder::new()
                .with("codes", OwnedValue::array(codes.iter().copied()))
                .with("args", values)
                .finish(),
        )
    };
    let mut pipeline = vec![one("$match", arguments.owned_document("query")?)];
    pipeline.extend(
        arguments
            .document("sort")?
            .filter(|sort| !sort.is_empty())
            .map(|sort| one("$sort", DocBuf::from(sort))),
    );
    pipeline.extend(arguments.integer("limit")?.filter(|limit| *limit > 0).map(|limit| one("$limit", limit)));
    let reducers = Vec::from_iter([required("reduce")?].into_iter().chain(finalize));
    let grouped = Builder::new().with("_id", "$emitted.key").with("values", one("$push", "$emitted.value"));
    pipeline.extend([
        one(
            "$project",
            one("emitted", script("$_map", &[required("map")?], list(["$$ROOT".into(), scope.clone()]))),
        ),
        one("$unwind", "$emitted"),
        one("$group", grouped.finish()),
        one(
            "$project",
            one(
                "value",
                script("$_reduce", &reducers, list(["$_id".into(), "$values".into(), scope.clone()])),
            ),
        ),
    ]);

    let named = required("out")?.as_str().map(|name| one("replace", name));
    let out = Arguments::new(
        "out",
        named.as_ref().map(DocBuf::as_doc).or(required("out")?.as_document()).unwrap_or(Doc::EMPTY),
    );
    let mut result = None;
    if out.value("inline").is_none() {
        let action = ["replace", "merge", "reduce"].into_iter().find(|action| out.value(action).is_some());
        let action = action
            .ok_or_else(|| Error::new(Code::BadValue, "'out' must be inline, replace, merge or reduce"))?;
        let (name, database) = (out.required(action, Arguments::text)?, out.text("db")?);
        let target =
            Builder::new().with("db", database.unwrap_or(parser.database)).with("coll", name).finish();
        let merge = |when: OwnedValue| {
            one("$merge", Builder::new().with("into", target.clone()).with("whenMatched", when).finish())
        };
        pipeline.push(match action {
            "replace" => one("$out", target.clone()),
            "merge" => merge("replace".into()),
            _ => {
                let both = list(["$_id".into(), list(["$value".into(), "$$new.value".into()]), scope]);
                merge(list([one("$project", one("value", script("$_reduce", &reducers, both))).into()]))
            }
        });
        let described =
            |database| Builder::new().with("db", database).with("collection", name).finish().into();
        result = Some(database.map_or_else(|| name.into(), described));
    }
    let aggregation = Aggregation { pipeline, collation: arguments.collation()?, ..Aggregation::default() };
    Ok(Body::MapReduce(MapReduce { namespace: parser.namespace()?, aggregation, result }))
}
