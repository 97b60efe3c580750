"""Shell scripts, and the servers that they become."""

import os

import pytest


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
        ("/opt/c/bin/conda run -n base vllm serve m", "/opt/c"),
        ("uv run --directory /srv vllm serve m", "/srv/.venv"),
        (". /opt/v/bin/activate; uv run vllm serve m", "/opt/v"),
        (". /opt/v/bin/activate; uv run --project /srv vllm serve m", "/srv/.venv"),
        ("pixi run vllm serve m", None),
        ("uv run --with vllm==0.11.0 vllm serve m", None),
        ("tmux new -d -s llm '. ~/v/bin/activate && vllm serve m'", "~/v"),
        ("$ sudo -u llm taskset -c 0-7 /opt/v/bin/vllm serve m", "/opt/v"),
    ],
)
def test_the_environment_gives_the_executable(read, home, script, executable):
    home.write("miniconda3/envs/v/bin/vllm", "")
    expected = executable and f"{os.path.expanduser(executable)}/bin/vllm"  # noqa: PTH111
    assert read(script).server.executable == expected


@pytest.mark.parametrize(
    ("before", "environment"),
    [("", ".venv"), (". /opt/v/bin/activate;", ".venv"), ("UV_PROJECT_ENVIRONMENT=env", "env")],
)
def test_uv_finds_its_project_above_the_folder(read, home, before, environment):
    home.write("app/pyproject.toml", "")
    server = read(f"cd scripts; {before} uv run vllm serve m", "scripts/serve.sh").server
    assert server.executable == f"{home.root}/app/{environment}/bin/vllm"


@pytest.mark.parametrize(
    ("script", "quoted"),
    [
        ("vllm serve m -tp $(nvidia-smi -L | wc -l)", "$(nvidia-smi -L | wc -l)"),
        ('N=`touch ran`; T="x$N"; vllm serve m --seed "${T:-1}"', "`touch ran`"),
        ("export HF_TOKEN=$(cat ~/token); vllm serve m", "$(cat ~/token)"),
        ("export $(xargs < .env); vllm serve m", "$(xargs < .env)"),
        ("docker run -v $(mktemp -d):/m vllm/vllm-openai m", "$(mktemp -d)"),
        ("PATH=/absent; $(which vllm) serve m", "$(which vllm)"),
        ("vllm serve m --port $((8000 + RANDOM))", "$RANDOM"),
        ("vllm serve m -tp ${TP:-$(nvidia-smi -L | wc -l)}", "TP=VALUE modelctl import"),
        ('cd "$(mktemp -d)/.."; vllm serve "$PWD"', "$(mktemp -d)"),
        ("f() { if lsof; then return; fi; P=2; }; P=1; f; vllm serve $P", "depends on `lsof`"),
        ("for P in 1 2; do lsof || break; done; vllm serve $P", "depends on `lsof`"),
        ('eval "$(direnv export bash)"; vllm serve m', "$(direnv export bash)"),
        ("f() { vllm serve m; }", "nothing that it runs here leads to one"),
        ("vllm serve $M", "M=VALUE modelctl import"),
        ('M=${1:-}; [ -n "$M" ] || exit 1; vllm serve "$M"', "$1 is not given"),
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
        ("docker run --env-file absent vllm/vllm-openai m", "reads absent, which is not here"),
        ("echo M=a > e; sed -i s/a/b/ e; . ./e; vllm serve ${M:-c}", "depends on `sed`"),
        ("echo M=a > e; date | sudo tee e; . ./e; vllm serve ${M:-c}", "depends on `date`"),
        ("P=1; let P+=1; vllm serve m --port $P", "depends on `let`"),
        ("A=(a); mapfile -t A <<< b; vllm serve ${A[0]}", "depends on `mapfile`"),
        ("A=(a b); unset 'A[0]'; vllm serve ${A[@]}", "unset A[...]"),
        ("P=1; ((P <<= 2)); vllm serve m --port $P", "P <<= 2"),
        ('vllm serve m --hf-overrides {"a":1,"b":2}', "Put JSON in single quotes"),
        ('echo $A; vllm serve "$MODEL"', "MODEL=VALUE modelctl import"),
        ("srun --container-image=i vllm serve m", "through srun"),
        ("set -- -vp1; while getopts vp: o; do P=$OPTARG; done; vllm serve $P", "`getopts`"),
        ("#SBATCH --container-image=i\nvllm serve m", "in an image"),
        ("FROM vllm/vllm-openai\nRUN pip install x", "import FILE -- ARGUMENT"),
        ("vllm serve '<your model>'", "placeholder"),
        ('FROM vllm/vllm-openai\nCMD ["--model", "$M"]', "Docker does not expand it"),
        ("docker compose up -d", "Import the Compose file"),
        ("vllm serve m \u2013port 1", "long dash"),
        ("grep a$|cat; P=2\nvllm serve m --port ${P:-1}", "cannot be read as shell"),
        ("vllm serve --model m --enforce-eager 1", "after --enforce-eager a word"),
        ("vllm serve --model m --max-model-len 4096 8192", "after --max-model-len a word"),
        ("echo model: m > c.yaml; vllm serve --config c.yaml --seed 1 2", "after --seed a word"),
        ("docker run --rm \\ # gone\n vllm/vllm-openai m", "before it names an image"),
        ("docker run --rm \\ \n vllm/vllm-openai m", "before it names an image"),
        ("docker run --rm\n vllm/vllm-openai m", "before it names an image"),
        ("vllm serve m --model other", "before its flags a word"),
        ("sglang serve --model-path m --tp 2 4", "after --tp a word"),
        ("f() { f; }; f", "nested too deeply"),
        ("A=aaaa; for i in {1..99}; do A=$A$A; done", "the limit"),
    ],
)
def test_what_cannot_be_read_is_named(refusal, home, script, quoted):
    assert quoted in refusal(script)
    assert not (home.root / "app/ran").exists()


