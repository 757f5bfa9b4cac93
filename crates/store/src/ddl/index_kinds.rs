//! What MongoDB demands of the specification of a text, geospatial, hashed or wildcard index.

use dynaport_mql::raw::{Builder, Doc, DocBuf, Kind, OwnedValue, Value};
use dynaport_mql::{Code, IndexDefinition, Number, Projection, Scope, options};

use super::{refuse, wrong_type};
use crate::Result;

const WILDCARD: &str = "$**";
const PROJECTION: &str = "wildcardProjection";
const NUMBERS: [&str; 8] = [
    "bits",
    "min",
    "max",
    "bucketSize",
    "coarsestIndexedLevel",
    "finestIndexedLevel",
    "textIndexVersion",
    "2dsphereIndexVersion",
];
const TEXTS: [&str; 2] = ["default_language", "language_override"];

/// Whether it is an option of one of these kinds. MongoDB checks its type on any index.
pub(super) fn is_option(name: &str, value: Value<'_>) -> Result<bool> {
    match name {
        _ if NUMBERS.contains(&name) && Number::of(value.view()).is_none() => {
            Err(wrong_type(name, "a number", value))
        }
        _ if TEXTS.contains(&name) && value.kind() != Kind::String => {
            Err(wrong_type(name, "a string", value))
        }
        "weights" if !matches!(value.kind(), Kind::Document | Kind::Array | Kind::String) => {
            Err(wrong_type(name, "an object", value))
        }
        _ => Ok(NUMBERS.contains(&name) || TEXTS.contains(&name) || ["weights", PROJECTION].contains(&name)),
    }
}

/// MongoDB cuts the weights of a text index to int32s.
pub(super) fn as_kept(name: &str, value: Value<'_>) -> OwnedValue {
    let Some(weights) = value.as_document().filter(|_| name == "weights") else { return value.into() };
    weights
        .fields()
        .fold(Builder::new(), |all, (path, weight)| all.with(path, as_int32(weight)))
        .finish()
        .into()
}

/// With the other numbers in the types that `listIndexes` gives them. `$indexStats` has them as they were declared.
pub(super) fn as_listed(spec: DocBuf) -> DocBuf {
    let typed = |all: Builder, (name, value): (&[u8], Value<'_>)| match (name, options::double(value)) {
        (b"min" | b"max", Some(bound)) => all.with(name, bound),
        _ if NUMBERS.iter().any(|number| number.as_bytes() == name) => all.with(name, as_int32(value)),
        _ => all.with(name, value),
    };
    spec.as_doc().fields().fold(Builder::new(), typed).finish()
}

fn as_int32(value: Value<'_>) -> OwnedValue {
    let whole = Number::of(value.view()).and_then(|number| i32::try_from(number.truncated()).ok());
    whole.map_or_else(|| value.into(), OwnedValue::from)
}

pub(super) fn check(definition: &IndexDefinition) -> Result<()> {
    let (spec, key) = (definition.as_doc(), definition.key_pattern());
    let fields = Vec::from_iter(
        key.fields().map(|(name, kind)| (String::from_utf8_lossy(name).into_owned(), kind.as_str())),
    );
    let is_wildcard = |(name, kind): &(String, Option<&str>)| name.ends_with(WILDCARD) && kind.is_none();
    let kinds = Vec::from_iter(
        fields.iter().filter_map(|field| if is_wildcard(field) { Some("wildcard") } else { field.1 }),
    );
    let is_misnamed = |(name, kind): &(String, Option<&str>)| {
        name.contains("$**.")
            || name.ends_with(WILDCARD) && kind.is_some_and(|kind| kind != "text" || name != WILDCARD)
    };
    let kind = kinds.first().copied().unwrap_or_default();
    match kind {
        _ if fields.iter().any(is_misnamed) => invalid("Index key contains an illegal field name"),
        _ if kinds.iter().any(|other| *other != kind) => {
            invalid("Can't use more than one index plugin for a single index")
        }
        _ if spec.get(PROJECTION).is_some() && kind != "wildcard" => {
            refuse(Code::BadValue, "only a wildcard index has a projection")
        }
        _ if spec.get("weights").is_some() && kind != "text" => invalid("only a text index has weights"),
        "text" | "2d" if spec.get("collation").is_some() => invalid("a text or 2d index has no collation"),
        "hashed" if kinds.len() > 1 => {
            refuse(Code(31303), "A maximum of one index field is allowed to be hashed")
        }
        "2d" if kinds.len() > 1 => refuse(Code(16800), "can't have 2 geo fields"),
        "2d" if fields[0].1.is_none() => refuse(Code(16801), "2d has to be first in index"),
        "2d" if !is_within(spec, "bits", 32) => refuse(Code::InvalidOptions, "bits must be from 1 to 32"),
        "2d" => match definition.with_option("unique", None).with_option("expireAfterSeconds", None).spec() {
            Err(cause) => refuse(Code::InvalidOptions, cause.to_string()),
            Ok(_) => Ok(()),
        },
        "2dsphere" if !is_within(spec, "2dsphereIndexVersion", 3) => {
            invalid("2dsphereIndexVersion must be from 1 to 3")
        }
        "text" if fields.chunk_by(|a, b| a.1 == b.1).filter(|run| run[0].1.is_some()).count() > 1 => {
            invalid("'text' fields in index must all be adjacent")
        }
        "text" => check_text(definition),
        "wildcard" if kinds.len() > 1 => {
            refuse(Code(7246201), "Index Key can contain only one wildcard index field")
        }
        "wildcard" => {
            let (wild, plain): (Vec<_>, Vec<_>) =
                fields.iter().map(|(name, _)| &**name).partition(|name| name.ends_with(WILDCARD));
            check_wildcard(spec, wild[0].trim_end_matches(WILDCARD).trim_end_matches('.'), &plain)
        }
        _ => Ok(()),
    }
}

