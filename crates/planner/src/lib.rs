//! Designs a plan from a source and its workload, says what any plan would do, and reads and writes plan
//! files.
//!
//! ```text
//! workload ─> shapes ──┐
//!                      ├─> search ─> estimate ─> scenario ─> describe ─> Analysis
//! source ───> profile ─┘     └─> Plan
//! ```
//!
//! `docs/internals/search.md` gives the rules by which it chooses.

pub mod analysis;
mod blocker;
mod cost;
mod describe;
mod design;
mod error;
mod estimate;
pub mod file;
mod input;
mod mistakes;
mod planning;
mod profile;
mod reservoir;
mod review;
mod scenario;
mod search;
mod waiver;
pub mod words;
mod workload;

pub use blocker::Blocker;
pub use cost::price_of_units;
pub use design::design;
pub use error::Error;
pub use planning::{PlanRequest, PlanResult, Settings, plan_and_analyse};
pub use review::{Review, review, source_enforces, unenforced_blocker};
pub use waiver::Waiver;
