//! `$bitsAllSet`, `$bitsAllClear`, `$bitsAnySet` and `$bitsAnyClear`.

use crate::operand::{bad_value, failed_to_parse, integer, quoted};
use crate::order::Class;
use crate::raw::{Value, View};
use crate::{Error, work};

#[derive(Clone, Debug)]
pub(crate) struct Bits {
    /// The bits in question: which byte, counted from the least significant, and which bits of it.
    masks: Vec<(usize, u8)>,
    needs_all: bool,
    needs_set: bool,
}

impl Bits {
    pub fn parse(operator: &str, operand: Value<'_>) -> Result<Self, Error> {
        let of_bytes =
            |bytes: &[u8]| bytes.iter().copied().enumerate().filter(|(_, mask)| *mask != 0).collect();
        let complaint =
            |value| format!("{operator} takes integers that are not negative, not {}", quoted(value));
        let masks = match operand.view() {
            View::Binary { data, .. } => of_bytes(data),
            View::Array(positions) => {
                let mask = |position| match integer(position).map(i32::try_from) {
                    Some(Ok(bit @ 0..)) => Ok((bit as usize / 8, 1 << (bit % 8))),
                    _ => Err(bad_value(complaint(position))),
                };
                positions.values().map(mask).collect::<Result<_, _>>()?
            }
            _ if Class::of(operand) == Class::Number => match integer(operand) {
                Some(mask @ 0..) => of_bytes(&mask.to_le_bytes()),
                _ => return Err(failed_to_parse(complaint(operand))),
            },
            _ => return Err(bad_value(format!("{operator} takes an array, a number or binary data"))),
        };
        Ok(Self { masks, needs_all: operator.starts_with("$bitsAll"), needs_set: operator.ends_with("Set") })
    }

    pub fn operator(&self) -> &'static str {
        match (self.needs_all, self.needs_set) {
            (true, true) => "$bitsAllSet",
            (true, false) => "$bitsAllClear",
            (false, true) => "$bitsAnySet",
            (false, false) => "$bitsAnyClear",
        }
    }

    pub fn matches(&self, value: Value<'_>) -> bool {
        match (value.view(), integer(value)) {
            (View::Binary { data, .. }, _) => self.matches_bytes(data, 0),
            (_, Some(number)) => self.matches_bytes(&number.to_le_bytes(), if number < 0 { 0xFF } else { 0 }),
            _ => false,
        }
    }

    /// Past their end, the bytes go on with `extension`.
    fn matches_bytes(&self, bytes: &[u8], extension: u8) -> bool {
        work::count(self.masks.len());
        let mut found = self.masks.iter().map(|&(place, mask)| {
            let byte = bytes.get(place).copied().unwrap_or(extension);
            (mask & if self.needs_set { byte } else { !byte }, mask)
        });
        if self.needs_all { found.all(|(bits, mask)| bits == mask) } else { found.any(|(bits, _)| bits != 0) }
    }
}
