"""The `completion` verb, which prints or installs the shipped script for a shell."""

import os
import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from modelctl import paths
from modelctl.cli import output
from modelctl.errors import BadInput
from modelctl.files import write_atomically


class Shell(StrEnum):
    bash = "bash"
    zsh = "zsh"
    fish = "fish"


SCRIPTS = {Shell.bash: "modelctl.bash", Shell.zsh: "_modelctl", Shell.fish: "modelctl.fish"}


def command(
    shell: Annotated[
        Shell | None,
        typer.Argument(metavar="[SHELL]", help="bash, zsh or fish. By default your login shell."),
    ] = None,
    install: Annotated[
        bool, typer.Option("--install", help="Write the script where the shell looks for it.")
    ] = False,
) -> None:
    """Print or install shell completion.

    It completes commands, flags, vLLM's flags, servers, profiles, GPU names and the models in the
    Hugging Face cache, and never starts Python. Install it again after an upgrade.
    """
    shell = shell or _login_shell()
    script = (paths.shipped("completions") / SCRIPTS[shell]).read_text()
    if install:
        target = _folder(shell) / SCRIPTS[shell]
        write_atomically(target, script, mode=0o644)
        output.say(f"Installed {target}\n{_next_step(shell, target)}")
    else:
        output.say(script.rstrip())


def _login_shell() -> Shell:
    try:
        return Shell(Path(os.environ.get("SHELL", "")).name)
    except ValueError:
        message = "$SHELL names none of bash, zsh and fish."
        raise BadInput(message, "Name one, as in: modelctl completion bash") from None


def _folder(shell: Shell) -> Path:
    data_home = paths.xdg("XDG_DATA_HOME", ".local/share")
    match shell:
        case Shell.bash:
            chosen = os.environ.get("BASH_COMPLETION_USER_DIR", "").partition(":")[0]
            return Path(chosen or data_home / "bash-completion") / "completions"
        case Shell.zsh:
            return data_home / "zsh" / "site-functions"
        case Shell.fish:
            return paths.config_home() / "fish" / "completions"


def _next_step(shell: Shell, target: Path) -> str:
    match shell:
        case Shell.bash:
            return (
                "New shells load it through bash-completion. Without that, add to ~/.bashrc:\n"
                f"  source {shlex.quote(str(target))}"
            )
        case Shell.zsh:
            return (
                "Add to ~/.zshrc, leaving out the second line if compinit runs further down:\n"
                f"  fpath+=({shlex.quote(str(target.parent))})\n"
                "  autoload -Uz compinit && compinit"
            )
        case Shell.fish:
            return "New shells load it by themselves."
