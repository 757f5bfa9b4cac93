"""The benchmark's workload: the shop's queries on its orders, as a server's JSON log."""

import json
import random
from datetime import timedelta
from pathlib import Path

from orders import COLLECTION, DATABASE, OPENING


def write_log(path: Path, lines: int) -> Path:
    """Write that many operations to `path`, the same ones on every run, and return it."""
    rng = random.Random(7)
    with path.open("w", encoding="utf-8") as file:
        for number in range(lines):
            at = OPENING + timedelta(seconds=number / 10)
            attributes = {"ns": f"{DATABASE}.{COLLECTION}", **operation(rng), "durationMillis": 1}
            stamp = {"$date": at.isoformat(timespec="milliseconds")}
            line = {
                "t": stamp,
                "s": "I",
                "c": "COMMAND",
                "id": 51803,
                "ctx": "conn1",
                "msg": "Slow query",
                "attr": attributes,
            }
            file.write(json.dumps(line, separators=(",", ":")) + "\n")
    return path


def operation(rng: random.Random) -> dict[str, object]:
    order, customer = {"number": rng.randrange(10**5)}, {"customer.number": rng.randrange(10**6)}
    latest = {"sort": {"placed_at": -1}, "limit": 20}
    packing = {"findAndModify": COLLECTION, "query": order, "update": {"$set": {"status": "packed"}}}
    choices: list[dict[str, object]] = [
        {"command": {"find": COLLECTION, "filter": order, "limit": 1}, "nreturned": 1},
        {"command": {"find": COLLECTION, "filter": customer, **latest}, "nreturned": 20},
        {"command": {"find": COLLECTION, "filter": {"status": "paid"}, **latest}, "nreturned": 20},
        {"command": packing, "nMatched": 1},
        {"command": {"insert": COLLECTION}, "ninserted": 1},
    ]
    return {"type": "command", **rng.choice(choices)}
