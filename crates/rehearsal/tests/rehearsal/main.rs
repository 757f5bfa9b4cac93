//! The rehearsal against cases worked out by hand, a published migration, and its own invariants.

mod invariants;
mod load;
mod support;
mod timehop;
mod workload;
