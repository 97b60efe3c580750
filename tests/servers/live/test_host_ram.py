"""A death for lack of RAM, told from cgroup files and a Docker that were made for these tests."""

import os
from dataclasses import replace

import psutil
import pytest

from modelctl.servers.live import failure, host_ram
from modelctl.supervisors.base import OUT_OF_RAM
from tests.cli.stand_in import launch_at


@pytest.mark.parametrize(
    ("membership", "counter"),
    [(b"0::/a/b\n", "a/memory.events"), (b"4:memory:/x\n0::/\n", "memory/memory.oom_control")],
)
def test_only_a_kill_that_it_has_not_outlived_is_certain(home, monkeypatch, membership, counter):
    def cause_after(kills):
        home.write(host_ram.CGROUPS / counter, f"oom_kill_disable 0\noom 9\noom_kill {kills}\n")
        return failure.diagnose(launch_at(None))

    monkeypatch.setattr(host_ram, "CGROUPS", home.write("cgroups/file", "").parent)
    monkeypatch.setattr(host_ram.proc, "read", lambda _pid, _file: membership)
    assert cause_after(2).code == "died"
    count = host_ram.KillCount("one")
    count.note()
    assert cause_after(2).code == "died" and "host's RAM" in cause_after(2).message
    assert cause_after(3).message == host_ram.KILL_IN_CGROUP
    host_ram.close_count("one")
    monkeypatch.setattr(host_ram, "OUTLIVED_SECONDS", -1)
    count.note_if_outlived()
    assert cause_after(3).message == host_ram.KILL_IN_CGROUP  # it may be dying of that kill
    count.note_if_outlived()
    assert cause_after(3).code == "died"
    host_ram.close_count("one")
    assert cause_after(4).code == "died"  # a neighbour's, after it had ended


def test_the_units_word_is_certain(home):
    assert failure.diagnose(launch_at(None), OUT_OF_RAM)[:2] == ("out-of-ram", OUT_OF_RAM)


@pytest.mark.parametrize(("events", "code"), [("", "died"), ("0 container oom 1", "out-of-ram")])
def test_a_containers_engine_is_asked(home, events, code):
    docker = home.write("docker", f"#!/bin/sh\necho {events}\n")
    docker.chmod(0o700)
    launch = launch_at(None, argv=[str(docker), "run", "--name=c"])
    host_ram.KillCount("one").note()
    launch = replace(launch, server=replace(launch.server, image="i"))
    assert failure.diagnose(launch).code == code


def test_the_ram_in_use_is_what_is_resident_and_no_file():
    memory = psutil.Process().memory_info()
    assert host_ram.used_by([os.getpid()]) == pytest.approx(memory.rss - memory.shared, rel=0.1)
