//! Refusing a write that DynamoDB keeps throttling, so that drivers back off and it does not land minutes later.

use dynaport_dynamo::Deadline;
use dynaport_mql::command::Category;
use dynaport_mql::raw::Builder;
use dynaport_mql::{Code, Error};

use crate::Result;
use crate::reply::labelled;
use crate::request::Request;

/// Runs a command that is not part of a transaction.
///
/// A driver sends a command with these labels again, whole. So it gets them only if it has written nothing.
pub async fn shedding(request: &Request<'_>, job: impl Future<Output = Result<Builder>>) -> Result<Builder> {
    // A client that expects no reply would never hear of it.
    if request.spec.category != Category::Write || !request.client.expects_reply() {
        return job.await;
    }
    let limit = request.gateway.limits.throttled;
    let deadline = Deadline::shedding_after(limit);
    let reply = deadline.within(job).await;
    let failure = reply.as_ref().err().map(|error| error.code).or(request.statement_failure.get().copied());
    if failure != Some(Code::IngressRequestRateLimitExceeded) || deadline.may_have_written() {
        return reply;
    }
    let message =
        format!("DynamoDB throttled the command for {} s, and nothing was written", limit.as_secs());
    let error = Error::new(Code::IngressRequestRateLimitExceeded, message);
    Err(labelled(error, &["SystemOverloadedError", "RetryableError", "NoWritesPerformed"]))
}
