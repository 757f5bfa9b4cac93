//! Two writers with clocks of their own: one deletes a document, and the other inserts it again. A reader follows the
//! log, and may take either for dead at any time.

use stateright::{Model, Property};

use super::failures;

const MAX_CLOCK: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Guard {
    Fence,
    JoinerPassesClocks,
    ResolvedStaysBelowCommits,
    FreedTime,
}

struct Protocol {
    without: Option<Guard>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Writer {
    clock: u8,
    has_joined: bool,
    /// The time of its commit, from when it is drawn until it lands or is refused.
    under_way: Option<u8>,
    is_fenced: bool,
    /// As published. `resolved` is unset unless it is active.
    published_clock: u8,
    resolved: Option<u8>,
    /// The time of its entry in the log.
    entry: Option<u8>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct State {
    writers: [Writer; 2],
    /// The reader has handed out every entry up to this time.
    read_to: u8,
    has_landed_behind: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Tick,
    Join,
    Draw,
    Land,
    Beat,
    Retire,
    Evict,
    Read,
}

impl Protocol {
    fn has(&self, guard: Guard) -> bool {
        self.without != Some(guard)
    }
}

impl Model for Protocol {
    type State = State;
    type Action = (usize, Step);

    fn init_states(&self) -> Vec<State> {
        vec![State::default()]
    }

    fn actions(&self, _: &State, steps: &mut Vec<Self::Action>) {
        use Step::{Beat, Draw, Evict, Join, Land, Read, Retire, Tick};
        steps.extend(
            [Tick, Join, Draw, Land, Beat, Retire, Evict, Read]
                .into_iter()
                .flat_map(|step| [(0, step), (1, step)]),
        );
    }

    fn next_state(&self, state: &State, (number, step): Self::Action) -> Option<State> {
        let mut next = state.clone();
        let (writer, deleted_at) = (&mut next.writers[number], state.writers[0].entry);
        let latest_clock = state.writers.iter().map(|writer| writer.published_clock).max()?;
        match step {
            Step::Tick if writer.clock < MAX_CLOCK => writer.clock += 1,
            Step::Join if !writer.has_joined => {
                (writer.has_joined, writer.resolved, writer.published_clock) =
                    (true, Some(writer.clock), writer.clock);
                if self.has(Guard::JoinerPassesClocks) {
                    writer.clock = writer.clock.max(latest_clock);
                }
            }
            // One that has been evicted does not know it yet.
            Step::Draw
                if (writer.resolved.is_some() || writer.is_fenced)
                    && writer.under_way.or(writer.entry).is_none()
                    && writer.clock <= MAX_CLOCK =>
            {
                writer.clock += 1;
                writer.under_way = Some(writer.clock);
            }
            Step::Land => {
                let time = writer.under_way.take()?;
                let is_refused = writer.is_fenced && self.has(Guard::Fence)
                    || number == 1
                        && deleted_at.is_none_or(|freed| freed >= time && self.has(Guard::FreedTime));
                if !is_refused {
                    (writer.entry, next.has_landed_behind) =
                        (Some(time), state.has_landed_behind || time <= state.read_to);
                }
            }
            Step::Beat if writer.resolved.is_some() => {
                let below = writer
                    .under_way
                    .filter(|_| self.has(Guard::ResolvedStaysBelowCommits))
                    .map(|time| time - 1);
                (writer.resolved, writer.published_clock) =
                    (Some(below.unwrap_or(writer.clock)), writer.clock);
                writer.clock = writer.clock.max(latest_clock);
            }
            Step::Retire if writer.resolved.is_some() && writer.under_way.is_none() => {
                (writer.resolved, writer.published_clock) = (None, writer.clock);
            }
            Step::Evict if writer.resolved.is_some() => {
                (writer.resolved, writer.is_fenced) = (None, true);
                writer.published_clock = writer.published_clock.max(writer.entry.unwrap_or(0));
            }
            Step::Read => {
                let resolved = state.writers.iter().filter_map(|writer| writer.resolved).min();
                next.read_to = state.read_to.max(resolved.unwrap_or(latest_clock));
            }
            _ => return None,
        }
        Some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::<Self>::always("no entry lands behind the reader", |_, state| !state.has_landed_behind),
            Property::<Self>::always("the insert follows the delete", |_, state| {
                state.writers[1].entry.is_none() || state.writers[0].entry < state.writers[1].entry
            }),
            Property::<Self>::sometimes("both are read", |_, state| {
                state.writers[1].entry.is_some_and(|time| time <= state.read_to)
            }),
        ]
    }
}

#[test]
fn the_logs_order_holds_and_needs_each_guard() {
    assert_eq!(failures(Protocol { without: None }), [""; 0]);
    for guard in [Guard::Fence, Guard::JoinerPassesClocks, Guard::ResolvedStaysBelowCommits, Guard::FreedTime]
    {
        assert!(!failures(Protocol { without: Some(guard) }).is_empty(), "{guard:?}");
    }
}
