"""The bills of the workloads in tests/bills, beside a hand design's and the report's prediction."""

import importlib
import json
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import pymongo
from bson import json_util
from pymongo.collection import Collection

import live
from endpoint import serve
from gateway import Gateway, gateway
from live import Document
from measure import Command, output_of
from parts import Settings, Target, print_table, progress, scratch

WORKLOADS = Path(__file__).resolve().parents[2] / "tests/bills"
MODES = ("no workload", "its workload", "waived")
GOALS = {"ycsb": (1.25, 1.15, 1.0), "sessions": (3.0, 1.8, 1.2), "conduit": (4.0, 2.8, 1.6)}
# On demand, in dollars for a million units.
PRICES = {"read": 0.125, "write": 0.625}
BILL_ERROR, SHAPE_ERROR = 0.1, 0.25
DEAR_SHARE = 0.1
# The endpoint expires items once a minute, and gateways look every 15 seconds.
EXPIRY_SECONDS = 80
SECONDS_A_MONTH = 730 * 3600
SIZES = (10_000, 100_000)
MOST_GROWTH = 1.2


def price(read_units: float, write_units: float) -> float:
    return read_units * PRICES["read"] + write_units * PRICES["write"]


def spent(served: Gateway, work: Callable[[], object]) -> dict[str, float]:
    """The price of what the gateway does meanwhile, by query shape."""
    before, prices = served.units(), dict[str, float]()
    work()
    for (shape, kind), units in (served.units() - before).items():
        prices[shape] = prices.get(shape, 0) + units / 1000 * PRICES[kind]
    return prices


def record(common: ModuleType, workload: ModuleType, folder: Path) -> tuple[Path, Path]:
    """A dump of the workload's data, and MongoDB's profile of one run."""
    dump, profile = folder / "dump", folder / "profile.jsonl"
    with scratch() as data, live.replica_set(data) as uri, pymongo.MongoClient[Document](uri) as client:
        db = client[workload.DB]
        common.seed(workload, db)
        output_of([live.MONGOD.with_name("mongodump"), "--uri", uri, "--db", workload.DB, "--out", dump])
        db.create_collection("system.profile", capped=True, size=64 << 20)
        db.command("profile", 2)
        common.run(workload, db)
        db.command("profile", 0)
        profile.write_text("\n".join(map(json_util.dumps, db.system.profile.find())), encoding="utf-8")
    return dump, profile


def replay(
    settings: Settings, common: ModuleType, workload: ModuleType, inputs: Command
) -> tuple[dict[str, float], Any]:
    """Migrates, and runs the workload through a gateway. Gives each shape's price, and the analysis."""
    with scratch() as out, serve(settings.binary, None) as endpoint:
        report = output_of(
            [settings.binary, "migrate", *inputs, "--target", endpoint.url, "--out", out, "--json"]
        )
        with gateway(settings, endpoint) as served:
            db = served.client[workload.DB]
            prices = spent(served, lambda: common.run(workload, db))
            if hasattr(workload, "expired"):
                name, documents = workload.expired(common.world(workload))

                def expire() -> None:
                    db[name].insert_many(documents)
                    time.sleep(EXPIRY_SECONDS)

                # The mix has paid for these inserts already, so only the background work counts.
                prices[""] = prices.get("", 0) + spent(served, expire).get("", 0)
    return prices, json.loads(report).get("analysis")


def predictions(analysis: Any) -> dict[str, float]:
    """What `replay` should give. The planner spreads a shorter profile over a minute."""
    evidence, prices = analysis["evidence"][0], dict[str, float]()
    seconds = max(60, (evidence["last"] - evidence["first"]) / 1000)
    for collection in analysis["collections"]:
        for shape in collection["shapes"]:
            label, runs = shape["metric_label"], shape["per_second"] * seconds
            prices[label] = prices.get(label, 0) + runs * price(shape["read_units"], shape["write_units"])
    lines = analysis["cost"]["on_demand"]["lines"]
    monthly = sum(line["dollars"] for line in lines if line["name"] in ("Reads", "Writes"))
    prices[""] = monthly * 1e6 * seconds / SECONDS_A_MONTH - sum(prices.values())
    return prices


