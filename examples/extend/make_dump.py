"""Write the sample dump: a serverless platform's webtasks, CRON jobs, module builds and logs.

The output is in mongodump's folder format and is the same on every run. It needs only PyMongo's `bson`:

    scripts/setup && .tools/venv/bin/python examples/extend/make_dump.py
"""

import random
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

import bson
from bson import Int64, ObjectId, json_util

Document = dict[str, Any]

FOLDER = Path(__file__).resolve().parent / "dump" / "extend"
LAUNCH = datetime(2024, 1, 8, tzinfo=timezone.utc)
TODAY = datetime(2025, 6, 2, tzinfo=timezone.utc)

DEPLOYMENTS = ["us-east", "us-west", "eu-central", "ap-south"]
TASKS = ["on-login", "on-signup", "resize-image", "send-digest", "sync-contacts", "verify-webhook"]
TAGS = ["auth", "beta", "billing", "email", "http", "v2"]
SCHEDULES = {"*/5 * * * *": 5, "*/30 * * * *": 30, "0 * * * *": 60, "0 3 * * *": 1440}
# Joined naively into one key string, these collide or match each other's prefix.
AWKWARD = [
    ("acme", "x/y"),
    ("acme/x", "y"),
    ("acme", "x#y"),
    ("acme#x", "y"),
    ("acme", "时光机"),
    ("acme", ""),
]
IDENTITY = {"deployment_key": 1, "container": 1, "name": 1}

rng = random.Random(7)


def moment(start: datetime, end: datetime) -> datetime:
    return start + timedelta(milliseconds=rng.randrange((end - start) // timedelta(milliseconds=1)))


def object_id(created: datetime) -> ObjectId:
    return ObjectId(int(created.timestamp()).to_bytes(4, "big") + rng.randbytes(8))


def identities() -> Iterator[Document]:
    for deployment in DEPLOYMENTS:
        for tenant in range(30):
            for name in rng.sample(TASKS, rng.randint(1, 5)):
                yield {"deployment_key": deployment, "container": f"tenant-{tenant}", "name": name}
    for container, name in AWKWARD:
        yield {"deployment_key": DEPLOYMENTS[0], "container": container, "name": name}


def webtask(number: int, identity: Document) -> Document:
    created = moment(LAUNCH, TODAY)
    task = {
        "_id": object_id(created),
        **identity,
        "version": rng.randint(1, 12),
        "code": f"module.exports = (context, done) => done(null, {{ task: {identity['name']!r} }});\n",
        "secrets": rng.randbytes(48),
        "meta": {
            "memory_mb": rng.choice([128, 256, 512]),
            "tags": sorted(rng.sample(TAGS, rng.randint(0, 3))),
        },
        "invocations": Int64(rng.paretovariate(0.5)),
        "created_at": created,
        "updated_at": moment(created, TODAY),
    }
    if rng.random() < 0.15:
        task["custom_domain"] = f"hooks-{number}.example.com"
    return task


def cron_job(task: Document) -> Document:
    schedule, minutes = rng.choice(list(SCHEDULES.items()))
    period = timedelta(minutes=minutes)
    due = moment(TODAY, TODAY + period)
    results = [
        {
            "type": "success" if rng.random() < 0.9 else "error",
            "started_at": due - ago * period,
            "seconds": round(rng.lognormvariate(-1, 1), 3),
        }
        for ago in range(1, rng.randint(1, 4))
    ]
    return {
        "_id": object_id(moment(task["created_at"], TODAY)),
        **{field: task[field] for field in IDENTITY},
        "schedule": schedule,
        "state": "active" if rng.random() < 0.85 else "paused",
        "run_count": len(results),
        "next_available_at": due,
        "results": results,
    }


def module(environment: str, name: str, version: str) -> Document:
    queued = moment(LAUNCH, TODAY)
    state = rng.choices(["available", "queued", "failed"], [7, 2, 1])[0]
    build = {"ok": state == "available", "sha256": rng.randbytes(32)}
    return {
        "_id": object_id(queued),
        "environment": environment,
        "name": name,
        "version": version,
        "state": state,
        "queued_at": queued,
        "builds": [] if state == "queued" else [build],
    }


def log(task: Document) -> Document:
    written = moment(task["updated_at"], TODAY)
    level, message = rng.choices(
        [("info", "finished"), ("warn", "slow start"), ("error", "timed out")], [8, 1, 1]
    )[0]
    return {
        "_id": object_id(written),
        "webtask_id": task["_id"],
        "level": level,
        "message": message,
        # Far enough ahead that no TTL sweep thins the sample out.
        "expires_at": written + timedelta(days=75 * 365),
    }


def index(key: dict[str, int], **options: object) -> Document:
    name = "_".join(f"{field}_{direction}" for field, direction in key.items())
    return {"v": 2, "key": key, "name": name, **options}


def write_metadata(name: str, kind: str, **fields: object) -> None:
    metadata = {**fields, "collectionName": name, "type": kind}
    text = json_util.dumps(metadata, json_options=json_util.CANONICAL_JSON_OPTIONS, separators=(",", ":"))
    (FOLDER / f"{name}.metadata.json").write_text(text, encoding="utf-8")


def write_collection(name: str, documents: list[Document], *indexes: Document) -> None:
    oldest_first = sorted(documents, key=lambda document: document["_id"])
    (FOLDER / f"{name}.bson").write_bytes(b"".join(map(bson.encode, oldest_first)))
    by_id = {"v": 2, "key": {"_id": 1}, "name": "_id_"}
    write_metadata(name, "collection", indexes=[by_id, *indexes], uuid=rng.randbytes(16).hex())


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    webtasks = [webtask(number, identity) for number, identity in enumerate(identities())]
    write_collection(
        "webtasks",
        webtasks,
        index(IDENTITY, unique=True),
        index({"meta.tags": 1}),
        index({"custom_domain": 1}, unique=True, sparse=True),
    )
    write_collection(
        "cron_jobs",
        [cron_job(task) for task in rng.sample(webtasks, 150)],
        index(IDENTITY, unique=True),
        index({"deployment_key": 1, "next_available_at": 1}),
    )
    write_collection(
        "modules",
        [
            module(environment, f"@scope/pkg-{package}", f"1.{minor}.0")
            for environment in ("node20", "node22")
            for package in range(20)
            for minor in range(3)
        ],
        index({"environment": 1, "name": 1, "version": 1}, unique=True),
        index({"environment": 1, "state": 1, "queued_at": 1}),
        index({"queued_at": -1}, partialFilterExpression={"state": "failed"}),
    )
    write_collection(
        "logs",
        [log(task) for task in rng.choices(webtasks, k=200)],
        index({"expires_at": 1}, expireAfterSeconds=0),
    )
    active = [{"$match": {"state": "active"}}, {"$project": {"results": 0}}]
    write_metadata(
        "active_cron_jobs", "view", options={"viewOn": "cron_jobs", "pipeline": active}, indexes=[]
    )


if __name__ == "__main__":
    main()
