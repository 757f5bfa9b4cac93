"""Find the dynaport program, or start a gateway on an embedded DynamoDB for a test suite."""

import json
import os
import selectors
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import IO

__all__ = ["GatewayError", "binary_path", "gateway"]

_PACKAGE = Path(__file__).resolve().parent


class GatewayError(RuntimeError):
    """The gateway did not start."""


def binary_path() -> Path:
    """The program that was installed with this package, whether or not it is on PATH."""
    # `pip install --target` puts it beside the package, and records another place.
    candidates = [_PACKAGE.parent / "bin/dynaport"]
    for distribution in metadata.distributions(name="dynaport", path=[str(_PACKAGE.parent)]):
        candidates += [Path(file.locate()) for file in distribution.files or [] if file.name == "dynaport"]
    for path in candidates:
        if path.is_file():
            return path.resolve()
    raise FileNotFoundError(f"the program that belongs to {_PACKAGE} is missing; install the wheel again")


@contextmanager
def gateway(*args: str | os.PathLike[str], timeout: float = 60) -> Iterator[str]:
    """Starts an empty gateway on a free loopback port, and gives its MongoDB URI.

    `args` are further options of `dynaport serve`, and `timeout` is the seconds that it may take to start.
    The gateway and its data are removed when the block ends, or when this process dies.
    """
    program = binary_path()
    # Every option is also a variable, so the application's own settings could lead to its real tables.
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("DYNAPORT_", "AWS_"))}
    folder = Path(tempfile.mkdtemp(prefix="dynaport-"))
    try:
        serve = ["serve", "--json", "--allow-drop", "--listen=127.0.0.1:0"]
        storage = [f"--target=local:{folder / 'local.db'}", f"--out={folder}"]
        with subprocess.Popen(
            ["/bin/sh", _PACKAGE / "supervise.sh", folder, program, *serve, *storage, *args],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            start_new_session=True,
        ) as supervisor:
            try:
                assert supervisor.stdout
                yield _read_uri(supervisor.stdout, folder / "log", timeout)
            finally:
                # Closing the pipe is not enough, as a forked worker may hold it open.
                supervisor.communicate(b"stop\n")
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _read_uri(stdout: IO[bytes], log: Path, timeout: float) -> str:
    with selectors.DefaultSelector() as selector:
        selector.register(stdout, selectors.EVENT_READ)
        if not selector.select(timeout):
            raise GatewayError(f"the gateway did not start within {timeout} s")
    line = stdout.readline().decode(errors="replace")
    try:
        result = json.loads(line)
    except ValueError:
        # A program that crashed, or could not be loaded, has only written to stderr.
        result = {"error": (line + log.read_text(errors="replace")).strip()}
    if "address" not in result:
        raise GatewayError(f"the gateway did not start: {result.get('error') or 'it gave no message'}")
    return str(result["address"])
