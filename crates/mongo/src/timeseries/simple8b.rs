//! Simple-8b, as MongoDB extends it: small integers packed into 64-bit words.
//!
//! A word's low four bits select the width of its slots. A slot of all ones is a row with no value. Selectors
//! 7 and 8 have four bits to spare, which select further layouts whose slots also count trailing zeros.
//! Selector 15 repeats the previous slot.

use super::Undecodable;

const REPEAT: u64 = 15;
const REPEAT_UNIT: u32 = 120;

/// Slot widths by selector, and by the extension of selectors 7 and 8. Zero is no layout.
const WIDTHS: [u32; 16] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 30, 60, 0];
const WIDTHS_OF_7: [u32; 16] = [0, 6, 7, 8, 9, 11, 14, 18, 28, 56, 0, 0, 0, 0, 0, 0];
const WIDTHS_OF_8: [u32; 16] = [0, 8, 9, 11, 14, 18, 28, 56, 9, 11, 14, 18, 28, 56, 0, 0];

/// `None` is a row with no value.
pub type Slot = Option<u128>;

pub struct Slots<'a> {
    words: &'a [[u8; 8]],
    word: Word,
    /// The slot that selector 15 repeats. It carries over from one run of words to the next.
    previous: Slot,
}

/// What is left of a word.
#[derive(Default)]
struct Word {
    bits: u64,
    slots: u32,
    /// Zero in a word that repeats.
    width: u32,
    /// How many of a slot's low bits count trailing zeros, and how many zeros each count stands for.
    zero_count_bits: u32,
    zeros_per_count: u32,
}

impl<'a> Slots<'a> {
    pub fn new() -> Self {
        Self { words: &[], word: Word::default(), previous: Some(0) }
    }

    pub fn is_empty(&self) -> bool {
        self.word.slots == 0 && self.words.is_empty()
    }

    pub fn refill(&mut self, words: &'a [[u8; 8]]) {
        self.words = words;
    }

    pub fn take(&mut self) -> Result<Slot, Undecodable> {
        if self.word.slots == 0 {
            let word = self.words.split_off_first().ok_or(Undecodable("a column ends early"))?;
            self.word = Word::parse(u64::from_le_bytes(*word))?;
        }
        self.word.slots -= 1;
        if self.word.width > 0 {
            self.previous = self.word.shift_out();
        }
        Ok(self.previous)
    }
}

impl Word {
    fn parse(word: u64) -> Result<Self, Undecodable> {
        let (selector, extension) = (word & 0xF, (word >> 4 & 0xF) as usize);
        let (width, zero_count_bits, zeros_per_count) = match (selector, extension) {
            (REPEAT, _) => {
                return Ok(Self { slots: (extension as u32 + 1) * REPEAT_UNIT, ..Self::default() });
            }
            (7, 1..) => (WIDTHS_OF_7[extension], 4, 1),
            (8, 1..8) => (WIDTHS_OF_8[extension], 4, 4),
            (8, 8..) => (WIDTHS_OF_8[extension], 5, 4),
            _ => (WIDTHS[selector as usize], 0, 0),
        };
        let header: u32 = if matches!(selector, 7 | 8) { 8 } else { 4 };
        let slots =
            (64 - header).checked_div(width).ok_or(Undecodable("a column has an unknown selector"))?;
        Ok(Self { bits: word >> header, slots, width, zero_count_bits, zeros_per_count })
    }

    fn shift_out(&mut self) -> Slot {
        let all_ones = (1 << self.width) - 1;
        let slot = self.bits & all_ones;
        self.bits >>= self.width;
        let zeros = (slot & ((1 << self.zero_count_bits) - 1)) as u32 * self.zeros_per_count;
        (slot != all_ones).then(|| u128::from(slot >> self.zero_count_bits) << zeros)
    }
}