@pytest.mark.parametrize(
    ("line", "flag", "value"),
    [
        ("vllm serve --model m --enable-chunked-prefill False", "enable-chunked-prefill", False),
        ("vllm serve m --enable_chunked_prefill=false", "enable-chunked-prefill", False),
        ("vllm serve --trust-remote-code true --model m", "trust-remote-code", True),
        ("vllm serve m --disable-log-requests True", "enable-log-requests", False),
        ("sglang serve --model-path m --trust-remote-code True", "trust-remote-code", True),
        ("sglang serve --model-path m --trust-remote-code False", "trust-remote-code", None),
    ],
)
def test_a_switchs_value_is_not_the_model(read, line, flag, value):
    imported = read(line)
    assert (imported.server.model, imported.server.flags.get(flag)) == ("m", value)
    assert "takes no value today" in imported.warnings[0]


def test_only_a_switch_loses_its_true(read):
    server = read("vllm serve --served-model-name m --model old --model=m --revision true").server
    assert (server.model, server.flags["revision"]) == ("m", "true")


@pytest.mark.parametrize("line", ['--model m "$A"', 'm --enforce-eager "$A"', '"$A" --model=m ""'])
def test_an_empty_word_is_not_the_model(read, line):
    assert read(f"A=; vllm serve {line}").server.model == "m"


def test_a_spare_word_is_not_shown(refusal):
    assert "hush" not in refusal("vllm serve --model m --api-key=hush-1 hush-2")


def test_a_container_may_repeat_the_verb(read):
    assert read("docker run vllm/vllm-openai serve --model m").server.model == "m"


@pytest.mark.parametrize(
    "lines",
    [
        "ARG A\nENV M=${A:-m}\nCMD vllm serve $M",
        "ARG A=m\nENV M=${A:-other}\nCMD vllm serve $M",
        'COPY . .\nCOPY --chmod=755 ["go.sh", "/go.sh"]\nCMD ["/go.sh"]',
        'WORKDIR /app\nADD *.sh ./\nCMD ["./go.sh"]',
    ],
)
def test_a_dockerfiles_defaults_and_copies(read, home, lines):
    home.write("app/go.sh", "vllm serve m")
    assert read(f"FROM cuda\n{lines}", "Dockerfile").server.model == "m"


def test_a_script_that_only_the_image_has_is_the_cause(refusal):
    assert "does not say how mine starts" in refusal("docker run mine /start.sh")


def test_a_missing_script_of_a_build_is_named_where_it_should_be(refusal, home):
    dockerfile = 'FROM cuda\nCOPY go.sh /start.sh\nCMD ["/start.sh"]'
    assert f"{home.root}/app/go.sh, which is not on" in refusal(dockerfile, "Dockerfile")


def test_nvidia_docker_is_docker(read):
    assert read("nvidia-docker run vllm/vllm-openai m").server.engine == "docker"


def test_a_makefile_is_told_how_to_give_its_command(refusal):
    assert "make -n TARGET" in refusal("serve:\n\tvllm serve $(MODEL)", "Makefile")


