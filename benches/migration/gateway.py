"""A gateway for PyMongo, and its CPU time beside mongod's."""

import json
import os
import re
import socket
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from urllib.request import urlopen

import pymongo
from pymongo.collection import Collection

import live
from endpoint import Endpoint, serve
from live import Document
from measure import ENVIRONMENT
from parts import Settings, Target, print_table, progress, scratch

THREADS = 8
DOCUMENTS = 2000
CALLS = 16_000
CAPACITY = re.compile(r'^dynaport_capacity_units_total{.*shape=(".*"),kind="(\w+)"} (\S+)$', re.MULTILINE)

Call = Callable[[Collection[Document], int], object]
PATTERNS: dict[str, Call] = {
    "get": lambda records, key: records.find_one({"_id": key}),
    "update": lambda records, key: records.update_one({"_id": key}, {"$inc": {"visits": 1}}),
}


@dataclass(frozen=True)
class Gateway:
    client: pymongo.MongoClient[Document]
    pid: int
    metrics: str

    def units(self) -> Counter[tuple[str, str]]:
        """Thousandths of a capacity unit so far, by query shape and kind. Background work has no shape."""
        units = Counter[tuple[str, str]]()
        with urlopen(f"http://{self.metrics}/metrics") as reply:
            for shape, kind, total in CAPACITY.findall(reply.read().decode()):
                units[json.loads(shape), kind] += round(1000 * float(total))
        return units


@contextmanager
def gateway(settings: Settings, endpoint: Endpoint, is_metered: bool = True) -> Iterator[Gateway]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        metrics = f"127.0.0.1:{probe.getsockname()[1]}"
    options = ["--target", endpoint.url, "--listen", "127.0.0.1:0", "--json"]
    options += ["--metrics", metrics] if is_metered else []
    command = [str(settings.binary), "serve", *options]
    with subprocess.Popen(
        command, env=ENVIRONMENT, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as server:
        try:
            ready = server.stdout and server.stdout.readline()
            if not ready:
                sys.exit("`dynaport serve` stopped before it was ready")
            with pymongo.MongoClient[Document](json.loads(ready)["address"]) as client:
                yield Gateway(client, server.pid, metrics)
        finally:
            server.kill()


def cpu_seconds(pid: int) -> float:
    """Of a running process, on Linux."""
    user, system = Path(f"/proc/{pid}/stat").read_text(encoding="utf-8").rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def micros_per_call(pid: int, records: Collection[Document], call: Call) -> float:
    def work(thread: int) -> None:
        for number in range(thread, CALLS, THREADS):
            call(records, number % DOCUMENTS)

    before = cpu_seconds(pid)
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(work, range(THREADS)))
    return (cpu_seconds(pid) - before) / CALLS * 1e6


def compare_cpu(settings: Settings) -> list[Target]:
    """mongod does the whole job. The gateway leaves storage to the endpoint, whose CPU is not counted."""
    fields = {f"field{number}": "x" * 90 for number in range(10)}
    runs: dict[tuple[str, str], list[float]] = {}
    with (
        scratch() as folder,
        live.replica_set(folder) as uri,
        pymongo.MongoClient[Document](uri) as mongod,
        serve(settings.binary, None) as endpoint,
        gateway(settings, endpoint, is_metered=False) as ours,
    ):
        servers = {
            "mongod": (mongod.admin.command("serverStatus")["pid"], mongod.bench.records),
            "gateway": (ours.pid, ours.client.bench.records),
        }
        for _, records in servers.values():
            records.insert_many({"_id": key, "visits": 0, **fields} for key in range(DOCUMENTS))
        for round_number in range(1, settings.rounds + 1):
            progress(f"round {round_number} of {settings.rounds}")
            for pattern, call in PATTERNS.items():
                for name, (pid, records) in servers.items():
                    runs.setdefault((pattern, name), []).append(micros_per_call(pid, records, call))
        for name, (_, records) in servers.items():
            if records.distinct("visits") != [settings.rounds * CALLS // DOCUMENTS]:
                sys.exit(f"{name} lost updates")

    micros = {pattern: [median(runs[pattern, name]) for name in servers] for pattern in PATTERNS}
    print_table(
        f"CPU per command: {THREADS} PyMongo threads, 1 KB documents, median of {settings.rounds}",
        ["By _id", "mongod µs", "Gateway µs", "Ratio"],
        [
            [pattern, f"{theirs:.0f}", f"{ours:.0f}", f"{ours / theirs:.2f}"]
            for pattern, (theirs, ours) in micros.items()
        ],
    )
    return [
        Target(f"a keyed {pattern} takes at most mongod's CPU: {ours / theirs:.2f}x", ours <= theirs)
        for pattern, (theirs, ours) in micros.items()
    ]
