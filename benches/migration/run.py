"""dynaport's benchmark. Prints Markdown, and exits 1 if a target is missed. `scripts/bench` runs it."""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import bills
import gateway
import live
import orders
import posts
import queries
import rekey
import replica
from endpoint import Endpoint, serve
from measure import Command, Usage, measure, output_of
from parts import Settings, Target, print_table, progress, scratch

HERE = Path(__file__).resolve().parent
TABLE = f"{orders.DATABASE}.{orders.COLLECTION}"

RIVALS: dict[str, Command] = {
    "boto3": [sys.executable, HERE / "copy_boto3.py"],
    "Node": ["node", HERE / "copy_node.mjs"],
}
LEAST_CPU_RATIO = {"boto3": 30, "Node": 6}
MOST_COPY_MB = 512
# "Flat" leaves room for noise. Over a tenfold range, anything quadratic is far past it.
MOST_GROWTH = 1.5

LEAST_SHARE_OF_BEST = 0.9
PARTITIONS = 8
USERS = 64

LATENCY = ["--latency", "4ms"]
LEAST_FOLLOW_RATIO = 20
RIVAL_SECONDS = 10
LAST_CHANGES = 1000


@contextmanager
def endpoint_for(settings: Settings) -> Iterator[Endpoint]:
    with (
        scratch() as folder,
        serve(settings.binary, folder / "local.db" if settings.on_disk else None) as endpoint,
    ):
        yield endpoint


def run_dynaport(settings: Settings, command: str, dump: Path, endpoint: Endpoint) -> Usage:
    with scratch() as out:
        return measure([settings.binary, command, dump, "--target", endpoint.url, "--out", out, "--json"])


def copy_once(settings: Settings, client: str, dump: Path, documents: int, endpoint: Endpoint) -> Usage:
    """Copy to an empty endpoint, check that everything arrived, and leave it empty again."""
    if client in RIVALS:
        endpoint.create_table(TABLE)
        usage = measure([*RIVALS[client], orders.bson_file(dump), endpoint.url, TABLE])
    else:
        usage = run_dynaport(settings, "copy", dump, endpoint)
    endpoint.expect_items(TABLE, documents, client)
    endpoint.delete_tables()
    return usage


def compare_clients(settings: Settings) -> list[Target]:
    """CPU per document. A run on an empty dump measures each client's start-up, which is subtracted."""
    count = settings.documents
    runs: dict[str, list[tuple[Usage, Usage]]] = {client: [] for client in ("dynaport", *RIVALS)}
    with scratch() as folder, endpoint_for(settings) as endpoint:
        empty, full = orders.write_dump(folder / "empty", 0), orders.write_dump(folder / "full", count)
        mean_bytes = orders.bson_file(full).stat().st_size / count
        # The clients take turns, so that a busy spell on the machine falls on all of them.
        for round_number in range(1, settings.rounds + 1):
            for client, pairs in runs.items():
                progress(f"round {round_number} of {settings.rounds}: {client}")
                idle = copy_once(settings, client, empty, 0, endpoint)
                pairs.append((idle, copy_once(settings, client, full, count, endpoint)))

    micros = {
        client: median(busy.cpu_seconds - idle.cpu_seconds for idle, busy in pairs) / count * 1e6
        for client, pairs in runs.items()
    }
    if min(micros.values()) <= 0:
        sys.exit(f"{count:,} documents are too few to tell a copy from its start-up")
    ratio = {client: micros[client] / micros["dynaport"] for client in runs}
    print_table(
        f"CPU per document: {count:,} documents of {mean_bytes:,.0f} bytes, median of {settings.rounds}",
        ["Client", "CPU µs per document", "Against dynaport", "Start-up CPU s (subtracted)", "Peak RSS MB"],
        [
            [
                client,
                f"{micros[client]:.1f}",
                f"{ratio[client]:.1f}x",
                f"{median(idle.cpu_seconds for idle, _ in pairs):.2f}",
                f"{max(busy.peak_mb for _, busy in pairs):.0f}",
            ]
            for client, pairs in runs.items()
        ],
    )
    return [
        Target(f"at least {least}x less CPU than {rival}: {ratio[rival]:.1f}x", ratio[rival] >= least)
        for rival, least in LEAST_CPU_RATIO.items()
    ]


