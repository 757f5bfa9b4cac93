//! Timehop's two lessons, measured: how much of a table's write capacity a stream of sign-ups can use, by
//! key and by the depth of the buffer. docs/reference/benchmarks.md has the method and the results.

mod graph;
mod trial;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use dynaport_testkit::Valkey;

use trial::{Key, Table};

/// What writes must reach through the deepest buffer, when keyed by user and day.
const GOAL: f64 = 0.9;

#[derive(Parser)]
struct Args {
    #[command(flatten)]
    table: Table,

    /// The depths at which the buffer is kept, in posts, the deepest last
    #[arg(long, value_delimiter = ',', default_value = "5000,20000,80000,320000")]
    depths: Vec<u64>,

    /// Draw the graph into this file
    #[arg(long)]
    svg: Option<PathBuf>,
}

#[tokio::main]
async fn main() -> ExitCode {
    let args = Args::parse();
    let depths = Vec::from_iter([None].into_iter().chain(args.depths.iter().copied().map(Some)));
    let (mut by_user, mut by_day) = (Vec::new(), Vec::new());

    println!("| Writes | Key: user | Key: user and day |\n|---|--:|--:|");
    for &depth in &depths {
        let run = async |key| {
            args.table.usable_share(key, depth, &Valkey::start_with(&["--appendonly", "no"])).await
        };
        let (user, day) = tokio::join!(run(Key::User), run(Key::UserAndDay));
        let how = depth.map_or("direct".into(), |depth| format!("buffered, {depth} deep"));
        println!("| {how} | {:.0}% | {:.0}% |", 100.0 * user, 100.0 * day);
        by_user.push(user);
        by_day.push(day);
    }
    if let Some(path) = &args.svg {
        std::fs::write(path, graph::draw(&depths, &by_user, &by_day)).expect("a file for the graph");
    }
    if by_day.last().is_some_and(|&share| share >= GOAL) {
        return ExitCode::SUCCESS;
    }
    eprintln!("buffered writes by user and day fell short of {}%", 100.0 * GOAL);
    ExitCode::FAILURE
}
