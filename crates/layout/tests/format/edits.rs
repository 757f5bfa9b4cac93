//! Items that an SDK changed or made. The attributes win over the shape.

use dynaport_layout::codec::{Undecodable, decode};
use dynaport_layout::names::{PARTITION_KEY, SHAPE};
use dynaport_layout::{Attribute, Item, Stamp};
use dynaport_mql::raw::{Doc, Kind, OwnedValue};
use dynaport_testkit::values::{self, fields, holding, list, parsed, string};
use dynaport_testkit::{arbitrary, config};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::json;

use crate::support::{bson, item_of, table, text_of};

/// The `v` of `{v: before}`, once an SDK has set it to this attribute in DynamoDB's JSON.
pub fn edited(before: &str, attribute: &str) -> OwnedValue {
    let mut item = item_of(&holding(parsed(before)));
    item.insert("v".into(), serde_json::from_str(attribute).unwrap());
    field_v(&item)
}

fn field_v(item: &Item) -> OwnedValue {
    Doc::parse(&decode(item).unwrap()).unwrap().get("v").unwrap().into()
}

#[test]
fn a_field_keeps_its_type_if_and_only_if_the_type_holds_the_edit() {
    let table = r#"
        NumberLong(1)         | {"N": "2"}                          | NumberLong(2)
        NumberLong(1)         | {"N": "9223372036854775808"}        | NumberDecimal('9223372036854775808')
        1                     | {"S": "1"}                          | '1'
        'a'                   | {"NULL": true}                      | null
        0.5                   | {"N": "9007199254740993"}           | NumberLong('9007199254740993')
        Timestamp(1, 1)       | {"N": "-1"}                         | -1
        NumberDecimal('1.50') | {"N": "1.555"}                      | NumberDecimal('1.555')
        1    | {"N": "0.99999999999999999999999999999999999999"}    | NumberDecimal('1.000000000000000000000000000000000')
        NaN                   | {"N": "5"}                          | 5.0
        NaN                   | {"S": "1E+300"}                     | 1e300
        NaN                   | {"S": "12"}                         | '12'
        NaN                   | {"S": "inf"}                        | 'inf'
        -0.0                  | {"S": "1e999"}                      | '1e999'
        NumberDecimal('NaN')  | {"N": "5"}                          | NumberDecimal('5')
        NumberDecimal('NaN')  | {"S": "007"}                        | '007'
        NumberDecimal('NaN')  | {"S": "nan"}                        | 'nan'
        {$date: 0}            | {"S": "2024-01-02"}                 | ISODate('2024-01-02T00:00:00Z')
        {$date: 0}            | {"S": "2024-01-02 03:04:05.678901"} | ISODate('2024-01-02T03:04:05.678Z')
        {$date: 0}            | {"S": "20240102"}                   | '20240102'
        {$date: 0}            | {"S": "2024-01-02T03:04[Asia/Tokyo]"} | '2024-01-02T03:04[Asia/Tokyo]'
        {$date: 0}            | {"N": "5"}                          | 5
        {$date: 999999999999999} | {"S": "1970-01-01T00:00:00Z"}    | {$date: 0}
        ObjectId('000000000000000000000000') | {"S": "none"}        | 'none'
        BinData(128, 'AA==')  | {"B": "AQI="}                       | BinData(128, 'AQI=')
        /a/i                  | {"S": "/b/c/m"}                     | {$regularExpression: {pattern: 'b/c', options: 'm'}}
        MinKey                | {"S": "MaxKey"}                     | 'MaxKey'
        {$code: 'f', $scope: {}} | {"B": "AQI="}                    | BinData(0, 'AQI=')
        [1.0]                 | {"M": {"0": {"N": "1"}}}            | {'0': 1}
        {b: 1.0, a: 1.0}      | {"M": {"a": {"N": "1"}, "A": {"N": "2"}, "b": {"N": "3"}}} | {b: 3.0, a: 1.0, A: 2}
        ['a', 1.0]            | {"L": [{"S": "a"}, {"N": "1"}, {"N": "2"}, {"S": "b"}]}    | ['a', 1.0, 2.0, 'b']
        [{z: 1.0, a: 1}]      | {"L": [{"M": {}}, {"M": {"a": {"N": "2"}, "z": {"N": "3"}}}]} | [{}, {z: 3.0, a: 2}]
    "#;
    for row in table.trim().lines() {
        let [before, attribute, after] = row.split('|').collect::<Vec<_>>()[..] else { panic!("{row}") };
        assert_eq!(text_of(&holding(edited(before, attribute))), text_of(&holding(parsed(after))), "{row}");
    }
}

