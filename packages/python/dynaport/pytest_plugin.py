"""The fixtures that pytest loads when this package is installed."""

from collections.abc import Iterator

import pytest

from dynaport import gateway


@pytest.fixture(scope="session")
def dynaport_args() -> list[str]:
    """Further options of `dynaport serve`. Override this in conftest.py."""
    return []


@pytest.fixture(scope="session")
def dynaport_uri(dynaport_args: list[str]) -> Iterator[str]:
    """The MongoDB URI of a gateway on an embedded DynamoDB, which the session's tests share."""
    with gateway(*dynaport_args) as uri:
        yield uri
