//! A command, statement or filter as it was recorded, which may be only its beginning.

use dynaport_mql::raw::{Builder, Doc, DocBuf, Kind, Value};

use crate::entry::{LogEntry, child, text};
use crate::notation;

/// How the profiler marks the text that stands in for a large document.
const TRUNCATED: &str = "$truncated";
/// How servers before 3.2 mark the place of one.
pub const NOT_RECORDED: &str = "$msg";

#[derive(Clone, Copy)]
pub struct LoggedDocument<'a> {
    pub doc: Doc<'a>,
    /// The last field is unfinished, or null if nothing of it is known, and others may have followed it.
    pub is_cut: bool,
}

impl<'a> LoggedDocument<'a> {
    pub const EMPTY: LoggedDocument<'static> = LoggedDocument { doc: Doc::EMPTY, is_cut: false };

    /// A field of an entry. `buffer` takes the BSON if that has to be made.
    pub fn of(entry: &LogEntry<'a>, name: &str, buffer: &'a mut DocBuf) -> Option<Self> {
        let value = entry.fields.get(name)?;
        let doc = value.as_document();
        if let Some(beginning) = value.as_str().or_else(|| text(doc?, TRUNCATED)) {
            let rest;
            (*buffer, rest) = notation::document(beginning);
            return Some(Self { doc: DocBuf::as_doc(buffer), is_cut: rest.is_none() });
        }
        let doc = doc?;
        if doc.get(NOT_RECORDED).is_some() {
            return Some(Self { doc: Doc::EMPTY, is_cut: true });
        }
        let Some(note) = child(entry.shortened, name) else { return Some(Self { doc, is_cut: false }) };
        // Newer servers wrap the note, to put the number of lost fields beside it.
        let (cut_in, _) = child(note, "truncated").unwrap_or(note).fields().next()?;
        let mut fields = Builder::new();
        fields.extend(doc);
        if doc.fields().all(|(name, _)| name != cut_in) {
            fields.push(cut_in, Value::NULL);
        }
        *buffer = fields.finish();
        Some(Self { doc: DocBuf::as_doc(buffer), is_cut: true })
    }

    /// The first field, which names a command.
    pub fn first(self) -> Option<(&'a [u8], Value<'a>)> {
        self.doc.fields().next()
    }

    /// The fields that are sure to be complete.
    pub fn whole_fields(self) -> impl Iterator<Item = (&'a [u8], Value<'a>)> {
        let whole = if self.is_cut { self.doc.fields().count().saturating_sub(1) } else { usize::MAX };
        self.doc.fields().take(whole)
    }

    pub fn whole(self, name: &str) -> Option<Value<'a>> {
        self.whole_fields().find(|(found, _)| *found == name.as_bytes()).map(|(_, value)| value)
    }

    /// As much of an update as there is, since even a part tells which fields it changes.
    pub fn update(self, name: &str) -> Option<Value<'a>> {
        self.doc.get(name).map(|update| if update == Value::NULL { Doc::EMPTY.into() } else { update })
    }

    /// A document or an array inside this one, complete or not.
    pub fn child(self, name: &str, kind: Kind) -> Option<Self> {
        let value = self.doc.get(name).filter(|value| value.kind() == kind)?;
        Some(Self { doc: value.as_document().or(value.as_array())?, is_cut: self.whole(name).is_none() })
    }

    /// The documents of an array, complete or not.
    pub fn elements(self) -> impl Iterator<Item = Self> {
        let whole = self.whole_fields().count();
        self.doc.values().enumerate().filter_map(move |(index, value)| {
            Some(Self { doc: value.as_document()?, is_cut: index >= whole })
        })
    }
}
