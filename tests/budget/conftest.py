import pytest

from modelctl import paths


@pytest.fixture
def write_profile():
    def write(name, content):
        file = paths.profiles_dir() / f"{name}.toml"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return file

    return write
