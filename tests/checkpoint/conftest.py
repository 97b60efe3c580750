from tests.memory.conftest import folder, plan  # noqa: F401 (fixtures)
