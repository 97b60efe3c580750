import pytest

from tests.install.installers import build_wheel, call, copy_of_checkout


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    return copy_of_checkout(tmp_path_factory.mktemp("source") / "modelctl")


@pytest.fixture(scope="session")
def wheel(source, tmp_path_factory):
    return build_wheel(source, tmp_path_factory.mktemp("dist"))


@pytest.fixture(scope="session")
def git_url(source):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], [*identity, "commit", "--message", "Snapshot"]):
        call("git", *step, cwd=source, GIT_CONFIG_GLOBAL="/dev/null")
    return f"git+{source.as_uri()}"
