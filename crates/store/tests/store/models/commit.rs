//! A large transaction that adds 10 to two counters, beside a writer that adds 1 to the first, a store that may take
//! the owner for dead at any time, and a reader of both.

use std::collections::BTreeSet;

use stateright::{Model, Property};

use super::failures;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Guard {
    WritersRespectMarks,
    RollNeedsMark,
    FlipNeedsPending,
    ReadersAskRecord,
}

struct Protocol {
    without: Option<Guard>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Record {
    #[default]
    Pending,
    Committed,
    Aborted,
    Gone,
}

/// Each lands once, at any time after it is sent. The sender may send it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Request {
    Mark(usize),
    Flip,
    Roll(usize),
    Release(usize),
    /// On condition of the value that was read.
    Increment(u8),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct State {
    /// A value never recurs, so it stands for the revision.
    values: [u8; 2],
    marks: [bool; 2],
    record: Record,
    has_committed: bool,
    /// The marks that the owner has seen applied.
    acknowledged: [bool; 2],
    increments: u8,
    in_flight: BTreeSet<Request>,
    /// What the reader has read of each counter in turn, and whether it is between an item and the record.
    read: Vec<u8>,
    marked_value: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Send(Request),
    Land(Request),
    Abort,
    End,
    ReadItem,
    ReadRecord,
}

impl Protocol {
    fn has(&self, guard: Guard) -> bool {
        self.without != Some(guard)
    }

    fn land(&self, state: &mut State, request: Request) {
        match request {
            Request::Mark(key) if state.values[key] == 0 => {
                (state.marks[key], state.acknowledged[key]) = (true, true)
            }
            Request::Flip
                if state.record == Record::Pending
                    || !self.has(Guard::FlipNeedsPending) && state.record == Record::Aborted =>
            {
                (state.record, state.has_committed) = (Record::Committed, true);
            }
            Request::Roll(key) if state.marks[key] || !self.has(Guard::RollNeedsMark) => {
                (state.values[key], state.marks[key]) = (10, false)
            }
            Request::Release(key) => state.marks[key] = false,
            Request::Increment(read)
                if state.values[0] == read && (!state.marks[0] || !self.has(Guard::WritersRespectMarks)) =>
            {
                (state.values[0], state.increments) = (read + 1, state.increments + 1);
            }
            _ => {}
        }
    }
}

impl Model for Protocol {
    type State = State;
    type Action = Step;

    fn init_states(&self) -> Vec<State> {
        vec![State::default()]
    }

    fn actions(&self, state: &State, steps: &mut Vec<Step>) {
        steps.extend(state.in_flight.iter().copied().map(Step::Land));
        // The owner may not have heard that it has been aborted.
        let mut sent = vec![Request::Mark(0), Request::Mark(1)];
        sent.extend((state.acknowledged == [true; 2]).then_some(Request::Flip));
        sent.extend((state.increments < 2).then_some(Request::Increment(state.values[0])));
        for key in 0..2 {
            sent.extend(state.has_committed.then_some(Request::Roll(key)));
            sent.extend(
                matches!(state.record, Record::Aborted | Record::Gone).then_some(Request::Release(key)),
            );
        }
        steps.extend(sent.into_iter().map(Step::Send));
        steps.extend((state.record == Record::Pending).then_some(Step::Abort));
        // A mark can still land on an item after it has been released.
        steps.extend(
            (state.record == Record::Aborted
                || state.record == Record::Committed && state.marks == [false; 2])
                .then_some(Step::End),
        );
        steps.extend((state.read.len() < 2).then_some(if state.marked_value.is_some() {
            Step::ReadRecord
        } else {
            Step::ReadItem
        }));
    }

    fn next_state(&self, state: &State, step: Step) -> Option<State> {
        let (mut next, key) = (state.clone(), state.read.len());
        match step {
            Step::Send(request) => _ = next.in_flight.insert(request),
            Step::Land(request) => {
                next.in_flight.remove(&request);
                self.land(&mut next, request);
            }
            Step::Abort => next.record = Record::Aborted,
            Step::End => next.record = Record::Gone,
            Step::ReadItem if state.marks[key] && self.has(Guard::ReadersAskRecord) => {
                next.marked_value = Some(state.values[key])
            }
            Step::ReadItem => next.read.push(state.values[key]),
            Step::ReadRecord => match (next.marked_value.take(), state.record) {
                (Some(old), Record::Pending | Record::Aborted) => next.read.push(old),
                (_, Record::Gone) => next.read.push(state.values[key]),
                _ => {}
            },
        }
        Some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::<Self>::always("whole or absent, and no write is lost", |_, state| {
                let added = 10 * u8::from(state.has_committed);
                state.record != Record::Gone || state.values == [added + state.increments, added]
            }),
            Property::<Self>::always("no value that is not committed", |_, state| {
                state.has_committed || state.values.iter().all(|value| *value < 10)
            }),
            Property::<Self>::always(
                "a later read sees what an earlier one saw",
                |_, state| !matches!(state.read[..], [first, second] if first >= 10 && second < 10),
            ),
            Property::<Self>::sometimes("it commits, and is written over", |_, state| {
                state.values == [12, 10]
            }),
            Property::<Self>::sometimes("it aborts", |_, state| {
                state.record == Record::Gone && !state.has_committed
            }),
        ]
    }
}

#[test]
fn the_commit_protocol_holds_and_needs_each_guard() {
    assert_eq!(failures(Protocol { without: None }), [""; 0]);
    for guard in
        [Guard::WritersRespectMarks, Guard::RollNeedsMark, Guard::FlipNeedsPending, Guard::ReadersAskRecord]
    {
        assert!(!failures(Protocol { without: Some(guard) }).is_empty(), "{guard:?}");
    }
}
