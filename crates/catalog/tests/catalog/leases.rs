//! Leases: one holder at a time, and a stalled one stops before its successor starts.

use std::time::{Duration, Instant};

use dynaport_catalog::{Catalog, Error, Lease, Written};
use dynaport_dynamo::{Clock, Dynamo};
use dynaport_layout::names::Prefix;
use dynaport_local::Operation::PutItem;
use dynaport_local::{Fault, Faults, Hold, Local};

const SHORT: Duration = Duration::from_millis(300);
const LONG: Duration = Duration::from_secs(3600);

/// The catalog as another process would have it.
async fn process(local: &Local, lease: Duration) -> Catalog {
    Catalog::create(&Dynamo::embedded(local).with_lease_length(lease), &Prefix::default()).await.unwrap()
}

#[tokio::test]
async fn of_many_contenders_one_wins_though_replies_are_lost() {
    let local = Local::in_memory().unwrap();
    let catalog = process(&local, LONG).await;
    local.set_faults("error=0.2,lost=0.3,seed=1".parse().unwrap());
    for fence in 1..=3 {
        let tries = futures::future::try_join_all((0..6).map(|_| Lease::try_acquire(&catalog, "job")));
        let [lease] = &Vec::from_iter(tries.await.unwrap().into_iter().flatten())[..] else { panic!() };
        lease.renew().await.unwrap();
        assert!(lease.is_held() && lease.holder().fence == fence);
        assert_eq!(catalog.leases().holders("job").await.unwrap(), [lease.holder().clone()]);
        lease.release().await.unwrap();
        assert!(!lease.is_held() && lease.renew().await.is_err());
    }
}

#[tokio::test]
async fn a_holder_that_ended_on_this_machine_is_not_waited_for() {
    let catalog = process(&Local::in_memory().unwrap(), LONG).await;
    let first = Lease::acquire(&catalog, "job").await.unwrap();
    assert!(Lease::try_acquire(&catalog, "job").await.unwrap().is_none());
    drop(first);
    let second = Lease::try_acquire(&catalog, "job").await.unwrap().unwrap();
    assert_eq!((second.holder().fence, catalog.leases().stalls("job").await.unwrap().latest()), (2, None));
    second.release().await.unwrap();
}

#[tokio::test]
async fn a_stalled_holder_stops_before_its_successor_starts() {
    let local = Local::in_memory().unwrap();
    let (first, second) = (process(&local, SHORT).await, process(&local, LONG).await);
    // A runtime that nobody drives is a process that stands still.
    let stalled = std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        (runtime.block_on(Lease::acquire(&first, "job")).unwrap(), runtime)
    });
    let (stalled, runtime) = stalled.join().unwrap();
    runtime.shutdown_background();

    let began = Instant::now();
    let successor = Lease::acquire(&second, "job").await.unwrap();
    assert!(began.elapsed() >= SHORT && !stalled.is_held());
    assert!(matches!(stalled.confirm().await, Err(Error::LeaseLost(_))));
    stalled.release().await.unwrap();
    assert_eq!(second.leases().holders("job").await.unwrap(), [successor.holder().clone()]);
    successor.release().await.unwrap();

    let (stalls, now) = (second.leases().stalls("job").await.unwrap(), Clock::system().unix_seconds());
    assert!(stalls.until(stalled.holder()).is_some_and(|until| until > now + 14 * 60));
    assert_eq!(stalls.until(successor.holder()), None);
}

#[tokio::test]
async fn failed_work_gives_its_lease_up_unless_a_write_may_yet_land() {
    for is_answered in [true, false] {
        let local = Local::in_memory().unwrap();
        let (catalog, hold) = (process(&local, LONG).await, Hold::default());
        let lease = Lease::acquire(&catalog, "job").await.unwrap();
        if !is_answered {
            local.set_faults(Faults::default().on(PutItem, 1, Fault::Hold(hold.clone())));
        }
        let work = async {
            tokio::select! {
                written = catalog.update("shop.things", |_| Some(Written {})) => written?,
                () = hold.wait_for(1) => {}
            }
            Err::<(), _>(Error::LeaseLost("another".into()))
        };
        assert!(lease.run(work).await.is_err());
        assert_eq!(catalog.leases().holders("job").await.unwrap().is_empty(), is_answered);
    }
}

#[tokio::test]
async fn a_holder_that_could_not_renew_goes_on_if_nobody_took_its_place() {
    let local = Local::in_memory().unwrap();
    let lease = Lease::acquire(&process(&local, SHORT).await, "job").await.unwrap();
    local.set_faults(Faults::default().starting_at(PutItem, 1, Fault::Throttle));
    while lease.is_held() {
        tokio::time::sleep(SHORT / 10).await;
    }
    local.set_faults(Faults::default());
    lease.confirm().await.unwrap();
    assert_eq!(lease.holder().fence, 1);
    lease.release().await.unwrap();
}
