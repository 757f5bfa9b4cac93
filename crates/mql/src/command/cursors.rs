//! `getMore` and `killCursors`.

use std::time::Duration;

use super::Result;
use super::arguments::Arguments;
use super::body::Body;
use super::parser::CommandParser;
use super::spec::{Access, Category, CommandSpec, InTransaction, Options};
use crate::raw::{Value, View};
use crate::{Code, Error, Namespace};

pub(super) const GET_MORE: CommandSpec = CommandSpec {
    names: &["getMore"],
    category: Category::Read,
    access: Access::Read,
    in_transaction: InTransaction::Allowed,
    options: Options { honoured: &["collection", "batchSize"], ..Options::NONE },
    stable_api: Some(&[]),
    parse: get_more,
};

pub(super) const KILL_CURSORS: CommandSpec = CommandSpec {
    names: &["killCursors"],
    category: Category::Other,
    in_transaction: InTransaction::Joins,
    options: Options { honoured: &["cursors"], ..Options::NONE },
    parse: kill_cursors,
    ..GET_MORE
};

#[derive(Clone, Debug)]
pub struct GetMore {
    pub cursor_id: i64,
    pub namespace: Namespace,
    /// Unset means as many documents as fit.
    pub batch_size: Option<u64>,
    /// `maxTimeMS`. For a cursor that awaits data, it says how long to wait.
    pub max_time: Option<Duration>,
}

fn get_more(parser: &CommandParser<'_>) -> Result<Body> {
    let arguments = parser.arguments;
    Ok(Body::GetMore(GetMore {
        cursor_id: arguments.required("getMore", Arguments::long)?,
        namespace: Namespace::new(parser.database, arguments.required("collection", Arguments::text)?),
        batch_size: arguments.count("batchSize")?.filter(|&size| size > 0),
        max_time: arguments.time_limit()?,
    }))
}

fn kill_cursors(parser: &CommandParser<'_>) -> Result<Body> {
    let ids = parser.arguments.required("cursors", Arguments::array)?;
    let id = |id: Value<'_>| match id.view() {
        View::Int64(id) => Ok(id),
        _ => Err(Error::new(Code::TypeMismatch, "a cursor's id is a long")),
    };
    // Unlike `parser.namespace`, this takes the `$cmd` of a listing's cursor.
    if parser.arguments.required("killCursors", Arguments::text)?.is_empty() {
        return Err(Error::new(Code::InvalidNamespace, "killCursors needs the name of a collection"));
    }
    ids.values().filter(|id| *id != Value::NULL).map(id).collect::<Result<_>>().map(Body::KillCursors)
}
