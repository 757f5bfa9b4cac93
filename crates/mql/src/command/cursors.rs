//! `getMore` and `killCursors`.

use std::time::Duration;

use super::Result;
use super::arguments::Arguments;
use super::body::Body;
use super::parser::CommandParser;
use super::spec::{Access, Category, CommandSpec, InTransaction, Options};
use crate::Namespace;
use crate::raw::OwnedValue;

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
        cursor_id: arguments.required("getMore", Arguments::integer)?,
        namespace: Namespace::new(parser.database, arguments.required("collection", Arguments::text)?),
        batch_size: arguments.count("batchSize")?.filter(|&size| size > 0),
        max_time: arguments.count("maxTimeMS")?.filter(|&millis| millis > 0).map(Duration::from_millis),
    }))
}

fn kill_cursors(parser: &CommandParser<'_>) -> Result<Body> {
    let ids = parser.arguments.required("cursors", Arguments::array)?;
    Ok(Body::KillCursors(ids.values().map(OwnedValue::from).collect()))
}
