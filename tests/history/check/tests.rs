//! Small histories, each with one anomaly or with none.

use std::time::Duration;

use super::Kind::*;
use super::Outcome::{Abandoned, Aborted, Committed, Unknown};
use super::*;

fn append(key: Key, element: u32) -> Step {
    Step::Append(key, Element(element))
}

fn read(key: Key, list: &[u32]) -> Step {
    Step::Read(key, list.iter().copied().map(Element).collect())
}

fn miss_rank(key: Key, rank: u32) -> Step {
    Step::Miss(key, Filter::Rank(rank..=rank))
}

/// From one second to another.
fn command(time: (u64, u64), outcome: Outcome, steps: &[Step]) -> Operation {
    let [invoked, completed] = [time.0, time.1].map(Duration::from_secs);
    Operation { gateway: 0, is_transaction: false, invoked, completed, outcome, steps: steps.to_vec() }
}

fn transaction(time: (u64, u64), outcome: Outcome, steps: &[Step]) -> Operation {
    Operation { is_transaction: true, ..command(time, outcome, steps) }
}

/// A committed transaction that overlaps every other of its kind.
fn concurrent(steps: &[Step]) -> Operation {
    transaction((0, 50), Committed, steps)
}

/// `lists` are what keys 0, 1 and so on hold in the end.
fn anomalies(operations: &[Operation], lists: &[&[u32]]) -> Vec<Anomaly> {
    let reads = Vec::from_iter((0..).zip(lists).map(|(key, list)| read(key, list)));
    check(&[operations, &[command((98, 99), Committed, &reads)]].concat())
}

fn kinds(operations: &[Operation], lists: &[&[u32]]) -> Vec<Kind> {
    anomalies(operations, lists).iter().map(|anomaly| anomaly.kind).collect()
}

#[test]
fn cycles_are_named_as_adya_names_them() {
    let both = |one, other| concurrent(&[append(0, one), append(1, other)]);
    assert_eq!(kinds(&[both(100, 200), both(300, 400)], &[&[100, 300], &[200, 400]]), []);
    assert_eq!(kinds(&[both(100, 200), both(300, 400)], &[&[100, 300], &[400, 200]]), [G0]);

    let circular =
        [concurrent(&[append(0, 100), read(1, &[200])]), concurrent(&[append(1, 200), read(0, &[100])])];
    assert_eq!(kinds(&circular, &[&[100], &[200]]), [G1c]);

    let half = concurrent(&[read(0, &[100]), read(1, &[])]);
    assert_eq!(kinds(&[both(100, 200), half.clone()], &[&[100], &[200]]), [GSingle]);

    let other_half = concurrent(&[read(0, &[]), read(1, &[200])]);
    let long_fork = [concurrent(&[append(0, 100)]), concurrent(&[append(1, 200)]), half, other_half];
    assert_eq!(kinds(&long_fork, &[&[100], &[200]]), [GNonadjacent]);

    let lost = [100, 200].map(|element| concurrent(&[read(0, &[]), append(0, element)]));
    assert_eq!(kinds(&lost, &[&[100, 200]]), [LostUpdate]);
}

#[test]
fn snapshot_isolation_allows_write_skew() {
    let skew = [concurrent(&[read(1, &[]), append(0, 100)]), concurrent(&[read(0, &[]), append(1, 200)])];
    assert_eq!(kinds(&skew, &[&[100], &[200]]), []);
}

#[test]
fn half_of_a_transaction_may_be_seen_only_outside_a_transaction() {
    let (write, half) = (concurrent(&[append(0, 100), append(1, 200)]), [read(0, &[100]), read(1, &[])]);
    assert_eq!(kinds(&[write.clone(), command((1, 2), Committed, &half)], &[&[100], &[200]]), []);
    assert_eq!(kinds(&[write, transaction((1, 2), Aborted, &half)], &[&[100], &[200]]), [GSingle]);
}

#[test]
fn a_snapshot_holds_every_write_that_was_acknowledged_before_one_that_it_holds() {
    let history = [
        command((1, 2), Committed, &[append(0, 100)]),
        command((3, 4), Committed, &[append(1, 200)]),
        concurrent(&[read(0, &[]), read(1, &[200])]),
    ];
    assert_eq!(kinds(&history, &[&[100], &[200]]), [StaleRead]);
}

#[test]
fn lists_hold_each_committed_write_once_and_no_other() {
    let once = |outcome| [command((0, 1), outcome, &[append(0, 100)])];
    assert_eq!(kinds(&once(Committed), &[&[]]), [LostWrite]);
    assert_eq!(kinds(&once(Committed), &[&[100, 100]]), [DuplicateAppend]);
    assert_eq!(kinds(&once(Committed), &[&[100], &[100]]), [Garbage]);
    assert_eq!(kinds(&once(Aborted), &[&[100]]), [G1a]);
    assert_eq!(kinds(&once(Abandoned), &[&[100]]), [AbandonedWrite]);

    let twice = concurrent(&[append(0, 100), append(0, 200)]);
    assert_eq!(kinds(&[twice.clone(), concurrent(&[read(0, &[100])])], &[&[100, 200]]), [G1b]);
    let apart =
        [concurrent(&[append(0, 100)]), concurrent(&[append(0, 200)]), concurrent(&[read(0, &[200])])];
    assert_eq!(kinds(&apart, &[&[100, 200]]), [IncompatibleOrder]);
}

