import threading
from contextlib import ExitStack

import pytest

from modelctl.records import usage
from tests.router.elsewhere import Elsewhere
from tests.router.fleet import Fleet


@pytest.fixture(autouse=True)
def _ledgers_written(home):
    """A router in the test's process must not write to a home that is being deleted."""
    yield
    for thread in threading.enumerate():
        if thread.name == usage.WRITER:
            thread.join()


@pytest.fixture(autouse=True)
def _patient_commands(monkeypatch):
    """A command in the test's process waits for a router or a remote server on a busy machine."""
    monkeypatch.setattr("modelctl.router.discovery._ANSWER_SECONDS", 60)
    monkeypatch.setattr("modelctl.servers.live.remote.ANSWER_SECONDS", 60)


@pytest.fixture
def new_fleet(home):
    with ExitStack() as stack:
        yield lambda home=home, **options: stack.enter_context(Fleet(home, **options))


@pytest.fixture
def fleet(new_fleet):
    return new_fleet()


@pytest.fixture
def elsewhere():
    with ExitStack() as stack:

        def make(*args, **options):
            stack.callback((server := Elsewhere(*args, **options)).stop)
            return server

        yield make
