"""Have Compose resolve a project's files. That needs no daemon, and starts and fetches nothing."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import yaml

from modelctl.errors import BadInput
from modelctl.importing.calls import read_source
from modelctl.runtimes.command_line import require_small_yaml
from modelctl.runtimes.secrets import masked_text

Table = dict[str, Any]

SECONDS = 10
CANNOT_READ = "Compose cannot read it: "

# In Compose's order of preference.
_MAIN_FILES = ("compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml")
_OVERRIDE_FILE = re.compile(r"(docker-)?compose\.override\.ya?ml")
_NO_FETCHING = {"COMPOSE_EXPERIMENTAL_GIT_REMOTE": "0", "COMPOSE_EXPERIMENTAL_OCI_REMOTE": "0"}
_NO_TELEMETRY = {"OTEL_SDK_DISABLED": "true"}
_UNSET = re.compile(r'The \\?"(\w+)\\?" variable is not set')
_REQUIRED = re.compile(r"required variable (\w+) is missing a value")
_NO_ENV_FILE = re.compile("env file .* not found")
_STAND_IN = "1000"  # It passes for a port, a size or a name.
_FREE_TEXT = ("command", "entrypoint", "environment")
# Compose quotes what it cannot parse, which may be a secret.
_QUOTED_LINE = re.compile(
    r"(?s)(in variable name|quoted value|contains whitespace|format for \S+) .*"
)


class Project:
    """The project that a Compose file belongs to, as `docker compose config` gives it."""

    def __init__(self, text: str, path: Path | None, unset_as: str) -> None:
        with suppress(yaml.YAMLError):  # Compose is the judge of that.
            require_small_yaml(text, path or "the input")
        self.folder = path.parent if path else Path.cwd()
        self.program = _find_compose(os.environ.get("PATH"))
        self.files = [path] if path else []
        self.unset: set[str] = set()
        self.lacking: set[str] = set()
        """Variables without which Compose refuses the whole project."""

        self._marked: dict[str, str] = {}
        self.text = text
        if not re.search(r"""(?m)^[{ \t]*["']?(services|include)["']? *:""", text):
            self.text = "services:\n" + re.sub(r"(?m)^", " ", text)  # out of a larger file
        is_as_saved = path and path.is_file() and read_source(path) == self.text
        self._choice = self._choice_of(path) if path and is_as_saved else ["--file=-"]
        self.model = self._resolved()
        if unset_as:
            self._marked = dict.fromkeys(self.unset - self._structural(), unset_as)
            self.model = self._resolved()

    @cached_property
    def written(self) -> Table:
        """The services before their variables are filled in. Older releases often cannot say."""
        with suppress(BadInput):
            return dict(self._config("--no-interpolate").get("services") or {})
        return {}

    def source_of(self, service: str) -> str:
        return json.dumps(self.written[service]) if service in self.written else self.text

    def environment_of(self, service: Table) -> Table:
        """Resolve the env files of one service, where those of the project could not all be."""
        alone = {key: service[key] for key in ("env_file", "environment") if key in service}
        text = json.dumps({"services": {"s": alone}}).replace("$", "$$")
        return dict(self._config(instead=text)["services"]["s"].get("environment") or {})

    def _choice_of(self, path: Path) -> list[str]:
        """Name the file to Compose, unless it finds it by itself, together with its companions."""
        listed = self._config(instead="services: {}\nx-files: x${COMPOSE_FILE:-}")["x-files"][1:]
        files = [self.folder / name for name in re.split("[:;,]", listed) if name]
        if path.resolve() in [file.resolve() for file in files]:
            self.files = files
            return []
        main = next((name for name in _MAIN_FILES if (self.folder / name).exists()), None)
        is_usual = path.name == main or (main and _OVERRIDE_FILE.fullmatch(path.name))
        return [] if is_usual and not listed else [f"--file={path}"]

    def _resolved(self) -> Table:
        """Resolve the project, though a service that is not vLLM's lacks a file or a variable."""
        options: list[str] = []
        while True:
            try:
                model = self._config(*options)
                break
            except BadInput as error:
                needed = set(_REQUIRED.findall(error.message))
                needed = needed or (self.unset and self.unset & self._structural())
                if _NO_ENV_FILE.search(error.message) and not options:
                    options = ["--no-env-resolution"]
                    if options[0] not in self._run("config", "--help").stdout:
                        raise
                elif needed <= self.lacking:
                    raise
                else:
                    self.lacking |= needed
        for name in sorted(self.lacking):  # Compose does not say which of them it missed.
            self.lacking.remove(name)
            try:
                model = self._config(*options)
            except BadInput:
                self.lacking.add(name)
        return model

    def _structural(self) -> set[str]:
        """List the variables in ports, volumes and the like, where Compose checks the value."""
        parts = [v for s in self.written.values() for k, v in s.items() if k not in _FREE_TEXT]
        return variables_in(json.dumps(parts))

    def _config(self, *options: str, instead: str | None = None) -> Table:
        choice = ["--file=-"] if instead else self._choice
        words = [*choice, "--profile=*", "config", "--format=json", "--no-consistency", *options]
        done = self._run(*words, text=instead or self.text)
        self.unset.update(_UNSET.findall(done.stderr))
        if done.returncode == 0:
            with suppress(ValueError):
                return dict(json.loads(done.stdout.replace("$$", "$")))  # It escapes each $ again.
        raise _refusal(done.stderr)

    def _run(self, *words: str, text: str = "") -> subprocess.CompletedProcess[str]:
        variables = self._marked | dict.fromkeys(self.lacking, _STAND_IN)
        return _run([*self.program, *words], self.folder, variables, text)


def variables_in(text: str) -> set[str]:
    return set(re.findall(r"\$\{?(\w+)", text))


@cache
def _find_compose(search_path: str | None) -> list[str]:
    for program in ("docker", "compose"), ("docker-compose",):
        if shutil.which(program[0], path=search_path):
            done = _run([*program, "version", "--short"], Path("/"), {}, "")
            if done.returncode == 0 and not done.stdout.startswith("1."):
                return list(program)
    raise BadInput(
        "A Compose file is read by Docker Compose, version 2 or later, and there is none on PATH.",
        "Install docker-compose-plugin, or the standalone docker-compose. It needs no daemon.",
        code="missing-compose",
    )


def _run(
    words: list[str], folder: Path, variables: Mapping[str, str], text: str
) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            words,
            cwd=folder,
            env={**os.environ, **variables, **_NO_FETCHING, **_NO_TELEMETRY, "PWD": str(folder)},
            input=text,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise BadInput(f"Compose did not read it within {SECONDS} s, the limit.") from None


def _refusal(output: str) -> BadInput:
    lines = [line.strip() for line in output.splitlines() if not line.startswith("time=")]
    said = masked_text(_QUOTED_LINE.sub(r"\1", " ".join(filter(None, lines))))[:400]
    hint = "`docker compose config` must accept it."
    if "remote resource is disabled" in said:
        said = "it includes a remote file, and import fetches nothing"
        hint = "Include a local copy."
    elif missing := _NO_ENV_FILE.search(said):
        said, hint = missing[0], "Put that file there. A project often has an example to copy."
    elif "project name" in said:
        hint = "Export COMPOSE_PROJECT_NAME with the name that the project runs under."
    elif re.search(r"(command|entrypoint)\.\d+ must be a string", said):
        hint = "Put quotes round each number in that list."
    return BadInput(f"{CANNOT_READ}{said.rstrip('.')}.", hint)
