import os
import textwrap

import pytest

from modelctl.errors import BadInput
from modelctl.importing.importer import read_launch
from tests.support.home import variables

NEEDED = ("PATH", "TMPDIR", "PYTEST_", "PYTHON", "MODELCTL_")


@pytest.fixture(autouse=True)
def nothing_of_this_machine(home, nvml, monkeypatch):
    """A launch may read any variable, such as $PORT or $MODEL, and the cards that are here."""
    for name in os.environ.keys() - variables(home.root).keys():
        if not name.startswith(NEEDED):
            monkeypatch.delenv(name)
    monkeypatch.setenv("LC_ALL", "C.UTF-8")  # Without it, Bash counts bytes.


@pytest.fixture(autouse=True)
def compose_where_a_case_is_a_service(request):
    if "image: " in str(getattr(getattr(request.node, "callspec", None), "params", "")):
        request.getfixturevalue("compose")


@pytest.fixture(autouse=True)
def time_for_compose_on_a_busy_machine(monkeypatch):
    monkeypatch.setattr("modelctl.importing.compose.project.SECONDS", 120)


@pytest.fixture
def read(home, monkeypatch):
    """Import text as a file of the given name, from the folder `app` of the home."""
    folder = home.root / "app"
    folder.mkdir()
    monkeypatch.chdir(folder)

    def run(text, file="serve.sh", label=None):
        return read_launch(str(home.write(folder / file, textwrap.dedent(text))), label=label)

    return run


@pytest.fixture
def refusal(read):
    def run(*args):
        with pytest.raises(BadInput) as caught:
            read(*args)
        return f"{caught.value.message} {caught.value.hint}"

    return run
