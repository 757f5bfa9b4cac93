"""The benchmark's data: a shop's orders, each about 1 KB and 40 values, as a mongodump."""

import json
import random
from datetime import datetime, timedelta, timezone
from pathlib import Path

import bson
from bson import ObjectId
from bson.raw_bson import RawBSONDocument

DATABASE = "shop"
COLLECTION = "orders"

OPENING = datetime(2024, 1, 1, tzinfo=timezone.utc)
WORDS = ["amber", "birch", "canvas", "cedar", "copper", "granite", "harbour", "linen", "meadow", "walnut"]
# Orders draw their sub-documents from pools that are encoded once, which is what makes generation quick.
POOL_SIZE = 5000


def bson_file(dump: Path) -> Path:
    return dump / DATABASE / f"{COLLECTION}.bson"


def write_dump(dump: Path, documents: int) -> Path:
    """Write that many orders under `dump`, the same ones on every run, and return it."""
    rng = random.Random(7)
    customers, addresses, lines, notes = (
        [make(rng) for _ in range(POOL_SIZE)] for make in (customer, address, line, note)
    )
    path = bson_file(dump)
    path.parent.mkdir(parents=True)
    indexes = [{"v": 2, "key": {"_id": 1}, "name": "_id_"}]
    metadata = {"indexes": indexes, "collectionName": COLLECTION, "type": "collection"}
    path.with_suffix(".metadata.json").write_text(json.dumps(metadata))

    with path.open("wb") as file:
        for number in range(documents):
            placed = OPENING + timedelta(seconds=number * 20 + rng.random())
            order = {
                "_id": ObjectId(int(placed.timestamp()).to_bytes(4, "big") + rng.randbytes(8)),
                "number": number,
                "status": rng.choice(("paid", "packed", "shipped", "delivered")),
                "placed_at": placed,
                "updated_at": placed + timedelta(days=rng.random()),
                "customer": rng.choice(customers),
                "ship_to": rng.choice(addresses),
                "lines": rng.choices(lines, k=3),
                "total": rng.randrange(500, 90_000) / 100,
                "currency": rng.choice(("EUR", "JPY", "USD")),
                "payment": {"method": rng.choice(("card", "invoice")), "reference": rng.randbytes(8).hex()},
                "gift": rng.random() < 0.1,
                "coupon": None,
                "tags": rng.choices(WORDS, k=3),
                "note": rng.choice(notes),
            }
            file.write(bson.encode(order))
    return dump


def words(rng: random.Random, count: int) -> str:
    return " ".join(rng.choices(WORDS, k=count))


def encoded(**fields: object) -> RawBSONDocument:
    return RawBSONDocument(bson.encode(fields))


def customer(rng: random.Random) -> RawBSONDocument:
    number = rng.randrange(10**6)
    return encoded(
        number=number,
        email=f"customer-{number}@example.com",
        tier=rng.choice(("basic", "silver", "gold")),
        since=OPENING - timedelta(days=rng.uniform(0, 2000)),
    )


def address(rng: random.Random) -> RawBSONDocument:
    return encoded(
        street=f"{rng.randrange(1, 400)} {words(rng, 2)} road",
        city=words(rng, 1),
        postcode=f"{rng.randrange(10**5):05}",
        country=rng.choice(("BR", "DE", "IN", "JP", "US")),
        location=[round(rng.uniform(-180, 180), 5), round(rng.uniform(-90, 90), 5)],
    )


def line(rng: random.Random) -> RawBSONDocument:
    return encoded(
        sku=f"SKU-{rng.randrange(10**8):08}",
        title=words(rng, 6),
        quantity=rng.randint(1, 5),
        price=rng.randrange(100, 20_000) / 100,
        in_stock=rng.random() < 0.95,
    )


def note(rng: random.Random) -> str:
    return words(rng, rng.randint(15, 25))
