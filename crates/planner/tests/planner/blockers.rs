//! Refused commands that are not a read or a write of one collection.

use dynaport_planner::Settings;

use crate::support::{Data, Folder};

#[tokio::test]
async fn a_command_that_the_gateway_lacks_is_a_blocker_of_a_planned_collection() {
    let folder = Folder::with(&Data {
        documents: 1,
        seconds_apart: 1.0,
        fields: "a: 1".into(),
        indexes: Vec::new(),
        scale: None,
        waive: Vec::new(),
    });
    let entries = [
        ("app.$cmd", "{group: {ns: 'things', key: {a: 1}}}"),
        ("app.things", "{mapreduce: 'things', map: 'f'}"),
        ("app.$cmd.aggregate", "{aggregate: 1, pipeline: [{$changeStream: {}}]}"),
        ("admin.$cmd.aggregate", "{aggregate: 1, pipeline: [{$changeStream: {allChangesForCluster: true}}]}"),
        ("app.things", "{findAndModify: 'things', remove: true, writeConcern: {w: 3}}"),
        // These are no blockers.
        ("other.$cmd.aggregate", "{aggregate: 1, pipeline: [{$changeStream: {}}]}"),
        ("app.things", "{validate: 'things'}"),
        ("app.things", "{findAndModify: 'things', remove: true, txnNumber: 1, shardVersion: {}}"),
    ];
    let line = |(ns, command)| format!("{{op: 'command', ns: '{ns}', command: {command}, millis: 0}}\n");
    let profile = folder.write("profile.json", entries.map(line).concat());
    let settings = Settings { workloads: vec![profile.display().to_string()], ..Settings::default() };
    let blockers = folder.study(&settings).await.unwrap().analysis.refused_queries;

    assert!(blockers.iter().all(|blocker| blocker.namespace.to_string() == "app.things"));
    assert_eq!(
        Vec::from_iter(blockers.iter().map(|blocker| blocker.reason.split('`').nth(1).unwrap())),
        [
            "group",
            "mapReduce",
            "aggregate {} then $changeStream on all of app",
            "aggregate {} then $changeStream on all of admin",
            "findAndModify {} removing",
        ]
    );
}
