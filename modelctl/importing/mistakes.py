"""Name the cause when a source holds no launch, or one that a runtime could not have taken."""

import os
import re
from collections.abc import Sequence

from modelctl.errors import BadInput
from modelctl.importing.calls import Call, read_source
from modelctl.importing.formats import Format, format_of
from modelctl.importing.unknown import GIVE_ARGUMENTS, require_known, to_set
from modelctl.runtimes.command_line import MODEL, CommandLine
from modelctl.servers.definition.server import ENGINES

_LAUNCH = re.compile(r"\b(vllm|sglang) serve\b|\bsglang\.launch_server|\.openai\.api_server")
_STRAYS = {
    r".*\xa0--\w.*|--[\w-]+\xa0.*": (
        "The launch has a no-break space beside a flag, as text from a web page may.",
        "Type a plain space in its place.",
    ),
    r" +--\w.*": (
        "The launch has a \\ in the middle of a line, as when continued lines are joined.",
        "Remove each \\ that does not end a line.",
    ),
    r"#(--?\w.*|\w+)?": (
        "The launch has a # where no comment can be, so the server would be given it.",
        "Remove the comment from the command.",
    ),
    r"[12&]?>>?(&[12]|/\S+)?|\|\|?|&&?|\\?;": (
        "The launch has a redirection, |, & or ;, and no shell to read it.",
        "Remove it from the command: modelctl keeps the log itself.",
    ),
    r"--[\w-]+ .*": (
        "The launch has a flag and its value as one word.",
        "Give them as two items, or join them with =.",
    ),
    "[\u2013\u2014]-?\\w.*|[\u2018\u201c]\\S*": (
        "The launch has a curly quote or a long dash, as a word processor types them.",
        "Type plain quotes and hyphens in their place.",
    ),
}


def require_no_strays(words: Sequence[str]) -> None:
    for pattern, (message, hint) in _STRAYS.items():
        if any(re.fullmatch(pattern, word) for word in words):
            raise BadInput(message, hint)


def require_one_model(line: CommandLine, words: Sequence[str]) -> None:
    """Refuse a spare word that would take the model's place. It may be a key, so is not shown."""
    model = line.model or ""
    is_first = model in words[:1]  # There it rightly overrides a --config file.
    named = {g.value for g in line.given if g.name == MODEL and not (g.file and is_first)}
    by_flag = re.search(rf"--model[\w-]*[ =]{re.escape(model)}(?!\S)", " ".join(words))
    if len(named) > 1 and model in words and not by_flag:
        flags = [word for word in words[: words.index(model)] if word.startswith("--")]
        place = f"after {flags[-1].partition('=')[0]}" if flags else "before its flags"
        message = f"The launch names a model, and {place} a word that would take its place."
        raise BadInput(message, "Remove one. A switch takes no value, and most flags take one.")


def add_likely_causes(error: BadInput, text: str, warnings: list[str]) -> None:
    """Add what may lie behind an error, as an empty variable does behind a flag with no value."""
    if error.code == "unknown-value":
        return
    if (space := re.search(r"(?m)^[^#\n]*\xa0", text)) and "no-break" not in error.message:
        error.message += f" Line {_line_of(space)} has a no-break space, as a web page may."
        error.hint = "Type a plain space in its place."
    is_about_model = "model" in error.message
    error.message = " ".join([error.message, *dict.fromkeys(warnings)])
    if unset := re.findall(r"\$(\w+) is not set, so", error.message):
        models = [to_set(name) for name in unset if is_about_model and "MODEL" in name]
        error.hint = models[0] if models else error.hint or to_set(unset[0])
    elif is_about_model and re.search(r"\$\d is not given|would exit", error.message):
        error.hint = GIVE_ARGUMENTS


def no_launch(text: str, dead_ends: list[Call]) -> BadInput:
    """Explain a source without a launch, from the calls that could not be followed."""
    for explain in (_hidden_launch, _unread_program):
        if error := next(filter(None, map(explain, dead_ends)), None):
            return error
    written = re.search(r"(?m)^[ \t]*(\[(Service|Container)\]|services:)$", text)
    if written and format_of(text, None) is Format.SCRIPT:
        kind = "a Compose file" if written[1] == "services:" else "a unit"
        return _refusal(f"It is a script that writes {kind}.", "Import that file.")
    if unreached := re.search(rf"(?m)^[^#\n]*?({_LAUNCH.pattern})", text):
        return _refusal(
            f"Line {_line_of(unreached)} has a launch, but nothing that it runs here leads to one.",
            "Set the variables or give the arguments that do: modelctl import FILE -- ARGUMENT...",
        )
    programs = dict.fromkeys(call.program for call in dead_ends if call.words)
    runs = f" It runs only {', '.join([*programs][:8])}." * bool(programs)
    return _refusal(
        f"It holds no launch of vLLM or SGLang.{runs}",
        "Give a script, unit, Compose file or llama-swap config that starts one, or vLLM's config.",
    )


def _hidden_launch(call: Call) -> BadInput | None:
    """Explain a call that is all but sure to lead to a launch."""
    line, image = " ".join(call.words), call.container.image if call.container else ""
    is_engine = call.program in ENGINES and call.words[1:2] == ("run",)
    require_known([call.program, image, *call.words * is_engine])
    if re.search("vllm|sglang", line):
        require_no_strays([image])  # The engine would take one for the image.
    if (is_engine and not call.container) or image.startswith(" "):
        message = "Its `run` command ends before it names an image."
        return _refusal(message, "End each line in \\, with no space or comment after it.")
    if re.match(r"(\S*/)?(docker|podman)[ -]compose\b", line):
        return _refusal("It runs Compose.", "Import the Compose file.")
    if _LAUNCH.search(line) and call.program not in ("pkill", "pgrep", "grep"):
        message = f"It starts the server through {call.program}, which import cannot follow."
        return _refusal(message, "Import a copy with just the launch.")
    if "vllm.entrypoints.api_server" in call.words:
        message = "It runs vllm.entrypoints.api_server, a demonstration without OpenAI's API."
        return _refusal(message, "If clients can use that API, write vllm serve in a copy.")
    return None


def _unread_program(call: Call) -> BadInput | None:
    """Explain a call that runs a file, which may hold the launch."""
    files = [word for word in call.words[:3] if word.endswith((".sh", ".py"))]
    for file in files or [word for word in call.words[:1] if "/" in word]:
        require_known([call.absolute(file)])
        if (path := call.host_path(file)) is None:
            break
        if not os.access(path, os.F_OK):
            hint = "Import it on the machine that has that file."
            shown = path if call.container else file
            return _refusal(f"It runs {shown}, which is not on this machine.", hint)
        if file.endswith(".sh"):
            read_source(path)  # It says why, if it cannot.
        elif file.endswith(".py"):
            hint = "Import the command that this program runs."
            return _refusal(f"It runs the Python program {file}, which import cannot read.", hint)
    image = call.container.image if call.container else ""
    if re.search("vllm|sglang", image) or (image and files):
        hint = "In a copy, give the container the whole command, such as: vllm serve MODEL"
        return _refusal(f"It does not say how {image} starts its server.", hint)
    return None


def _line_of(found: re.Match[str]) -> int:
    return found.string.count("\n", 0, found.end()) + 1


def _refusal(message: str, hint: str) -> BadInput:
    return BadInput(message, hint, code="no-launch")
