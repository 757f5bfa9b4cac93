"""Write the sample profile: a made-up day of the platform's queries on the sample dump.

The output is in the form of `mongoexport --collection system.profile` and is the same on every run:

    scripts/setup && .tools/venv/bin/python examples/extend/make_profile.py
"""

import random
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path

import bson
from bson import json_util
from make_dump import FOLDER, IDENTITY, TAGS, TODAY, Document

ENTRIES = 600
SPAN = timedelta(hours=25)

rng = random.Random(7)


@cache
def documents(collection: str) -> list[Document]:
    return bson.decode_all((FOLDER / f"{collection}.bson").read_bytes())


def some(collection: str, *fields: str) -> Document:
    """These fields of one of the collection's documents that has them."""
    document = rng.choice([document for document in documents(collection) if document.keys() >= {*fields}])
    return {field: document[field] for field in fields}


def entry(op: str, collection: str, command: Document, **counters: int) -> Document:
    return {"op": op, "ns": f"extend.{collection}", "command": command, **counters}


def find(collection: str, query: Document, returned: int = 1, **options: object) -> Document:
    return entry("query", collection, {"find": collection, "filter": query, **options}, nreturned=returned)


def update(collection: str, query: Document, change: Document, upsert: bool = False) -> Document:
    return entry(
        "update", collection, {"q": query, "u": change, "multi": False, "upsert": upsert}, nMatched=1
    )


def take(collection: str, query: Document, earliest: str, change: Document) -> Document:
    command = {"findAndModify": collection, "query": query, "sort": {earliest: 1}, "update": change}
    return entry("command", collection, command, nMatched=1)


def insert(collection: str) -> Document:
    return entry("insert", collection, {"insert": collection}, ninserted=1)


def listing(collection: str) -> Document:
    return find(collection, some(collection, "deployment_key", "container"), returned=3, sort={"name": 1})


def operations(now: datetime) -> list[tuple[int, Callable[[], Document]]]:
    """What the platform does, each with its weight."""
    module = ("environment", "name", "version")
    due, postpone = {"next_available_at": {"$lte": now}}, {"$set": {"next_available_at": now + SPAN}}
    edit = {"$set": {"code": "…"}, "$inc": {"version": 1}}
    build = {"$set": {"state": "available"}}
    return [
        (25, lambda: find("webtasks", some("webtasks", *IDENTITY), limit=1)),
        (6, lambda: listing("webtasks")),
        (5, lambda: find("webtasks", some("webtasks", "custom_domain"), limit=1)),
        (2, lambda: find("webtasks", {"meta.tags": rng.choice(TAGS)}, returned=20, limit=20)),
        (4, lambda: update("webtasks", some("webtasks", *IDENTITY, "version"), edit)),
        (2, lambda: insert("webtasks")),
        (4, lambda: find("cron_jobs", some("cron_jobs", *IDENTITY), limit=1)),
        (3, lambda: listing("cron_jobs")),
        (
            10,
            lambda: take(
                "cron_jobs", some("cron_jobs", "deployment_key") | due, "next_available_at", postpone
            ),
        ),
        (10, lambda: update("cron_jobs", some("cron_jobs", *IDENTITY, "run_count"), postpone)),
        (6, lambda: find("modules", some("modules", *module), limit=1)),
        (2, lambda: update("modules", some("modules", *module), {"$setOnInsert": {"state": "queued"}}, True)),
        (
            2,
            lambda: take("modules", some("modules", "environment") | {"state": "queued"}, "queued_at", build),
        ),
        (15, lambda: insert("logs")),
        (4, lambda: find("logs", some("logs", "webtask_id"), returned=2, sort={"_id": -1}, limit=50)),
    ]


def main() -> None:
    lines = []
    for number in range(ENTRIES):
        now = TODAY + SPAN * number / ENTRIES
        weights, makers = zip(*operations(now), strict=True)
        recorded = {**rng.choices(makers, weights)[0](), "millis": rng.randint(0, 3), "ts": now}
        lines.append(json_util.dumps(recorded, ensure_ascii=False, separators=(",", ":")) + "\n")
    Path(__file__).with_name("profile.json").write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
