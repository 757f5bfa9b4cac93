"""Install mongod, its database tools, Valkey, Node.js and OpenTofu from conda-forge into the folder given."""

import asyncio
import sys
from pathlib import Path

from rattler import VirtualPackage, install, solve

PACKAGES = ["mongodb 8.0.*", "mongo-tools 100.*", "valkey-server", "nodejs 22.*", "opentofu 1.11.*"]


async def fetch(prefix: Path) -> None:
    records = await solve(["conda-forge"], PACKAGES, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(fetch(Path(sys.argv[1])))
