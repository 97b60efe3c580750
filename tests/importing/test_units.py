import os
import random
import re
import shutil
import subprocess

import pytest

from modelctl import paths
from tests.conftest import missing

UNIT = """\
[Unit]
Description=vLLM
After=network.target

[Service]
WorkingDirectory=%h/llm
EnvironmentFile=%h/vllm.env
EnvironmentFile=-/absent
Environment="NAME=a b" 'EXTRA=--seed 1 --chat-template "x y"' BOTH=unit
Environment=CUDA_VISIBLE_DEVICES=1 SHARE=90%%
ExecStartPre=/bin/sleep 1
ExecStart=%h/venv/bin/vllm serve Org/M \\
# --enforce-eager \\
    --served-model-name ${NAME} $NAME x$NAME $$NAME \\
  ; --dtype half
    $EXTRA --port=${PORT}
Restart=always

[Install]
WantedBy=default.target
"""


def test_a_unit(read, home, monkeypatch):
    home.write("vllm.env", "# c\nBOTH=file\nPORT=9000\n")
    monkeypatch.setenv("PORT", "1")
    imported = read(UNIT, "vllm.service")
    server = imported.server
    assert server.flags == {
        "served-model-name": ["a b", "a", "b", "x$NAME", "$NAME"],
        "seed": 1,
        "chat-template": "x y",
        "host": "0.0.0.0",
    }
    assert (server.port, server.gpus, server.directory) == (9000, [1], f"{home.root}/llm")
    assert server.executable == f"{home.root}/venv/bin/vllm"
    assert (server.env["BOTH"], server.env["SHARE"]) == ("file", "90%")
    assert imported.left_out == ["After=", "ExecStartPre=", "Restart=", "WantedBy="]
    assert imported.commands[0] == "systemctl --user disable --now vllm.service"


def test_a_unit_sees_nothing_of_this_shell(read, monkeypatch):
    monkeypatch.setenv("FLAGS", "--seed 1")
    imported = read("[Service]\nExecStart=vllm serve m --host ::1 $FLAGS", "v.service")
    assert imported.server.flags == {"host": "::1"}
    assert imported.warnings == ["$FLAGS is not set, so it was read as empty."]


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("V= a $B # c ", "a $B # c"),
        ("  V='a \\n\nb'", "a \\n\nb"),
        ('V="a \\" \\n \\\nb"', 'a " \\n b'),
        ('V=a\\\nb\\\\ "c"', 'ab\\ "c"'),
        ("V=1\n; V=2\nexport V=3", "1"),
    ],
)
def test_the_format_of_an_environment_file(read, home, line, value):
    file = home.write("e", f"{line}\n")
    unit = f"[Service]\nEnvironmentFile={file}\nExecStart=vllm serve m"
    assert read(unit, "v.service").server.env == {"V": value}


def test_drop_ins_reset_and_replace(read, home):
    override = "[Service]\nEnvironment=\nEnvironment=B=2\nExecStart=\nExecStart=-vllm serve new"
    home.write("app/v.service.d/override.conf", override)
    server = read("[Service]\nEnvironment=A=1\nExecStart=vllm serve old", "v.service").server
    assert (server.model, server.env) == ("new", {"B": "2"})


def test_a_unit_in_the_users_home_is_stopped_as_the_users(read, home):
    text = "[Service]\nExecStart=%h/bin/vllm serve m\n[Install]\nWantedBy=multi-user.target"
    imported = read(text, "v.service")
    assert imported.server.executable == f"{home.root}/bin/vllm"
    assert imported.commands[0] == "systemctl --user disable --now v.service"


def test_a_unit_without_a_launch_is_not_called_a_script(refusal):
    assert "It runs only ollama" in refusal("[Service]\nExecStart=ollama serve", "o.service")


def test_a_template_needs_its_instance(read, refusal):
    template = "[Service]\nUser=nobody\nExecStart=%h/bin/vllm serve %I"
    assert "as in v@NAME.service. Import it by that name" in refusal(template, "v@.service")
    imported = read(template, "v@Org-M.service")
    assert (imported.server.model, imported.server.executable) == ("Org/M", "/root/bin/vllm")
    assert imported.commands[0] == "sudo systemctl disable --now v@Org-M.service"


