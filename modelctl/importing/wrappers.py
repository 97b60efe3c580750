"""See through programs that only run another, such as `nohup`, `env`, `sudo` and `conda run`."""

import os
import shlex
from dataclasses import replace
from pathlib import Path

from modelctl.importing.calls import Call
from modelctl.importing.unknown import first_unknown

# Each with those of its options that take the next word.
_WRAPPERS = {
    **dict.fromkeys(("nohup", "setsid", "time", "command", "tini", "dumb-init"), ""),
    **dict.fromkeys(("poetry run", "pipenv run", "pdm run"), ""),
    "exec": "-a",
    "env": "-u --unset -C --chdir",
    "sudo": "-u --user -g --group",
    "nice": "-n",
    "ionice": "-c -n",
    "stdbuf": "-i -o -e",
    "timeout": "-k -s",
    "taskset": "",
    "numactl": "-N -m -C -i -p --cpunodebind --membind --physcpubind --interleave --preferred",
    "screen": "-S -dmS -dmLS -Logfile -t -c",
    **dict.fromkeys(("tmux new", "tmux new-session"), "-s -ds -n -c"),
    "uv run": "--project --directory --python -p --with --extra --group --env-file",
    **{f"{tool} run": "-n --name -p --prefix --cwd" for tool in ("conda", "mamba", "micromamba")},
}
_TAKE_AN_OPERAND = ("timeout", "taskset")
_LEAVE_NO_TRACE = ("exec", "env", "time", "uv run", "conda run", "mamba run", "micromamba run")


def unwrapped(call: Call) -> Call | None:
    """Give the call that a wrapper makes, or None if this is no wrapper."""
    name = call.program if call.program in _WRAPPERS else " ".join([call.program, *call.words[1:2]])
    if name not in _WRAPPERS:
        return None
    words, env, options = list(call.words[len(name.split()) :]), dict(call.env), {}
    while words and (words[0].startswith("-") or (name in ("env", "sudo") and "=" in words[0])):
        key, equals, value = words.pop(0).partition("=")
        if not key.startswith("-"):
            env[key] = value
            continue
        if not equals and words and key in _WRAPPERS[name].split():
            value = words.pop(0)
        options[key] = value
        if name == "env" and key in ("-u", "--unset"):
            env.pop(value, None)
    words = words[name in _TAKE_AN_OPERAND :]
    if name.startswith("tmux"):
        words = ["sh", "-c", words[0] if len(words) == 1 else shlex.join(words)]
    inner = _placed(replace(call, words=tuple(words), env=env), name, options, call.words[0])
    return inner if name in _LEAVE_NO_TRACE else inner.without(name)


def _placed(call: Call, name: str, options: dict[str, str], program: str) -> Call:
    def given(*spellings: str) -> str | None:
        return next((options[key] for key in spellings if key in options), None)

    def absolute(path: str) -> str:
        return os.path.normpath(os.path.join(call.directory, path))  # noqa: PTH118

    if folder := given("--chdir", "--directory", "--cwd", *["-C"] * (name == "env")):
        call = replace(call, directory=absolute(folder), moved=True)
    if name == "uv run":
        project = absolute(given("--project") or ".")
        # Outside a project, uv runs in the environment that is active.
        in_project = "--project" in options or _is_project(project)
        if not call.environment or (in_project and "--active" not in options):
            call = replace(call, environment=f"{project}/.venv")
        if env_file := given("--env-file"):
            call = call.missing(env_file)
        return call.without(
            *(f"uv run {key}" for key in ("--with", "--env-file") if key in options)
        )
    if name.endswith(("conda run", "mamba run")):
        if prefix := given("-p", "--prefix"):
            return replace(call, environment=absolute(prefix))
        root = program.rpartition("/")[0].rpartition("/")[0] if name == "conda run" else ""
        if named := given("-n", "--name"):
            return replace(call, environment=f"{root}/envs/{named}" if root else named)
    return call


def _is_project(folder: str) -> bool:
    return bool(first_unknown(folder)) or os.access(Path(folder, "pyproject.toml"), os.F_OK)
