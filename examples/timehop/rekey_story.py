"""Timehop's story, on simulated partitions: a key that throttles is changed while users keep signing up.

Needs PyMongo. From the repository's root:

    python3 examples/timehop/rekey_story.py --svg docs/rekey.svg
"""

import argparse
import json
import re
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import count, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import urlopen

from pymongo import MongoClient
from pymongo.errors import PyMongoError

HERE = Path(__file__).resolve().parent
# Each partition takes 125 writes a second, and a sign-up brings 200.
PARTITIONS = [
    "--partitions=classic",
    "--min-partitions=32",
    "--write-capacity=4000",
    "--burst=1s",
]
POSTS_A_SECOND = 200
BATCH = 20
WATCH_SECONDS = 15

Sample = tuple[float, float, float]
"""The time, the posts written so far, and the requests throttled so far."""


class Story:
    def __init__(self, program: str, folder: str) -> None:
        self.program, self.folder = program, folder
        self.target = ["--target", "local:tables.db"]
        self.posts = 0
        self.is_over = threading.Event()

    def run(self, *arguments: str | Path) -> str:
        command = [self.program, *map(str, arguments), *self.target]
        print("\n$ dynaport", *command[1:], flush=True)
        done = subprocess.run(command, cwd=self.folder, stdout=subprocess.PIPE, text=True, check=False)
        print(done.stdout, end="", flush=True)
        # 3 is a finished command that has something to point out.
        if done.returncode not in (0, 3):
            sys.exit(done.returncode)
        return done.stdout

    @contextmanager
    def serving(self, *arguments: str) -> Iterator[str]:
        command = [self.program, *arguments, "--listen", "127.0.0.1:0", "--json"]
        with subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE) as server:
            try:
                yield json.loads(server.stdout.readline() if server.stdout else "")["address"]
            finally:
                server.terminate()

    def sign_up(self, uri: str) -> None:
        """One user after another imports a history: a post for each of 2,000 days."""
        client: MongoClient[dict[str, object]] = MongoClient(uri)
        first_day, due = datetime(2007, 5, 1, tzinfo=UTC), time.monotonic()
        for start in count(0, BATCH):
            user, day = divmod(start, 2000)
            days = (first_day + timedelta(days=day + later) for later in range(BATCH))
            try:
                posts = [{"user_id": 100 + user, "created_at": at, "text": "a post"} for at in days]
                client.timehop.posts.insert_many(posts, ordered=False)
                self.posts += BATCH
            except PyMongoError as error:
                print("a batch failed:", error, file=sys.stderr)
            due = max(due + BATCH / POSTS_A_SECOND, time.monotonic() - 0.2)
            if self.is_over.wait(max(0.0, due - time.monotonic())):
                return

    def watch(self, metrics: str, samples: list[Sample]) -> None:
        while not self.is_over.wait(2):
            with urlopen(f"http://{metrics}/metrics") as reply:
                counts = re.findall(r"^\w*throttles_total.* (\S+)$", reply.read().decode(), re.MULTILINE)
            samples.append((time.monotonic(), self.posts, sum(map(float, counts))))


def tell(story: Story) -> tuple[list[Sample], tuple[float, float]]:
    """Gives the samples, and when the re-key began and ended."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        metrics = f"127.0.0.1:{probe.getsockname()[1]}"
    story.run("migrate", HERE / "dump", "--plan", HERE / "by-user.toml")
    samples: list[Sample] = []
    with story.serving("local", "tables.db", *PARTITIONS) as endpoint:
        story.target = ["--target", endpoint]
        with story.serving("serve", "--metrics", metrics, *story.target) as uri:
            threads = [
                threading.Thread(target=story.sign_up, args=[uri]),
                threading.Thread(target=story.watch, args=[metrics, samples]),
            ]
            for thread in threads:
                thread.start()
            try:
                time.sleep(WATCH_SECONDS)
                if "hot key" not in story.run("status"):
                    sys.exit("the first key was not throttled")
                story.run("plan", HERE / "dump", "--workload", HERE / "workload.toml", "--waive", "id")
                began = time.monotonic()
                story.run("rekey", "--plan", "dynaport-out/plan.toml", "--max-wcu", "2000")
                ended = time.monotonic()
                time.sleep(WATCH_SECONDS)
                story.run("rekey", "--finish")
            finally:
                story.is_over.set()
                for thread in threads:
                    thread.join()
    return samples, (began, ended)


def plot(rates: list[Sample], rekey: tuple[float, float]) -> str:
    start, span = rates[0][0], rates[-1][0] - rates[0][0]
    top = max(1.2 * POSTS_A_SECOND, *(max(rate[1:]) for rate in rates))

    def x(at: float) -> float:
        return 50 + 570 * (at - start) / span

    def y(rate: float) -> float:
        return 210 - 170 * rate / top

    def text(left: float, down: float, words: str, colour: str = "#444", anchor: str = "start") -> str:
        return f'<text x="{left:.0f}" y="{down:.0f}" fill="{colour}" text-anchor="{anchor}">{words}</text>'

    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 250" style="font: 12px sans-serif">',
        '<rect width="640" height="250" fill="#fff"/>',
        f'<path d="M{x(rekey[0]):.0f} 40H{x(rekey[1]):.0f}V210H{x(rekey[0]):.0f}" fill="#eee"/>',
        text(x(sum(rekey) / 2), 34, "rekey", anchor="middle"),
        text(50, 34, "by user"),
        text(620, 34, "by user and day", anchor="end"),
        text(335, 244, "seconds, on simulated partitions", anchor="middle"),
        *(text(44, y(rate) + 4, str(rate), anchor="end") for rate in range(0, int(top) + 1, 100)),
        *(text(x(start + at), 226, str(at), anchor="middle") for at in range(0, int(span) + 1, 20)),
    ]
    for column, name, colour in (
        (1, "posts written a second", "#1f6fb2"),
        (2, "requests throttled a second", "#c0392b"),
    ):
        points = " ".join(f"{x(rate[0]):.0f},{y(rate[column]):.0f}" for rate in rates)
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts.append(text(170 * column - 20, 14, name, colour))
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="dynaport", help="the dynaport to run")
    parser.add_argument("--svg", type=Path, help="plot the run in this file")
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder:
        samples, rekey = tell(Story(arguments.program, folder))
    rates = [(t, (p - p0) / (t - t0), (n - n0) / (t - t0)) for (t0, p0, n0), (t, p, n) in pairwise(samples)]
    before, after = [r for r in rates if r[0] < rekey[0]], [r for r in rates if r[0] > rekey[1] + 4]
    print()
    for name, period in ("Before", before), ("After", after):
        posts, throttled = (sum(rate[column] for rate in period) / len(period) for column in (1, 2))
        print(f"{name}: {posts:.0f} posts written and {throttled:.0f} requests throttled a second")
    if arguments.svg:
        arguments.svg.write_text(plot(rates, rekey), encoding="utf-8")
    if any(throttled for _, _, throttled in after) or not any(throttled for _, _, throttled in before):
        sys.exit("the re-key did not end any throttling")


if __name__ == "__main__":
    main()
