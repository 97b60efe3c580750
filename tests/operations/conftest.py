from concurrent.futures import ThreadPoolExecutor

import pytest


@pytest.fixture(
    scope="module", params=["detached", pytest.param("systemd", marks=pytest.mark.systemd)]
)
def supervisor(request):
    return request.param


@pytest.fixture
def pool():
    with ThreadPoolExecutor(8) as executor:
        yield executor
