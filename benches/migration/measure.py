"""What one run of a command costs, as the kernel counts it.

Linux starts a child's peak memory at its parent's. So the command is started by this file, run as a script
in a small interpreter of its own, and not by the benchmark with boto3 loaded.
"""

import json
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import NamedTuple

Command = Sequence[str | os.PathLike[str]]

# Every client talks to a loopback endpoint, so none may find a real account's settings or credentials.
ENVIRONMENT = {
    **{name: value for name, value in os.environ.items() if not name.startswith("AWS_")},
    "AWS_ACCESS_KEY_ID": "bench",
    "AWS_SECRET_ACCESS_KEY": "bench",
    "AWS_REGION": "us-east-1",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
}

MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Usage(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    """User and system time, over all threads."""
    peak_mb: float


def output_of(command: Command) -> str:
    """Run a command that must succeed, and return its stdout."""
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(
            f"{shlex.join(map(str, command))} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
        )
    return done.stdout


def measure(command: Command) -> Usage:
    return Usage(*json.loads(output_of([sys.executable, "-I", "-S", __file__, *command])))


def main(command: list[str]) -> int:
    started = time.perf_counter()
    stdout_to_stderr = [(os.POSIX_SPAWN_DUP2, 2, 1)]
    child = os.posix_spawnp(command[0], command, os.environ, file_actions=stdout_to_stderr)
    _, status, used = os.wait4(child, 0)
    wall_seconds = time.perf_counter() - started
    print(
        json.dumps(Usage(wall_seconds, used.ru_utime + used.ru_stime, used.ru_maxrss * MAXRSS_UNIT / 2**20))
    )
    return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
