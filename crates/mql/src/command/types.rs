//! The types of the options that a command's parser does not read, or reads more leniently than MongoDB.

use super::Result;
use crate::raw::{Kind, Value};
use crate::{Code, Error, Number};

#[derive(Clone, Copy)]
enum Type {
    /// Not even null.
    Required(Kind),
    Optional(Kind),
    Number,
    /// A boolean or a number.
    Flag,
    OneOf(&'static [&'static str]),
}

const BOOL: Type = Type::Optional(Kind::Bool);
const PROVENANCES: &[&str] =
    &["clientSupplied", "implicitDefault", "customDefault", "getLastErrorDefaults", "internalWriteDefault"];

/// `owner` is the command, or the field that holds the option.
fn type_of(owner: &str, name: &[u8]) -> Option<Type> {
    Some(match (owner, name) {
        (_, b"autocommit" | b"startTransaction" | b"ordered") | ("updates", b"upsert" | b"multi") => BOOL,
        (_, b"authorizedCollections" | b"authorizedDatabases" | b"stayTemp") => BOOL,
        ("listCollections", b"nameOnly") => BOOL,
        ("find", b"singleBatch" | b"noCursorTimeout" | b"allowPartialResults" | b"oplogReplay")
        | ("find", b"returnKey" | b"showRecordId" | b"tailable" | b"awaitData")
        | (_, b"allowDiskUse" | b"verbose")
        | ("aggregate", b"explain") => Type::Required(Kind::Bool),
        (
            _,
            b"includeBuildUUIDs" | b"includeIndexBuildInfo" | b"freeStorage" | b"dryRun" | b"autoIndexId",
        )
        | ("index", b"hidden" | b"unique" | b"prepareUnique" | b"forceNonUnique") => Type::Flag,
        ("create", b"flags")
        | ("createIndexes", b"v")
        | ("collMod", b"cappedSize" | b"cappedMax")
        | ("index", b"expireAfterSeconds") => Type::Number,
        ("index", b"name") | ("collMod", b"viewOn") => Type::Optional(Kind::String),
        ("index", b"keyPattern") | ("indexOptionDefaults", b"storageEngine") => {
            Type::Optional(Kind::Document)
        }
        ("collMod", b"pipeline") => Type::Optional(Kind::Array),
        (_, b"provenance") => Type::OneOf(PROVENANCES),
        _ => return None,
    })
}

pub(super) fn check(owner: &str, name: &[u8], value: Value<'_>) -> Result<()> {
    let (found, is_number) = (value.kind(), || Number::of(value.view()).is_some());
    let fail = |code, problem: &str| {
        Err(Error::new(code, format!("BSON field '{owner}.{}' {problem}", name.escape_ascii())))
    };
    let fits = match type_of(owner, name) {
        None => true,
        Some(Type::Required(kind)) => found == kind,
        _ if found == Kind::Null => true,
        Some(Type::Optional(kind)) => found == kind,
        Some(Type::Number) => is_number(),
        Some(Type::Flag) => found == Kind::Bool || is_number(),
        Some(Type::OneOf(known)) => match value.as_str() {
            Some(other) if !known.contains(&other) => return fail(Code::BadValue, "has no such value"),
            text => text.is_some(),
        },
    };
    if fits { Ok(()) } else { fail(Code::TypeMismatch, &format!("is the wrong type '{}'", found.alias())) }
}
