import shutil

import pytest

from tests.conftest import missing


@pytest.fixture(scope="session")
def require():
    def check(program):
        if not shutil.which(program):
            missing("SHELLS", f"{program} is not installed")

    return check
