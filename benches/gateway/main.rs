//! The gateway beside hand-written SDK calls. Prints Markdown, and exits 1 if a target is missed.
//!
//! `cargo bench --bench gateway [-- PART...]`, where a part is `latency`, `connections` or `cursor`.
//! The part `soak` takes 20 minutes, and runs only when it is named.

mod latency;
mod load;
mod patterns;
mod servers;
mod soak;

use std::process::ExitCode;

/// What was aimed at, with the figure, and whether it was met.
type Goal = (String, bool);

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let parts = Vec::from_iter(std::env::args().skip(1).filter(|argument| !argument.starts_with('-')));
    let is_wanted = |part: &str| parts.is_empty() || parts.iter().any(|wanted| wanted == part);
    let mut goals = Vec::new();
    if is_wanted("latency") {
        goals.extend(latency::compare().await);
    }
    if is_wanted("connections") {
        goals.push(load::connections().await);
    }
    if is_wanted("cursor") {
        goals.push(load::cursor().await);
    }
    if parts.iter().any(|part| part == "soak") {
        goals.extend(soak::run().await);
    }
    for (goal, is_met) in &goals {
        println!("- {}: {goal}", if *is_met { "met" } else { "**missed**" });
    }
    ExitCode::from(u8::from(goals.iter().any(|(_, is_met)| !is_met)))
}