def test_one_of_several_launches_is_chosen(read, refusal):
    script = "for g in 0 1; do CUDA_VISIBLE_DEVICES=$g vllm serve m$g --port 800$g & done"
    assert "1: m0\n  2: m1" in refusal(script)
    server = read(script, label="2").server
    assert (server.model, server.gpus, server.port) == ("m1", [1], 8001)


@pytest.mark.parametrize(
    "asked",
    [
        "-L",
        "--query-gpu=name --format=csv,noheader",
        "--query-gpu=gpu_name --format=csv,noheader,nounits",
    ],
)
def test_the_gpus_are_counted_on_this_machine(read, nvml, asked):
    nvml.add(24)
    nvml.add(24)
    imported = read(f"CUDA_VISIBLE_DEVICES=0; vllm serve m -tp $(nvidia-smi {asked} | wc -l)")
    assert imported.server.flags["tensor-parallel-size"] == 2
    assert "this machine's answer" in imported.warnings[0]


@pytest.mark.parametrize("asked", ["--gres=gpu:a100:4", "--gpus-per-node=4", "-G 4"])
def test_a_slurm_job_has_what_it_asks_for(read, home, asked):
    server = read(
        f"""\
        #SBATCH {asked}
        ##SBATCH --gres=gpu:8
        #SBATCH --cpus-per-task=16  # of 64
        cd $SLURM_SUBMIT_DIR
        export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK
        srun -n 1 vllm serve m -tp ${{SLURM_GPUS_ON_NODE:-1}}
        """
    ).server
    assert (server.flags["tensor-parallel-size"], server.gpus) == (4, None)
    assert (server.directory, server.env) == (f"{home.root}/app", {"OMP_NUM_THREADS": "16"})


def test_a_job_on_several_nodes_is_not_taken_for_one(read):
    assert "several nodes" in read("#SBATCH -N 2\nsrun vllm serve m").warnings[0]


def test_an_unset_variable_in_arithmetic_is_named(read):
    imported = read("vllm serve m --port $((8000 + JOB % 100))")
    assert imported.warnings[0] == "$JOB is not set, so it was read as empty."


@pytest.mark.parametrize(
    "ending",
    [
        'CMD ["--model", "m", "--port", "81"]',
        "ENV M=m\nENTRYPOINT vllm serve $M \\\n --port ${PORT:-81}",
        'ENV TOP=/top\nWORKDIR $TOP/app\nCOPY . ${TOP}/app\nCMD ["bash", "go.sh"]',
    ],
)
def test_a_dockerfile_by_itself(read, home, ending):
    home.write("app/go.sh", "vllm serve m --port 81")
    imported = read(f"# Ours\nARG V=latest\nFROM vllm/vllm-openai:$V\n{ending}", "Dockerfile")
    server = imported.server
    assert (server.model, server.port, server.image) == ("m", 81, "localhost/app")
    assert "docker build -t localhost/app" in imported.warnings[0]


def test_each_launch_has_the_config_of_its_moment(read):
    script = 'for m in a b; do echo "model: $m" > c.yaml; vllm serve --config=c.yaml; done'
    assert [read(script, label=label).server.model for label in "12"] == ["a", "b"]


def test_an_env_file_is_read_as_the_script_wrote_it(read, home):
    home.write("app/e", "A=old")
    script = "docker run --env-file absent redis; echo A=new > e\n"
    assert read(f"{script}docker run --env-file e vllm/vllm-openai m").server.env == {"A": "new"}


def test_an_addition_to_an_images_search_path_is_left_out(read):
    imported = read("docker run --entrypoint sh i -c 'export PATH=/x:$PATH; vllm serve m'")
    assert "The variable PATH is left out" in imported.warnings[0]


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
        ("--gpus device=1 --gpus device=2", [1, 2], None, None),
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


@pytest.mark.parametrize(
    "line",
    [
        "python3 -m sglang.launch_server --model-path Org/M --tp 2",
        "sglang serve Org/M --tp-size 2",
        "uv run -m sglang.launch_server --model Org/M --tensor-parallel-size 2",
        "docker run --net host lmsysorg/sglang sglang serve --model Org/M --tp 2",
    ],
)
def test_a_launch_of_sglang(read, line):
    server = read(f"{line} --api-key hush").server
    assert (server.runtime, server.model, server.port) == ("sglang", "Org/M", 30000)
    assert server.flags == {"tp-size": 2, "api-key": "hush", "host": "127.0.0.1"}


