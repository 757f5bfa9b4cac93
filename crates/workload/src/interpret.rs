//! What the gateway would make of a command from a workload.
//!
//! The command goes through the gateway's own parser, once the fields that a server added to it are gone.

use dynaport_mql::command::{CommandSpec, Envelope, complete};
use dynaport_mql::raw::{Builder, Doc, DocBuf, OwnedValue, Value};
use dynaport_mql::{Code, Error, Namespace, Operation, Statement, options};

use crate::action::is_change_stream;
use crate::observed::Observed;

/// Options of `find` that drivers sent to old servers, and that neither MongoDB 8.0 nor the gateway knows.
const REMOVED_OPTIONS: [&str; 2] = ["maxScan", "snapshot"];

#[derive(Clone, Debug)]
pub struct Interpretation {
    /// The command's name.
    pub name: String,
    /// Unset for a command that is no read or write of the gateway's, such as `group` or `create`.
    pub statement: Option<Statement>,
    pub in_transaction: bool,
    pub is_change_stream: bool,
    /// Why the gateway would refuse it. This quotes no value.
    pub refusal: Option<String>,
}

impl Interpretation {
    /// The command has at most one statement. An error means that MongoDB would not have taken it either, or that
    /// the record of it is damaged.
    pub fn of(namespace: &Namespace, logged: Doc<'_>) -> Result<Self, Error> {
        let spec = CommandSpec::named(logged)?;
        // A recording masks its options, and none of them bears on the design.
        if logged.get("pipeline").and_then(Value::as_array).is_some_and(is_change_stream) {
            return Ok(Self {
                name: spec.name().into(),
                statement: None,
                in_transaction: false,
                is_change_stream: true,
                refusal: None,
            });
        }
        let sent = complete(as_sent(spec, namespace, logged).as_doc());
        let envelope = Envelope::parse(spec, &namespace.database, sent.as_doc(), &[])?;
        let command = envelope.read_unchecked()?;
        let statement = command.statements().pop().map(|(_, statement)| statement);
        let removed =
            REMOVED_OPTIONS.iter().find(|option| spec.name() == "find" && options::flag(logged, option));
        let refusal = (envelope.check().err().filter(|error| error.code == Code::NotImplemented))
            .or_else(|| {
                removed.map(|option| Error::not_implemented(format_args!("the option `{option}` of `find`")))
            })
            .or_else(|| statement.as_ref()?.refusal())
            .or_else(|| command.options.write_concern_error.as_ref().map(|_| unmet_write_concern()));
        Ok(Self {
            name: spec.name().into(),
            statement,
            in_transaction: command.options.in_transaction,
            is_change_stream: false,
            refusal: refusal.map(|error| without_values(&error.message).into()),
        })
    }

    pub fn operation(&self) -> Option<Operation> {
        let shape =
            self.statement.as_ref().map(|statement| dynaport_query::shape_of(statement, self.in_transaction));
        shape.or_else(|| self.is_change_stream.then(Operation::change_stream))
    }
}

impl Observed {
    pub fn interpret(&self) -> Result<Interpretation, Error> {
        let command = self.command.as_doc();
        match (Interpretation::of(&self.namespace, command), self.refusal.clone()) {
            (Ok(found), known) => Ok(Interpretation {
                refusal: known.filter(|known| !is_served_now(known)).or(found.refusal),
                ..found
            }),
            (Err(error), None) => Err(error),
            (Err(_), refusal) => {
                let name =
                    command.fields().next().map(|(name, _)| String::from_utf8_lossy(name).into_owned());
                Ok(Interpretation {
                    name: name.unwrap_or_default(),
                    statement: None,
                    in_transaction: false,
                    is_change_stream: false,
                    refusal,
                })
            }
        }
    }
}

/// A recording keeps the refusals of the version that made it.
fn is_served_now(refusal: &str) -> bool {
    #[rustfmt::skip]
    const SERVED: &[&str] = &[
        "$changeStream", "tailable", "awaitData", "capped", "convertToCapped", "cloneCollectionAsCapped", "snapshot reads",
        "$text", "$near", "$geo", "$within", "$where", "$function", "$accumulator", "mapReduce", "$sampleRate",
        "$setWindowFields", "$densify", "$fill", "$bucketAuto", "$median", "$percentile", "of a decimal", "timeseries",
        "clusteredIndex", "$indexStats", "$currentOp", "$listLocalSessions",
    ];
    SERVED.iter().any(|feature| refusal.contains(feature))
}

/// The gateway applies such a write and then reports an error, which drivers raise.
pub(crate) fn unmet_write_concern() -> Error {
    Error::not_implemented("a write concern of more than two members, or with tags")
}

/// See [`Error::not_implemented`].
pub(crate) fn without_values(message: &str) -> &str {
    message.split_once(": ").map_or(message, |(before, _)| before)
}

/// Keeps the options that the command's table lists, and those that decide its consistency. Any other field was added
/// by a server or a router, or is one that a driver sends only to a replica set, such as a retryable write's number.
fn as_sent(spec: &CommandSpec, namespace: &Namespace, logged: Doc<'_>) -> DocBuf {
    let mut sent = match namespace.is_database() {
        true => Builder::new().with(spec.name(), 1),
        false => Builder::new().with(spec.name(), &*namespace.collection),
    };
    let is_refused = |name: &[u8]| spec.options.refused.iter().any(|option| option.as_bytes() == name);
    for (name, value) in logged.fields().skip(1) {
        match (name, value.as_document()) {
            // A shard's log also shows the time that its router chose.
            (b"readConcern", Some(concern)) => sent.push_document(name, |kept| {
                let fields =
                    concern.fields().filter(|(name, _)| matches!(*name, b"level" | b"afterClusterTime"));
                fields.for_each(|(name, value)| kept.push(name, value));
            }),
            // A recording of format 1 notes only that there was a bound.
            (b"min" | b"max", None) => {}
            (b"autocommit", _) => sent = sent.with(name, false),
            (b"$readPreference" | b"writeConcern", _) => sent.push(name, value),
            _ if spec.options.accepts(name) || is_refused(name) => sent.push(name, value),
            _ => {}
        }
    }
    // The log cut the command short after its filter, so the update may change any field.
    if spec.name() == "findAndModify" && logged.get("update").is_none() && !options::flag(logged, "remove") {
        sent.push("update", Doc::EMPTY.into());
    }
    // Neither the code nor where its results go bears on what it reads.
    if spec.name() == "mapReduce" {
        let (code, inline) = (OwnedValue::from(""), Builder::new().with("inline", 1).finish());
        let stand_ins =
            [("map", code.as_value()), ("reduce", code.as_value()), ("out", inline.as_doc().into())];
        stand_ins
            .into_iter()
            .filter(|(name, _)| logged.get(name).is_none())
            .for_each(|(name, value)| sent.push(name, value));
    }
    sent.finish()
}
