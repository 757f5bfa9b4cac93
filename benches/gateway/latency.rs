//! One request at a time, by turns through the gateway and straight to the endpoint.

use std::time::Instant;

use crate::Goal;
use crate::patterns::{DEPLOYMENTS, DESIGN, Pattern, job};
use crate::servers::Servers;

const ROUNDS: usize = 2000;
/// They open the connections, and are not counted.
const FIRST_ROUNDS: usize = 20;
/// Each quantile, with the most that the gateway may take against the SDK.
const QUANTILES: [(&str, f64, f64); 2] = [("median", 0.5, 1.1), ("p99", 0.99, 1.25)];

pub async fn compare() -> Vec<Goal> {
    let rounds = 0..FIRST_ROUNDS + ROUNDS;
    let jobs = rounds.clone().flat_map(|round| DEPLOYMENTS.map(|deployment| job(deployment, round)));
    let servers = Servers::start(DESIGN, jobs);
    let jobs = servers.collection("").await;

    println!("| Pattern | SDK median ms | Gateway | Ratio | SDK p99 ms | Gateway | Ratio |");
    println!("| --- | ---: | ---: | ---: | ---: | ---: | ---: |");
    let mut worst = [0.0_f64; 2];
    for pattern in Pattern::ALL {
        let mut times = [Vec::new(), Vec::new()];
        for round in rounds.clone() {
            times[0].push(milliseconds(pattern.by_hand(&servers.sdk, round)).await);
            times[1].push(milliseconds(pattern.through_gateway(&jobs, round)).await);
        }
        print!("| {pattern:?} |");
        for ((_, quantile, _), worst) in QUANTILES.iter().zip(&mut worst) {
            let [sdk, gateway] = times.each_mut().map(|times| {
                let at = (ROUNDS as f64 * quantile) as usize;
                *times[FIRST_ROUNDS..].select_nth_unstable_by(at, f64::total_cmp).1
            });
            *worst = worst.max(gateway / sdk);
            print!(" {sdk:.2} | {gateway:.2} | {:.2} |", gateway / sdk);
        }
        println!();
    }
    println!();
    let goal = |((name, _, most), worst): (&(&str, f64, f64), f64)| {
        (format!("the gateway's {name} is at most {most}x the SDK's: {worst:.2}x at worst"), worst <= *most)
    };
    QUANTILES.iter().zip(worst).map(goal).collect()
}

async fn milliseconds(request: impl Future<Output = ()>) -> f64 {
    let began = Instant::now();
    request.await;
    began.elapsed().as_secs_f64() * 1000.0
}
