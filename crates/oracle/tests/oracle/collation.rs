//! Collations. mongod carries an older ICU than ours, so their agreement is worth checking.

use bson::doc;
use dynaport_mql::{Collation, Unsupported};

use crate::support::{bson, database, document, found, view};

const WORDS: &str = "\
    |a|A|á|Á|a\u{301}|ä|ae|af|æ|å|aa|ab|aB|Ab|a b|a-b|a_b|a\0b|a$b|b|c|ch|cz|č|d|h|i|I|ı|İ|j|ll|lz|\
    n|ñ|nz|o|ö|ø|oe|ss|ß|sz|š|u|ü|v|w|y|z|Z|cote|coté|côte|côté|1|01|2|10|a2|a10|１|α|Ω|а|е|ё|й|Я|א|ب|क|ก|\
    あ|ア|ｱ|か|が|가|한|中|文|啊|一|😀";

const RULES: &[&str] = &[
    "locale: 'en'",
    "locale: 'en', strength: 1",
    "locale: 'en', strength: 2",
    "locale: 'en', strength: 5",
    "locale: 'en', strength: 1, caseLevel: true",
    "locale: 'en', caseFirst: 'upper'",
    "locale: 'en', numericOrdering: true",
    "locale: 'en', alternate: 'shifted'",
    "locale: 'en', alternate: 'shifted', maxVariable: 'space', strength: 4",
    "locale: 'da', caseFirst: 'off'",
    "locale: 'th', alternate: 'non-ignorable'",
    "locale: 'ja', strength: 4",
    "locale: 'tr', strength: 2",
];

const LOCALES: &str = "
    af sq am ar ar@collation=compat hy as az be bn bn@collation=traditional bs bs_Cyrl bg my ca chr zh
    zh_Hant zh@collation=unihan zh@collation=zhuyin hr cs da nl dz en_US en_US_POSIX eo et ee fo fil fi
    fi@collation=traditional fr fr_CA gl ka de de@collation=phonebook de@collation=eor de_AT
    de_AT@collation=phonebook el gu ha he hi hu is ig id ga it ja ja@collation=unihan kn kk km kok ko
    ko@collation=unihan ky lo lv lt dsb lb mk ms ml mt mr mn ne nb nn or om ps fa fa_AF pl pt pa ro ru sr
    sr_Latn si si@collation=dictionary sk sl es es@collation=traditional sw sv sv@collation=standard ta te
    th bo to tr uk hsb ur ug vi vi@collation=traditional wae cy yo zu";

fn collation(rules: &str) -> Result<Collation, Unsupported> {
    Collation::in_options(view(&bson(&format!("{{collation: {{{rules}}}}}"))))
}

#[tokio::test]
async fn words_sort_and_tie_as_in_mongod() {
    let words: Vec<_> = WORDS.split('|').collect();
    let (_server, database) = database().await;
    let numbered = words.iter().zip(0..).map(|(word, id)| doc! {"_id": id, "word": word});
    database.collection("c").insert_many(numbered).await.unwrap();

    let locales = LOCALES.split_whitespace().map(|locale| format!("locale: '{locale}'"));
    let mut differences = Vec::new();
    for rules in RULES.iter().map(|rules| rules.to_string()).chain(locales) {
        let collation = collation(&rules).unwrap();
        let key = |id: &usize| collation.sort_key(words[*id].as_bytes());
        // Breaking ties both ways shows which words are equal.
        for direction in [1, -1] {
            let sort = doc! {"word": 1, "_id": direction};
            let find = doc! {"find": "c", "sort": sort, "collation": document(&format!("{{{rules}}}"))};
            for pair in found(&database, find).await.windows(2) {
                let [a, b] = [pair[0], pair[1]].map(|id| words[id]);
                let order = key(&pair[0]).cmp(&key(&pair[1]));
                assert_eq!(collation.compare(a.as_bytes(), b.as_bytes()), order, "{rules}: {a:?}, {b:?}");
                if order.then((direction * pair[0] as i32).cmp(&(direction * pair[1] as i32))).is_ge() {
                    differences.push(format!("{rules}: mongod puts {a:?} before {b:?}"));
                }
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
