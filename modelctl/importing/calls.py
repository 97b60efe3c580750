"""What the readers of the three kinds of source have in common."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from modelctl.errors import BadInput
from modelctl.files import read_settings
from modelctl.importing.unknown import first_unknown, require_known

if TYPE_CHECKING:
    from modelctl.importing.container import Container

MAX_STEPS = 20_000
MAX_CHARACTERS = 2**20

_COMMENT = re.compile(r"(?<!\S)#.*")
_KEY_SPOKEN_OF = re.compile(r"(?<!unset )(?<!-u )\bVLLM_API_KEY|--api[-_]key")
_ANOTHER_SECRET = re.compile(r"(?i)(?<![a-z])(hf|hugging|ssl|tls|ssh|aws|s3|wandb)")


@dataclass(frozen=True)
class Call:
    """A command that the source would run, and its surroundings."""

    words: tuple[str, ...]
    directory: str
    """Where its relative paths start from."""

    moved: bool = False
    """Whether the source chose that directory."""

    env: Mapping[str, str] = field(default_factory=dict)
    """The variables that the source gives it."""

    inherited: Mapping[str, str] = field(default_factory=dict)
    """Those that it has without the source's doing."""

    environment: str | None = None
    """The activated Python environment: its folder, or the bare name of a conda one."""

    container: "Container | None" = None
    label: str | None = None
    left_out: tuple[str, ...] = ()
    stop: str | None = None
    """The command that stops the old launch."""

    at_boot: bool = False
    key_sign: str | None = None
    """Why to think that it has an API key, should none be found."""

    @property
    def program(self) -> str:
        return self.words[0].rpartition("/")[2] if self.words else ""

    @property
    def environ(self) -> dict[str, str]:
        return {**self.inherited, **self.env}

    def without(self, *things: str) -> "Call":
        return replace(self, left_out=(*self.left_out, *things))

    def written_as(self, text: str) -> "Call":
        """Note whether its source speaks of a key, which an unset variable may then hide."""
        found = _KEY_SPOKEN_OF.search(_COMMENT.sub("", text))
        return replace(self, key_sign=f"{found[0]} has no value here") if found else self

    def missing(self, env_file: object) -> "Call":
        """Note a file of variables that could not be read."""
        return replace(self, key_sign=f"{env_file} could not be read")

    def given_secrets(self, secrets: Iterable[str]) -> "Call":
        """Note secrets that an engine or systemd hands over, unless they are plainly others."""
        if all(_ANOTHER_SECRET.search(secret) for secret in secrets):
            return self
        return replace(self, key_sign="it is handed a secret that modelctl cannot read")

    def host_path(self, path: str) -> Path | None:
        """Where a file that it names lies on this machine. None if only its image has it."""
        seen = Path(self.directory, path)
        return self.container.host_path(seen) if self.container else seen


@dataclass
class Reading:
    """What is gathered while one source is read."""

    follow: Callable[[Call], bool]
    """Looks for launches in a call, and says whether it found one."""

    left_out: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    steps: int = 0

    def step(self) -> None:
        self.steps += 1
        if self.steps > MAX_STEPS:
            raise BadInput(f"It takes over {MAX_STEPS:,} steps to read, which is the limit.")

    def pass_over(self, call: Call, line: int) -> None:
        """For a script's command that is no launch."""
        name = "a command" if first_unknown(call.program) else call.program
        place = "in the container" if call.container else f"on line {line}"
        self.left_out.append(f"{name}, {place}")
        if call.container and "install" in call.words:
            self.warnings.append(
                "The old container installed packages as it started, and the new one will not. "
                "If vLLM needs them, build an image that has them."
            )

    def unset(self, variable: str) -> str:
        self.warnings.append(f"${variable} is not set, so it was read as empty.")
        return ""


def read_source(path: Path) -> str:
    require_known([str(path)])
    text = read_settings(path)
    if "\0" in text:
        raise BadInput(f"{path} is not UTF-8 text.", "Save it as UTF-8.")
    return text


def bounded(value: str) -> str:
    """A few lines that double a variable would otherwise fill the memory."""
    if len(value) > MAX_CHARACTERS:
        raise BadInput(f"A value in it grows past {MAX_CHARACTERS:,} characters, the limit.")
    return value
