//! Takes every message to its command's module, and makes the reply.

use dynaport_mql::command::{Access, CommandSpec, Envelope, InTransaction, TransactionRef};
use dynaport_mql::raw::{Builder, Doc, DocBuf, Value};
use dynaport_mql::{Code, Command, Error};
use dynaport_wire::Message;
use tokio::time::Instant;

use crate::client::Client;
use crate::gateway::Gateway;
use crate::interrupt::attend;
use crate::overload::shedding;
use crate::recorder::Uncounted;
use crate::reply::{describe, error_reply, labelled};
use crate::request::Request;
use crate::sessions::{TransactionId, is_transient};
use crate::{Result, Role, commands};

pub async fn dispatch(gateway: &Gateway, client: &Client, message: &Message<'_>) -> DocBuf {
    let started = Instant::now();
    let spec = CommandSpec::named(message.body);
    let name = spec.as_ref().map_or("unknown", |spec| spec.name());
    let mut uncounted = Uncounted::default();
    let answer = async {
        match async { serve(gateway, client, spec?, message, &mut uncounted).await }.await {
            Ok((reply, failure)) => (reply.with("ok", 1.0), failure),
            Err(error) => (error_reply(&error), Some(error.code)),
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
    // An unknown command fails before its user is checked, so that is done here.
    if let Some(recorder) = &gateway.recorder
        && failure != Some(Code::Unauthorized)
        && (gateway.users.is_none() || client.user.get().is_some())
    {
        recorder.count(uncounted, message, reply.as_doc(), failure);
    }
    reply
}

fn collection_of(command: Doc<'_>) -> Option<&str> {
    command.get("collection").or(command.values().next()).and_then(Value::as_str)
}

/// Gives the reply, and the code of the first statement that failed.
async fn serve(
    gateway: &Gateway,
    client: &Client,
    spec: &'static CommandSpec,
    message: &Message<'_>,
    uncounted: &mut Uncounted,
) -> Result<(Builder, Option<Code>)> {
    if message.is_legacy && !spec.is_handshake() {
        let message =
            format!("Unsupported OP_QUERY command: {}. The driver may need an upgrade.", spec.name());
        return Err(Error::new(Code::UnsupportedOpQueryCommand, message));
    }
    let authorize = |access| authorize(gateway, client, spec, message.database, access);
    authorize(spec.access)?;
    let mut envelope = Envelope::parse(spec, message.database, message.body, &message.sequences)?;
    envelope.cache_age = gateway.store.settings().cache.map(|cache| cache.age);
    // Its error is held back until the transaction has been joined, which the error must abort.
    let command = envelope.open().and_then(|command| authorize(command.access()).map(|()| command));
    if gateway.recorder.is_some() {
        *uncounted = Uncounted::of(&envelope, command.as_ref());
    }

    let options = command.as_ref().map(|command| command.options.clone()).unwrap_or_default();
    let mut request = Request::new(gateway, client, &envelope, options);
    let reply = match envelope.transaction {
        None => shedding(&request, run(&request, command)).await?,
        Some(transaction) => {
            // Even for `hello`, since a transaction counts against a limit that all users share.
            authorize(Access::Read)?;
            let outcome = run_in_transaction(&mut request, transaction, command).await;
            outcome.map_err(|error| with_transaction_label(&request, transaction, error))?
        }
    };
    Ok((reply, request.statement_failure.get().copied()))
}

fn authorize(
    gateway: &Gateway,
    client: &Client,
    spec: &CommandSpec,
    database: &str,
    access: Access,
) -> Result<()> {
    let name = spec.name();
    let message = match client.user.get() {
        None if gateway.users.is_some() && access > Access::Anyone => {
            format!("Command {name} requires authentication")
        }
        Some(user) if user.role == Role::ReadOnly && access == Access::Write => {
            format!("not authorized on {database} to execute command {name}: `{}` may only read", user.name)
        }
        _ => return Ok(()),
    };
    Err(Error::new(Code::Unauthorized, message))
}

async fn run(request: &Request<'_>, command: Result<Command>) -> Result<Builder> {
    let reply = attend(request, commands::run(request, command?.body)).await;
    let reply = reply.map_err(|error| request.refuse_spilling(error))?;
    Ok(match &request.options.write_concern_error {
        Some(error) => {
            let described = describe(Builder::new(), error).with("codeName", &*error.code.name());
            reply.with("writeConcernError", described.finish())
        }
        None => reply,
    })
}

/// As in MongoDB, any failure aborts the transaction.
async fn run_in_transaction(
    request: &mut Request<'_>,
    transaction: TransactionRef,
    command: Result<Command>,
) -> Result<Builder> {
    match request.spec.in_transaction {
        InTransaction::Ends => return run(request, command).await,
        InTransaction::Allowed => {}
        InTransaction::Refused => {
            let message = format!("Cannot run '{}' in a multi-document transaction.", request.spec.name());
            return Err(Error::new(Code::OperationNotSupportedInTransaction, message));
        }
    }
    let (gateway, id) = (request.gateway, TransactionId::new(request.client, transaction));
    request.transaction = Some(match transaction.starts {
        true => gateway.sessions.begin(&id, &gateway.store)?,
        false => gateway.sessions.join(&id)?,
    });
    let reply = run(request, command).await;
    if (reply.is_err() || request.statement_failure.get().is_some()) && gateway.sessions.abort(&id).is_ok() {
        gateway.cursors.end_transaction(&id);
    }
    reply
}

/// Tells the driver to run the transaction again, if it has had no effect.
fn with_transaction_label(request: &Request<'_>, transaction: TransactionRef, error: Error) -> Error {
    // A commit that this gateway knows nothing of may be the repeat of one that was applied.
    let is_in_doubt = request.spec.in_transaction == InTransaction::Ends
        && !request.gateway.sessions.knows(&TransactionId::new(request.client, transaction));
    if is_transient(error.code) && !is_in_doubt {
        labelled(error, &["TransientTransactionError"])
    } else {
        error
    }
}
