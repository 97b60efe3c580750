"""Shell scripts. Where Bash can run one, it says what the launch is."""

import json
import os
import subprocess
import sys

import pytest

from modelctl.importing.search import Search

SHOW = "import json, os, sys; print(json.dumps([sys.argv[2:], os.getenv('V')]), file=open(3, 'w'))"
SCRIPTS = [
    r"""vllm serve a\ b 'c d' "e\"f\g" --x='a'"b"$OUTER/d ~/x a~ "" $'a\tb' a#b # no""",
    'vllm serve m \\\n  --a 1\\\n --b=c\\\nd "e\\\nf" `# why` \\\n --g',
    'A="1  2"; E=; vllm serve $A "$A" x${A}y $E "$E" $NONE ${E:-a b} "${E:-"c  d"}" ${E-z}',
    'M=Org/Big.v1; vllm serve ${M##*/} ${M%.*} ${M,,} ${M/Big/x} ${M:+--on "$M"} ${N:+off}',
    'A=(-a "b c" #it\'s\n $OUTER)\nA+=(z); N=(); vllm serve "${A[@]}" "${N[@]}" ${A[1]} "${A[*]}"',
    "true && vllm serve m > log --after",
    "mkdir -p logs && export V=1; M=m; f() { local M=n; }; f; vllm serve $M",
    "P=1; while [[ $# -gt 0 ]]; do P=$1; shift; done; until false; do vllm serve $P; break; done",
    "V=1; vllm serve m",
    "V=1; export V; V=2; vllm serve m",
    "V=1; V=2 vllm serve $V",
    "V=1 true; vllm serve m",
    "export V=a:~/b W=2; V+=$W; vllm serve m",
    "export V=1; unset V; vllm serve m",
    "set -a; V=1; set +a; vllm serve m",
    "(export V=1); vllm serve m",
    "V=1 nohup env V=2 vllm serve m > log 2>&1 --after </dev/null &\nwait",
    "vllm serve m 2>&1 | tee -a log",
    'cd /usr && export V=$PWD && exec vllm serve m "$@"',
    ': "${P:=80}"; [ -z "$P" ] && P=1; [[ $P == 8* && -d / ]] || P=2; vllm serve ${1:-m} $P',
    'if [ "$OUTER" = no ]; then P=1; elif test 2 -gt 1; then P=2; else P=3; fi; vllm serve $P',
    "case $OUTER in a|b) P=1;; o*) P=2;; *) P=3;; esac; vllm serve $P",
    'go() { local m=$1; shift; vllm serve "$m" "$@"; }\ngo m "a b"',
    "cat > notes <<EOF\nvllm serve no\nEOF\n# vllm serve no\necho vllm serve no\nvllm serve m",
    'for f in a b; do F="$F --$f"; done; eval "vllm serve \'m n\' $F"',
    "export V=1; bash -euo pipefail -c 'vllm serve $V $1' sh x",
    "set -a; . ./vars; set +a; vllm serve $V",
    'vllm serve "$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)/m" $(dirname $0)',
    'vllm serve "$( cd -- "$( dirname -- "${BASH_SOURCE[0]}" )" &> /dev/null && pwd )"',
    'vllm serve "$(cd "$(dirname "$0")" >/dev/null 2>&1 && pwd)"',
    "P=1; while getopts p: o; do P=2; done; command vllm serve $P",
    "P=1\nfor a do\n P=2\ndone\nvllm serve $P",
    "P=1\nif [ \\( -f a \\) -a -f b ]; then\n echo\nfi\n[ a \\> b ] && echo\nvllm serve $P",
    "echo x$ y; echo a$|cat\nexport V=1\nvllm serve m",
    "echo a | cat | cat # why\nexport V=1\nvllm serve m > log 2>&1",
    "echo a | cat | cat 2>&1\nV=1\nexport V\n\\vllm serve m 2>&1 | cat",
    "echo == é ==\nexport V=1\nvllm serve m",
    "LOG=$(date +%s).log; N=$((1 + 2)); vllm serve m > $LOG\nexit\nvllm serve never",
    """vllm serve m --j '{"a": "$B"}' --k "{\\"a\\": \\"$OUTER\\"}" --o '*' -x=a=b""",
]


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_script_is_read_as_bash_runs_it(home, monkeypatch, script):
    vllm = home.write("bin/vllm", f"#!{sys.executable} -IS\n{SHOW}")
    vllm.chmod(0o755)
    home.write("vars", "V='from a file'\n")
    monkeypatch.chdir(home.root)
    monkeypatch.setenv("PATH", str(vllm.parent), prepend=os.pathsep)
    monkeypatch.setenv("OUTER", "out er")
    path = home.write("serve.sh", script)
    subprocess.run(["bash", "-c", 'bash "$0" 3>shown', path], check=True, capture_output=True)
    (search := Search()).read(str(path))
    call = search.chosen(None)
    assert [list(call.words[1:]), call.env.get("V")] == json.loads(
        (home.root / "shown").read_text()
    )