#[test]
fn a_set_reads_as_an_array_and_a_name_with_nul_is_refused() {
    let mut item = item_of(&bson("{_id: 1}"));
    item.insert(
        "v".into(),
        Attribute::Set(vec![Attribute::Number("1".into()), Attribute::Number("2.5".into())]),
    );
    assert_eq!(field_v(&item), parsed("[1, 2.5]"));
    item.insert("a\0".into(), Attribute::Bool(true));
    assert_eq!(decode(&item), Err(Undecodable::Attribute("a\0".into())));
}

#[test]
fn an_item_with_no_shape_learns_its_id_from_its_key() {
    let (by_id, by_user) = (table(json!({})), table(json!({"partition_key": ["user"]})));
    let ids = "ObjectId('65937d25aaaaaaaaaaaaaaaa')|'65937d25aaaaaaaaaaaaaaaa'|{$date: 5}|7|0|2.5|\
        NumberLong('9007199254740993')|''|'a b#$24'|'~i'|'!a7'|'é\u{10FFFF}0'";
    for id in ids.split('|') {
        let doc = bson(&format!("{{_id: {id}, A: 1, user: 'ann'}}"));
        for (table, removed) in [(&by_id, &[SHAPE][..]), (&by_id, &[SHAPE, "_id"]), (&by_user, &[SHAPE])] {
            let mut item = table.store(&doc, Stamp::default()).unwrap().item.to_item();
            item.retain(|name, _| !removed.contains(&name.as_str()));
            assert_eq!(text_of(&decode(&item).unwrap()), text_of(&doc), "without {removed:?}");
        }
    }
    let item = Item::from([(PARTITION_KEY.into(), Attribute::Text("USER#1".into()))]);
    assert_eq!(decode(&item).unwrap(), bson("{_id: 'USER#1'}"));
}

/// `_id` and a few more fields, whose names do not stand in order.
fn members() -> impl Strategy<Value = Vec<(&'static str, OwnedValue)>> {
    let named = |values: Vec<_>| {
        [("_id", parsed("1"))].into_iter().chain(["z", "a", "m", "B"].into_iter().zip(values)).collect()
    };
    vec(values::value(), 1..5).prop_map(named)
}

proptest! {
    #![proptest_config(config(600))]

    #[test]
    fn changing_one_field_leaves_the_others_exact(
        mut members in members(),
        at: Index,
        other in values::value(),
    ) {
        let mut item = item_of(&fields(members.clone()));
        let at = 1 + at.index(members.len() - 1);
        let name = members[at].0;
        item.insert(name.into(), item_of(&holding(other)).remove("v").unwrap());

        let decoded = decode(&item).unwrap();
        members[at].1 = Doc::parse(&decoded).unwrap().get(name).unwrap().into();
        prop_assert_eq!(decoded, fields(members));
    }

    #[test]
    fn removing_and_adding_fields_leaves_the_others_exact(
        mut members in members(),
        at: Index,
        text in arbitrary::text(),
    ) {
        let mut item = item_of(&fields(members.clone()));
        item.remove(members.remove(at.index(members.len())).0);
        item.insert("Added".into(), Attribute::Text(text.clone()));
        members.push(("Added", string(text)));
        prop_assert_eq!(decode(&item).unwrap(), fields(members));
    }

    #[test]
    fn appending_to_a_list_leaves_its_elements_exact(mut elements in vec(values::value(), 0..5)) {
        let mut item = item_of(&holding(list(elements.clone())));
        let Some(Attribute::List(stored)) = item.get_mut("v") else { panic!("an array is a list") };
        stored.extend(stored.last().cloned());
        stored.push(Attribute::Bool(true));
        elements.extend(elements.last().cloned());
        elements.push(parsed("true"));
        prop_assert_eq!(field_v(&item), list(elements));
    }

    /// Whatever type the shape gives it, the new attribute is what a second write would store.
    #[test]
    fn no_shape_alters_a_number_or_a_string(
        before in values::value(),
        number in any::<i64>(),
        exponent in -20..19,
        text in arbitrary::text(),
    ) {
        let mut item = item_of(&holding(before));
        for attribute in [Attribute::Number(format!("{number}E{exponent}")), Attribute::Text(text)] {
            item.insert("v".into(), attribute.clone());
            if field_v(&item).as_value().kind() != Kind::Date {
                prop_assert_eq!(&item_of(&decode(&item).unwrap())["v"], &attribute);
            }
        }
    }
}
