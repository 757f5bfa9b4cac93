"""What every part of the benchmark takes and gives."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory


@dataclass(frozen=True)
class Settings:
    binary: Path
    documents: int
    rounds: int
    scale: Sequence[int]
    on_disk: bool
    capacity: int
    events: int


@dataclass(frozen=True)
class Target:
    description: str
    met: bool


@contextmanager
def scratch() -> Iterator[Path]:
    with TemporaryDirectory(prefix="dynaport-bench-") as folder:
        yield Path(folder)


def progress(message: str) -> None:
    print(message, file=sys.stderr)


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print(f"## {title}\n")
    for row in (header, ["---", *["---:"] * (len(header) - 1)], *rows):
        print(f"| {' | '.join(row)} |")
    print(flush=True)
