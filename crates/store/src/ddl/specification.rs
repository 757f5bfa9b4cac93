//! An index's specification: checked, spelled and compared as MongoDB does it.

use std::collections::BTreeMap;

use dynaport_layout::plan::CollectionPlan;
use dynaport_mql::raw::{Builder, Doc, DocBuf, Kind, OwnedValue, Value};
use dynaport_mql::{
    Code, Collation, Condition, Error, ID_INDEX, IndexDefinition, IndexSpec, Matcher, Number, PartialFilter,
    Scope, Test, Unenforced, json, options, order,
};

use super::create::have_the_same_fields;
use super::{index_kinds, read_definition, refuse, wrong_type};
use crate::Result;

pub(super) const LIFETIME: &str = "expireAfterSeconds";
const PARTIAL: &str = "partialFilterExpression";

/// A name begins the key of each of its entries, and must leave room for the values.
const MAX_NAME_BYTES: usize = 500;
const MAX_FIELDS: usize = IndexSpec::MAX_FIELDS;
const PLUGINS: [&str; 4] = ["hashed", "text", "2d", "2dsphere"];

/// Two indexes that agree in these are the same index.
const IDENTITY: [&str; 6] = ["key", "unique", "sparse", PARTIAL, "collation", "wildcardProjection"];
const FLAGS: [&str; 4] = ["unique", "sparse", "hidden", "background"];
/// Two specifications may differ in these and not conflict.
const INCIDENTAL: [&str; 5] = ["v", "background", "ns", "textIndexVersion", "2dsphereIndexVersion"];

#[derive(Clone, Debug)]
pub(super) struct DeclaredIndex {
    pub name: String,
    pub definition: IndexDefinition,
}

impl DeclaredIndex {
    /// `_id_` first.
    pub fn all_in(plan: &CollectionPlan) -> Result<Vec<Self>> {
        let mut all = vec![Self::on_id(read_definition(plan.options.as_deref())?.get("collation"))];
        for index in plan.declared_indexes() {
            all.push(Self { name: index.name.clone(), definition: index.definition.clone() });
        }
        Ok(all)
    }

    pub fn on_id(collation: Option<Value<'_>>) -> Self {
        let plain = Builder::new().with("v", 2).with("key", Builder::new().with("_id", 1).finish()).finish();
        Self { name: ID_INDEX.into(), definition: plain.with_field("collation", collation).into() }
    }

    /// Reads one of `createIndexes`' specifications, for a collection whose `_id_` is given.
    pub fn parse(spec: Doc<'_>, on_id: &Self) -> Result<Self> {
        let key = spec.get("key").ok_or_else(|| {
            Error::new(
                Code::FailedToParse,
                "The 'key' field is a required property of an index specification",
            )
        })?;
        let key = key.as_document().ok_or_else(|| wrong_type("key", "an object", key))?;
        check_key(key)?;
        let name = match spec.get("name") {
            Some(name) => name.as_str().ok_or_else(|| wrong_type("name", "a string", name))?.to_owned(),
            None => default_name(key),
        };
        let mut definition = Builder::new().with("v", 2).with("key", DocBuf::from(key));
        for (option, value) in spec.fields() {
            let option = &*String::from_utf8_lossy(option);
            read_option(spec, option, value)?
                .into_iter()
                .for_each(|value| definition.push(option, value.as_value()));
        }
        let mut index = Self { name, definition: definition.finish().into() };
        if spec.get("collation").is_none() && !has_plugin(key, "text") && !has_plugin(key, "2d") {
            index.set("collation", on_id.definition.as_doc().get("collation"));
        }

        if key.fields().map(|(field, _)| field).eq([b"_id"])
            && key.values().all(|value| value.as_str().is_none())
        {
            return index.as_id_index(spec, on_id);
        }
        if spec.get("weights").and_then(Value::as_str) == Some("$**") {
            index.set("weights", Some(Builder::new().with("$**", 1).finish().as_doc().into()));
        }
        if options::flag(spec, "prepareUnique") {
            if index.definition.is_unique() {
                return refuse(Code::CannotCreateIndex, "an index has either 'unique' or 'prepareUnique'");
            }
            index.set("unique", Some(OwnedValue::from(true).as_value()));
        }
        index_kinds::check(&index.definition)?;
        index.check(key)?;
        index.add_defaults(key);
        Ok(index)
    }

