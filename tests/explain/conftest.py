import pytest


@pytest.fixture
def explain(cli, home):
    """Save some text or bytes, and return the JSON that `explain` gives for the file."""

    def run(content, *args, exit=None):
        path = home.root / "saved"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return cli("explain", path, "--json", *args, exit=exit).json()

    return run
