//! JavaScript: its answers beside mongod's, and its limits.

use dynaport_gateway::Limits;
use dynaport_store::Settings;

use crate::socket::{assert_alike, beside_mongod, connected, connected_with, found};

const ALIKE: &str = r#"
    insert: 'c', documents: [{_id: 1, k: 'a', n: 2, at: ISODate('2020-01-02T00:00:00Z')}, {_id: 2, k: 'b', n: 5, o: ObjectId('65937d25c0ffee0000000001')}, {_id: 3, k: 'a', n: 7.5, list: [1, 2]}]
    find: 'c', filter: {$where: 'this.n > 3'}
    find: 'c', filter: {$where: 'function () { return this.at && this.at.getUTCFullYear() == 2020; }', k: 'a'}
    find: 'c', filter: {$where: 'obj.o && obj.o.str.endsWith("01")'}
    find: 'c', filter: {$where: 'this.missing.field'}
    find: 'c', filter: {$where: 'var n = this.n; n > 3'}
    find: 'c', filter: {$where: 7}
    find: 'c', filter: {list: {$elemMatch: {$where: 'true'}}}
    aggregate: 'c', cursor: {}, pipeline: [{$project: {r: {$function: {body: 'function (n, l, d) { return {n: n * 2, l: l, d: d}; }', args: ['$n', '$list', '$at'], lang: 'js'}}}}]
    aggregate: 'c', cursor: {}, pipeline: [{$project: {r: {$function: {body: 'function () {}', args: [], lang: 'lua'}}}}]
    aggregate: 'c', cursor: {}, pipeline: [{$group: {_id: '$k', r: {$accumulator: {init: 'function () { return 0; }', accumulate: 'function (s, n) { return s + n; }', accumulateArgs: ['$n'], merge: 'function (a, b) { return a + b; }', lang: 'js'}}}}, {$sort: {_id: 1}}]
    mapReduce: 'c', map: 'function () { emit(this.k, this.n * by); }', reduce: 'function (k, all) { return Array.sum(all); }', scope: {by: 2}, out: 'sums'
    find: 'sums', sort: {_id: 1}
    mapReduce: 'c', map: 'function () { emit(this.k, 1); }', reduce: 'function (k, all) { return Array.sum(all); }', query: {n: {$gt: 2}}, out: {reduce: 'sums'}
    find: 'sums', sort: {_id: 1}
    mapReduce: 'c', map: 'function () { var o = {n: next++}; emit(1, o); o.n = 100; }', reduce: 'function (k, all) { return {n: Array.sum(all.map(o => o.n))}; }', scope: {next: 1}, out: 'sums'
    find: 'sums'
    collMod: 'c', validator: {$where: 'true'}"#;

#[tokio::test]
async fn scripts_give_mongods_answers() {
    let (_servers, mut sockets) = beside_mongod().await;
    assert_alike(&mut sockets, ALIKE, found).await;
}

#[tokio::test]
async fn a_script_is_stopped_at_its_limits_and_reaches_nothing() {
    let (_gateway, mut socket) = connected().await;
    socket.fill(1).await;
    let run = |code: &str, options: &str| {
        format!("find: 'c', filter: {{$where: 'function () {{ {code} }}'}}{options}")
    };
    assert_eq!(socket.code(&run("for (;;) try { for (;;); } catch {}", ", maxTimeMS: 100")).await, 50);
    for greedy in [
        "const all = []; for (;;) all.push(new Uint8Array(1e7));",
        "const f = () => f() + 1; f();",
        "require(\"fs\");",
    ] {
        assert_eq!(socket.code(&run(greedy, "")).await, 139, "{greedy}");
    }
    let reaches =
        "return [\"std\", \"os\", \"db\", \"process\", \"fetch\"].some(name => name in globalThis);";
    assert_eq!(found(&socket.ok(&run(reaches, "")).await), []);
}

#[tokio::test]
async fn javascript_can_be_switched_off() {
    let (_gateway, mut socket) =
        connected_with(Settings { forbids_javascript: true, ..Settings::default() }, Limits::default()).await;
    socket.fill(1).await;
    for command in ALIKE.lines().filter(|line| ["this.n", "'js'"].iter().any(|code| line.contains(code))) {
        assert_eq!(socket.code(command).await, 31264, "{command}");
    }
}
