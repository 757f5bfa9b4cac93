//! What only a profile or a log can show the planner: other commands, and hints.

use dynaport_planner::Settings;
use dynaport_planner::analysis::Analysis;

use crate::support::{Data, Folder};

/// Each entry is a namespace and a command.
async fn analysed(indexes: &[&str], entries: &[(&str, &str)]) -> Analysis {
    let folder = Folder::with(&Data {
        documents: 1,
        seconds_apart: 1.0,
        fields: "a: 1".into(),
        indexes: indexes.iter().copied().map(String::from).collect(),
        scale: None,
        waive: Vec::new(),
    });
    let line =
        |(ns, command): &(_, _)| format!("{{op: 'command', ns: '{ns}', command: {command}, millis: 0}}\n");
    let profile = folder.write("profile.json", String::from_iter(entries.iter().map(line)));
    let settings = Settings { workloads: vec![profile.display().to_string()], ..Settings::default() };
    folder.plan_and_analyse(&settings).await.unwrap().analysis
}

#[tokio::test]
async fn a_command_that_the_gateway_lacks_is_a_blocker_of_a_planned_collection() {
    let entries = [
        ("app.$cmd", "{group: {ns: 'things', key: {a: 1}}}"),
        ("app.things", "{geoNear: 'things', near: [0, 0]}"),
        ("app.things", "{findAndModify: 'things', remove: true, writeConcern: {w: 3}}"),
        // These are no blockers.
        ("app.$cmd.aggregate", "{aggregate: 1, pipeline: [{$changeStream: {}}]}"),
        ("app.things", "{validate: 'things'}"),
        ("app.things", "{findAndModify: 'things', remove: true, txnNumber: 1, shardVersion: {}}"),
    ];
    let blockers = analysed(&[], &entries).await.refused_queries;

    assert!(blockers.iter().all(|blocker| blocker.namespace.to_string() == "app.things"));
    assert_eq!(
        Vec::from_iter(blockers.iter().map(|blocker| blocker.reason.split('`').nth(1).unwrap())),
        ["group", "geoNear", "findAndModify {} removing",]
    );
}

#[tokio::test]
async fn a_hint_is_routed_with_its_order_or_is_a_blocker() {
    let finds = ["{find: 'things'}", "{find: 'things', hint: {a: 1}}", "{find: 'things', hint: 'index_2'}"];
    let analysis = analysed(
        &["{key: {a: 1}}", "{key: {at: 1}, collation: {locale: 'se'}}"],
        &finds.map(|find| ("app.things", find)),
    )
    .await;
    let route =
        |text: &str| &analysis.collections[0].shapes.iter().find(|shape| shape.shape == text).unwrap().route;
    assert_ne!(route("find {}"), route("find {}, hint {a}"));
    assert!(
        matches!(&analysis.blockers[..], [only] if only.contains("hint index_2")),
        "{:?}",
        analysis.blockers
    );
}