fn check_text(definition: &IndexDefinition) -> Result<()> {
    let (spec, key) = (definition.as_doc(), definition.key_pattern());
    let is_field = |name: &str| !name.is_empty() && !name.starts_with('$');
    let is_weight = |(path, weight): (&[u8], Value<'_>)| {
        let is_path = path == WILDCARD.as_bytes() || String::from_utf8_lossy(path).split('.').all(is_field);
        is_path && Number::whole(weight).is_some_and(|weight| (1..100_000).contains(&weight))
    };
    if key.get("_fts").is_some() != key.get("_ftsx").is_some() {
        invalid("expected _ftsx after _fts")
    } else if !spec
        .get("weights")
        .is_none_or(|weights| weights.as_document().is_some_and(|all| all.fields().all(is_weight)))
    {
        invalid("each weight is that of a field, and from 1 to 99999")
    } else if spec
        .get("language_override")
        .and_then(Value::as_str)
        .is_some_and(|name| !is_field(name) || name.contains('.'))
    {
        invalid("language_override is not valid")
    } else if !is_within(spec, "textIndexVersion", 3) {
        invalid("textIndexVersion must be from 1 to 3")
    } else {
        let plain = definition.with_option("unique", None).with_option("expireAfterSeconds", None);
        plain.spec().map(drop).or_else(|cause| invalid(&cause.to_string()))
    }
}

/// `root` is the field that the wildcard is below, and `plain` are the key's other fields.
fn check_wildcard(spec: Doc<'_>, root: &str, plain: &[&str]) -> Result<()> {
    let is_below = |path: &str, above: &str| {
        path.strip_prefix(above).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    let overlaps = |a: &str, b: &str| is_below(a, b) || is_below(b, a);
    if options::flag(spec, "unique")
        || options::flag(spec, "sparse")
        || spec.get("expireAfterSeconds").is_some()
    {
        return invalid("a wildcard index cannot be unique or sparse, or expire");
    }
    let projection = match spec.get(PROJECTION) {
        None if root.is_empty() && !plain.is_empty() => {
            return invalid("a compound index on all fields needs a wildcardProjection");
        }
        None if plain.iter().any(|field| overlaps(field, root)) => {
            return refuse(Code(7246204), "a field overlaps with the wildcard");
        }
        None => return Ok(()),
        Some(projection) => {
            projection.as_document().ok_or_else(|| wrong_type(PROJECTION, "an object", projection))?
        }
    };
    if projection.is_empty() || !root.is_empty() {
        return refuse(
            Code::FailedToParse,
            "a wildcardProjection names fields, and goes only with the key $**",
        );
    } else if projection
        .values()
        .any(|flag| !matches!(flag.kind(), Kind::Bool | Kind::Document) && Number::of(flag.view()).is_none())
    {
        return refuse(Code(51271), "a wildcardProjection cannot compute fields");
    }
    Projection::parse(projection, &Scope::default())?;
    let named = |is_included| {
        let chosen = projection.fields().filter(move |(_, flag)| options::is_true(*flag) == is_included);
        chosen.map(|(path, _)| String::from_utf8_lossy(path))
    };
    match named(true).any(|path| path != "_id") || named(false).next().is_none() {
        true if plain.iter().any(|field| named(true).any(|path| overlaps(field, &path))) => {
            refuse(Code(7246208), "the wildcardProjection includes a field of the key")
        }
        false if !plain.iter().all(|field| named(false).any(|path| is_below(field, &path))) => {
            refuse(Code(7246209), "the wildcardProjection must exclude the other fields of the key")
        }
        _ => Ok(()),
    }
}

fn is_within(spec: Doc<'_>, name: &str, most: i64) -> bool {
    spec.get(name).and_then(Number::whole).is_none_or(|number| (1..=most).contains(&number))
}

fn invalid(problem: &str) -> Result<()> {
    refuse(Code::CannotCreateIndex, problem)
}
