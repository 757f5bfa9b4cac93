"""Change streams and large transactions, with 4 ms added to each request."""

import random
import re
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import quantiles

from endpoint import serve
from gateway import Gateway, cpu_seconds, gateway
from live import Document
from parts import Settings, Target, print_table, progress

LATENCY = ["--latency", "4ms"]
EVENTS = 1000
MOST_MILLIS = 300
# Documents, and the bytes of each.
SIZES = ((10_000, 1000), (100_000, 1000), (100_000, 10_800))
MOST_UNITS = 4


def measure_events(settings: Settings) -> list[Target]:
    """From before the insert is sent to one gateway, until the watcher on another has its event."""
    with (
        serve(settings.binary, None, LATENCY) as endpoint,
        gateway(settings, endpoint) as writer,
        gateway(settings, endpoint) as reader,
        ThreadPoolExecutor(1) as pool,
    ):
        writer.client.bench.create_collection("events")
        changes = reader.client.bench.events.watch()
        delays = pool.submit(
            lambda: [1000 * (time.time() - next(changes)["fullDocument"]["sent"]) for _ in range(EVENTS)]
        )
        for _ in range(EVENTS):
            writer.client.bench.events.insert_one({"sent": time.time()})
            time.sleep(0.01)
        percentiles = quantiles(delays.result(), n=100)
    median, worst = percentiles[49], percentiles[98]
    print_table("Events on another gateway", ["Median ms", "p99"], [[f"{median:.0f}", f"{worst:.0f}"]])
    return [Target(f"an event arrives within {MOST_MILLIS} ms at p99: {worst:.0f}", worst <= MOST_MILLIS)]


def write_units(served: Gateway, work: Callable[[], object]) -> float:
    before = served.units()
    work()
    return sum(units for (_, kind), units in (served.units() - before).items() if kind == "write") / 1000


def peak_mb(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text(encoding="utf-8")
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024


def measure_transaction(settings: Settings, count: int, size: int) -> tuple[list[str], float]:
    """Inserts random bytes, which staging cannot compress. Gives a row, and the ratio of write units."""
    progress(f"a transaction of {count:,} documents of {size:,} bytes")
    noise = random.Random(count)

    def documents(number: int) -> Iterator[Document]:
        return ({"data": noise.randbytes(size - 100)} for _ in range(number))

    with serve(settings.binary, None, LATENCY) as endpoint, gateway(settings, endpoint) as served:
        db, sample = served.client.bench, 1000
        plain, large = db.create_collection("plain"), db.create_collection("large")
        each = write_units(served, lambda: plain.insert_many(documents(sample), ordered=False)) / sample
        started, cpu = time.monotonic(), cpu_seconds(served.pid)
        with served.client.start_session() as session:
            session.start_transaction()
            large.insert_many(documents(count), session=session)
            ratio = write_units(served, session.commit_transaction) / count / each
        figures = [time.monotonic() - started, cpu_seconds(served.pid) - cpu]
        memory = peak_mb(served.pid)
        if large.count_documents({}) != count:
            sys.exit("the transaction lost documents")
    sizes = [f"{count:,}", f"{count * size / 1e6:,.0f}"]
    return [*sizes, *(f"{figure:.1f}" for figure in figures), f"{memory:,.0f}", f"{ratio:.2f}"], ratio


def compare_transactions(settings: Settings) -> list[Target]:
    rows, ratios = zip(*(measure_transaction(settings, *size) for size in SIZES), strict=True)
    header = ["Documents", "MB", "Seconds", "Gateway's CPU s", "Its peak MB", "Write units against plain"]
    print_table("Large transactions", header, rows)
    dearest = max(ratios)
    return [Target(f"at most {MOST_UNITS}x the write units: {dearest:.2f}x", dearest <= MOST_UNITS)]
