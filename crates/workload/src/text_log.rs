//! The log of MongoDB 2.6 to 4.2. A line is rewritten as the document that the profiler would have stored.
//!
//! ```text
//! TIME [conn7] update shop.orders query: { _id: 1 } update: { $set: { n: 2 } } nMatched:1 0ms
//! TIME I COMMAND  [conn7] command shop.orders appName: "web" command: find { find: "orders" } nreturned:9 3ms
//! ```

use dynaport_mql::raw::{Builder, Doc, OwnedValue};

use crate::body::NOT_RECORDED;
use crate::entry::{EntryKind, LogEntry};
use crate::evidence::Location;
use crate::line_header::{self, Time};
use crate::notation;
use crate::reader::Reader;

/// A long line has a warning that ends like this, then its beginning, a row of dots and its end.
const SHORTENED: &str = "printing beginning and end ... ";
const ELISION: &str = " .......... ";

pub struct Line<'a> {
    time: Time,
    connection: &'a str,
    message: &'a str,
}

impl<'a> Line<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        line_header::split(line).map(|(time, connection, message)| Self { time, connection, message })
    }

    pub fn take(&self, source: usize, location: Location, reader: &mut Reader) {
        let shortened = self.message.strip_prefix("warning: ").and_then(|rest| rest.split_once(SHORTENED));
        let message = shortened.map_or(self.message, |(_, message)| message);
        let Some((op, rest)) = message.split_once(' ') else { return };
        let Some(op) = EntryKind::parse(op) else { return };
        let (namespace, details) = split_namespace(rest);
        let Some(millis) = duration(rest) else {
            if ["appName: ", "command: ", "query: "].iter().any(|label| details.starts_with(label)) {
                reader.tally(source).unreadable(location, "the line ends before its duration");
            }
            return;
        };
        let (head, tail) = shortened.and_then(|_| details.split_once(ELISION)).unwrap_or((details, ""));
        let mut fields = Builder::new();
        let rest = read_labelled(head, &mut fields);
        rest.split(' ').chain(tail.split(' ')).for_each(|word| read_counter(word, &mut fields));
        let fields = fields.finish();
        let entry = LogEntry {
            op,
            namespace,
            at: reader.calendar.millis(self.time),
            millis: Some(millis),
            connection: Some(self.connection),
            fields: fields.as_doc(),
            shortened: Doc::EMPTY,
        };
        reader.take(source, &entry, location);
    }
}

fn duration(text: &str) -> Option<u64> {
    text.strip_suffix("ms")?.rsplit(' ').next()?.parse().ok()
}

/// A collection's name may hold spaces, so it runs up to the first label.
fn split_namespace(text: &str) -> (&str, &str) {
    let end = text.find(':').and_then(|colon| text[..colon].rfind(' ')).or_else(|| text.find(' '));
    end.map_or((text, ""), |end| (text[..end].trim_end(), &text[end + 1..]))
}

/// Reads `label: value` for as long as the line has more documents, and returns the rest.
fn read_labelled<'a>(mut text: &'a str, fields: &mut Builder) -> &'a str {
    if let Some((name, rest)) = text.strip_prefix("appName: \"").and_then(|rest| rest.split_once("\" ")) {
        fields.push("appName", OwnedValue::from(name).as_value());
        text = rest;
    }
    while let Some((label, rest)) = text.trim_start().split_once(": ") {
        let field = match label {
            "command" | "originatingCommand" | "query" => label,
            "update" => "updateobj",
            _ => break,
        };
        let Some(open) = rest.find('{') else { break };
        let (command_name, document) = (rest[..open].trim(), &rest[open..]);
        let (bson, after) = notation::document(document);
        let first = bson.as_doc().fields().next();
        let is_nameless = first.is_some_and(|(name, _)| name.is_empty() || name == NOT_RECORDED.as_bytes());
        // As in a profile, text stands for a document that is cut short.
        match after {
            _ if is_nameless && !command_name.is_empty() => {
                fields.push(field, OwnedValue::from(&*format!("{{ {command_name}: ")).as_value())
            }
            Some(_) => fields.push(field, bson.as_doc().into()),
            None => fields.push(field, OwnedValue::from(document).as_value()),
        }
        let Some(after) = after else { return document };
        text = after;
    }
    text
}

fn read_counter(word: &str, fields: &mut Builder) {
    if let Some((name, count)) = word.split_once(':')
        && name.bytes().all(|byte| byte.is_ascii_alphabetic())
        && let Ok(count) = count.parse::<i64>()
    {
        fields.push(name, OwnedValue::from(count).as_value());
    }
}
