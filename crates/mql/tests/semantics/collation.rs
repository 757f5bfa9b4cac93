//! Collations. `crates/oracle` compares their order with mongod's.

use dynaport_mql::{Collation, Unsupported};

use crate::support::{bson, view};

fn collation(rules: &str) -> Result<Collation, Unsupported> {
    Collation::in_options(view(&bson(&format!("{{collation: {{{rules}}}}}"))))
}

#[test]
fn rules_that_cannot_be_followed_are_refused_by_name() {
    for (rules, named) in [
        ("locale: 'se'", "`se`"),
        ("locale: 'ln@collation=phonetic'", "`ln@collation=phonetic`"),
        ("locale: 'de@collation=search'", "`de@collation=search`"),
        ("locale: 'zh@collation=big5han'", "`zh@collation=big5han`"),
        ("locale: 'en', backwards: true", "`backwards`"),
        ("locale: 'fr_CA', backwards: false", "`backwards`"),
        ("locale: 'en', strength: 6", "strength 6"),
        ("strength: 2", "`locale`"),
    ] {
        let Unsupported(message) = collation(rules).unwrap_err();
        assert!(message.contains(named), "{rules}: {message}");
    }
    assert_eq!(collation("locale: 'fr_CA', backwards: true"), collation("locale: 'fr_CA'"));
}
