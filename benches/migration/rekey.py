"""How long a write waits while its collection is re-keyed, with 4 ms added to each request."""

import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import bson

from endpoint import serve
from gateway import Gateway, gateway
from parts import Settings, Target, print_table, progress, scratch

SIZES = (100_000, 1_000_000)
MOST_SECONDS = 2
PLAN = """
format = 2
[[collection]]
namespace = "bench.posts"
table = "bench.posts"
partition_key = ["user"]
sort_key = ["_id"]
index_id = false
"""


def keep_writing(served: Gateway, documents: int, is_over: threading.Event) -> tuple[int, float]:
    """Gives the number of writes, and the longest. Any failure ends the benchmark."""
    writes, longest = 0, 0.0
    while not is_over.wait(0.01):
        began = time.monotonic()
        served.client.bench.posts.update_one(key(writes * 7919 % documents), {"$inc": {"likes": 1}})
        writes, longest = writes + 1, max(longest, time.monotonic() - began)
    return writes, longest


def key(number: int) -> dict[str, object]:
    return {"_id": bson.ObjectId(number.to_bytes(12)), "user": number % 1000}


def measure(settings: Settings, documents: int) -> tuple[list[str], float]:
    progress(f"re-keying {documents:,} documents")
    with scratch() as folder, serve(settings.binary, None, ["--latency", "4ms"]) as endpoint:
        (folder / "bench").mkdir()
        (folder / "new.toml").write_text(PLAN, encoding="utf-8")
        with (folder / "bench/posts.bson").open("wb") as dump:
            dump.writelines(bson.encode({**key(number), "text": "x" * 100}) for number in range(documents))

        def run(*arguments: str) -> bytes:
            command = [str(settings.binary), *arguments, "--target", endpoint.url, "--json"]
            return subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout

        run("copy", "bench")
        endpoint.scan_early("bench.posts")
        threading.Thread(target=endpoint.scan_early, args=["bench.posts-k2"], daemon=True).start()
        with (
            gateway(settings, endpoint) as one,
            gateway(settings, endpoint) as two,
            ThreadPoolExecutor() as pool,
        ):
            is_over, began = threading.Event(), time.monotonic()
            writers = [pool.submit(keep_writing, served, documents, is_over) for served in (one, two)]
            try:
                [moved] = json.loads(run("rekey", "--plan", "new.toml"))["collections"]
            finally:
                is_over.set()
            took = time.monotonic() - began
            counts, waits = zip(*(writer.result() for writer in writers), strict=True)
            total = {"$group": {"_id": None, "likes": {"$sum": "$likes"}, "documents": {"$sum": 1}}}
            found = next(one.client.bench.posts.aggregate([total]))
            if (found["likes"], found["documents"]) != (sum(counts), documents):
                sys.exit(f"the re-key lost writes: {found}")
    figures = [f"{took:.0f}", f"{sum(counts):,}", f"{moved['pause_seconds']:.2f}", f"{max(waits):.2f}"]
    return [f"{documents:,}", *figures], max(waits)


def measure_rekey(settings: Settings) -> list[Target]:
    rows, waits = zip(*(measure(settings, size) for size in SIZES), strict=True)
    print_table(
        "Re-keying", ["Documents", "Seconds", "Writes meanwhile", "Switch s", "Longest write s"], rows
    )
    return [Target(f"no write waits over {MOST_SECONDS} s: {max(waits):.2f}", max(waits) <= MOST_SECONDS)]
