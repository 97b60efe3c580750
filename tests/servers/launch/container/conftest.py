from contextlib import ExitStack

import pytest

from tests.conftest import missing
from tests.support.engines import Podman
from tests.support.systemd import Unavailable


@pytest.fixture
def podman_in(new_home):
    """`podman_in(systemd=False, docker=False)` makes a home with a Podman of its own."""
    with ExitStack() as stack:

        def make(*, systemd=False, docker=False):
            try:
                podman = Podman(new_home(systemd=systemd))
                stack.callback(podman.close)
                if docker:
                    stack.enter_context(podman.serving_docker())
            except Unavailable as reason:
                missing("CONTAINERS", str(reason))
            stack.callback(podman.home.close)
            return podman

        yield make
