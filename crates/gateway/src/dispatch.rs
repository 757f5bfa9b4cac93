//! The one way from a message to a command's module, and back to a reply.

use dynaport_mql::raw::{Builder, Doc, DocBuf, MAX_DOCUMENT_BYTES, OwnedValue, Value};
use dynaport_mql::{Code, Error};
use tokio::time::Instant;

use crate::arguments::Arguments;
use crate::client::Client;
use crate::gateway::Gateway;
use crate::interrupt::attend;
use crate::overload::shedding;
use crate::request::Request;
use crate::sessions::{TransactionId, is_transient};
use crate::wire::Message;
use crate::{Access, Command, InTransaction, Result, commands, concerns, stable_api};

/// A message may quote a value, and a value may be as large as a reply.
const MAX_ERROR_CHARACTERS: usize = 8 * 1024;

pub async fn dispatch(gateway: &Gateway, client: &Client, message: &Message<'_>) -> DocBuf {
    let started = Instant::now();
    let command = commands::named(message.body);
    let name = command.as_ref().map_or("unknown", |command| command.name());
    let answer = async {
        match async { serve(gateway, client, command?, message).await }.await {
            Ok((reply, failure)) => (reply.with("ok", 1.0), failure),
            Err(error) => (refusal(&error), Some(error.code)),
        }
    };
    let (reply, failure) = match &gateway.metrics {
        Some(metrics) => metrics.measure(name, answer, |(_, failure)| *failure).await,
        None => answer.await,
    };
    tracing::debug!(
        command = name,
        database = message.database,
        collection = collection_of(message.body),
        code = failure.map(|code| code.0),
        duration = ?started.elapsed(),
        "served"
    );
    // Only a session can make use of the time.
    let time =
        message.body.get("lsid").map(|_| gateway.operation_clock.operation_time(&gateway.store.host().clock));
    let reply = time.into_iter().fold(reply, |reply, time| reply.with("operationTime", time)).finish();
    if let Some(recorder) = &gateway.recorder {
        recorder.note(name, message, reply.as_doc(), failure);
    }
    reply
}

fn collection_of(command: Doc<'_>) -> Option<&str> {
    command.get("collection").or(command.values().next()).and_then(Value::as_str)
}

/// The reply to a command that failed.
pub fn refusal(error: &Error) -> Builder {
    describe(Builder::new().with("ok", 0.0), error).with("codeName", &*error.code.name())
}

/// Adds what a failed command and a failed statement both say.
pub fn describe(fields: Builder, error: &Error) -> Builder {
    let message = format!("{:.MAX_ERROR_CHARACTERS$}", crate::flags::name_flags(&error.message));
    let mut fields = fields.with("code", error.code.0).with("errmsg", &*message);
    if let Some(details) =
        error.details.as_ref().filter(|details| details.as_bytes().len() < MAX_DOCUMENT_BYTES / 2)
    {
        fields.extend(details.as_doc());
    }
    fields
}

/// Gives the reply, and the code of the first statement that failed.
async fn serve(
    gateway: &Gateway,
    client: &Client,
    command: &'static Command,
    message: &Message<'_>,
) -> Result<(Builder, Option<Code>)> {
    if message.is_legacy && !commands::is_handshake(command) {
        let message =
            format!("Unsupported OP_QUERY command: {}. The driver may need an upgrade.", command.name());
        return Err(Error::new(Code::UnsupportedOpQueryCommand, message));
    }
    let arguments = Arguments::new(command.name(), message.body).with_sequences(&message.sequences);
    let mut request = Request::new(gateway, client, command, message.database, arguments)?;
    let reply = match transaction_of(&request)? {
        None => shedding(&request, run(&request)).await?,
        Some(id) => run_in_transaction(&mut request, &id).await.map_err(|error| {
            // A commit that this gateway knows nothing of may be the repeat of one that was applied.
            let is_in_doubt = command.in_transaction == InTransaction::Ends && !gateway.sessions.knows(&id);
            if is_transient(error.code) && !is_in_doubt {
                labelled(error, &["TransientTransactionError"])
            } else {
                error
            }
        })?,
    };
    Ok((reply, request.statement_failure.get().copied()))
}

async fn run(request: &Request<'_>) -> Result<Builder> {
    stable_api::check(request.arguments)?;
    request.command.check(request.arguments)?;
    request.arguments.strict_boolean("allowDiskUse")?;
    let unmet = concerns::check(request)?;
    let reply = attend(request, (request.command.run)(request)).await;
    let reply = reply.map_err(|error| request.refuse_spilling(error))?;
    Ok(unmet.into_iter().fold(reply, |reply, error| reply.with("writeConcernError", error)))
}

/// As in MongoDB, any failure aborts the transaction.
async fn run_in_transaction(request: &mut Request<'_>, id: &TransactionId) -> Result<Builder> {
    // Even for `hello`: a transaction takes one of the places that all users share.
    request.authorize(Access::Read)?;
    let gateway = request.gateway;
    match request.command.in_transaction {
        InTransaction::Ends => return run(request).await,
        InTransaction::Allowed => {}
        InTransaction::Refused => {
            let message = format!("Cannot run '{}' in a multi-document transaction.", request.command.name());
            return Err(Error::new(Code::OperationNotSupportedInTransaction, message));
        }
    }
    request.transaction = Some(match request.arguments.flag("startTransaction")? {
        true => gateway.sessions.begin(id, &gateway.store)?,
        false => gateway.sessions.join(id)?,
    });
    let reply = run(request).await;
    if (reply.is_err() || request.statement_failure.get().is_some()) && gateway.sessions.abort(id).is_ok() {
        gateway.cursors.end_transaction(id);
    }
    reply
}

fn transaction_of(request: &Request<'_>) -> Result<Option<TransactionId>> {
    let invalid = |message| Err(Error::new(Code::InvalidOptions, message));
    match (request.arguments.boolean("autocommit")?, request.transaction_id()) {
        (Some(false), id @ Some(_)) => Ok(id),
        (Some(true), _) => invalid("Specifying autocommit=true is not allowed."),
        (Some(false), None) => invalid("'autocommit' requires a session and a transaction number"),
        // Drivers know this message by its first words, and tell the user what to do.
        (None, _) if request.transaction_number.is_some() => Err(Error::new(
            Code::IllegalOperation,
            "Transaction numbers are only allowed in transactions: connect with retryWrites=false",
        )),
        (None, _) if request.arguments.value("startTransaction").is_some() => {
            invalid("'startTransaction' field requires 'autocommit' field to also be specified")
        }
        (None, _) => Ok(None),
    }
}

/// Drivers run a command or a transaction again by an error's labels, not by its code.
pub fn labelled(error: Error, labels: &[&str]) -> Error {
    let (mut details, labels) =
        (Builder::new(), Vec::from_iter(labels.iter().copied().map(OwnedValue::from)));
    details.push_array("errorLabels", labels.iter().map(OwnedValue::as_value));
    Error { details: Some(details.finish()), ..error }
}
