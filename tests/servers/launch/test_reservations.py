"""What a launch has chosen stays its own. NVML is simulated, and the servers are the stand-in."""

import pytest

from modelctl import paths
from modelctl.servers import locks
from modelctl.servers.launch import planning, target
from modelctl.servers.launch.prepare import refusal_without
from modelctl.servers.operations import lifecycle
from modelctl.servers.operations.guard import Guard
from tests.support.processes import free_port

pytestmark = pytest.mark.slow


@pytest.fixture
def launch(cli, seven_b, stand_in, nvml):
    nvml.add(24), nvml.add(24)

    def run(verb, name, *flags, port=None, exit=0):
        return cli(verb, seven_b, "--name", name, "--port", port or free_port(), *flags, exit=exit)

    return run


@pytest.fixture
def before(monkeypatch):
    """Have `look` called just before a step, and return the list of what it saw."""

    def hook(owner, step, look):
        original, seen = getattr(owner, step), []
        monkeypatch.setattr(
            owner, step, lambda *args, **kwargs: seen.append(look()) or original(*args, **kwargs)
        )
        return seen

    return hook


def placement_is_free():
    with (paths.host_state_dir() / "locks/placement").open() as file:
        return locks.try_lock(file.fileno())


@pytest.mark.parametrize("verb", ["restart", "swap"])
def test_the_new_port_and_gpu_are_kept_during_the_drain(cli, launch, before, verb):
    port = free_port()
    launch("start", "a", "--gpus", "0")
    launch("add", "on-its-port", "--gpus", "0", port=port)
    launch("add", "on-its-gpu", "--gpus", "1")

    def rivals():
        with pytest.raises(Exception, match="taken by the server"):
            refusal_without("on-its-port", [])
        by_plan = planning.plan_server("on-its-gpu", {}).verdict
        return refusal_without("on-its-gpu", []).code, by_plan, placement_is_free()

    seen = before(Guard, "emptied", rivals)
    unlocked = before(target, "require_importable", placement_is_free)
    if verb == "restart":
        cli("restart", "a", "--port", port, "--gpus", "1", exit=0)
    else:
        launch("start", "b", "--replace", "a", "--gpus", "1", port=port)
    assert (seen, unlocked) == ([("does-not-fit", "does-not-fit", True)], [True])


def test_the_old_port_is_kept_for_going_back(cli, launch, before):
    port = free_port()
    launch("start", "a", "--gpus", "0", port=port)
    launch("add", "rival", "--gpus", "1", port=port)

    def rival():
        with pytest.raises(Exception, match="taken by the server a") as refusal:
            refusal_without("rival", [])
        return refusal.value.code

    seen = before(lifecycle, "await_ready", rival)
    cli("restart", "a", "--port", free_port(), exit=0)
    assert (seen, refusal_without("rival", [])) == (["port-taken"], None)


def test_a_plan_counts_a_neighbour_that_is_loading(cli, launch, stand_in, seven_b):
    launch("add", "b", "--gpus", "0")
    cli("plan-memory", "b", exit=0)
    (stand_in / "loading").touch()
    launch("start", "a", "--gpus", "0", "--no-wait")
    cli("plan-memory", "b", exit=6)
    cli("plan-memory", seven_b, "--gpus", "0", exit=6)
    assert cli("plan-memory", seven_b, "--json", exit=0).json()["gpus"][0]["index"] == 1


def test_a_file_of_secret_flags_goes_with_its_last_use(cli, launch):
    file = paths.state_dir("a") / "secret-flags.yaml"
    launch("start", "a", "--kv-transfer-config", '{"password": "two"}')
    assert "two" in file.read_text()
    cli("restart", "a", "--unset", "kv-transfer-config", exit=0)
    assert not file.exists()
