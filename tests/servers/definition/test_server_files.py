import re
import stat
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from modelctl import paths
from modelctl.errors import BadInput
from modelctl.servers.definition import store
from modelctl.servers.definition.server import Server

BY_HAND = """\
# The team's server
model = "Qwen/Qwen3-8B"
port = 8000  # the firewall knows this one

[vllm]
max_model_len = "32K"  # for AIME
seed = 1
enforce-eager = true

[env]
OMP_NUM_THREADS = 4
"""
TEXT = st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]))


def loaded(home, text):
    home.write(home.server_file("q"), text)
    return store.load("q")


def test_a_file_typed_by_hand(home):
    assert loaded(home, BY_HAND) == Server(
        "q",
        "Qwen/Qwen3-8B",
        port=8000,
        flags={"max-model-len": 32768, "seed": 1, "enforce-eager": True},
        env={"OMP_NUM_THREADS": "4"},
    )


def test_a_file_saved_on_windows(home):
    assert loaded(home, "\ufeff" + BY_HAND.replace("\n", "\r\n")) == loaded(home, BY_HAND)


def test_saving_keeps_comments_and_spelling(home):
    server = loaded(home, BY_HAND)
    changed = replace(server, gpus=[1], flags={"max-model-len": 32768, "seed": 2, "dtype": "half"})
    store.save(changed)
    text = home.server_file("q").read_text()
    assert store.load("q") == changed
    for kept in ("# The team's", "# the firewall", 'max_model_len = "32K"  # for AIME'):
        assert kept in text


def test_saving_keeps_a_link_into_dotfiles(home):
    target = home.write("dotfiles/q.toml", BY_HAND)
    home.server_file("q").parent.mkdir(parents=True)
    home.server_file("q").symlink_to(target)
    store.save(replace(store.load("q"), port=8001))
    assert "8001" in target.read_text()


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(TEXT, st.dictionaries(TEXT, st.none() | TEXT | st.lists(st.integers(0, 9)), max_size=3))
def test_what_is_saved_is_what_is_loaded(text, table):
    server = Server("q", "m", flags={"chat-template": text, "hf-overrides": table}, env={"A": text})
    store.save(server)
    assert store.load("q") == server


def test_secrets_are_kept_apart_and_private(home):
    env = {"HF_TOKEN": "hush-1", "HTTPS_PROXY": "http://me:hush-2@proxy", "HF_HOME": "/data"}
    server = Server("q", "m", flags={"api-key": ["hush-3"]}, env=env)
    store.save(server)
    assert "hush" not in home.server_file("q").read_text()
    assert stat.S_IMODE((paths.secrets_dir() / "q.toml").stat().st_mode) == 0o600
    assert store.load("q") == server


def test_the_keys_of_a_container_and_of_the_router_are_saved_above_the_tables(home):
    container = {"image": "vllm/vllm-openai", "engine": "podman", "engine_args": ["--pid=host"]}
    server = replace(loaded(home, BY_HAND), **container, mounts=["~/m:/m:ro", "hf:/hf", "/data"])
    server = replace(server, plain=True, on_demand=True, idle_stop="1h30m")
    store.save(server)
    assert store.load("q") == server
    assert server.idle_seconds == 5400
    assert replace(server, on_demand=False).idle_seconds is None
    mounts = [f"{home.root}/m:/m:ro", "hf:/hf", "/data:/data"]
    assert list(map(str, server.resolved_mounts)) == mounts


def test_a_variable_may_be_named_image(home):
    assert loaded(home, 'model = "m"\n[env]\nimage = "a.png"').env == {"image": "a.png"}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('model = "m"\nidle_stop = "15"', "with its unit"),
        ('model = "m"\nidle_stop = "15ms"', "with its unit"),
        ('model = "m"\nidle_stop = 900', "a time in quotes"),
        ('model = "m"\non-demand = true', "Did you mean on_demand"),
        ('model = "m"\n[vllm]\non_demand = true', "Move it above"),
        ('model = "m"\nengine = "lxc"', "docker or podman"),
        ('model = "m"\nimage = "--privileged"', "not an image"),
        ('model = "m"\nmounts = ["/a:b"]', "not a mount"),
        ('model = "m"\nengine_args = ["--cpus", 2]', "texts in quotes"),
        ('model = "m"\nprot = 1', "no setting 'prot'.*Did you mean port"),
        ('model = "m"\nmax-model-len = 1', r"go under \[vllm\]"),
        ("model = m", "not valid TOML.*line 1"),
        ("model = \u201cm\u201d", "straight quotes"),
        ("port = 1", "names no model"),
        ('model = "m"\nport = "8000"', "port must be a whole number"),
        ('model = "m"\nport = 70000', "between 1 and 65535"),
        ('model = "m"\ngpus = 0', "gpus must be a list"),
        ('model = "m"\ngpus = [0, 0]', "each named once"),
        ('model = "m"\nruntime = "tgi"', "vllm or sglang"),
        ('model = "m"\n[sglang]\ntp = 1', "would be ignored"),
        ('model = "m"\n[env]\nprofile = "action"', "Move it above"),
        ('model = "m"\n[vllm]\nenforce-eager = "yes"', "true or false"),
        ('model = "m"\n[vllm]\nseed = [1, 2]', "one value"),
        ('model = "m"\n[env]\n"A B" = "1"', "not the name of an environment variable"),
        ('model = "m\\u0000"', "NUL"),
        pytest.param("a = " + "[" * 5000, "nested too deeply", id="deep"),
        pytest.param("#" * 2**21, "the limit", id="huge"),
    ],
)
def test_a_mistake_is_named_with_its_file(home, text, complaint):
    with pytest.raises(BadInput) as caught:
        loaded(home, text)
    assert "q.toml" in caught.value.message
    assert re.search(complaint, f"{caught.value.message} {caught.value.hint}")