def test_sglangs_first_gpu_becomes_the_list(read):
    line = "CUDA_VISIBLE_DEVICES=4,5,6,7 /v/bin/sglang serve m --tp 2 --base-gpu-id 1"
    server = read(line).server
    assert (server.gpus, server.executable) == ([5, 6], "/v/bin/sglang")
    assert "base-gpu-id" not in server.flags


@pytest.mark.parametrize(
    "script",
    [
        'M=$1; if [ "$M" = small ]; then M=tiny; fi; vllm serve "$M"',
        'case $1 in small) M=tiny;; big) M=huge;; *) exit 1;; esac; vllm serve "$M"',
        'if [ "$1" = small ]; then M=tiny; elif [ $1 = b ]; then M=b; else exit; fi; vllm serve $M',
    ],
)
def test_a_script_that_needs_an_argument_is_given_it(cli, home, script):
    file = home.write("serve.sh", script)
    assert "$1 is an argument" in cli("import", file, exit=2).stderr
    assert cli("import", file, "--json", "--", "small").json()["settings"]["model"] == "tiny"


def test_a_script_that_starts_and_stops(read):
    script = 'go() { vllm serve m; }; case "$1" in start) go;; stop) kill 1;; again) go;; esac'
    assert read(script).server.model == "m"


@pytest.mark.parametrize(
    "first",
    [
        "ask() { read -r A; case $A in y) ;; *) ask;; esac; }; ask",
        '[ "$EUID" = -1 ] || exec sudo "$0" "$@"',
        '[ -n "$1" ] || { nohup "$0" detached & exit; }',
    ],
)
def test_a_script_that_starts_over(read, first):
    assert read(f"{first}\nvllm serve m").server.model == "m"


@pytest.mark.slow
def test_a_wait_for_the_server_is_no_obstacle(read):
    script = "vllm serve m &\nn=0; while true; do curl x && break; n=$((n + 1)); sleep 1; done"
    assert read(f"{script}\nfor i in $(seq 60); do curl x && exit; done").server.model == "m"


def test_an_unknown_variable_matters_only_if_the_runtime_reads_it(read, refusal):
    imported = read("export STARTED=$(date); vllm serve m --host ::1")
    assert imported.server.env == {}
    assert imported.warnings[0].startswith("The variable STARTED is left out")
    assert "$(date)" in refusal("export VLLM_CACHE_ROOT=/c/$(date); vllm serve m")


@pytest.mark.parametrize(
    "script",
    [
        "unset HTTPS_PROXY NCCL_DEBUG; vllm serve m",
        "env -u HTTPS_PROXY --unset=NCCL_DEBUG vllm serve m",
        "[Service]\nUnsetEnvironment=HTTPS_PROXY NCCL_DEBUG\nExecStart=vllm serve m",
    ],
)
def test_what_is_unset_does_not_come_back_from_the_starting_shell(read, script):
    imported = read(script)
    assert imported.server.env == {"HTTPS_PROXY": ""}
    assert "It unsets NCCL_DEBUG" in imported.warnings[0]


def test_sudo_passes_on_variables_only_when_asked(read):
    assert read("export A=1; sudo B=2 vllm serve m").server.env == {"B": "2"}
    assert read("export A=1; sudo -E vllm serve m").server.env == {"A": "1"}


def test_lines_that_are_typed_into_tmux(read):
    script = "tmux new -d -s a\ntmux send-keys -t a 'export A=1' C-m\n"
    server = read(f"{script}tmux send-keys -t a 'vllm serve m' Enter").server
    assert (server.model, server.env) == ("m", {"A": "1"})


def test_a_file_that_lies_beside_the_script_but_not_here_is_named(read, home):
    home.write("app/llm/.env", "M=large")
    imported = read("[ -f .env ] && . .env; vllm serve ${M:-small}", "llm/serve.sh")
    assert imported.server.model == "small"
    assert imported.warnings[0].startswith("It finds no .env in this folder")


def test_a_models_profile_is_not_the_shells(read, home):
    home.write("app/large.profile", "M=large")
    script = ". ~/.profile; . ~/.local/bin/env; . ./large.profile; vllm serve ${M:-small}"
    assert read(script).server.model == "large"


def test_a_container_whose_name_is_unknown_has_no_command_to_stop_it(read):
    imported = read("docker run --name llm-$(date +%s) vllm/vllm-openai m")
    assert imported.commands == ["modelctl start m"]