#[test]
fn a_transaction_sees_its_own_writes() {
    assert_eq!(kinds(&[concurrent(&[append(0, 110), read(0, &[110]), miss_rank(0, 2)])], &[&[110]]), []);
    assert_eq!(kinds(&[concurrent(&[append(0, 110), read(0, &[])])], &[&[110]]), [Internal]);
    assert_eq!(kinds(&[concurrent(&[append(0, 110), miss_rank(0, 1)])], &[&[110]]), [Internal]);
    assert_eq!(kinds(&[transaction((0, 1), Aborted, &[append(0, 110), read(0, &[110])])], &[&[]]), []);
}

#[test]
fn a_write_of_unknown_outcome_may_land_late_or_never_but_only_whole() {
    let history = [
        transaction((0, 1), Unknown, &[append(0, 100), append(1, 200)]),
        command((2, 3), Committed, &[append(0, 300)]),
        command((4, 5), Committed, &[read(1, &[])]),
    ];
    assert_eq!(kinds(&history, &[&[300], &[]]), []);
    assert_eq!(kinds(&history, &[&[300, 100], &[200]]), []);
    assert_eq!(kinds(&history, &[&[300], &[200]]), [PartialCommit]);
}

#[test]
fn one_document_obeys_real_time() {
    let write = |time, outcome, element| command(time, outcome, &[append(0, element)]);
    let look = |time, list: &[u32]| command(time, Committed, &[read(0, list)]);
    assert_eq!(kinds(&[write((0, 3), Committed, 100), look((2, 4), &[])], &[&[100]]), []);
    assert_eq!(kinds(&[write((0, 1), Committed, 100), look((2, 3), &[])], &[&[100]]), [StaleRead]);
    assert_eq!(
        kinds(&[write((0, 1), Unknown, 100), look((2, 3), &[100]), look((4, 5), &[])], &[&[100]]),
        [StaleRead]
    );
    assert_eq!(kinds(&[look((0, 1), &[100]), write((2, 3), Committed, 100)], &[&[100]]), [RealTime]);
    assert_eq!(
        kinds(&[write((0, 1), Committed, 100), write((2, 3), Committed, 200)], &[&[200, 100]]),
        [RealTime]
    );
}

#[test]
fn a_query_returns_every_document_that_matches_and_stays_put() {
    let ranks = [(0, 110), (4, 210), (10, 320), (14, 400)];
    let writes = ranks.map(|(at, element)| command((at, at + 1), Committed, &[append(0, element)]));
    let found = |query: Operation| kinds(&[&writes[..], &[query]].concat(), &[&[110, 210, 320, 400]]);
    let one_or_two = [Step::Miss(0, Filter::Rank(1..=2))];

    assert_eq!(found(command((2, 7), Committed, &one_or_two)), [MissedDocument]);
    assert_eq!(found(command((16, 17), Committed, &one_or_two)), []);
    // It moves from rank 1 to rank 2 meanwhile.
    assert_eq!(found(command((9, 12), Committed, &one_or_two)), []);
    assert_eq!(found(transaction((9, 12), Committed, &one_or_two)), [MissedDocument]);
}

#[test]
fn a_phantom_breaks_a_snapshot() {
    let insert = concurrent(&[append(0, 110), append(1, 210)]);
    assert_eq!(
        kinds(&[insert.clone(), concurrent(&[miss_rank(0, 1), miss_rank(1, 1)])], &[&[110], &[210]]),
        []
    );
    assert_eq!(
        kinds(&[insert, concurrent(&[read(0, &[110]), miss_rank(1, 1)])], &[&[110], &[210]]),
        [GSingle]
    );
}

#[test]
fn a_token_has_one_holder_at_a_time() {
    let write = |at, key, element| command((at, at + 1), Committed, &[append(key, element)]);
    let lists: &[&[u32]] = &[&[101, 200], &[301]];
    assert_eq!(kinds(&[write(0, 0, 101), write(2, 0, 200), write(4, 1, 301)], lists), []);
    assert_eq!(kinds(&[write(0, 0, 101), concurrent(&[append(0, 200), append(1, 301)])], lists), []);
    assert_eq!(kinds(&[write(0, 0, 101), write(4, 0, 200), write(2, 1, 301)], lists), [Uniqueness]);
    assert_eq!(kinds(&[write(0, 0, 101), write(2, 1, 301)], &[&[101], &[301]]), [Uniqueness]);
    assert_eq!(kinds(&[write(0, 0, 101), write(2, 4, 301)], &[&[101], &[], &[], &[], &[301]]), []);
}

#[test]
fn an_explanation_names_only_the_operations_of_the_shortest_cycle() {
    let history = [
        concurrent(&[append(2, 300)]),
        concurrent(&[append(0, 100), append(1, 200)]),
        transaction((1, 2), Committed, &[read(0, &[100]), read(1, &[])]),
    ];
    assert_eq!(
        anomalies(&history, &[&[100], &[200], &[300]])[0].to_string(),
        "GSingle: #1's write of key 0 was seen by #2; #2 did not see the write of key 1 by #1
    #1 0.000-50.000s transaction on gateway 0, Committed: [Append(0, 100), Append(1, 200)]
    #2 1.000-2.000s transaction on gateway 0, Committed: [Read(0, [100]), Read(1, [])]"
    );
}
