//! Plans and rehearses a migration from its source alone, with no target.
//!
//! [`plan`] and [`rehearse`] are the commands of those names. A copy takes the same steps before it writes: the
//! planner's [`study`], the [`review`] of a plan against the source, and the [`survey`] of its documents.

mod error;
pub mod id;
mod marks;
mod observer;
mod plan;
pub mod review;
mod sorter;
pub mod study;
pub mod survey;

pub use error::Error;
pub use observer::Observer;
pub use plan::{PlanReport, PlannedCollection, index_count, plan};
pub use sorter::Sorter;
pub use study::{Assessment, rehearse};
