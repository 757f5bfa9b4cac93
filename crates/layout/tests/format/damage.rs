//! Damaged input gives an error or well-formed BSON, and never a panic.

use dynaport_layout::codec::{Undecodable, decode};
use dynaport_layout::names::{PARTS, SHAPE};
use dynaport_layout::side::Overflow;
use dynaport_layout::{Attribute, Item, Stamp};
use dynaport_mql::raw::Doc;
use dynaport_testkit::values::{self, holding, string};
use dynaport_testkit::{arbitrary, config};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::json;

use crate::support::{bson, item_of, read_back, store, table};

/// Most bytes that mean something in BSON or in a shape are small.
fn mutations() -> impl Strategy<Value = Vec<(Index, u8)>> {
    vec((any::<Index>(), prop_oneof![3 => 0..0x23_u8, 1 => any::<u8>()]), 1..3)
}

fn with_shape(shape: Attribute) -> Item {
    let mut item = item_of(&bson("{_id: 1}"));
    item.insert(SHAPE.into(), shape);
    item
}

#[test]
fn a_shape_that_breaks_the_grammar_is_refused() {
    let endless = [vec![1], vec![3; 100_000]].concat();
    for shape in
        [&[][..], &[1], &[1, 3], &[1, 3, 0, 0], &[1, 0x10], &[1, 4, 0], &[1, 3, 0x23, 0, 0, 0], &endless]
    {
        assert_eq!(decode(&with_shape(Attribute::Binary(shape.into()))), Err(Undecodable::Damaged(SHAPE)));
    }
    assert_eq!(decode(&with_shape(Attribute::Text("AQMA".into()))), Err(Undecodable::Damaged(SHAPE)));
    assert_eq!(decode(&with_shape(Attribute::Binary(vec![2, 3, 0]))), Err(Undecodable::OtherVersion(2)));
}

#[test]
fn missing_or_damaged_parts_give_no_document() {
    let stored = store(&holding(string("x".repeat(1 << 20))));
    let [a, b, c] = [0, 1, 2].map(|number| Some(stored.parts[number].to_item()));
    assert_eq!(Overflow::join(&[a.clone(), None, c.clone()]), Err(Undecodable::MissingPart(1)));
    for parts in [vec![a.clone(), b.clone()], vec![b, a.clone(), c], vec![a, Some(Item::new())]] {
        assert!(matches!(Overflow::join(&parts), Err(Undecodable::Damaged(_))));
    }
    for pointer in ["", "abc", "abc#0", "abc#-1", "abc#4000000000"] {
        let item = Item::from([(PARTS.into(), Attribute::Text(pointer.into()))]);
        assert_eq!(Overflow::of(&item), Err(Undecodable::Damaged(PARTS)));
    }
}

proptest! {
    #![proptest_config(config(1000))]

    #[test]
    fn mutated_bson_is_refused_or_round_trips(mut bson in values::document(), mutations in mutations()) {
        for (at, byte) in mutations {
            *at.get_mut(&mut bson) = byte;
        }
        let definition = "{key: {a: 1, 'b.0': 1}, collation: {locale: 'en'}}";
        let index = json!({
            "name": "i", "definition": definition, "storage": "entries", "sort_key": ["a", "b.0"],
        });
        if let Ok(stored) = table(json!({"index": [index]})).store(&bson, Stamp::default()) {
            prop_assert_eq!(read_back(&stored), bson);
        }
    }

    #[test]
    fn a_mutated_shape_is_refused_or_gives_bson(bson in values::document(), mutations in mutations()) {
        let mut item = item_of(&bson);
        let Some(Attribute::Binary(shape)) = item.get_mut(SHAPE) else { panic!("every item has a shape") };
        for (at, byte) in mutations {
            *at.get_mut(shape) = byte;
        }
        if let Ok(decoded) = decode(&item) {
            prop_assert!(Doc::parse(&decoded).is_ok());
        }
    }

    #[test]
    fn any_key_of_a_shapeless_item_gives_bson(tag in arbitrary::text(), rest in arbitrary::text()) {
        let item = Item::from([("$pk".into(), Attribute::Text(tag + &rest))]);
        prop_assert!(Doc::parse(&decode(&item).unwrap()).unwrap().get("_id").is_some());
    }
}