@pytest.mark.parametrize(
    ("lines", "executable", "image"),
    [
        ("ExecStart=/bin/bash -lc '. /v/bin/activate && exec vllm serve $M'", "/v/bin/vllm", None),
        ("ExecStart=%h/start.sh ${M}", "/w/vllm", None),
        ("ExecStart=/usr/bin/docker run --name %n vllm/vllm-openai $M", None, "vllm/vllm-openai"),
        ("[Container]\nImage=vllm/vllm-openai\nExec=--model ${M}", None, "vllm/vllm-openai"),
    ],
)
def test_a_launch_behind_a_shell_or_an_engine(read, home, lines, executable, image):
    home.write("start.sh", '#!/bin/sh\nexec /w/vllm serve "$1"')
    server = read(f"[Service]\nEnvironment=M=m\n{lines}", "v.service").server
    assert (server.model, server.executable, server.image) == ("m", executable, image)


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        ("EnvironmentFile=/absent\nExecStart=vllm serve m", "/absent"),
        ("ExecStart=vllm serve m \\ \n --seed 1", "Line 3 begins with a flag"),
        ("ExecStart=vllm serve 'm", "never closed"),
        ("ExecStart=sh -c 'vllm serve $(cat m)'", "$(cat m)"),
        ("ExecStart=/usr/bin/docker compose up", "Import the Compose file"),
        ("ExecStart=/absent/serve.sh", "/absent/serve.sh, which is not on this machine"),
        ("ExecStart=/absent/serve-chat", "/absent/serve-chat, which is not on this machine"),
        ("ExecStart=vllm serve m > /var/log/v 2>&1", "no shell to read it"),
        ("ExecStart=vllm serve m --served-model-name a ; /bin/true", "no shell to read it"),
        ("ExecStart=vllm serve m # why", "where no comment can be"),
        ("Environment=P=1\nExecStart=vllm serve m --port=$P", "leaves $P as it stands"),
        ("ExecStart=vllm serve m --port ${P:-1}", "with no default"),
    ],
)
def test_a_mistake_is_named(refusal, lines, complaint):
    assert complaint in refusal(f"[Service]\n{lines}", "v.service")


@pytest.mark.parametrize(
    ("line", "kept", "ignored"),
    [
        (r'A=1 "B=a\d" C=2', {"A": "1"}, "BC"),
        (r"A=a\sb\\d B=a\ b", {"A": "a b\\d"}, "B"),
        ("A=http://me:p%40ss@proxy B=%%40 C=50%", {"B": "%40", "C": "50%"}, "A"),
    ],
)
def test_an_assignment_that_systemd_ignores_is_left_out(read, line, kept, ignored):
    unit = f"[Service]\nEnvironment={line}\nExecStart=vllm serve m --host ::1"
    imported = read(unit, "v.service")
    assert imported.server.env == kept
    assert [w.split()[0] for w in imported.warnings] == [f"Environment={n}=" for n in ignored]


def test_the_folders_that_systemd_makes_for_a_service(read):
    unit = "[Service]\nUser=nobody\nCacheDirectory=llm\nStateDirectory=%N\n"
    unit += "ExecStart=vllm serve $STATE_DIRECTORY --download-dir ${CACHE_DIRECTORY}"
    server = read(unit, "v.service").server
    assert (server.model, server.flags["download-dir"]) == ("/var/lib/v", "/var/cache/llm")


def test_a_linked_unit_has_the_drop_ins_of_the_folder_that_it_is_linked_into(read, home):
    installed = paths.config_home() / "systemd/user/v.service"
    home.write(f"{installed}.d/gpu.conf", "[Service]\nEnvironment=A=1")
    installed.symlink_to(home.root / "app/v.service")
    assert read("[Service]\nExecStart=vllm serve m", "v.service").server.env == {"A": "1"}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_drop_ins_count_as_in_systemd(read, home, seed):
    if not shutil.which("systemd-analyze"):
        missing("SYSTEMD", "systemd is not installed")
    chance, name = random.Random(seed), "llm-chat-big@a.service"
    owners = ("llm-chat-big@a", "llm-chat-big@", "llm-chat-", "llm-chat-@a", "llm-@", "llm-", "llm")
    for owner in [*(f"{each}.service" for each in owners), "service"]:
        for file in chance.sample("abcdefgh", 3):
            text = f"[Service]\nEnvironment={file.upper()}={owner} {chance.choice('XYZ')}={file}\n"
            home.write(f"app/{owner}.d/{file}.conf", text)
    unit = "[Service]\nExecStart=/usr/bin/env vllm serve m\n"
    home.write("app/llm-chat-big@.service", unit)
    environ = os.environ | {"SYSTEMD_LOG_LEVEL": "debug", "SYSTEMD_UNIT_PATH": f"{home.root}/app:"}
    command = ["systemd-analyze", "verify", "--man=no", name]
    dump = subprocess.run(command, env=environ, capture_output=True, text=True, check=False).stdout
    theirs = dict(re.findall(r"(?m)^\s+Environment: (\w)=(.*)", dump))
    assert read(unit, name).server.env == theirs != {}
