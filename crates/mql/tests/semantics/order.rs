//! The order of values. `crates/oracle` compares it with the order of mongod's indexes.

use std::cmp::Ordering;

use dynaport_mql::decimal::{Decimal, Finite};
use dynaport_mql::order::compare;
use dynaport_mql::raw::View;
use dynaport_mql::{Collation, Number, json};
use dynaport_testkit::config;
use proptest::prelude::*;

/// The values on a line are equal, and less than those on later lines.
const LADDER: &str = "
    MinKey
    undefined
    null
    NaN | NumberDecimal('NaN')
    -Infinity | NumberDecimal('-Infinity')
    NumberDecimal('-1E+6000')
    NumberLong('-9223372036854775808') | -9223372036854775808.0
    0 | -0.0 | NumberDecimal('-0E+10')
    NumberDecimal('1E-6176')
    5e-324
    NumberDecimal('0.1') | NumberDecimal('0.100')
    NumberDecimal('0.1000000000000000055511151231257827')
    0.1
    NumberDecimal('0.1000000000000000055511151231257828')
    1 | NumberLong(1) | 1.0 | NumberDecimal('1.00')
    9007199254740992.0 | NumberLong('9007199254740992')
    NumberLong('9007199254740993')
    Infinity
    ''
    'B'
    'a' | {$symbol: 'a'}
    {}
    {b: 1} | {b: 1.0}
    {a: 'x'}
    []
    [1, 2]
    [2]
    BinData(128, '/w==')
    BinData(0, 'AAA=')
    ObjectId('000000000000000000000000')
    false
    true
    {$date: -1}
    {$date: 0}
    Timestamp(1, 2)
    Timestamp(4294967295, 1)
    /a/
    /a/i
    {$code: 'z'}
    {$code: 'a', $scope: {}}
    MaxKey";

#[test]
fn values_compare_by_class_and_then_exactly() {
    let rungs = LADDER.trim().lines().enumerate();
    let values: Vec<_> = rungs
        .flat_map(|(rung, line)| {
            line.split('|').map(move |text| (rung, text, json::parse_value(text).unwrap()))
        })
        .collect();
    for (a_rung, a_text, a) in &values {
        for (b_rung, b_text, b) in &values {
            let order = compare(a.as_value(), b.as_value(), &Collation::SIMPLE);
            assert_eq!(order, a_rung.cmp(b_rung), "{a_text} against {b_text}");
        }
    }
}

proptest! {
    #![proptest_config(config(2000))]

    #[test]
    fn doubles_keep_their_own_order(a in any::<f64>(), steps in -2..3_i64, other in any::<f64>()) {
        let number = |double| Number::of(View::Double(double));
        for b in [f64::from_bits(a.to_bits().wrapping_add_signed(steps)), other] {
            let expected = a.partial_cmp(&b).unwrap_or(Ordering::Greater);
            prop_assert_eq!(number(a).cmp(&number(b)), expected);
        }
    }

    #[test]
    fn a_decimal_comes_apart_as_the_bson_crate_spells_it(
        coefficient in 0..10_u128.pow(34),
        exponent in -6176..=6111,
    ) {
        let bytes = format!("-{coefficient}E{exponent}").parse::<bson::Decimal128>().unwrap().bytes();
        let Decimal::Finite(finite) = Decimal::from_bytes(bytes) else { panic!("it is finite") };
        prop_assert_eq!(finite, Finite { negative: true, coefficient, exponent });
        prop_assert_eq!(finite.to_bytes(), Some(bytes));
    }
}
