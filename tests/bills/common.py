"""What the workloads of `scripts/bench --part bills` share: seeded data, and the mix of patterns."""

import random
from datetime import datetime, timedelta, timezone

from bson import ObjectId

START = datetime(2026, 1, 1)
SYLLABLES = [c + v for c in "bcdfghklmnprstvw" for v in "aeiou"]
_r = random.Random(0)
WORDS = ["".join(_r.choices(SYLLABLES, k=_r.randint(1, 3))) for _ in range(3000)]
ZIPF = [1 / (n + 1) for n in range(len(WORDS))]


class World(random.Random):
    """A seeded generator, a clock, and the model that answers are checked against."""

    def __init__(self):
        super().__init__(7)
        self.now, self.c = START, {}

    def tick(self, seconds=600):
        self.now += timedelta(seconds=self.randint(1, 2 * seconds))
        return self.now

    def oid(self):
        self.tick()
        return ObjectId(
            int(self.now.replace(tzinfo=timezone.utc).timestamp()).to_bytes(4, "big") + self.randbytes(8)
        )

    def text(self, size):
        return " ".join(self.choices(WORDS, ZIPF, k=size // 3 + 1))[:size]

    def popular(self, things):
        """Skewed: the first tenth gets about a third of the picks."""
        return things[int(len(things) * self.random() ** 2)]

    def add(self, collection, **fields):
        document = {"_id": fields.pop("_id", None) or self.oid(), **fields}
        self.c.setdefault(collection, []).append(document)
        return document

    def where(self, collection, **equal):
        return [d for d in self.c[collection] if all(d.get(k) == v for k, v in equal.items())]


def ids(documents):
    return [d["_id"] for d in documents]


def world(module):
    w = World()
    module.data(w)
    return w


def seed(module, db):
    for name, documents in world(module).c.items():
        db[name].insert_many(documents)
    for name, keys, options in module.INDEXES:
        db[name].create_index(keys, **options)


def run(module, db):
    """Runs each pattern as often as its row of EXPERT says, shuffled. Each checks its answers."""
    w = world(module)
    order = [name for name, row in module.EXPERT.items() for _ in range(row[0]) if name != "expire"]
    w.shuffle(order)
    for name in order:
        getattr(module, name)(db, w)
