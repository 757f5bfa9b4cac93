//! Takes every message to its command's module, and makes the reply.

use std::sync::atomic::Ordering::Relaxed;

use dynaport_mql::command::{
    Access, Body, CommandSpec, Envelope, InTransaction, ReadConcernLevel, TransactionRef,
};
use dynaport_mql::raw::{Builder, Doc, DocBuf, Value};
use dynaport_mql::{Code, Command, Error};
use dynaport_store::{Transaction, micros_of_timestamp};
use dynaport_wire::Message;
use tokio::time::Instant;

use crate::client::Client;
use crate::context::CommandContext;
use crate::gateway::Gateway;
use crate::interrupt::{interruptible, until};
use crate::overload::shedding;
use crate::recorder::PendingShapes;
use crate::reply::{describe, error_reply, with_labels};
use crate::sessions::{TransactionId, is_transient};
use crate::{Result, Role, clock, commands};

/// How often a read is run again because a large transaction has committed during it.
const REREADS: usize = 3;

pub async fn dispatch(gateway: &Gateway, client: &Client, message: &Message<'_>) -> DocBuf {
    let started = Instant::now();
    let spec = CommandSpec::named(message.body);
    let name = spec.as_ref().map_or("unknown", |spec| spec.name());
    let (mut pending_shapes, mut commit_time) = (PendingShapes::default(), None);
    let answer = async {
        match async { serve(gateway, client, spec?, message, &mut pending_shapes, &mut commit_time).await }
            .await
        {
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
    // Only a session can make use of the times. Its first command has those of the handshake.
    let has_times = name == "hello" || message.body.get("lsid").is_some();
    let reply =
        if has_times { clock::with_times(reply, gateway.store.host(), commit_time) } else { reply }.finish();
    // An unknown command fails before its user is checked, so that is done here.
    let is_authorized =
        failure != Some(Code::Unauthorized) && (gateway.users.is_none() || client.user.get().is_some());
    if let Some(recorder) = gateway.recorder.as_ref().filter(|_| is_authorized) {
        recorder.count(pending_shapes, message, reply.as_doc(), failure);
    }
    if gateway.profiler.was_ever_on() && is_authorized {
        Box::pin(gateway.profiler.note(
            &gateway.store,
            client,
            (name, message),
            reply.as_doc(),
            started.elapsed(),
        ))
        .await;
    }
    reply
}

pub fn collection_of(command: Doc<'_>) -> Option<&str> {
    command.get("collection").or(command.values().next()).and_then(Value::as_str)
}

/// Gives the reply, and the code of the first statement that failed.
async fn serve(
    gateway: &Gateway,
    client: &Client,
    spec: &'static CommandSpec,
    message: &Message<'_>,
    pending_shapes: &mut PendingShapes,
    commit_time: &mut Option<u64>,
) -> Result<(Builder, Option<Code>)> {
    if message.is_legacy && !spec.is_handshake() {
        let message =
            format!("Unsupported OP_QUERY command: {}. The driver may need an upgrade.", spec.name());
        return Err(Error::new(Code::UnsupportedOpQueryCommand, message));
    }
    let authorize = |access| authorize(gateway, client, spec, message.database, access);
    authorize(spec.access)?;
    let mut envelope = Envelope::parse(spec, message.database, message.body, &message.sequences)?;
    let _running = gateway.operations.begin(client, &envelope, message.body);
    envelope.cache_age = gateway.store.settings().cache.map(|cache| cache.age);
    // Its error is held back until the transaction has been joined, which the error must abort.
    let command = envelope.open().and_then(|command| authorize(command.access()).map(|()| command));
    if gateway.recorder.is_some() {
        *pending_shapes = PendingShapes::of(&envelope, command.as_ref());
    }

    let options = command.as_ref().map(|command| command.options.clone()).unwrap_or_default();
    let mut context = CommandContext::new(gateway, client, &envelope, options);
    if let Some(time) = envelope.cluster_time.filter(|_| spec.access > Access::Anyone) {
        clock::observe(gateway.store.host(), time);
    }
    let reply = match envelope.transaction {
        None => run_alone(&mut context, &envelope, command?).await?,
        Some(transaction) => {
            // Even for `hello`, since a transaction counts against a limit that all users share.
            authorize(Access::Read)?;
            let outcome = run_in_transaction(&mut context, transaction, command).await;
            outcome.map_err(|error| with_transaction_label(&context, transaction, error))?
        }
    };
    *commit_time = context.trace.commit_time();
    Ok((reply, context.statement_failure.get().copied()))
}

/// Outside any transaction of the client's.
async fn run_alone(
    context: &mut CommandContext<'_>,
    envelope: &Envelope<'_>,
    command: Command,
) -> Result<Builder> {
    let (gateway, read) = (context.gateway, command.options.read);
    if let Some((session, number)) = context.session.as_ref().zip(envelope.write_number) {
        let begin = gateway.retryable_writes.begin(session, number, &gateway.store);
        context.retryable = Some(until(context.deadline, begin).await?);
    }
    let only_reads = command.access() == Access::Read
        && matches!(
            command.body,
            Body::Find(_) | Body::Count { .. } | Body::Distinct { .. } | Body::Aggregate(_)
        );
    if !only_reads {
        return shedding(context, run(context, Ok(command))).await;
    }
    if read.level == ReadConcernLevel::Snapshot {
        let snapshot = gateway.store.snapshot(envelope.database, read.at.map(micros_of_timestamp));
        context.transaction = Some(Box::pin(interruptible(context, snapshot)).await?);
        context.snapshot_time = context.transaction.as_ref().and_then(Transaction::snapshot_time);
        return run(context, Ok(command)).await;
    }
    let mut reply = run(context, Ok(command)).await?;
    // MongoDB's reads can see a part of a transaction too, but only if they yield just as it commits.
    for _ in 0..REREADS {
        if !context.trace.may_be_torn(&gateway.store).await? {
            break;
        }
        gateway.cursors.kill(&context.client.owner(), context.opened_cursor.load(Relaxed));
        reply = Box::pin(run(context, envelope.open())).await?;
    }
    Ok(reply)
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

async fn run(context: &CommandContext<'_>, command: Result<Command>) -> Result<Builder> {
    let reply = interruptible(context, commands::run(context, command?.body)).await;
    let reply = reply.map_err(|error| context.with_memory_code(error))?;
    Ok(match &context.options.write_concern_error {
        Some(error) => {
            let described = describe(Builder::new(), error).with("codeName", &*error.code.name());
            reply.with("writeConcernError", described.finish())
        }
        None => reply,
    })
}

/// As in MongoDB, any failure aborts the transaction.
async fn run_in_transaction(
    context: &mut CommandContext<'_>,
    transaction: TransactionRef,
    command: Result<Command>,
) -> Result<Builder> {
    match context.spec.in_transaction {
        InTransaction::Ends => return run(context, command).await,
        _ if matches!(context.database, "config" | "local") => {
            let message = format!("Cannot use the '{}' database in a transaction.", context.database);
            return Err(Error::new(Code::OperationNotSupportedInTransaction, message));
        }
        InTransaction::Joins if !transaction.starts => {}
        InTransaction::Allowed => {}
        InTransaction::Refused | InTransaction::Joins => {
            let message = format!("Cannot run '{}' in a multi-document transaction.", context.spec.name());
            return Err(Error::new(Code::OperationNotSupportedInTransaction, message));
        }
    }
    let (gateway, id) = (context.gateway, TransactionId::new(context.client, transaction));
    context.transaction = Some(match transaction.starts {
        true => gateway.sessions.begin(&id, &gateway.store)?,
        false => gateway.sessions.join(&id)?,
    });
    if let Some(pinned) = context.client.pinned_transaction.get() {
        *pinned.lock().expect("no holder panics") = Some(id.clone());
    }
    let reply = run(context, command).await;
    gateway.sessions.leave(&id);
    if (reply.is_err() || context.statement_failure.get().is_some()) && gateway.sessions.abort(&id).is_ok() {
        gateway.cursors.end_transaction(&id);
    }
    reply
}

/// Tells the driver to run the transaction again, if it has had no effect.
fn with_transaction_label(context: &CommandContext<'_>, transaction: TransactionRef, error: Error) -> Error {
    // An abort that this gateway knows nothing of may follow a commit that was applied.
    let is_in_doubt = context.spec.name() == "abortTransaction"
        && !context.gateway.sessions.knows(&TransactionId::new(context.client, transaction));
    if is_transient(error.code) && !is_in_doubt {
        with_labels(error, &["TransientTransactionError"])
    } else {
        error
    }
}
