//! A query on a view is priced as the store runs it.

use crate::support::{Data, Folder};

/// The shape that a find on a view with this pipeline has on the view's collection.
async fn shape_through(pipeline: &str) -> String {
    let data = Data {
        documents: 10,
        seconds_apart: 1.0,
        fields: "a: <n>, b: <n%2>".into(),
        indexes: Vec::new(),
        scale: None,
        waive: Vec::new(),
    };
    let folder = Folder::with(&data);
    let view = format!("{{options: {{viewOn: 'things', pipeline: {pipeline}}}, indexes: [], type: 'view'}}");
    folder.write("dump/app/view.metadata.json", view);
    let settings = folder.settings("[[query]]\nnamespace = 'app.view'\nfind = '{a: 1}'\nper_second = 1\n");
    let analysis = folder.plan_and_analyse(&settings).await.unwrap().analysis;
    let mut shapes = analysis.collections[0].shapes.iter().filter(|shape| !shape.is_assumed);
    shapes.next().unwrap().shape.clone()
}

#[tokio::test]
async fn a_filter_reaches_the_keys_only_through_a_view_that_does_nothing_but_select() {
    let selecting = shape_through("[{$match: {b: 1}}]").await;
    assert!(selecting.contains("a = ?") && selecting.contains("b = ?"), "{selecting}");
    let projecting = shape_through("[{$match: {b: 1}}, {$project: {a: '$b'}}]").await;
    assert!(!projecting.contains("a = ?") && projecting.contains("b = ?"), "{projecting}");
}
