import os
import shutil
import signal
from contextlib import ExitStack
from importlib.util import find_spec

import pytest
from hypothesis import settings

from modelctl.cli import app, output
from tests.support.home import UNWANTED, Result, temporary_home, temporary_root, variables
from tests.support.models import tiny_model_in
from tests.support.nvml import nvml  # noqa: F401 (a fixture)
from tests.support.systemd import Unavailable

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure():
    """A suite that a shell puts in the background ignores SIGINT, and so would its children."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def missing(component, reason):
    """Skip, unless this run has promised to test against the real component."""
    if os.environ.get(f"MODELCTL_REQUIRE_{component}") == "1":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def require():
    def check(program):
        if not shutil.which(program):
            missing("SHELLS", f"{program} is not installed")

    return check


@pytest.fixture(scope="session")
def compose():
    if not shutil.which("docker-compose"):
        missing("COMPOSE", "docker-compose is not installed")


def require_vllm():
    if not find_spec("vllm"):
        missing("VLLM", "vLLM is not installed; `make test` installs it")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Workers take a file at a time, the long ones first, so that they all end together."""
    longest = {item.path for item in items if item.get_closest_marker("vllm")}
    long = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: (item.path not in longest, item.path not in long))
    for item in items:
        if item.get_closest_marker("default_ports"):
            item.add_marker(pytest.mark.xdist_group("default-ports"))
        elif not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(f"{item.path.parent.name}-{item.path.stem}"))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("vllm"):
        require_vllm()


def move_into(root, monkeypatch):
    for name in UNWANTED:
        monkeypatch.delenv(name, raising=False)
    for name, value in variables(root).items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="session", autouse=True)
def _away_from_the_real_home():
    """Covers module and session fixtures; each test then moves on to a home of its own."""
    with temporary_root() as root, pytest.MonkeyPatch.context() as monkeypatch:
        move_into(root, monkeypatch)
        yield


@pytest.fixture(autouse=True)
def home():
    """This test's home, with no systemd in reach. The test's own process lives in it too."""
    with temporary_home() as home, pytest.MonkeyPatch.context() as monkeypatch:
        move_into(home.root, monkeypatch)
        yield home


@pytest.fixture
def cli(home, capsys):
    """Run modelctl inside the test's process, which is quicker than `home.run`."""

    def run(*args, exit=None):
        words = list(map(str, args))
        capsys.readouterr()
        output.console.cache_clear()
        status = app.main(words)
        return Result(words, status, *capsys.readouterr()).expect(exit)

    return run


def homes():
    with ExitStack() as stack:

        def make(*, systemd=False):
            try:
                return stack.enter_context(temporary_home(systemd=systemd))
            except Unavailable as reason:
                missing("SYSTEMD", str(reason))

        yield make


@pytest.fixture
def new_home():
    """`new_home(systemd=False)` makes another home for this test."""
    yield from homes()


@pytest.fixture(scope="module")
def module_home():
    """`module_home(systemd=False)` makes a home for a server that a module's tests share."""
    yield from homes()


@pytest.fixture
def systemd_home(new_home):
    return new_home(systemd=True)


@pytest.fixture(scope="session")
def tiny_model(pytestconfig):
    require_vllm()
    return tiny_model_in(pytestconfig.cache.mkdir("models"))
