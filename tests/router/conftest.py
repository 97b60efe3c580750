from contextlib import ExitStack

import pytest

from tests.router.fleet import Fleet


@pytest.fixture
def new_fleet(home):
    with ExitStack() as stack:
        yield lambda home=home, **options: stack.enter_context(Fleet(home, **options))


@pytest.fixture
def fleet(new_fleet):
    return new_fleet()
