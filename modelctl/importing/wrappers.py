"""See through programs that only run another, such as `nohup`, `env`, `sudo` and `conda run`."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

from modelctl.errors import BadInput
from modelctl.importing.calls import Call, conda_folder
from modelctl.importing.unknown import first_unknown
from modelctl.servers.definition.server import ENGINES

_UV = "--project --directory --python -p --with -w --extra --group --env-file --from --index"
_SRUN = "--nodes --ntasks --cpus-per-task --gpus --gres --mem --partition --time --nodelist --chdir"
# Each with those of its options that take the next word.
_WRAPPERS = {
    **dict.fromkeys(("nohup", "setsid", "time", "command", "tini", "dumb-init", "unbuffer"), ""),
    **dict.fromkeys(("poetry run", "pipenv run", "pdm run", "pixi run"), ""),
    **dict.fromkeys(("taskset", "chrt", "gosu"), ""),
    "exec": "-a",
    "env": "-u --unset -C --chdir",
    **dict.fromkeys(("sudo", "runuser"), "-u --user -g --group"),
    "nice": "-n",
    "ionice": "-c -n",
    "stdbuf": "-i -o -e",
    "timeout": "-k -s --signal --kill-after",
    "flock": "-w -E",
    "numactl": "-N -m -C -i -p --cpunodebind --membind --physcpubind --interleave --preferred",
    "srun": f"-N -n -c -G -p -t -w -A -J -o -e {_SRUN}",
    "screen": "-S -dmS -dmLS -Logfile -t -c",
    **dict.fromkeys(("tmux new", "tmux new-session", "tmux new-window"), "-s -ds -n -c -t"),
    **dict.fromkeys(("uv run", "uvx"), f"{_UV} --package --extra-index-url --torch-backend"),
    **{f"{tool} run": "-n --name -p --prefix --cwd" for tool in ("conda", "mamba", "micromamba")},
}
_TAKE_AN_OPERAND = ("timeout", "taskset", "chrt", "gosu", "flock")
_LEAVE_NO_TRACE = ("exec", "env", "time", "uv run", "conda run", "mamba run", "micromamba run")
_IN_AN_IMAGE = re.compile("--(container|environment|uenv)")  # options of Slurm
_SLURM_COUNTS = {
    "--gpus|-G": "SLURM_GPUS SLURM_GPUS_ON_NODE",
    "--gpus-per-task": "SLURM_GPUS_PER_TASK SLURM_GPUS_ON_NODE",
    "--gpus-per-node": "SLURM_GPUS_PER_NODE SLURM_GPUS_ON_NODE",
    "--gres[= ]gpu:": "SLURM_GPUS_ON_NODE",
    "--cpus-per-task|-c": "SLURM_CPUS_PER_TASK",
    "--nodes|-N": "SLURM_NNODES SLURM_JOB_NUM_NODES",
}


def unwrapped(call: Call) -> Call | None:
    """Give the call that a wrapper makes, or None if this is no wrapper."""
    name = call.program if call.program in _WRAPPERS else " ".join([call.program, *call.words[1:2]])
    if name not in _WRAPPERS or call.words[:2] == ("command", "-v"):
        return None
    words, assigned, options = list(call.words[len(name.split()) :]), {}, {}
    while words and (words[0].startswith("-") or (name in ("env", "sudo") and "=" in words[0])):
        key, equals, value = words.pop(0).partition("=")
        if not key.startswith("-"):
            assigned[key] = value
            continue
        if not equals and words and key in _WRAPPERS[name].split():
            value = words.pop(0)
        options[key] = value
        if name == "env" and key in ("-u", "--unset"):
            call = call.unsetting([value])
    if name == "srun" and _IN_AN_IMAGE.search(" ".join(options)):
        return None
    words = words[1:] if name in _TAKE_AN_OPERAND else words
    if name.startswith("tmux"):
        words = ["sh", "-c", words[0] if len(words) == 1 else shlex.join(words)]
    if name == "env" and options.keys() & {"-", "-i", "--ignore-environment"}:
        call = call.unsetting(call.environ)
    # An engine is given what it names with -e, whether or not sudo would let that through.
    runs_engine = bool(words) and words[0] in ENGINES
    if name == "sudo" and not (runs_engine or re.search("E|preserve", " ".join(options))):
        lost = [f"the variable {key}, which sudo does not pass on" for key in call.env]
        call = replace(call, env={key: "" for key in call.env if first_unknown(key)}).without(*lost)
    inner = replace(call, words=tuple(words), env={**call.env, **assigned})
    inner = _placed(inner, name, options, call.words[0])
    return inner if name in _LEAVE_NO_TRACE else inner.without(name)


def as_slurm_job(call: Call, script: str, warnings: list[str]) -> Call:
    """Give a job's script the variables that follow from its #SBATCH lines."""
    if not (asked := " ".join(re.findall(r"(?m)^#SBATCH([^#\n]*)", script))):
        return call
    if _IN_AN_IMAGE.search(asked):
        message = "Slurm runs this job in an image, which import cannot follow."
        raise BadInput(message, "Import a copy with just the launch.", code="no-launch")
    given = {"SLURM_SUBMIT_DIR": call.directory}
    for option, variables in _SLURM_COUNTS.items():
        for count in re.findall(rf"\s(?:{option})[= ]*(?:[\w.-]+:)*(\d{{1,3}})(?!\S)", asked):
            given |= dict.fromkeys(variables.split(), count)
    if count := given.get("SLURM_GPUS_ON_NODE"):
        given["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, range(int(count))))
    if given.get("SLURM_NNODES", "1") != "1":
        warnings.append("The job has several nodes, and this is one. Check its rank and its GPUs.")
    return replace(call, inherited={**given, **call.inherited})


def _placed(call: Call, name: str, options: dict[str, str], program: str) -> Call:
    def given(*spellings: str) -> str | None:
        return next((options[key] for key in spellings if key in options), None)

    short = "-C" if name == "env" else "-c" if name.startswith("tmux") else ""
    if folder := given("--chdir", "--directory", "--cwd", short):
        call = replace(call, directory=call.absolute(folder), moved=True)
    if name == "uv run":
        return _under_uv(call, options)
    if name.endswith(("conda run", "mamba run")):
        if prefix := given("-p", "--prefix"):
            return replace(call, environment=call.absolute(prefix))
        root = program.rpartition("/")[0].rpartition("/")[0] if name == "conda run" else ""
        if named := given("-n", "--name"):
            folder = root and conda_folder(call.absolute(root), named)
            return replace(call, environment=folder or named)
    return call


def _under_uv(call: Call, options: dict[str, str]) -> Call:
    if options.keys() & {"-m", "--module"}:
        call = replace(call, words=("python", "-m", *call.words))
    start = call.absolute(options.get("--project", "."))
    project = first_unknown(start) or call.folder_with("pyproject.toml", start)
    # Outside a project, uv runs in the environment that is active.
    in_project = project or "--project" in options
    if re.match("vllm|sglang", options.get("--with") or options.get("-w", "")):
        call = replace(call, environment=None)  # uv makes one for that run alone.
    elif not call.environment or (in_project and "--active" not in options):
        folder = Path(project or start, call.environ.get("UV_PROJECT_ENVIRONMENT") or ".venv")
        call = replace(call, environment=str(folder))
    if env_file := options.get("--env-file"):
        call = call.missing(env_file)
    return call.without(*(f"uv run {key}" for key in ("--with", "--env-file") if key in options))
