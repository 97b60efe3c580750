from tests.memory.conftest import folder, plan  # noqa: F401 (fixtures)
from tests.servers.conftest import model, stand_in  # noqa: F401
