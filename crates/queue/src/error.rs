//! What can go wrong.

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A name, a schedule, a payload or an option that the queue cannot take. Nothing was written.
    #[error("{0}")]
    Invalid(String),
    #[error("there is no such job")]
    NotFound,
    /// The condition given to [`JobHandle::only_if`](crate::JobHandle::only_if) does not hold.
    #[error("the job is not as it was expected to be")]
    ConditionFailed,
    /// The job has been taken over or removed. Stop working on it.
    #[error("the lease on the job has been lost")]
    LeaseLost,
    /// A stored job, result or payload does not have the form that was asked for.
    #[error("what is stored cannot be read: {0}")]
    Unreadable(#[from] bson::error::Error),
    #[error(transparent)]
    Store(#[from] dynaport_store::Error),
}

pub(crate) fn require(holds: bool, problem: impl FnOnce() -> String) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Invalid(problem())) }
}