def compare_scales(settings: Settings) -> list[Target]:
    """Time per document and memory, for `copy` and then `verify`, on a small and a large dump."""
    commands = ("copy", "verify")
    usage: dict[tuple[str, int], Usage] = {}
    for count in settings.scale:
        with scratch() as folder, endpoint_for(settings) as endpoint:
            dump = orders.write_dump(folder, count)
            for command in commands:
                progress(f"{command}: {count:,} documents")
                usage[command, count] = run_dynaport(settings, command, dump, endpoint)
            endpoint.expect_items(TABLE, count, "dynaport")

    wall = {(command, count): used.wall_seconds / count * 1e6 for (command, count), used in usage.items()}
    cpu = {(command, count): used.cpu_seconds / count * 1e6 for (command, count), used in usage.items()}
    print_table(
        "Scale",
        ["Command", "Documents", "Wall µs per document", "CPU µs per document", "Peak RSS MB"],
        [
            [
                command,
                f"{count:,}",
                f"{wall[command, count]:.1f}",
                f"{cpu[command, count]:.1f}",
                f"{used.peak_mb:.0f}",
            ]
            for (command, count), used in sorted(usage.items())
        ],
    )

    small, large = settings.scale
    peak_mb = max(usage["copy", count].peak_mb for count in settings.scale)
    targets = [Target(f"copy stays under {MOST_COPY_MB} MB: {peak_mb:.0f} MB", peak_mb < MOST_COPY_MB)]
    for command in commands:
        for clock, micros in (("wall", wall), ("CPU", cpu)):
            growth = micros[command, large] / micros[command, small]
            description = f"{command}'s {clock} time per document grows at most {MOST_GROWTH}x: {growth:.2f}x"
            targets.append(Target(description, growth <= MOST_GROWTH))
    return targets


def compare_pacing(settings: Settings) -> list[Target]:
    """A dump sorted by user, into partitions with equal shares of the capacity and no burst to draw on."""
    capacity = settings.capacity
    limits = ["--partitions", "classic", "--min-partitions", str(PARTITIONS), "--burst", "0s"]
    limits += ["--write-capacity", str(capacity), "--read-capacity", "12000"]
    with scratch() as folder, serve(settings.binary, None, limits) as endpoint:
        # The dump grows with the capacity, so that a run always takes between one minute and two.
        dump, count = folder / "dump", USERS * capacity
        file, plan = posts.write_dump(dump, USERS, capacity), posts.write_plan(folder / "plan.toml")
        progress(f"copy: {count:,} posts at {capacity:,} write units a second")
        copy: Command = [settings.binary, "copy", dump, "--plan", plan, "--target", endpoint.url]
        seconds = measure([*copy, "--out", folder]).wall_seconds
        loads = endpoint.items_by_partition(posts.TABLE, PARTITIONS)
        if sum(loads) != count:
            sys.exit(f"dynaport left {sum(loads):,} items in {posts.TABLE}, not {count:,}")
        endpoint.delete_tables()
        progress("the in-order loader, for as long")
        rival: Command = [sys.executable, HERE / "load_in_order.py", file, endpoint.url, posts.TABLE]
        rival_rate = float(output_of([*rival, str(seconds)]))

    # Each post costs one unit, and no loader is done before the fullest partition is.
    best, rate = count / (max(loads) / (capacity / PARTITIONS)), count / seconds
    rates = {"best possible": best, "dynaport": rate, "in order, with plain retries": rival_rate}
    print_table(
        f"Pacing: {count:,} posts of {USERS} users, {PARTITIONS} partitions, {capacity:,} WCU",
        ["Loader", "Posts a second", "Of the best possible"],
        [[loader, f"{figure:,.0f}", f"{figure / best:.0%}"] for loader, figure in rates.items()],
    )
    description = f"copy reaches {LEAST_SHARE_OF_BEST:.0%} of the best possible rate: {rate / best:.0%}"
    return [Target(description, rate / best >= LEAST_SHARE_OF_BEST)]


