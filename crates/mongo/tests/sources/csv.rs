//! CSV and TSV, with mongoimport as the oracle.

use bson::{Document, doc};
use dynaport_mongo::{CsvOptions, FileType, OpenOptions, Selection, Source};
use dynaport_testkit::Mongod;

use crate::support::*;

async fn opened(name: &str, bytes: impl AsRef<[u8]>) -> (Vec<Document>, String) {
    let folder = folder(&[(name, bytes.as_ref())]);
    let source = open(&folder).await.unwrap();
    let records = records(&source, "test.c", None).await;
    let documents = records.iter().map(|record| Document::from_reader(&record.bson[..]).unwrap());
    (documents.collect(), source.warnings().join("\n"))
}

#[tokio::test]
async fn tables_give_the_bytes_that_mongoimport_stores() {
    let dates = "_id.int32(),a.date(2006-01-02),b.date_go(2006-01-02T15:04:05.000Z07:00),c.date_ms(M/d/yyyy h:mm:ss tt),\
                 d.date_oracle(dd-Mon-yy HH24:MI),e.date(Jan 2006)\n\
                 1,2024-02-29,2024-01-02T03:04:05.678Z,1/2/2024 3:04:05.5 PM,02-Jan-24 23:59,Mar 1960\n\
                 2,1969-12-31,2024-01-02T03:04:05.000+05:30,12/31/1999 12:00:00 AM,31-Dec-70 00:00,Jan 2000\n";
    let types = "_id.int64(),a.b.string(),c.boolean(),d.double(),e.decimal(),f.binary(hex),g.binary(base64),h.binary(base32),i.auto()\n\
                 1,007,TRUE,5,1.10,0a0B,AQI=,MFRGG===,007\n2,,0,-1e3,-5E+3,,,,+5\n";
    let cases = [
        (
            "csv",
            "",
            "a,_id,b ,c\n1,1,-2147483649,1.5\nx,2,-Infinity,\"1,5\"\n\n\"\",3, \"a \"\"b\"\"\r\nc\",1e3\n true ,4,.5,\" x \"\n",
        ),
        ("csv", "", "_id,a.b,c,a.d.e,t.0\n1,1,,é,5\n2,1\n3,1,2,3,4,5,6\n"),
        ("csv", "--ignoreBlanks", "_id,a.b,c,a.d\n1,,x,y\n2,,,\n"),
        ("csv", "--useArrayIndexFields", "_id,t.0,t.1,u.0.a,u.0.b\n1,a,b,1,2\n"),
        ("csv", "--fields=_id,a", "1,x\n2,y"),
        ("csv", "--columnsHaveTypes", dates),
        ("csv", "--columnsHaveTypes", types),
        ("tsv", "", "_id\ta\tb\r\n1\t\"x\"\t 1\r\n2\tx,y\t\r\n"),
    ];
    let server = Mongod::start();
    let database = connect(&server).await.database("test");
    for (number, (kind, option, text)) in cases.into_iter().enumerate() {
        let name = format!("c{number}");
        let folder = folder(&[(&name, text.as_bytes())]);
        let path = folder.path().join(&name).display().to_string();
        let fields = option.strip_prefix("--fields=");
        let mut arguments =
            vec!["--maintainInsertionOrder", "-d", "test", "--file", &path, "--type", kind, option];
        arguments.extend(fields.is_none().then_some("--headerline"));
        arguments.retain(|argument| !argument.is_empty());
        run_tool("mongoimport", &server, &arguments);

        let csv = CsvOptions {
            fields: fields.into_iter().flat_map(|list| list.split(',')).map(Into::into).collect(),
            ignores_blanks: option == "--ignoreBlanks",
            has_array_indexes: option == "--useArrayIndexFields",
        };
        let file_type = Some(if kind == "csv" { FileType::Csv } else { FileType::Tsv });
        let options = OpenOptions { file_type, csv, ..OpenOptions::default() };
        let source = Source::open_with(&path, &Selection::default(), options).await.unwrap();
        let ours = bytes_of(&records(&source, &format!("test.{name}"), None).await);
        let theirs = find(&database, &name).await;
        let shown = |all: &[Vec<u8>]| {
            Vec::from_iter(all.iter().map(|bson| Document::from_reader(&bson[..]).unwrap().to_string()))
        };
        assert!(ours == theirs, "{text}\n{:#?}\n{:#?}", shown(&ours), shown(&theirs));
    }
}

