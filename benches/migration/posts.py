"""The pacing benchmark's data: posts of one write unit each, sorted by user, and a plan keyed by user."""

import random
from pathlib import Path

import bson

from orders import words

TABLE = "feed.posts"

PLAN = f"""format = 1

[[collection]]
namespace = "{TABLE}"
table = "{TABLE}"
partition_key = ["user"]
sort_key = ["_id"]
index_id = false
"""


def write_dump(dump: Path, users: int, posts_each: int) -> Path:
    """Write the same posts under `dump` on every run, and return their file."""
    rng = random.Random(7)
    path = dump / f"{TABLE.replace('.', '/')}.bson"
    path.parent.mkdir(parents=True)
    with path.open("wb") as file:
        for user in range(users):
            for _ in range(posts_each):
                post = {
                    "_id": bson.ObjectId(rng.randbytes(12)),
                    "user": f"user{user:04}",
                    "text": words(rng, 80),
                }
                file.write(bson.encode(post))
    return path


def write_plan(path: Path) -> Path:
    path.write_text(PLAN, encoding="utf-8")
    return path