@contextmanager
def followed(
    settings: Settings, keys: str, documents: int
) -> Iterator[tuple[live.Application, str, Endpoint, Callable[..., Any]]]:
    """A source that is copied and verified, its URI, its target, and a way to run dynaport on the two."""
    with (
        scratch() as folder,
        live.replica_set(folder) as server,
        serve(settings.binary, None, LATENCY) as endpoint,
    ):
        uri = f"{server}/app"
        application = live.Application(uri, keys, documents)

        def dynaport(command: str, *options: str | Path) -> Any:
            common: Command = ["--target", endpoint.url, "--out", folder / "out", "--json"]
            return json.loads(output_of([settings.binary, command, uri, *options, *common]))

        progress(f"migrate --follow: {documents:,} documents, {keys} keys")
        dynaport("migrate", "--follow", "--once", "--plan", application.write_plan(folder / "plan.toml"))
        yield application, uri, endpoint, dynaport


def compare_followers(settings: Settings) -> list[Target]:
    """Events a second over one backlog. dynaport's time includes its start-up; the script's does not."""
    rates: dict[str, tuple[float, float]] = {}
    for keys in live.KEYS:
        with followed(settings, keys, settings.events) as (application, uri, endpoint, dynaport):
            since = int(time.time()) + 1
            time.sleep(since - time.time())
            application.change(settings.events)
            began = time.perf_counter()
            events = dynaport("follow", "--once")["events"]
            rate = events / (time.perf_counter() - began)
            if events != settings.events:
                sys.exit(f"dynaport applied {events:,} events, not {settings.events:,}")
            dynaport("verify")
            for table in ("rival-items", "rival-ids"):
                endpoint.create_table(table)
            rival: Command = [sys.executable, HERE / "follow_one_by_one.py", uri, endpoint.url, keys]
            rates[keys] = rate, float(output_of([*rival, str(since), str(RIVAL_SECONDS)]))
    print_table(
        f"Following: a backlog of {settings.events:,} events, {LATENCY[1]} added to each request",
        ["Keys", "dynaport, events a second", "One at a time", "Ratio"],
        [
            [keys, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.1f}x"]
            for keys, (ours, theirs) in rates.items()
        ],
    )
    return [
        Target(
            f"follow is {LEAST_FOLLOW_RATIO}x as fast with {keys} keys: {ours / theirs:.1f}x",
            ours / theirs >= LEAST_FOLLOW_RATIO,
        )
        for keys, (ours, theirs) in rates.items()
    ]


def compare_pauses(settings: Settings) -> list[Target]:
    """The cut-over's pause after the same last changes, on a small and a large table with natural keys."""
    reports = {}
    for count in settings.scale:
        with followed(settings, "natural", count) as (application, _, _, dynaport):
            application.change(LAST_CHANGES)
            reports[count] = dynaport("cutover")
    print_table(
        f"Cut-over: {LAST_CHANGES:,} changes still to apply, {LATENCY[1]} added to each request",
        ["Documents", "Changes applied", "Documents compared", "Pause s", "Of that, quiet time s"],
        [
            [f"{count:,}", *(f"{report[name]:,}" for name in ("drained", "rechecked"))]
            + [f"{report[name]:.2f}" for name in ("pause_seconds", "quiet_seconds")]
            for count, report in reports.items()
        ],
    )
    small, large = (reports[count]["pause_seconds"] for count in settings.scale)
    return [
        Target(f"the pause grows at most {MOST_GROWTH}x: {large / small:.2f}x", large / small <= MOST_GROWTH)
    ]


def compare_planning(settings: Settings) -> list[Target]:
    """Time and memory for `plan`, with as many log lines as documents."""
    usage: dict[int, Usage] = {}
    for count in settings.scale:
        with scratch() as folder:
            progress(f"plan: {count:,} documents and log lines")
            dump, log = orders.write_dump(folder / "dump", count), queries.write_log(folder / "log", count)
            usage[count] = measure([settings.binary, "plan", dump, "--workload", log, "--out", folder])
            if "customer.number" not in (folder / "plan.toml").read_text(encoding="utf-8"):
                sys.exit("the plan does not serve the log's queries")
    print_table(
        "Planning",
        ["Documents and log lines", "Wall s", "CPU µs for one of each", "Peak RSS MB"],
        [
            [
                f"{count:,}",
                f"{used.wall_seconds:.1f}",
                f"{used.cpu_seconds / count * 1e6:.1f}",
                f"{used.peak_mb:.0f}",
            ]
            for count, used in usage.items()
        ],
    )
    small, large = settings.scale
    growths = {
        "CPU time per document": usage[large].cpu_seconds / large / (usage[small].cpu_seconds / small),
        "peak memory": usage[large].peak_mb / usage[small].peak_mb,
    }
    return [
        Target(f"plan's {figure} grows at most {MOST_GROWTH}x: {growth:.2f}x", growth <= MOST_GROWTH)
        for figure, growth in growths.items()
    ]