def test_a_script_becomes_a_server(read, home):
    imported = read(
        """\
        #!/bin/bash
        set -euo pipefail
        cd /srv/llm
        source .venv/bin/activate
        export CUDA_VISIBLE_DEVICES=2,3 HF_HOME=$HOME/hf
        huggingface-cli login --token hush
        nohup python -m vllm.entrypoints.openai.api_server --model Qwen/Qwen3-8B -tp 2 > log &
        """
    )
    server = imported.server
    assert (server.name, server.port, server.gpus) == ("qwen3-8b", 8000, [2, 3])
    assert server.flags == {"tensor-parallel-size": 2, "host": "0.0.0.0"}
    assert server.env == {"HF_HOME": f"{home.root}/hf"}
    assert (server.executable, server.directory) == ("/srv/llm/.venv/bin/vllm", "/srv/llm")
    assert imported.left_out == ["huggingface-cli, on line 6", "its redirections", "nohup"]


@pytest.mark.parametrize(
    ("script", "executable"),
    [
        ("/opt/v/bin/python3.12 -u -m vllm.entrypoints.openai.api_server --model m", "/opt/v"),
        ("/usr/bin/python3 -m vllm.entrypoints.openai.api_server --model m", None),
        ("export PATH=/opt/v/bin:$PATH; vllm serve m", "/opt/v"),
        (". /opt/c/etc/profile.d/conda.sh; conda activate v; vllm serve m", "/opt/c/envs/v"),
        ("source /opt/c/bin/activate v; vllm serve m", "/opt/c/envs/v"),
        ('eval "$(conda shell.bash hook)"; conda activate v; vllm serve m', "~/miniconda3/envs/v"),
        (". $(x)/etc/profile.d/conda.sh; conda activate v; vllm serve m", "~/miniconda3/envs/v"),
        ("/opt/c/bin/conda run --no-capture-output -n v vllm serve m", "/opt/c/envs/v"),
        ("uv run --directory /srv vllm serve m", "/srv/.venv"),
        (". /opt/v/bin/activate; uv run vllm serve m", "/opt/v"),
        (". /opt/v/bin/activate; uv run --project /srv vllm serve m", "/srv/.venv"),
        ("tmux new -d -s llm '. ~/v/bin/activate && vllm serve m'", "~/v"),
        ("$ sudo -u llm taskset -c 0-7 /opt/v/bin/vllm serve m", "/opt/v"),
    ],
)
def test_the_environment_gives_the_executable(read, home, script, executable):
    home.write("miniconda3/envs/v/bin/vllm", "")
    expected = executable and f"{os.path.expanduser(executable)}/bin/vllm"  # noqa: PTH111
    assert read(script).server.executable == expected


@pytest.mark.parametrize(
    ("script", "quoted"),
    [
        ("vllm serve m -tp $(nvidia-smi -L | wc -l)", "$(nvidia-smi -L | wc -l)"),
        ('N=`touch ran`; T="x$N"; vllm serve m --seed "${T:-1}"', "`touch ran`"),
        ("export HF_TOKEN=$(cat ~/token); vllm serve m", "$(cat ~/token)"),
        ("export $(xargs < .env); vllm serve m", "$(xargs < .env)"),
        ("docker run -v $(pwd):/m vllm/vllm-openai m", "$(pwd)"),
        ("$(which vllm) serve m", "$(which vllm)"),
        ("vllm serve m --port $((8000 + 1))", "$((8000 + 1))"),
        ("read -r M; vllm serve $M", "reads $M"),
        ("vllm serve $1", "$1 is an argument"),
        ("vllm serve ${M:?name one}", "${M:?name one}"),
        ("set -u; vllm serve m --seed $NONE", "set -u"),
        ("vllm serve /hub/snapshots/*", "/hub/snapshots/*"),
        (". /absent/vars; vllm serve $M", "/absent/vars"),
        ("P=1; if lsof -i:1; then P=2; fi; vllm serve m --port $P", "depends on `lsof`"),
        ("vllm serve m --port $NONE", "$NONE is not set"),
        ("vllm serve m \\ \n  --seed 1", "Line 2 begins with a flag"),
        ("vllm serve m \\\n  # --seed 1 \\\n  --port 1", "Line 3 begins with a flag"),
        ("vllm serve 'm", "cannot be read as shell"),
        ("echo hello", "no launch"),
        ("srun -G2 vllm serve m", "through srun"),
        ("docker compose up -d", "Import the Compose file"),
        ("vllm serve m \u2013port 1", "long dash"),
        ("grep a$|cat; P=2\nvllm serve m --port ${P:-1}", "cannot be read as shell"),
        ("f() { f; }; f", "nested too deeply"),
        ("A=aaaa; for i in {1..99}; do A=$A$A; done", "the limit"),
    ],
)
def test_what_cannot_be_read_is_named(refusal, home, script, quoted):
    assert quoted in refusal(script)
    assert not (home.root / "app/ran").exists()


