//! The commands that create, change, rename and drop collections. The store checks the options' values.

use dynaport_mql::raw::{Builder, DocBuf};
use dynaport_mql::{Code, Error};

use crate::arguments::Arguments;
use crate::request::Request;
use crate::statements::number;
use crate::{Access, Command, InTransaction, Options, Result};

pub const CREATE: Command = Command {
    names: &["create"],
    access: Access::Write,
    in_transaction: InTransaction::Refused,
    options: Options {
        honoured: &[
            "collation",
            "validator",
            "validationLevel",
            "validationAction",
            "viewOn",
            "pipeline",
            "idIndex",
            "autoIndexId",
        ],
        ignored: &["storageEngine", "indexOptionDefaults", "changeStreamPreAndPostImages", "flags"],
        refused: &[
            "capped",
            "size",
            "max",
            "timeseries",
            "expireAfterSeconds",
            "clusteredIndex",
            "encryptedFields",
        ],
        ..Options::NONE
    },
    run: |request| Box::pin(create(request)),
};

pub const COLL_MOD: Command = Command {
    names: &["collMod"],
    access: Access::Write,
    in_transaction: InTransaction::Refused,
    options: Options {
        honoured: &["validator", "validationLevel", "validationAction", "viewOn", "pipeline", "index"],
        ignored: &["changeStreamPreAndPostImages"],
        refused: &["cappedSize", "cappedMax", "timeseries", "expireAfterSeconds", "dryRun"],
        nested: &[(
            "index",
            Options {
                honoured: &["name", "keyPattern", "expireAfterSeconds", "hidden"],
                refused: &["unique", "prepareUnique", "forceNonUnique"],
                ..Options::NONE
            },
        )],
    },
    run: |request| Box::pin(modify(request)),
};

pub const RENAME: Command = Command {
    names: &["renameCollection"],
    access: Access::Write,
    in_transaction: InTransaction::Refused,
    options: Options { honoured: &["to", "dropTarget"], ignored: &["stayTemp"], ..Options::NONE },
    run: |request| Box::pin(rename(request)),
};

pub const DROP: Command = Command {
    names: &["drop"],
    access: Access::Write,
    in_transaction: InTransaction::Refused,
    options: Options::NONE,
    run: |request| Box::pin(drop_collection(request)),
};

pub const DROP_DATABASE: Command =
    Command { names: &["dropDatabase"], run: |request| Box::pin(drop_database(request)), ..DROP };

async fn create(request: &Request<'_>) -> Result<Builder> {
    request.store().create(&request.namespace()?, own_options(request).as_doc()).await?;
    Ok(Builder::new())
}

async fn modify(request: &Request<'_>) -> Result<Builder> {
    let changed = request.store().modify(&request.namespace()?, own_options(request).as_doc()).await?;
    let mut reply = Builder::new();
    reply.extend(changed.as_doc());
    Ok(reply)
}

async fn rename(request: &Request<'_>) -> Result<Builder> {
    request.require_admin_database()?;
    let arguments = request.arguments;
    let namespace = |name| request.parse_namespace(arguments.required(name, Arguments::text)?);
    request
        .store()
        .rename(&namespace("renameCollection")?, &namespace("to")?, arguments.flag("dropTarget")?)
        .await?;
    Ok(Builder::new())
}

async fn drop_collection(request: &Request<'_>) -> Result<Builder> {
    let namespace = request.namespace()?;
    let reply = match request.store().drop(&namespace).await? {
        None => return Ok(Builder::new()),
        Some(0) => Builder::new(),
        Some(indexes) => Builder::new().with("nIndexesWas", number(indexes as u64)),
    };
    Ok(reply.with("ns", &*namespace.to_string()))
}

async fn drop_database(request: &Request<'_>) -> Result<Builder> {
    // `{dropDatabase: "other"}` must not be taken for leave to drop this one.
    if request.arguments.required("dropDatabase", Arguments::integer)? != 1 {
        return Err(Error::new(Code(5255100), "Have to pass 1 as 'drop' parameter"));
    }
    request.store().drop_database(request.database).await?;
    Ok(Builder::new())
}

/// The fields that are about the collection. Those that are ignored are still listed with it.
fn own_options(request: &Request<'_>) -> DocBuf {
    let Options { honoured, ignored, .. } = request.command.options;
    let is_own = |name: &[u8]| honoured.iter().chain(ignored).any(|own| own.as_bytes() == name);
    let own = request.arguments.fields().filter(|(name, _)| is_own(name));
    own.fold(Builder::new(), |options, (name, value)| options.with(name, value)).finish()
}
