"""Write the sample dump: two made-up users, each of whom imports seven years of posts on signing up.

The output is in the folder format of `mongodump --gzip` and is the same on every run:

    scripts/setup && .tools/venv/bin/python examples/timehop/make_history.py
"""

import gzip
import json
import random
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from pathlib import Path

import bson
from bson import ObjectId

FOLDER = Path(__file__).resolve().parent / "dump" / "timehop"
USERS = 2
POSTS_PER_USER = 5000
FIRST_DAY = datetime(2007, 5, 1, tzinfo=timezone.utc)
HISTORY = timedelta(days=7 * 365)

rng = random.Random(7)


def history(user: int) -> Iterator[bytes]:
    """An ObjectId begins with the second of its insertion, which is how the planner sees the burst."""
    signed_up = int((FIRST_DAY + HISTORY + timedelta(hours=user)).timestamp())
    minutes = sorted(rng.sample(range(HISTORY // timedelta(minutes=1)), POSTS_PER_USER))
    for number, minute in enumerate(minutes):
        post_id = ObjectId(signed_up.to_bytes(4, "big") + number.to_bytes(8, "big"))
        yield bson.encode(
            {"_id": post_id, "user_id": user, "created_at": FIRST_DAY + timedelta(minutes=minute)}
        )


def write(name: str, content: bytes) -> None:
    (FOLDER / name).write_bytes(gzip.compress(content, mtime=0))


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    write("posts.bson.gz", b"".join(post for user in range(1, USERS + 1) for post in history(user)))
    indexes = [
        {"v": 2, "key": {"_id": 1}, "name": "_id_"},
        {"v": 2, "key": {"user_id": 1, "created_at": 1}, "name": "user_id_1_created_at_1"},
    ]
    write("posts.metadata.json.gz", json.dumps({"indexes": indexes, "collectionName": "posts"}).encode())


if __name__ == "__main__":
    main()
