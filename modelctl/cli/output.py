"""Print for every verb: results on stdout as text or JSON, and everything else on stderr."""

import json
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from modelctl.errors import ModelctlError
from modelctl.runtimes.secrets import masked_text

if TYPE_CHECKING:
    from rich.console import Console
    from rich.live import Live

_COMMAND = re.compile(r"(modelctl|loginctl) [a-z]| add --")
_spinners: "list[Live]" = []


@cache
def console(*, stderr: bool = False) -> "Console":
    """Give Rich's console with markup off, so that users' text stays text. Style with `Text`."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def report(result: Mapping[str, Any], render: Callable[[], None], *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        render()


def say(message: str) -> None:
    """Print a line of the result. The terminal wraps it, so a command in it can be pasted whole."""
    with paused():
        print(message, flush=True)


def note(message: str) -> None:
    _labelled("note", "cyan", message)


def warn(message: str) -> None:
    _labelled("warning", "yellow", message)


def can_ask() -> bool:
    return bool(sys.stdin) and sys.stdin.isatty() and sys.stderr.isatty()


def agrees(question: str) -> bool:
    """Ask a question to which Enter says yes."""
    with paused(), suppress(EOFError):
        print(f"{question} [Y/n] ", end="", file=sys.stderr, flush=True)
        return input().strip().lower() in ("", "y", "yes")
    return False


def report_error(error: ModelctlError, *, as_json: bool) -> None:
    def render() -> None:
        _labelled("error", "red", error.message)
        if error.hint:
            _labelled("hint", "cyan", error.hint)

    report({"error": error_fields(error)}, render, as_json=as_json)


def error_fields(error: ModelctlError) -> dict[str, str | None]:
    hint = error.hint and masked_text(error.hint)
    return {"code": error.code, "message": masked_text(error.message), "hint": hint}


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Yield a function that names the current step, shown only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda _step: None
        return
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    spinner = Spinner("dots", style="cyan")
    live = Live(spinner, console=console(stderr=True), transient=True, redirect_stdout=False)
    _spinners.append(live)
    try:
        with live:
            yield lambda step: spinner.update(text=Text(step))
    finally:
        _spinners.remove(live)


@contextmanager
def paused() -> Iterator[None]:
    """Take the progress line off the screen while something is printed on stdout."""
    for live in _spinners:
        live.stop()
    yield
    for live in _spinners:
        live.start()


def _labelled(label: str, colour: str, message: str) -> None:
    from rich.text import Text

    line = Text.assemble((f"{label}: ", f"bold {colour}"), masked_text(message))
    # A command must stay on one line to be pasted, and so must any line in a log.
    whole = label == "hint" or _COMMAND.search(message) or not sys.stderr.isatty()
    console(stderr=True).print(line, soft_wrap=bool(whole))
