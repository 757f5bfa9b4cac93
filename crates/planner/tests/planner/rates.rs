//! How fast documents of 1 KB with rising ObjectIds and timestamps can be inserted, in the rehearsal.

use dynaport_mongo::{Selection, Source};
use dynaport_planner::{PlanRequest, design, plan_and_analyse};

use crate::support::{Data, Folder};

/// The share that is throttled at the first attempt, on today's model of partitions.
async fn throttled(per_second: u32, is_planned: bool) -> f64 {
    let fields = format!("at: <now>, text: '{}'", "x".repeat(800));
    let data = Data {
        documents: 2000,
        seconds_apart: 1.0,
        fields,
        indexes: vec!["{key: {at: 1}}".into()],
        scale: None,
        waive: Vec::new(),
    };
    let folder = Folder::with(&data);
    let settings = folder.settings(format!(
        "[[query]]\nnamespace = 'app.things'\ninsert = 1\nper_second = {per_second}
        [[query]]\nnamespace = 'app.things'\nfind = '{{}}'\nsort = '{{at: -1}}'\nlimit = 10\nper_second = 1"
    ));
    let source = Source::open(&folder.dump(), &Selection::new(&[])).await.unwrap();
    let plan = design(&Vec::from_iter(source.collections()), []);
    let open = plan.collections.iter().filter(|_| is_planned).map(|plan| plan.namespace.clone()).collect();
    let request = PlanRequest { plan, open, ..PlanRequest::default() };
    let analysis = plan_and_analyse(&source, &request, &settings, &|_| {}).await.unwrap().analysis;
    analysis.collections[0].rehearsal.workload[0].throttled_share
}

#[tokio::test]
async fn the_default_design_takes_3500_a_second_and_a_planned_one_20000() {
    let shares =
        [throttled(3500, false).await, throttled(20_000, true).await, throttled(20_000, false).await];
    assert!(shares[0] < 0.03 && shares[1] < 0.03 && shares[2] > 0.3, "{shares:?}");
}
