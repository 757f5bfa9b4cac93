//! Index definitions and expiry. `crates/oracle` compares index keys with mongod's unique indexes.

use dynaport_mql::{IndexSpec, Unsupported, json};

use crate::support::{bson, view};

fn spec(text: &str) -> Result<IndexSpec, Unsupported> {
    IndexSpec::parse(view(&bson(text)))
}

fn expiry(lifetime: &str, doc: &str) -> Option<i64> {
    spec(&format!("{{key: {{at: 1}}, expireAfterSeconds: {lifetime}}}")).unwrap().expiry(view(&bson(doc)))
}

#[test]
fn the_earliest_date_expires_a_document_and_nothing_else_does() {
    assert_eq!(expiry("3600", "{at: ISODate('2030-01-01T00:00:00Z')}"), Some(1_893_459_600_000));
    assert_eq!(expiry("1.9", "{at: [{$date: 7000}, 1, {$date: 5000}]}"), Some(6000));
    for doc in ["{at: '2030-01-01T00:00:00Z'}", "{at: 5}", "{at: [[{$date: 5}]]}", "{at: []}", "{}"] {
        assert_eq!(expiry("0", doc), None, "{doc}");
    }
}

#[test]
fn a_lifetime_that_is_no_length_of_time_expires_nothing() {
    for lifetime in ["NaN", "NumberDecimal('NaN')", "-1", "-Infinity"] {
        assert_eq!(expiry(lifetime, "{at: {$date: 0}}"), None, "{lifetime}");
    }
    assert_eq!(expiry("Infinity", "{at: {$date: 0}}"), Some(i64::MAX));
    assert_eq!(spec("{key: {at: 1, b: 1}, expireAfterSeconds: 5}").unwrap().expire_after_seconds, None);
}

#[test]
fn fields_in_one_array_take_their_values_from_one_element() {
    let doc = bson("{a: [{x: 1, y: [2, 3]}, {x: 4}]}");
    let keys = spec("{key: {'a.x': 1, 'a.y': 1, 'a.1.x': 1}}").unwrap().keys(view(&doc)).unwrap();
    let spell = |key: Vec<_>| key.into_iter().map(json::to_text).collect::<Vec<_>>().join(" ");
    assert_eq!(keys.into_iter().map(spell).collect::<Vec<_>>(), ["1 2 4", "1 3 4", "4 null 4"]);
}

#[test]
fn an_index_with_no_equivalent_says_what_it_is() {
    for (key, named) in [("{a: 'geoHaystack'}", "geoHaystack"), ("{a: 'text'}, unique: true", "unique")] {
        let Unsupported(message) = spec(&format!("{{key: {key}}}")).unwrap_err();
        assert!(message.contains(named), "{key}: {message}");
    }
}
