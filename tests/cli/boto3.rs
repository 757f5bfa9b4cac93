//! Another SDK reads and edits the tables, through `dynaport local`.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use dynaport_testkit::tool;
use serde_json::Value;

use crate::support::*;

const CONNECT: &str = r#"
import sys
from decimal import Decimal
from hashlib import sha256
import boto3

table = boto3.resource(
    "dynamodb", endpoint_url=sys.argv[1], region_name="us-east-1",
    aws_access_key_id="any", aws_secret_access_key="any"
).Table("shop.orders")

# As the format page has it.
def key_of(name):
    return {"$pk": str(int.from_bytes(sha256(name.encode() + b'#').digest()[:4]) % 8), "$sk": name}

"#;

/// `dynaport local` on the file that a default migration wrote.
struct Server {
    process: Child,
    address: String,
}

impl Server {
    fn after_migrating(orders: &[&str]) -> (Sandbox, Self) {
        let sandbox = Sandbox::with("shop.orders", &documents(orders), &[]);
        sandbox.bare(&["migrate", "dump"]).finish().exits(0);
        let mut command =
            sandbox.bare(&["local", "dynaport-out/local.db", "--listen", "127.0.0.1:0", "--json"]);
        let mut server =
            Self { process: command.stdout(Stdio::piped()).spawn().unwrap(), address: String::new() };
        let line = BufReader::new(server.process.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        server.address = serde_json::from_str::<Value>(&line).unwrap()["address"].as_str().unwrap().into();
        (sandbox, server)
    }

    #[track_caller]
    fn python(&self, script: &str) {
        tool("python").args(["-c", &format!("{CONNECT}{script}"), &self.address]).finish().exits(0);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test]
fn items_are_ordinary_attributes() {
    let (_sandbox, server) = Server::after_migrating(&[
        "{_id: 'plain', owner: ObjectId('66b100000000000000000001'), at: ISODate('2030-01-01T00:00:00.250Z'),
          paid: true, note: null, lines: [{sku: 'a', count: 2}], blob: BinData(0, 'AQID'), empty: ''}",
        "{_id: 'numbers', tenth: 0.1, long: NumberLong('9007199254740993'), price: NumberDecimal('1.500'),
          wide: NumberDecimal('1234567890123456789012345678901234'), large: 1e125, small: 1e-128}",
        "{_id: 'beyond', nan: NaN, infinite: -Infinity, zero: -0.0, huge: 1e300, tiny: 5e-324, e38: 1e38,
          edge: 1.2345678901234567e-129, top: 9.999999999999999e125, vast: NumberDecimal('1E+6000')}",
    ]);
    server.python(
        r#"
def fields(key):
    item = table.get_item(Key=key_of(key))["Item"]
    return {name: value for name, value in item.items() if not name.startswith("$")}

assert fields("plain") == {
    "_id": "plain", "owner": "66b100000000000000000001", "at": "2030-01-01T00:00:00.250Z", "paid": True,
    "note": None, "lines": [{"sku": "a", "count": 2}], "blob": b"\1\2\3", "empty": "",
}, fields("plain")
numbers = {name: Decimal(value) for name, value in fields("numbers").items() if name != "_id"}
assert numbers == {
    "tenth": Decimal("0.1"), "long": 2**53 + 1, "price": Decimal("1.5"),
    "wide": 1234567890123456789012345678901234, "large": Decimal("1e125"), "small": Decimal("1e-128"),
}, numbers
assert all(isinstance(fields("numbers")[name], Decimal) for name in ["tenth", "long", "price", "wide"])
beyond = {name: str(float(value)) for name, value in fields("beyond").items() if name != "_id"}
assert beyond == {
    "nan": "nan", "infinite": "-inf", "zero": "-0.0", "huge": "1e+300", "tiny": "5e-324", "e38": "1e+38",
    "edge": str(1.2345678901234567e-129), "top": str(9.999999999999999e125), "vast": "inf",
}, beyond
assert len(table.scan()["Items"]) == 3
"#,
    );
}

#[test]
fn edits_are_exported_and_named_by_verify() {
    let (sandbox, server) = Server::after_migrating(&[
        "{_id: 'edited', total: NumberLong(5), ship: {to: 'Oslo', at: ISODate('2030-01-01T00:00:00Z')},
          old: 1.0}",
        "{_id: 'rewritten', z: 1.0, a: NaN, owner: ObjectId('66b100000000000000000001')}",
    ]);
    server.python(
        r##"
table.update_item(
    Key=key_of("edited"),
    UpdateExpression="SET ship.#to = :city, tags = :tags REMOVE #old ADD #total :one",
    ExpressionAttributeNames={"#to": "to", "#old": "old", "#total": "total"},
    ExpressionAttributeValues={":city": "Bergen", ":tags": ["new"], ":one": 1},
)
table.put_item(Item=table.get_item(Key=key_of("rewritten"))["Item"])
table.put_item(Item={**key_of("created"), "_id": "created", "count": 3, "sizes": {"m", "l"}})
"##,
    );

    sandbox.bare(&["export", "--format", "dump"]).finish().exits(0);
    let expected = documents(&[
        "{_id: 'edited', total: NumberLong(6), ship: {to: 'Bergen', at: ISODate('2030-01-01T00:00:00Z')},
          tags: ['new']}",
        "{_id: 'rewritten', z: 1.0, a: NaN, owner: ObjectId('66b100000000000000000001')}",
        "{_id: 'created', count: 3, sizes: ['l', 'm']}",
    ]);
    assert_same(&contents(sandbox.path("dynaport-out/dump"))["shop.orders"], &expected);

    let summary = sandbox.bare(&["verify", "dump"]).finish().exits(3).stdout;
    assert_eq!(
        Vec::from_iter(summary.lines().filter_map(|line| line.strip_prefix("  shop.orders _id "))),
        [
            r#""edited": field `total` has another value"#,
            r#""edited": field `ship.to` has another value"#,
            r#""edited": field `old` is missing from the target"#,
            r#""edited": field `tags` is not in the source"#,
            r#""created": not in the source ($pk "3", $sk "created")"#,
        ]
    );
}
