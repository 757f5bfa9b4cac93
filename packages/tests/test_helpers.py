"""The installed wheel's helpers, with PyMongo. tests/cli/packages.rs runs this, and looks for leftovers."""

import multiprocessing
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import dynaport
import pymongo
import pytest
from pymongo.errors import OperationFailure


def connect(uri: str) -> pymongo.MongoClient[dict[str, Any]]:
    return pymongo.MongoClient(uri, serverSelectionTimeoutMS=20_000)


@pytest.fixture
def temporary(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """The folder in which this test's gateways keep their files."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


@pytest.fixture(scope="session")
def dynaport_args() -> list[str]:
    return ["--no-javascript"]


def test_the_fixture_serves_a_driver_with_the_suites_options(dynaport_uri: str) -> None:
    with connect(dynaport_uri) as client:
        orders = client.shop.orders
        with client.start_session() as session:
            session.with_transaction(lambda _: orders.insert_one({"_id": 1, "total": 5}, session=session))
        assert orders.find_one({"total": {"$gt": 1}}) == {"_id": 1, "total": 5}
        with pytest.raises(OperationFailure, match="--no-javascript"):
            orders.find_one({"$where": "true"})
        client.drop_database("shop")
        assert orders.count_documents({}) == 0


def test_gateways_share_nothing_and_go_when_a_test_fails(temporary: Path) -> None:
    with pytest.raises(KeyError), dynaport.gateway() as first, dynaport.gateway() as second:
        with connect(first) as writer, connect(second) as reader:
            writer.shop.orders.insert_one({})
            assert reader.shop.orders.count_documents({}) == 0
        raise KeyError
    assert not list(temporary.iterdir())


def test_a_recording_is_saved(tmp_path: Path) -> None:
    with dynaport.gateway("--record", tmp_path / "workload") as uri, connect(uri) as client:
        client.shop.orders.insert_one({"customer": 1})
        client.shop.orders.find_one({"customer": 1})
    assert "customer" in (tmp_path / "workload").read_text()


def test_a_failed_start_gives_the_gateways_message(temporary: Path) -> None:
    for args, words in [(["--users", "nobody"], "cannot read nobody"), (["--target", "local"], "--target")]:
        with pytest.raises(dynaport.GatewayError, match=words), dynaport.gateway(*args):
            pass
    assert not list(temporary.iterdir())


def test_a_start_that_hangs_is_given_up(temporary: Path) -> None:
    pipe = temporary / "users"
    subprocess.run(["mkfifo", pipe], check=True)
    with pytest.raises(dynaport.GatewayError, match="within"), dynaport.gateway("--users", pipe, timeout=0.2):
        pass
    assert list(temporary.iterdir()) == [pipe]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_worker_does_not_hold_up_the_stop() -> None:
    worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=[120])
    with dynaport.gateway():
        worker.start()
    assert worker.is_alive()
    worker.kill()
    worker.join()


def test_a_killed_suite_leaves_nothing() -> None:
    suite = "import dynaport, signal\nwith dynaport.gateway(): signal.raise_signal(signal.SIGKILL)"
    assert subprocess.run([sys.executable, "-c", suite]).returncode == -signal.SIGKILL
