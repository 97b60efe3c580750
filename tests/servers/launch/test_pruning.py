"""Which bundles are deleted, and what `cache` shows of the files that are kept."""

import os
import subprocess
import time

from modelctl import paths
from modelctl.retention import Retention
from modelctl.servers.launch import bundle
from modelctl.servers.live import logfile
from tests.cli.stand_in import launch_at


def unused_for(days, path):
    path.mkdir(parents=True, exist_ok=True)
    os.utime(path, (0, time.time() - days * 86_400))
    return str(path)


def names_in(folder):
    return sorted(path.name[0] for path in folder.iterdir())


def test_only_bundles_that_nothing_needs_are_deleted(home, monkeypatch):
    def age_all():
        return [unused_for(2, paths.bundles_dir() / (digit * 16)) for digit in "012345"]

    unseen, recorded, running, replaced, new, _ = age_all()
    with monkeypatch.context() as other_host:
        other_host.setenv("XDG_STATE_HOME", str(paths.state_home() / "elsewhere"))
        bundle.prune(besides=unseen)
    age_all()
    launch_at(None, "one", bundle=recorded).save()
    launch_at(None, "two", bundle=replaced).save()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(["/bin/cat"], env={"PYTHONPATH": running}, **pipes) as cat:
        cat.stdin.write(b"\n")
        cat.stdout.readline()  # Until it runs, /proc may show no environment.
        bundle.prune(besides=new)
    assert names_in(paths.bundles_dir()) == list("01234")

    launch_at(None, "two", bundle=new).save()
    bundle.prune(besides=None)
    assert names_in(paths.bundles_dir()) == list("01234")  # a failed replacement can go back
    age_all()
    bundle.prune(besides=None)
    assert names_in(paths.bundles_dir()) == list("014")


def test_the_least_recently_used_go_and_a_fresh_draft_stays(tmp_path):
    for days, name in enumerate([".draft", "a", "b", "c", "needed"]):
        unused_for(days, tmp_path / "kept" / name)
    Retention(most=2, days=30).prune(tmp_path / "kept", needed=["needed"])
    assert names_in(tmp_path / "kept") == list(".abn")


def test_cache_shows_each_kind_with_its_size(cli, home):
    home.write(home.server_file("one"), 'model = "m"')
    home.write(f"{home.server_file('one')}.bak.1", "123")
    home.write(f"{logfile.path_of('one')}.1", "12345")
    home.write(logfile.path_of("one", previous=True), "12")
    home.write(paths.bundles_dir() / "a" / "b", "1")
    files = cli("cache", "one", "--json").json()["files"]
    sizes = {each["kind"]: each["bytes"] for each in files if each["bytes"]}
    assert sizes == {"logs": 7, "backups": 3, "bundles (shared)": 1}
    assert "32 MiB for each" in cli("cache", "one").stdout
