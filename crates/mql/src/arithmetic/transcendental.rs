//! Powers, logarithms and trigonometry of decimals, by Intel's library. They are not correctly rounded, so only the
//! library that MongoDB uses gives its last digits. `decmathlib` lacks them.

use decmathlib_rs::d128::d128;
use dfp_number_sys::BID128;
use dfp_number_sys::bid128_000::{
    bid128_exp2, bid128_exp10, bid128_log, bid128_log2, bid128_log10, bid128_pow,
};

use super::decimal::to_bytes;

/// One of the library's, which takes a rounding mode and gives flags.
pub type Function = fn(BID128, u32, &mut u32) -> BID128;

const TIES_TO_EVEN: u32 = 0;

pub fn apply(function: Function, number: d128) -> d128 {
    theirs_to_ours(function(ours_to_theirs(number), TIES_TO_EVEN, &mut 0))
}

pub fn apply_to_pair(function: fn(BID128, BID128, u32, &mut u32) -> BID128, a: d128, b: d128) -> d128 {
    theirs_to_ours(function(ours_to_theirs(a), ours_to_theirs(b), TIES_TO_EVEN, &mut 0))
}

pub fn logarithm(number: d128, base: d128) -> d128 {
    match base {
        _ if base == 2.into() => apply(bid128_log2, number),
        _ if base == 10.into() => apply(bid128_log10, number),
        _ => apply(bid128_log, number) / apply(bid128_log, base),
    }
}

/// Padded to 34 digits, as in MongoDB.
pub fn power(base: d128, exponent: d128) -> d128 {
    let power = match base {
        _ if base == 2.into() => apply(bid128_exp2, exponent),
        _ if base == 10.into() => apply(bid128_exp10, exponent),
        _ => apply_to_pair(bid128_pow, base, exponent),
    };
    power + d128::from("0E-6176")
}

pub fn pi() -> d128 {
    "3.141592653589793238462643383279503".into()
}

fn ours_to_theirs(number: d128) -> BID128 {
    let bits = u128::from_le_bytes(to_bytes(number));
    BID128::new(bits as u64, (bits >> 64) as u64)
}

/// The library shows a number's bits only through `Debug`, as `[high,low]`.
fn theirs_to_ours(number: BID128) -> d128 {
    let digits = format!("{number:?}").replace(['[', ',', ']'], "");
    u128::from_str_radix(&digits, 16).expect("32 hex digits").into()
}