    /// Checks `create`'s `idIndex`, which can only repeat what every collection has.
    pub fn check_id_index(spec: Value<'_>, collation: Option<Value<'_>>) -> Result<()> {
        let spec = spec.as_document().ok_or_else(|| wrong_type("idIndex", "an object", spec))?;
        let Some(name) = spec.get("name") else {
            return refuse(
                Code::FailedToParse,
                "The 'name' field is a required property of an index specification",
            );
        };
        if name.as_str().ok_or_else(|| wrong_type("name", "a string", name))?.is_empty() {
            return refuse(Code::CannotCreateIndex, "index name cannot be empty");
        }
        let on_id = Self::on_id(collation);
        Self::parse(DocBuf::from(spec).with_field("name", None).as_doc(), &on_id)?
            .as_id_index(spec, &on_id)
            .map(drop)
    }

    /// The specification without the options that MongoDB does not know.
    pub fn known_options(spec: Doc<'_>) -> DocBuf {
        let is_known = |(name, value): &(&[u8], Value<'_>)| {
            let read = read_option(spec, &String::from_utf8_lossy(name), *value);
            !read.is_err_and(|error| error.code == Code::InvalidIndexSpecificationOption)
        };
        spec.fields()
            .filter(is_known)
            .fold(Builder::new(), |known, (name, value)| known.with(name, value))
            .finish()
    }

    /// As `listIndexes` gives it.
    pub fn listed(&self) -> DocBuf {
        let version = self.definition.as_doc().get("v").map_or(2.into(), OwnedValue::from);
        let mut listed = Builder::new().with("v", version).with("key", self.key()).with("name", &*self.name);
        let definition = self.definition.as_in_mongodb();
        let rest = definition.as_doc().fields().filter(|(name, _)| !matches!(*name, b"v" | b"key"));
        rest.for_each(|(name, value)| listed.push(name, value));
        listed.finish()
    }

    pub fn is_text(&self) -> bool {
        has_plugin(self.definition.key_pattern(), "text")
    }

    pub fn has_key(&self, key: Value<'_>) -> bool {
        order::compare(self.key(), key, &Collation::SIMPLE).is_eq()
    }

    /// Whether this index is among those that exist. It is an error if it conflicts with one.
    pub fn is_among(&self, existing: &[Self]) -> Result<bool> {
        let agrees = |other: &Self, is_compared: &dyn Fn(&str) -> bool| {
            have_the_same_fields(self.options(is_compared).as_doc(), other.options(is_compared).as_doc())
        };
        let is_same = |other: &&Self| agrees(other, &|name| IDENTITY.contains(&name));
        let Some(other) =
            existing.iter().find(|other| other.name == self.name).or(existing.iter().find(is_same))
        else {
            return Ok(false);
        };
        let (code, problem) =
            match (other.name == self.name, agrees(other, &|name| !INCIDENTAL.contains(&name))) {
                (true, true) => return Ok(true),
                (true, false) if !is_same(&other) => (
                    Code::IndexKeySpecsConflict,
                    "An existing index has the same name as the requested index",
                ),
                (true, false) => (
                    Code::IndexOptionsConflict,
                    "An equivalent index already exists with the same name but different options",
                ),
                (false, false) => (
                    Code::IndexOptionsConflict,
                    "An equivalent index already exists with a different name and options",
                ),
                (false, true) => {
                    let message = format!("Index already exists with a different name: {}", other.name);
                    return refuse(Code::IndexOptionsConflict, message);
                }
            };
        refuse(
            code,
            format!("{problem}. Requested index: {:?}, existing index: {:?}", self.listed(), other.listed()),
        )
    }

