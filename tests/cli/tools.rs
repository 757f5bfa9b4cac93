//! MongoDB's shell and database tools, through `dynaport serve`.

use std::fs;

use dynaport_testkit::tool;

use crate::support::{Finish, Gateway, Run, SAMPLE, Sandbox, assert_same, contents, documents};

#[track_caller]
fn run(sandbox: &Sandbox, gateway: &Gateway, name: &str, arguments: &[&str]) -> Run {
    let mut command = tool(name);
    command.current_dir(sandbox.path("")).env("HOME", sandbox.path(""));
    command.arg(&gateway.uri).args(arguments).finish().exits(0)
}

#[test]
fn what_mongorestore_puts_in_mongodump_gets_out() {
    let sandbox = Sandbox::new();
    let gateway = sandbox.serve(&["--allow-drop"]);
    for options in [&[SAMPLE][..], &["--drop", SAMPLE]] {
        assert!(run(&sandbox, &gateway, "mongorestore", options).stderr.contains(" 0 document(s) failed"));
    }
    run(&sandbox, &gateway, "mongodump", &["--out", "again"]);
    assert!(contents(sandbox.path("again")) == contents(SAMPLE));
    assert!(sandbox.read("again/extend/cron_jobs.metadata.json").contains("next_available_at"));
    assert!(sandbox.read("again/extend/active_cron_jobs.metadata.json").contains("viewOn"));
}

#[test]
fn what_mongoimport_puts_in_mongoexport_gets_out() {
    let sandbox = Sandbox::new();
    let gateway = sandbox.serve(&[]);
    let lines = [
        r#"{"_id": 1, "at": {"$date": "2030-01-01T00:00:00Z"}, "n": {"$numberLong": "9007199254740993"}}"#,
        r#"{"_id": "b", "price": {"$numberDecimal": "1.500"}, "never": {"$timestamp": {"t": 0, "i": 0}}}"#,
    ];
    sandbox.write("in.json", lines.join("\n"));
    for mode in ["insert", "upsert"] {
        run(
            &sandbox,
            &gateway,
            "mongoimport",
            &["-d", "test", "-c", "c", "--mode", mode, "--file", "in.json"],
        );
    }
    let exported =
        run(&sandbox, &gateway, "mongoexport", &["-d", "test", "-c", "c", "--jsonFormat", "canonical"]);
    assert_same(&documents(&Vec::from_iter(exported.stdout.lines())), &documents(&lines));
}

#[test]
fn gridfs_keeps_a_file_of_many_chunks() {
    let sandbox = Sandbox::new();
    let gateway = sandbox.serve(&[]);
    let mut random = fastrand::Rng::with_seed(7);
    let bytes = Vec::from_iter(std::iter::repeat_with(|| random.u8(..)).take(1_500_000));
    sandbox.write("film", &bytes);
    let mongofiles = |arguments| run(&sandbox, &gateway, "mongofiles", arguments).stdout;
    mongofiles(&["put", "film"]);
    mongofiles(&["get", "film", "--local", "copy"]);
    assert!(fs::read(sandbox.path("copy")).unwrap() == bytes);
    assert_eq!(mongofiles(&["list"]).trim(), "film\t1500000");
    mongofiles(&["delete", "film"]);
    assert!(sandbox.exported().values().all(Vec::is_empty));
}

#[test]
fn mongosh_runs_its_everyday_helpers() {
    const SCRIPT: &str = "
        db.pets.insertMany([{name: 'Rex', age: 3}, {name: 'Tom', age: 5}]);
        db.pets.createIndex({name: 1}, {unique: true});
        const session = db.getMongo().startSession();
        session.withTransaction(() => session.getDatabase('test').pets.updateOne({name: 'Rex'}, {$inc: {age: 1}}));
        db.pets.stats(); db.stats(); db.serverStatus(); db.hostInfo();
        print(JSON.stringify([
            db.version(),
            db.getMongo().getDBNames(),
            db.getCollectionNames(),
            db.pets.getIndexes().map(index => index.name),
            db.pets.countDocuments({age: {$gt: 3}}),
            db.pets.find({name: 'Rex'}).explain().queryPlanner.winningPlan.inputStage.indexName,
        ]));";
    let sandbox = Sandbox::new();
    let printed = run(&sandbox, &sandbox.serve(&[]), "mongosh", &["--quiet", "--eval", SCRIPT]).stdout;
    assert_eq!(printed.trim(), r#"["8.0.0",["test"],["pets"],["_id_","name_1"],2,"name_1"]"#);
}
