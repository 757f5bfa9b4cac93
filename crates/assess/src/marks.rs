//! Finds where to cut a file into ranges of about equal work, in one pass and without knowing its length.

use dynaport_mongo::{Position, Record, RecordLocation, SeekPoint};

/// Work is counted in bytes, with this many more for each document.
const BYTES_PER_DOCUMENT: u64 = 256;

/// A smaller range is not worth a claim and a checkpoint of its own.
const SMALLEST_RANGE: u64 = 256 * 1024;

/// A file gets at most one range for each so many bytes, within these bounds, and at least half as many.
const USUAL_RANGE: u64 = 512 * 1024 * 1024;
const MIN_RANGES: u64 = 64;
const MAX_RANGES: u64 = 1024;

#[derive(Debug, Default)]
pub struct Marks {
    pub taken: Vec<SeekPoint>,
    /// How often the ranges have been merged in pairs.
    doublings: u32,
}

impl Marks {
    /// Call it with each of the file's documents, in order.
    pub fn pass(&mut self, record: &Record) {
        let (&Position::Ordinal(ordinal), RecordLocation::Byte(byte)) = (&record.position, record.location)
        else {
            return;
        };
        let work = |mark: &SeekPoint| mark.byte + mark.ordinal * BYTES_PER_DOCUMENT;
        let mark = SeekPoint { ordinal, byte };
        if work(&mark) - self.taken.last().map_or(0, work) < SMALLEST_RANGE << self.doublings {
            return;
        }
        self.taken.push(mark);
        if self.taken.len() as u64 >= (work(&mark) / USUAL_RANGE).clamp(MIN_RANGES, MAX_RANGES) {
            self.taken = self.taken.iter().skip(1).step_by(2).copied().collect();
            self.doublings += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_even_and_bounded_in_number_at_any_size() {
        for (documents, bytes, ranges) in
            [(100, 100, 1..=1), (100_000, 1000, 32..=64), (300_000, 16 << 20, 512..=1024)]
        {
            let mut marks = Marks::default();
            for ordinal in 0..documents {
                let (position, location) =
                    (Position::Ordinal(ordinal), RecordLocation::Byte(ordinal * bytes));
                marks.pass(&Record { bson: Default::default(), position, location, number: 0 });
            }
            let count = marks.taken.len() as u64 + 1;
            assert!(ranges.contains(&count), "{count}");
            let ends = Vec::from_iter(marks.taken.iter().map(|mark| mark.ordinal).chain([documents]));
            assert!(ends.windows(2).all(|pair| pair[1] - pair[0] < 3 * documents / count));
        }
    }
}