#[tokio::test]
async fn a_table_reads_the_same_however_a_spreadsheet_saved_it() {
    let plain = "_id,name,price\n1,\"Zoë, \"\"Z\"\"\",1.5\n2,\"a\nb\",20\n";
    let tabs = "_id\tname\tprice\n1\t\"Zoë, \"\"Z\"\"\"\t1.5\n2\t\"a\nb\"\t20\n";
    let semicolons = "_id;name;price\n1;\"Zoë, \"\"Z\"\"\";1,5\n2;\"a\nb\";20\n";
    let expected = [
        doc! { "_id": 1, "name": "Zoë, \"Z\"", "price": 1.5 },
        doc! { "_id": 2, "name": "a\nb", "price": 20 },
    ];
    let saved: [(&str, Vec<u8>); 11] = [
        ("c.csv", plain.into()),
        ("c.CSV", format!("\u{FEFF}{}", plain.replace('\n', "\r\n")).into()),
        ("c.csv", plain.replace('\n', "\r").into()),
        ("c.csv", format!("sep=,\n{plain}").into()),
        ("c.csv", semicolons.into()),
        (
            "c.csv",
            ",,,,\n_id,name,price,,\n\"1\",\"Zoë, \"\"Z\"\"\",\"1.5\",,\n2,\"a\nb\",20,,\n,,,,\n,,,,".into(),
        ),
        ("c.csv", format!("\u{FEFF}{tabs}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("c.tsv", format!("\u{FEFF}{tabs}").encode_utf16().flat_map(u16::to_be_bytes).collect()),
        ("c.tsv", tabs.into()),
        ("c.tsv", plain.into()),
        ("c.tsv", format!("{}  \n", tabs.replace("name", "name ")).into()),
    ];
    for (name, bytes) in saved {
        assert_eq!(opened(name, &bytes).await.0, expected, "{}", bytes.escape_ascii());
    }
    assert_eq!(
        opened("c.tsv", "_id\ta\n1\t\"Hi\" she said\n").await.0,
        [doc! { "_id": 1, "a": "\"Hi\" she said" }]
    );
}

#[tokio::test]
async fn a_column_stays_text_if_a_number_would_lose_something() {
    for value in ["02134", "+4930123", "12345678901234567890", "0.12345678901234567891", "Nan", "1e-999"] {
        let (documents, warnings) = opened("c.csv", format!("_id,v\n1,90210\n2,{value}\n")).await;
        assert_eq!(documents, [doc! { "_id": 1, "v": "90210" }, doc! { "_id": 2, "v": value }]);
        assert_mentions(&warnings, &["c.csv, line 3: the column `v` stays text", "`v.auto()`"]);
    }
}

#[tokio::test]
async fn a_mark_that_may_be_decimal_or_for_thousands_is_not_guessed_at() {
    for (text, value, words) in [
        ("_id;v\n1;1.200\n", "1.200", "may mark thousands"),
        ("_id\tv\n1\t1,200\n", "1,200", "with a comma stay text"),
    ] {
        let (documents, warnings) = opened("c.csv", text).await;
        assert_eq!(documents, [doc! { "_id": 1, "v": value }]);
        assert_mentions(&warnings, &[words]);
    }
}

#[tokio::test]
async fn a_table_that_could_be_misread_is_refused_with_its_line() {
    let cases: [(&[u8], &str); 11] = [
        (b"a,b\n1,\"x\n2,y\n", "line 2: a quote is never closed"),
        (b"a,b\n1,\"x\n2,\"y\"\n", "line 2: a quoted value has more text"),
        (b"a,b\n1,Zo\xEB\n", "line 2: this is not UTF-8"),
        (b"Orders in May\na;b\n1;2\n", "if a title stands above the header"),
        (b"Orders in May,,\n,,\na,b,c\n1,2,3\n", "if a title stands above the header"),
        (b"1,Ann\n2,Bob\n", "--fields"),
        (b"a,b,a\n1,2,3\n", "two columns are called `a`"),
        (b"a,a.b\n1,2\n", "`a` cannot both be a column and hold `a.b`"),
        (b"No.,b\n1,2\n", "`No.` cannot name a field"),
        (b"a.int(),b\n1,2\n", "`int()` is not a type"),
        (b"a.int32(),b\n1,2\n1.5,2\n", "line 3: `1.5` in the column `a` is not a whole number"),
    ];
    for (bytes, words) in cases {
        assert_mentions(&refusal(folder(&[("c.csv", bytes)])).await, &["c.csv, line", words]);
    }
}
