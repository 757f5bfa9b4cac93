//! DynamoDB's numbers: decimal, with up to 38 digits.

use dynaport_mql::decimal::Finite;

const MAX_DIGITS: u32 = 38;

/// DynamoDB holds numbers from 1E-130 to just under 1E+126. It returns them written out in full, and
/// boto3 throws on more than 38 digits, trailing zeros included, so the larger ones are stored as text.
const LEADING_EXPONENTS: std::ops::Range<i32> = -130..MAX_DIGITS as i32;

/// Whether the number is stored as an N.
pub(crate) fn is_native(number: Finite) -> bool {
    match number.digits() {
        0 => !number.negative,
        digits => LEADING_EXPONENTS.contains(&(number.exponent + digits as i32 - 1)),
    }
}

/// The value of an N, with no zeros at the end of its coefficient.
pub(crate) fn parse_number(text: &str) -> Option<Finite> {
    let (mantissa, exponent) = match text.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, exponent.parse::<i16>().ok()?),
        None => (text, 0),
    };
    let negative = mantissa.starts_with('-');
    let (mut coefficient, mut exponent) = (0u128, i32::from(exponent));
    let (mut zeros, mut is_fraction) = (0u32, false);
    for byte in mantissa.trim_start_matches(['-', '+']).bytes() {
        match byte {
            b'.' if !is_fraction => {
                is_fraction = true;
                continue;
            }
            b'0' => zeros += u32::from(coefficient != 0),
            b'1'..=b'9' => {
                let scale =
                    if zeros == 0 { 10 } else { 10u128.checked_pow(std::mem::take(&mut zeros) + 1)? };
                coefficient = coefficient.checked_mul(scale)?.checked_add((byte - b'0').into())?;
            }
            _ => return None,
        }
        exponent -= i32::from(is_fraction);
    }
    Some(match coefficient {
        0 => Finite { negative: false, coefficient, exponent: 0 },
        _ => Finite { negative, coefficient, exponent: exponent + zeros.cast_signed() },
    })
}

/// The bytes that an N counts for, and the most that it may count for.
///
/// DynamoDB packs significant digits in pairs, outwards from the decimal point. AWS gives the rule only
/// roughly, and those who measured it disagree on whether the zeros in 120 and 0.012 shift the pairs.
pub(crate) fn number_size(mut number: Finite) -> (usize, usize) {
    if number.coefficient == 0 {
        return (1, 1);
    }
    while number.coefficient.is_multiple_of(10) {
        number.coefficient /= 10;
        number.exponent += 1;
    }
    let digits = number.digits();
    let fraction = number.exponent.min(0).unsigned_abs().min(digits);
    let pairs = (digits - fraction).div_ceil(2) + fraction.div_ceil(2);
    let shifted_pairs = (digits + number.exponent.unsigned_abs() % 2).div_ceil(2);
    let size = |pairs| (1 + pairs + u32::from(number.negative)) as usize;
    (size(pairs), size(shifted_pairs))
}
