//! `$sample` reads a part of the table, and favours no documents.

use std::collections::BTreeSet;

use dynaport_store::Aggregation;

use super::*;

async fn sample(things: &Collection, size: usize) -> BTreeSet<i32> {
    let stages = [doc(&format!("{{$sample: {{size: {size}}}}}"))];
    let found: Vec<_> =
        things.aggregate(Aggregation::new(stages)).await.unwrap().try_collect().await.unwrap();
    let drawn = BTreeSet::from_iter(ids(&found));
    assert_eq!(drawn.len(), found.len(), "a document was drawn twice");
    drawn
}

#[tokio::test]
async fn a_sample_reads_a_part_and_draws_from_all_over() {
    for target in [Target::planned(json!({"partition_key": ["_id"]})).await, Target::empty().await] {
        let (_store, things, meter) = target.open_metered().await;
        let documents = (0..1600).map(|id| doc(&format!("{{_id: {id}, pad: '{}'}}", "x".repeat(300))));
        things.insert_many(documents.collect(), false).await.unwrap();
        meter.take();
        assert_eq!(sample(&things, 5000).await.len(), 1600);
        let whole = meter.take().read_units;

        let (mut tenths, mut drawn) = ([0; 10], BTreeSet::new());
        for _ in 0..40 {
            let ids = sample(&things, 25).await;
            assert!(ids.len() == 25 && meter.take().read_units < whole / 5.0);
            ids.iter().for_each(|id| tenths[*id as usize / 160] += 1);
            drawn.extend(ids);
        }
        assert!(
            tenths.iter().all(|count| (50..=160).contains(count)) && drawn.len() > 500,
            "{tenths:?}, {}",
            drawn.len()
        );
    }
}
