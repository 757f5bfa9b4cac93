//! Refusing a write that DynamoDB keeps throttling, so that drivers back off and it does not land minutes later.

use dynaport_dynamo::Deadline;
use dynaport_mql::command::Category;
use dynaport_mql::raw::Builder;
use dynaport_mql::{Code, Error};

use crate::Result;
use crate::context::CommandContext;
use crate::reply::with_labels;

/// Runs a command that is not part of a transaction.
///
/// A driver sends a command with these labels again, whole. So it gets them only if it has written nothing.
pub async fn shedding(
    context: &CommandContext<'_>,
    job: impl Future<Output = Result<Builder>>,
) -> Result<Builder> {
    // A client that expects no reply would never hear of it.
    if context.spec.category != Category::Write || !context.client.expects_reply() {
        return job.await;
    }
    let limit = context.gateway.limits.throttled;
    let deadline = Deadline::shedding_after(limit);
    let reply = deadline.within(job).await;
    let failure = reply.as_ref().err().map(|error| error.code).or(context.statement_failure.get().copied());
    if failure != Some(Code::IngressRequestRateLimitExceeded) || deadline.may_have_written() {
        return reply;
    }
    if let Some(retryable) = &context.retryable {
        // DynamoDB may be throttling that too.
        tokio::time::timeout(limit / 4, retryable.abandon(context.store())).await.ok();
    }
    let message =
        format!("DynamoDB throttled the command for {} s, and nothing was written", limit.as_secs());
    let error = Error::new(Code::IngressRequestRateLimitExceeded, message);
    Err(with_labels(error, &["SystemOverloadedError", "RetryableError", "NoWritesPerformed"]))
}