def compare_bytes(settings: Settings) -> list[Target]:
    """Item bytes against BSON bytes for the public data sets. There is no target."""
    if "DYNAPORT_TEST_DATA" not in os.environ:
        progress("DYNAPORT_TEST_DATA is not set, so there are no data sets to measure")
        return []
    data = Path(os.environ["DYNAPORT_TEST_DATA"])
    inputs = json.loads((data / "expected.json").read_text(encoding="utf-8"))["inputs"]
    rows = []
    for name in (name for name in inputs if name.startswith("datasets/")):
        progress(f"migrate: {name}")
        with scratch() as out:
            report = json.loads(output_of([settings.binary, "migrate", data / name, "--out", out, "--json"]))
        documents, bson_bytes, item_bytes = totals = [
            sum(collection[figure] for collection in report["collections"])
            for figure in ("documents", "bson_bytes", "item_bytes")
        ]
        expected = sum(namespace["documents"] for namespace in inputs[name]["namespaces"].values())
        if documents != expected:
            sys.exit(f"{name} migrated {documents:,} documents, not {expected:,}")
        figures = [f"{total:,}" for total in totals]
        rows.append([name.removeprefix("datasets/"), *figures, f"{item_bytes / bson_bytes:.2f}"])
    print_table("Item size", ["Data set", "Documents", "BSON bytes", "Item bytes", "Item / BSON"], rows)
    return []


PARTS = {
    "cpu": compare_clients,
    "scale": compare_scales,
    "pacing": compare_pacing,
    "follow": compare_followers,
    "cutover": compare_pauses,
    "planning": compare_planning,
    "size": compare_bytes,
    "bills": bills.compare_bills,
    "growth": bills.compare_growth,
    "gateway": gateway.compare_cpu,
    "events": replica.measure_events,
    "transactions": replica.compare_transactions,
    "rekey": rekey.measure_rekey,
}


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    add("--binary", type=Path, help="the dynaport to measure (default: build one with --release)")
    add("--part", choices=PARTS, action="append", help="run only this part; may be repeated")
    add("--documents", type=positive, default=100_000, help="for the cpu part (default: %(default)s)")
    add("--rounds", type=positive, default=3, help="for the cpu part (default: %(default)s)")
    add(
        "--scale",
        type=positive,
        nargs=2,
        default=[100_000, 1_000_000],
        metavar=("SMALL", "LARGE"),
        help="documents for the scale, cutover and planning parts (default: %(default)s)",
    )
    add(
        "--capacity",
        type=positive,
        default=4000,
        help="write units a second for the pacing part (default: %(default)s)",
    )
    add("--events", type=positive, default=100_000, help="for the follow part (default: %(default)s)")
    add("--on-disk", action="store_true", help="keep the endpoint's tables in a file, not in memory")
    options = parser.parse_args()

    binary = options.binary.resolve() if options.binary else build()
    settings = Settings(
        binary,
        options.documents,
        options.rounds,
        options.scale,
        options.on_disk,
        options.capacity,
        options.events,
    )
    targets = [target for part in options.part or PARTS for target in PARTS[part](settings)]
    for target in targets:
        print(f"- {'met' if target.met else '**missed**'}: {target.description}")
    return 0 if all(target.met for target in targets) else 1


def build() -> Path:
    progress("cargo build --release")
    cargo: Command = [
        "cargo",
        "build",
        "--release",
        "--locked",
        "--manifest-path",
        HERE.parents[1] / "Cargo.toml",
    ]
    messages = map(json.loads, output_of([*cargo, "--message-format=json-render-diagnostics"]).splitlines())
    return next(Path(message["executable"]) for message in messages if message.get("executable"))


if __name__ == "__main__":
    sys.exit(main())