def compare_bills(settings: Settings) -> list[Target]:
    sys.path.append(str(WORKLOADS))
    common, rows, targets = importlib.import_module("common"), [], []
    for name, goals in GOALS.items():
        workload = importlib.import_module(name)
        by_hand = sum(runs * price(reads, writes) for runs, _, _, reads, writes in workload.EXPERT.values())
        with scratch() as folder:
            dump, profile = record(common, workload, folder)
            options: list[Command] = [
                [],
                ["--workload", profile],
                ["--workload", profile, "--waive", "id,consistency"],
            ]
            for mode, goal, given in zip(MODES, goals, options, strict=True):
                progress(f"{name}, {mode}")
                prices, analysis = replay(settings, common, workload, [dump, *given])
                bill = sum(prices.values())
                rows.append([f"{name}, {mode}", f"{bill / by_hand:.2f}", str(goal), "", ""])
                targets.append(
                    Target(
                        f"{name}, {mode}, costs at most {goal}x: {bill / by_hand:.2f}x",
                        bill / by_hand <= goal,
                    )
                )
                if not given:
                    continue
                predicted = predictions(analysis)
                whole = sum(predicted.values()) / bill
                dear = [
                    predicted.get(shape, 0) / cost
                    for shape, cost in prices.items()
                    if shape and cost >= DEAR_SHARE * bill
                ]
                worst = max(dear, key=lambda ratio: abs(ratio - 1))
                rows[-1][3:] = f"{whole:.2f}", f"{worst:.2f}"
                for what, ratio, error in (
                    ("the bill", whole, BILL_ERROR),
                    ("each dear shape", worst, SHAPE_ERROR),
                ):
                    targets.append(
                        Target(
                            f"{name}, {mode}: {what} is predicted within {error:.0%}: {ratio:.2f}x",
                            abs(ratio - 1) <= error,
                        )
                    )
    header = [
        "Workload",
        "Against a hand design",
        "Goal",
        "Predicted / measured",
        "The same, worst dear shape",
    ]
    print_table("Bills", header, rows)
    return targets


QUERIES: dict[str, Callable[[Collection[Document]], Any]] = {
    "A user's newest ten": lambda events: events.find({"user": 3}).sort("at", -1).limit(10),
    "The newest ten": lambda events: events.find().sort("at", -1).limit(10),
    "Ten in a range": lambda events: events.find({"at": {"$gte": 5000, "$lt": 5010}}),
    "Ten by a prefix": lambda events: events.find({"name": {"$regex": "^n00500"}}),
    "The last ten by `_id`": lambda events: events.find().sort("_id", -1).limit(10),
    "`distinct`, ten values": lambda events: events.distinct("user"),
}


def compare_growth(settings: Settings) -> list[Target]:
    """Read units under the default design, as a collection grows tenfold."""
    units: dict[str, list[float]] = {name: [] for name in QUERIES}
    with serve(settings.binary, None) as endpoint, gateway(settings, endpoint) as served:
        events = served.client.bench.events
        for key in ([("user", 1), ("at", -1)], [("at", 1)], [("name", 1)]):
            events.create_index(key)
        for first, size in zip((0, *SIZES), SIZES, strict=False):
            progress(f"{size:,} documents")
            numbers = range(first, size)
            events.insert_many(
                {"user": n % 10, "at": n, "name": f"n{n:06}", "text": "x" * 900} for n in numbers
            )
            for name, query in QUERIES.items():
                before: Counter[tuple[str, str]] = served.units()
                if len(list(query(events))) != 10:
                    sys.exit(f"{name} has a wrong answer")
                units[name].append((served.units() - before).total() / 1000)
    rows = [[name, *(f"{each:g}" for each in sized)] for name, sized in units.items()]
    print_table("Read units", ["Query", *(f"{size:,} documents" for size in SIZES)], rows)
    growth = max(large / small for small, large in units.values())
    return [Target(f"read units grow at most {MOST_GROWTH}x: {growth:.2f}x", growth <= MOST_GROWTH)]
