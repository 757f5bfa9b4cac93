//! One line of a recording, without its counts.

use dynaport_mql::command::{Category, CommandSpec, CommonOptions, REFUSED_COMMANDS};
use dynaport_mql::raw::{Builder, Doc, DocBuf};
use dynaport_mql::{Error, Namespace, Statement};

use super::mask::masked;
use crate::interpret::{unmet_write_concern, without_values};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RecordedShape {
    pub namespace: Namespace,
    /// One statement as a command of its own, with stand-ins for its values.
    pub command: DocBuf,
    /// Why the gateway refused it. Masking can hide the cause, and some causes lie in the data.
    pub refusal: Option<String>,
}

impl RecordedShape {
    pub fn of_statement(namespace: Namespace, statement: &Statement, options: &CommonOptions) -> Self {
        let command = masked(&namespace.collection, statement, options);
        let refusal = options.write_concern_error.as_ref().map(|_| unmet_write_concern().message);
        Self { namespace, command, refusal }
    }

    /// The name and the collection of a command that the gateway lacks, or of a definition that has a `refusal`.
    /// `None` for any other.
    pub fn of_refused_command(database: &str, command: Doc<'_>, refusal: Option<&str>) -> Option<Self> {
        let (name, subject) = command.fields().next()?;
        let (name, refusal) =
            match REFUSED_COMMANDS.iter().find(|it| it.as_bytes().eq_ignore_ascii_case(name)) {
                Some(&name) => (name, Error::not_implemented(format_args!("the command `{name}`")).message),
                None => {
                    let spec = CommandSpec::named(command)
                        .ok()
                        .filter(|spec| spec.category == Category::Definition)?;
                    (spec.name(), without_values(refusal?).into())
                }
            };
        let collection = match name {
            "group" => subject.as_document().and_then(|group| group.get("ns")?.as_str()).map(String::from),
            "filemd5" => {
                command.get("root").and_then(|root| root.as_str()).map(|root| format!("{root}.chunks"))
            }
            "eval" | "$eval" => None,
            _ => subject.as_str().map(String::from),
        };
        let namespace =
            Namespace::new(database, collection.filter(|name| !name.is_empty()).unwrap_or("$cmd".into()));
        let command = Builder::new().with(name, &*namespace.collection).finish();
        (Namespace::is_valid_database(database) && !namespace.is_internal()).then_some(Self {
            namespace,
            command,
            refusal: Some(refusal),
        })
    }

    /// `message` is the gateway's, if it refused the statement.
    pub fn refused_for(self, message: Option<&str>) -> Self {
        Self { refusal: message.map(|message| without_values(message).into()).or(self.refusal), ..self }
    }

    pub(super) fn size(&self) -> usize {
        let Self { namespace, command, refusal } = self;
        let text =
            namespace.database.len() + namespace.collection.len() + refusal.as_ref().map_or(0, String::len);
        text + command.as_bytes().len()
    }
}
