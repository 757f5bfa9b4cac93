//! Re-keys while the clients work. The process that does them is killed and frozen at random moments.

use std::pin::pin;
use std::time::Duration;

use dynaport_local::Faults;
use fastrand::Rng;
use tokio::time::{sleep, timeout};

use crate::check::{Anomaly, Kind};
use crate::cluster::{Cluster, LONG_TIMEOUT};
use crate::collections::{BALLAST, Design, INDEXED, MAIL, PLAIN};
use crate::wire::DATABASE;

/// A step is struck at most so often, and then left to end.
const STRIKES: usize = 2;

#[derive(Clone, Debug, PartialEq)]
pub enum RekeyStep {
    /// With the text of a plan.
    Move(String),
    Finish,
    Abort,
}

/// Moves two collections, and then finishes, or aborts after the switch, or before it.
pub async fn run(cluster: &Cluster, design: Design, faults: &str, mut random: Rng) -> Result<(), Anomaly> {
    let key = match design {
        Design::MovingKey => "partition_key = [{shards = 3}]\nsort_key = ['_id']",
        _ => "partition_key = ['family']\nsort_key = ['rank', '_id']",
    };
    let other = random.choice([PLAIN, PLAIN, MAIL, BALLAST]).unwrap();
    let plan = [(INDEXED, key), (other, "partition_key = ['_id']")].map(|(name, key)| {
        format!("[[collection]]\nnamespace = '{DATABASE}.{name}'\ntable = '{DATABASE}.{name}'\n{key}\n")
    });
    let (moving, ending) = (RekeyStep::Move(format!("format = 2\n{}", plan.concat())), random.u8(..4));
    if ending == 0 {
        let cut_short = Duration::from_millis(random.u64(100..2500));
        _ = timeout(cut_short, cluster.gateways.rekey(moving, seeded(faults, &mut random))).await;
    } else {
        insist(cluster, moving, faults, &mut random).await?;
    }
    sleep(Duration::from_millis(random.u64(..300))).await;
    insist(cluster, if ending < 2 { RekeyStep::Abort } else { RekeyStep::Finish }, faults, &mut random).await
}

async fn insist(cluster: &Cluster, step: RekeyStep, faults: &str, random: &mut Rng) -> Result<(), Anomaly> {
    let mut strikes = random.usize(..=STRIKES);
    loop {
        let mut running = pin!(cluster.gateways.rekey(step.clone(), seeded(faults, random)));
        let outcome = loop {
            let wait =
                if strikes > 0 { Duration::from_millis(random.u64(20..3000)) } else { 2 * LONG_TIMEOUT };
            match timeout(wait, &mut running).await {
                Ok(outcome) => break Some(outcome),
                Err(_) if strikes == 0 => break Some(Err("it did not end".into())),
                Err(_) => strikes -= 1,
            }
            if random.bool() {
                break None;
            }
            // For less than a lease or a pause, or for longer than both.
            cluster.gateways.set_rekey_frozen(true);
            sleep(Duration::from_millis(random.u64(50..2500))).await;
            cluster.gateways.set_rekey_frozen(false);
        };
        match outcome {
            None => {}
            Some(Err(said))
                if matches!(step, RekeyStep::Move(_)) || !said.contains("no re-key has been begun") =>
            {
                return Err(Anomaly::new(Kind::Unavailable, format!("rekey failed: {said}")));
            }
            Some(_) => return Ok(()),
        }
    }
}

fn seeded(faults: &str, random: &mut Rng) -> Faults {
    format!("{faults},seed={}", random.u64(..)).parse().unwrap()
}