    fn key(&self) -> Value<'_> {
        self.definition.key_pattern().into()
    }

    fn set(&mut self, option: &str, value: Option<Value<'_>>) {
        self.definition = self.definition.with_option(option, value);
    }

    /// The chosen options, with a flag that is off left out and one that is on as `true`.
    fn options(&self, is_chosen: &dyn Fn(&str) -> bool) -> DocBuf {
        let (all, mut chosen) = (self.definition.as_doc(), Builder::new());
        for (name, value) in all.fields() {
            match &*String::from_utf8_lossy(name) {
                name if !is_chosen(name) => {}
                name if !FLAGS.contains(&name) => chosen.push(name, value),
                name if options::flag(all, name) => chosen = chosen.with(name, true),
                _ => {}
            }
        }
        chosen.finish()
    }

    fn as_id_index(&self, spec: Doc<'_>, on_id: &Self) -> Result<Self> {
        let is_allowed = |name: &&[u8]| matches!(*name, b"v" | b"key" | b"name" | b"ns" | b"collation");
        if !self.has_key(on_id.key()) {
            refuse(Code::BadValue, "The field 'key' for an _id index must be {_id: 1}")
        } else if let Some(name) = spec.fields().map(|(name, _)| name).find(|name| !is_allowed(name)) {
            let message = format!(
                "The field '{}' is not valid for an _id index specification",
                String::from_utf8_lossy(name)
            );
            refuse(Code::InvalidIndexSpecificationOption, message)
        } else if Collation::in_options(self.definition.as_doc())?
            != Collation::in_options(on_id.definition.as_doc())?
        {
            refuse(Code::BadValue, "The _id index must have the same collation as the collection")
        } else {
            Ok(on_id.clone())
        }
    }

    fn check(&self, key: Doc<'_>) -> Result<()> {
        let definition = self.definition.as_doc();
        let is_unique = self.definition.is_unique();
        match (&*self.name, Unenforced::of_index(&self.definition)) {
            ("", _) => refuse(Code::CannotCreateIndex, "index name cannot be empty"),
            ("*" | ID_INDEX, _) => {
                refuse(Code::BadValue, format!("The index name '{}' is reserved", self.name))
            }
            (name, _) if name.len() > MAX_NAME_BYTES => {
                Err(Error::not_implemented(format_args!("an index name of more than {MAX_NAME_BYTES} bytes")))
            }
            _ if definition.get(LIFETIME).is_some() && key.fields().count() > 1 => refuse(
                Code::CannotCreateIndex,
                "TTL indexes are single-field indexes, compound indexes do not support TTL",
            ),
            _ if options::flag(definition, "sparse") && definition.get(PARTIAL).is_some() => refuse(
                Code::CannotCreateIndex,
                r#"cannot mix "partialFilterExpression" and "sparse" options"#,
            ),
            _ if is_unique && has_plugin(key, "hashed") => refuse(
                Code(16764),
                "Currently hashed indexes cannot guarantee uniqueness. Use a regular index.",
            ),
            (_, Some(unenforced)) => Err(unenforced.into()),
            _ => Ok(()),
        }
    }

    /// What MongoDB adds to a text or a geospatial index. A migrated one has it, and must be recognised.
    fn add_defaults(&mut self, key: Doc<'_>) {
        let mut defaults = Builder::new();
        if has_plugin(key, "text") {
            let (mut stored_key, mut weights, one) = (Builder::new(), BTreeMap::new(), OwnedValue::from(1));
            for (field, value) in key.fields() {
                match value.as_str() {
                    Some("text") if field != b"_fts" => {
                        if weights.is_empty() {
                            stored_key = stored_key.with("_fts", "text").with("_ftsx", 1);
                        }
                        weights.insert(field, one.as_value());
                    }
                    _ => stored_key.push(field, value),
                }
            }
            weights.extend(
                self.definition
                    .as_doc()
                    .get("weights")
                    .and_then(Value::as_document)
                    .into_iter()
                    .flat_map(Doc::fields),
            );
            let weights = weights
                .into_iter()
                .fold(Builder::new(), |all, (field, weight)| all.with(field, weight))
                .finish();
            self.set("key", Some(stored_key.finish().as_doc().into()));
            self.set("weights", Some(weights.as_doc().into()));
            defaults = defaults
                .with("default_language", "english")
                .with("language_override", "language")
                .with("textIndexVersion", 3);
        }
        if has_plugin(key, "2dsphere") {
            defaults = defaults.with("2dsphereIndexVersion", 3);
        }
        for (name, value) in defaults.finish().as_doc().fields() {
            let name = String::from_utf8_lossy(name);
            if self.definition.as_doc().get(&name).is_none() {
                self.set(&name, Some(value));
            }
        }
    }
}

