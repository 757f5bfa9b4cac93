//! Events as the log holds them.
//!
//! A document's event has both of its versions, whatever the readers ask for: a snapshot needs the old one, and
//! compression makes the second nearly free.

use dynaport_catalog::WatchScope;
use dynaport_dynamo::Host;
use dynaport_layout::Stamp;
use dynaport_mql::raw::{Builder, Doc, DocBuf, OwnedValue, Value};
use dynaport_mql::{Namespace, Number, describe_update, options};

use crate::write::Edit;

#[derive(Clone, Copy)]
pub(crate) struct Event<'a>(pub Doc<'a>);

/// `update` is the one that made the edit, as the client wrote it.
pub(crate) fn document_event(edit: &Edit, update: Option<Value<'_>>) -> DocBuf {
    let (before, after) =
        (edit.before.as_ref().map(|row| row.doc.as_doc()), edit.after.as_ref().map(DocBuf::as_doc));
    let description =
        update.zip(before.zip(after)).and_then(|(update, (old, new))| describe_update(update, old, new));
    let kind = match (before, after, &description) {
        (None, ..) => "insert",
        (_, None, _) => "delete",
        (.., None) => "replace",
        (.., Some(_)) => "update",
    };
    let mut event = begin(kind, &edit.meta.namespace).with("stamp", edit.stamp.0.cast_signed());
    let images = edit.meta.options.get("changeStreamPreAndPostImages").and_then(Value::as_document);
    if images.is_some_and(|images| options::flag(images, "enabled")) {
        event = event.with("images", true);
    }
    for (name, doc) in
        [("before", before), ("after", after), ("description", description.as_ref().map(DocBuf::as_doc))]
    {
        doc.into_iter().for_each(|doc| event.push(name, doc.into()));
    }
    event.finish()
}

/// `description` is the event's `operationDescription`, and for a rename has `to` as one string.
pub(crate) fn definition_event(
    kind: &str,
    namespace: &Namespace,
    description: DocBuf,
    host: &Host,
) -> DocBuf {
    begin(kind, namespace).with("description", description).with("nonce", &*host.unique_name()).finish()
}

/// Stands before the events of a transaction, each of which is given these fields.
pub(crate) fn transaction_header(fields: DocBuf) -> DocBuf {
    Builder::new().with("transaction", fields).finish()
}

fn begin(kind: &str, namespace: &Namespace) -> Builder {
    Builder::new().with("kind", kind).with("ns", &*namespace.to_string())
}

impl<'a> Event<'a> {
    /// Its `operationType`. Empty for a header.
    pub fn kind(self) -> &'a str {
        self.text("kind").unwrap_or_default()
    }

    pub fn namespace(self) -> Option<Namespace> {
        self.text("ns")?.parse().ok()
    }

    pub fn renamed_to(self) -> Option<Namespace> {
        self.description().filter(|_| self.kind() == "rename")?.get("to")?.as_str()?.parse().ok()
    }

    pub fn before(self) -> Option<Doc<'a>> {
        self.0.get("before")?.as_document()
    }

    pub fn after(self) -> Option<Doc<'a>> {
        self.0.get("after")?.as_document()
    }

    /// `None` unless it is a document's.
    pub fn id(self) -> Option<Value<'a>> {
        self.before().or(self.after())?.get("_id")
    }

    pub fn description(self) -> Option<Doc<'a>> {
        self.0.get("description")?.as_document()
    }

    pub fn transaction(self) -> Option<Doc<'a>> {
        self.0.get("transaction")?.as_document()
    }

    pub fn stamp(self) -> Stamp {
        Stamp(self.0.get("stamp").and_then(Number::whole).unwrap_or(0).cast_unsigned())
    }

    /// Whether its collection had `changeStreamPreAndPostImages`.
    pub fn has_images(self) -> bool {
        options::flag(self.0, "images")
    }

    pub fn nonce(self) -> Option<&'a str> {
        self.text("nonce")
    }

    pub fn concerns(self, scope: &WatchScope) -> bool {
        match (self.namespace(), scope) {
            (Some(all), WatchScope::Collection(watched)) if all.is_database() => {
                all.database == watched.database
            }
            (namespace, _) => {
                namespace.into_iter().chain(self.renamed_to()).any(|namespace| scope.includes(&namespace))
            }
        }
    }

    /// Whether a stream that it [concerns](Self::concerns) ends with it.
    pub fn invalidates(self, scope: &WatchScope) -> bool {
        match scope {
            WatchScope::Collection(_) => matches!(self.kind(), "drop" | "rename" | "dropDatabase"),
            WatchScope::Database(_) => self.kind() == "dropDatabase",
            WatchScope::Everything => false,
        }
    }

    fn text(self, name: &str) -> Option<&'a str> {
        self.0.get(name)?.as_str()
    }
}

/// As an event's `ns` spells it.
pub(super) fn namespace_field(namespace: &Namespace) -> OwnedValue {
    let fields = Builder::new().with("db", &*namespace.database);
    if namespace.is_database() { fields } else { fields.with("coll", &*namespace.collection) }.finish().into()
}
