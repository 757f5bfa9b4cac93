"""The live benchmarks' source: a replica set of one member, and an application that writes to its `users`."""

import random
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import pymongo
from pymongo import DeleteOne, InsertOne, UpdateOne

from orders import words

MONGOD = Path(__file__).resolve().parents[2] / ".tools/servers/bin/mongod"

KEYS = {
    "id": 'partition_key = ["_id"]',
    "natural": """partition_key = ["org"]
sort_key = ["name"]

[[collection.index]]
name = "key"
definition = '{"v":2,"key":{"org":1,"name":1},"unique":true}'
storage = "key"
""",
}

Document = dict[str, Any]


@contextmanager
def replica_set(folder: Path) -> Iterator[str]:
    """Start an empty one on a free loopback port, and yield its URI."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = ["--replSet", "bench", "--bind_ip", "127.0.0.1", "--port", str(port), "--nounixsocket"]
    options += ["--wiredTigerCacheSizeGB", "1", "--dbpath", str(folder)]
    with subprocess.Popen([MONGOD, *options], stdout=subprocess.DEVNULL) as server:
        try:
            host = f"127.0.0.1:{port}"
            with pymongo.MongoClient[Document](host, directConnection=True) as client:
                client.admin.command(
                    "replSetInitiate", {"_id": "bench", "members": [{"_id": 0, "host": host}]}
                )
                while not client.admin.command("hello")["isWritablePrimary"]:
                    time.sleep(0.05)
            yield f"mongodb://{host}"
        finally:
            server.kill()


class Application:
    def __init__(self, uri: str, keys: str, documents: int) -> None:
        self.database = pymongo.MongoClient[Document](uri).get_default_database()
        self._keys, self._rng, self._next_id = keys, random.Random(7), documents
        self._untouched = self._rng.sample(range(documents), documents)
        if keys == "natural":
            self.database.users.create_index([("org", 1), ("name", 1)], name="key", unique=True)
        users = map(self._user, range(documents))
        while batch := list(islice(users, 10_000)):
            self.database.users.insert_many(batch)

    def write_plan(self, path: Path) -> Path:
        collection = f'namespace = "{self.database.name}.users"\ntable = "users"\n{KEYS[self._keys]}'
        path.write_text(f"format = 1\n\n[[collection]]\n{collection}\n", encoding="utf-8")
        return path

    def change(self, events: int) -> None:
        """30% inserts, 50% updates, 10% new keys and 10% deletes.

        No document changes twice, so a follower gains nothing by merging events.
        """
        self.database.users.bulk_write([self._write() for _ in range(events)], ordered=True)

    def _write(self) -> InsertOne[Document] | UpdateOne | DeleteOne:
        kind = self._rng.random()
        if kind < 0.3:
            self._next_id += 1
            return InsertOne(self._user(self._next_id))
        number = self._untouched.pop()
        if kind < 0.8:
            return UpdateOne({"_id": number}, {"$inc": {"visits": 1}})
        if kind < 0.9:
            return UpdateOne({"_id": number}, {"$set": {"name": f"renamed{number}"}})
        return DeleteOne({"_id": number})

    def _user(self, number: int) -> Document:
        about = words(self._rng, 20)
        return {
            "_id": number,
            "org": f"org{number % 1000}",
            "name": f"user{number}",
            "visits": 0,
            "about": about,
        }
