from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.servers.operations.stand_in import StandIn


@pytest.fixture(
    scope="module", params=["detached", pytest.param("systemd", marks=pytest.mark.systemd)]
)
def supervisor(request):
    return request.param


@pytest.fixture
def server(home):
    """A stand-in that has not been started, with no systemd in reach."""
    return StandIn(home)


@pytest.fixture
def supervised(new_home, supervisor):
    """The same under each supervisor."""
    return StandIn(new_home(systemd=supervisor == "systemd"))


@pytest.fixture
def pool():
    with ThreadPoolExecutor(8) as executor:
        yield executor