def test_one_of_several_launches_is_chosen(read, refusal):
    script = "for g in 0 1; do CUDA_VISIBLE_DEVICES=$g vllm serve m$g --port 800$g & done"
    assert "1: m0\n  2: m1" in refusal(script)
    server = read(script, label="2").server
    assert (server.model, server.gpus, server.port) == ("m1", [1], 8001)


def test_a_check_of_this_machine_does_not_hide_the_launch(read):
    script = "[ -d /absent ] || { echo no; exit 1; }\npgrep vllm || vllm serve /absent --port 1"
    assert read(script).server.port == 1


def test_docker_run(read, home, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hush-hush")
    home.write("app/vars", '# c\nA="kept quotes" # too\nB=file\n')
    imported = read(
        """\
        sudo docker run -dit --rm --name old --runtime nvidia --gpus '"device=2,3"' -eB=flag \\
          --env-file vars -e HF_TOKEN -e CUDA_VISIBLE_DEVICES=1 -p 127.0.0.1:9000:8001 -p 9090:90 \\
          -v ~/hf:/root/.cache/huggingface --mount type=bind,src=./m,dst=/m,readonly \\
          --ipc=host --ulimit memlock=-1 vllm/vllm-openai:v0.25.1 --model /m --port 8001
        """
    )
    server = imported.server
    assert (server.image, server.engine, server.gpus) == ("vllm/vllm-openai:v0.25.1", "docker", [3])
    assert (server.model, server.port, server.flags) == ("/m", 9000, {"host": "127.0.0.1"})
    assert server.env == {"A": '"kept quotes" # too', "B": "flag", "HF_TOKEN": "hush-hush"}
    assert server.mounts == [f"{home.root}/hf:/root/.cache/huggingface", f"{home.root}/app/m:/m:ro"]
    assert server.engine_args == ["--ulimit=memlock=-1"]
    assert {"--ipc", "--rm", "the published port 9090:90"} < set(imported.left_out)
    assert imported.commands == ["sudo docker stop old", "modelctl start m"]


@pytest.mark.parametrize(
    ("options", "gpus", "host", "port"),
    [
        ("--gpus all -p 81:8000", None, "0.0.0.0", 81),
        ("--gpus 2 --network host", [0, 1], "0.0.0.0", 8000),
        ("--gpus device=GPU-3a23 -p [::1]:81:8000", ["GPU-3a23"], "::1", 81),
        (
            "--device nvidia.com/gpu=1 --device nvidia.com/gpu=0 -p 80-81:7999-8000",
            [1, 0],
            "0.0.0.0",
            81,
        ),
        ("-e NVIDIA_VISIBLE_DEVICES=4,5 -p 8000", [4, 5], "0.0.0.0", None),
        ("--gpus all -e CUDA_VISIBLE_DEVICES=3", [3], None, None),
    ],
)
def test_a_containers_gpus_and_address(read, options, gpus, host, port):
    server = read(f"podman run {options} docker.io/vllm/vllm-openai m --host 0.0.0.0").server
    assert (server.gpus, server.flags.get("host"), server.port) == (gpus, host, port)
    assert server.env == {}


@pytest.mark.parametrize(
    "line",
    [
        "nvcr.io/nvidia/vllm:25.09-py3 vllm serve m --seed 1",
        "--entrypoint vllm mine serve m --seed 1",
        "-e S=1 --entrypoint bash vllm/vllm-openai -c 'pip install x && vllm serve m --seed $S'",
        "-v .:/etc/llm vllm/vllm-openai --config /etc/llm/c.yaml",
        "mine/vllm:1 --model m --seed 1",
    ],
)
def test_the_ways_that_an_image_comes_to_run_vllm(read, home, line):
    home.write("app/c.yaml", "model: m\nseed: 1\n")
    server = read(f"docker run redis; docker run {line}").server
    assert (server.model, server.flags) == ("m", {"seed": 1})


def test_a_containers_own_loopback_is_not_opened_up(read):
    server = read("docker run -p 81:8000 vllm/vllm-openai m --host 127.0.0.1").server
    assert (server.port, server.flags["host"]) == (81, "127.0.0.1")


def test_the_switch_from_a_container_that_restarts_always(read):
    imported = read("sudo docker run --name q --restart always --ipc host vllm/vllm-openai m")
    assert imported.commands == ["sudo docker stop q", "modelctl start m", "modelctl enable m"]
    supplied, returns = imported.notes
    assert "shared memory" in supplied
    assert "comes back at boot" in returns
