"""Holds a run of documentdb/functional-tests to the list of its known failures, which may only shrink.

Usage: python3 scripts/known_failures.py tests/suites/functional-failures.txt < FAILED

FAILED has the id of each test that failed, one to a line, as pytest prints them. It exits with 1 if a file
has more failures than the list allows, and names the files whose counts can be lowered.
"""

import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

ROOT = "compatibility/tests/"


def allowed(listing: str) -> Counter[str]:
    """A file may be listed under several causes."""
    counts: Counter[str] = Counter()
    for line in listing.splitlines():
        if line.strip() and not line.startswith("#"):
            count, file = line.split()
            counts[file] += int(count)
    return counts


def found(ids: Iterable[str]) -> Counter[str]:
    return Counter(test.strip().split("::")[0].rpartition(ROOT)[2] for test in ids if test.strip())


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    known, failed = allowed(Path(sys.argv[1]).read_text(encoding="utf-8-sig")), found(sys.stdin)
    for file, count in sorted((known - failed).items()):
        print(f"{count} fewer: {file}")
    for file, count in sorted((failed - known).items()):
        print(f"{count} MORE: {file}")
    print(f"{failed.total()} failed, of {known.total()} that are known")
    sys.exit(bool(failed - known))


if __name__ == "__main__":
    main()