/// The option as it is kept, if it is.
fn read_option(spec: Doc<'_>, name: &str, value: Value<'_>) -> Result<Option<OwnedValue>> {
    let number = Number::of(value.view());
    let document = || value.as_document().ok_or_else(|| wrong_type(name, "an object", value));
    Ok(match name {
        "key" | "name" | "ns" | "dropDups" => None,
        "v" if number.is_none() => return Err(wrong_type(name, "a number", value)),
        "v" if Number::exact(value).is_none_or(|version| i32::try_from(version).is_err()) => {
            return refuse(Code::BadValue, "an index's version is a 32-bit integer");
        }
        "v" if matches!(number.map(Number::truncated), Some(1 | 2)) => None,
        "v" => {
            return refuse(
                Code::CannotCreateIndex,
                format!("cannot create an index with v={}", json::to_text(value)),
            );
        }
        _ if (FLAGS.contains(&name) || name == "prepareUnique")
            && number.is_none()
            && value.kind() != Kind::Bool =>
        {
            return Err(wrong_type(name, "convertible to bool", value));
        }
        "hidden" if value.kind() != Kind::Bool => return Err(wrong_type(name, "a boolean", value)),
        "hidden" | "prepareUnique" => options::flag(spec, name).then(|| true.into()),
        _ if FLAGS.contains(&name) => Some(options::flag(spec, name).into()),
        LIFETIME => Some(read_lifetime(value, Code::CannotCreateIndex)?.into()),
        PARTIAL => {
            Matcher::parse(document()?, &Scope::default())?;
            let unsupported = |cause| {
                Error::new(
                    Code::CannotCreateIndex,
                    format!("Expression not supported in partial index: {cause}"),
                )
            };
            let filter = PartialFilter::parse(document()?, &Collation::SIMPLE).map_err(unsupported)?;
            if filter
                .condition()
                .leaves()
                .iter()
                .any(|leaf| matches!(leaf, Condition::Field(_, Test::Exists(false))))
            {
                return refuse(
                    Code::CannotCreateIndex,
                    "Expression not supported in partial index: $exists: false",
                );
            }
            Some(value.into())
        }
        "collation" => Collation::spelled_out(document()?)?.map(OwnedValue::from),
        "clustered" => {
            return Err(Error::not_implemented(format_args!("the index option `{name}`")));
        }
        _ if name == "storageEngine" || index_kinds::is_option(name, value)? => {
            Some(index_kinds::as_kept(name, value))
        }
        _ => {
            let message = format!("The field '{name}' is not valid for an index specification");
            return refuse(Code::InvalidIndexSpecificationOption, message);
        }
    })
}

pub(super) fn read_lifetime(value: Value<'_>, code: Code) -> Result<i32> {
    let seconds = Number::of(value.view()).filter(|number| *number != Number::NaN).and(Number::whole(value));
    let seconds = seconds.and_then(|seconds| i32::try_from(seconds).ok()).filter(|seconds| *seconds >= 0);
    seconds.ok_or_else(|| {
        Error::new(code, format!("TTL index '{LIFETIME}' option must be a number from 0 to {}", i32::MAX))
    })
}

fn check_key(key: Doc<'_>) -> Result<()> {
    let invalid = |problem: String| refuse(Code::CannotCreateIndex, problem);
    if !(1..=MAX_FIELDS).contains(&key.fields().count()) {
        return invalid(format!("Index keys must name from 1 to {MAX_FIELDS} fields"));
    }
    for (field, direction) in key.fields() {
        let field = String::from_utf8_lossy(field);
        let is_illegal = |name: &str| {
            name.is_empty() || (name.starts_with('$') && !["$**", "$id", "$ref", "$db"].contains(&name))
        };
        match (direction.as_str(), Number::of(direction.view())) {
            _ if field.split('.').any(is_illegal) => {
                return invalid(format!("Index key contains an illegal field name: '{field}'"));
            }
            (Some(plugin), _) if !PLUGINS.contains(&plugin) => {
                return invalid(format!("Unknown index plugin '{plugin}'"));
            }
            (None, None | Some(Number::Zero | Number::NaN)) => {
                return invalid(
                    "Only numbers > 0, numbers < 0, and strings are allowed in an index key pattern".into(),
                );
            }
            _ => {}
        }
    }
    Ok(())
}

fn has_plugin(key: Doc<'_>, plugin: &str) -> bool {
    key.values().any(|value| value.as_str() == Some(plugin))
}

/// The name that drivers give an index: `a_1_b_-1`.
pub(super) fn default_name(key: Doc<'_>) -> String {
    let part = |(field, direction): (&[u8], Value<'_>)| {
        let number = Number::of(direction.view()).map(|number| number.truncated().to_string());
        format!(
            "{}_{}",
            String::from_utf8_lossy(field),
            direction.as_str().or(number.as_deref()).unwrap_or_default()
        )
    };
    key.fields().map(part).collect::<Vec<_>>().join("_")
}
