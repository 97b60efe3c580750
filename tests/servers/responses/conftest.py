from tests.servers.responses.served import served  # noqa: F401 (a fixture)
