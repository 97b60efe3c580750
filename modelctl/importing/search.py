"""Find the launches of vLLM or SGLang in a source, and choose one."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from modelctl.errors import BadInput
from modelctl.importing import mistakes
from modelctl.importing.calls import Call, SourceReading, read_source
from modelctl.importing.compose.services import read_compose
from modelctl.importing.dockerfile import dockerfile_call
from modelctl.importing.engine_line import container_call
from modelctl.importing.formats import Format, format_of, unframed, without_prompts
from modelctl.importing.llama_swap import SwappedModel, read_llama_swap
from modelctl.importing.quadlet import read_quadlet
from modelctl.importing.shell.script import read_script
from modelctl.importing.unit import file_of, read_unit, sections_of
from modelctl.importing.unknown import argument, unknown
from modelctl.importing.wrappers import as_slurm_job, unwrapped

_SHELL = re.compile(r"(ba|da|z)?sh")
_SHEBANG = re.compile(r"#!.*\b(ba|da|z)?sh\b")
_MAY_LAUNCH = re.compile(r"(?i)vllm|sglang|docker|podman|\.sh\b|\$\{?@")
_ENTRY_POINTS = {
    ("vllm", "serve"): "vllm",
    ("vllm.entrypoints.cli.main", "serve"): "vllm",
    ("vllm.entrypoints.openai.api_server",): "vllm",
    ("vllm.entrypoints.launchers.api_server.entry",): "vllm",
    ("sglang", "serve"): "sglang",
    ("sglang.launch_server",): "sglang",
}

_GAP = "\ue000"  # A private-use character, which no launch holds.


class Search:
    """Follows a source's calls through wrappers, shells and engines until they reach a runtime."""

    def __init__(self, unset_as: str = "") -> None:
        self.reading = SourceReading(self._follow, unset_as=unset_as)
        self.swapped: dict[str, SwappedModel] = {}
        """What llama-swap knew of each launch, by its label."""

        self.text = ""
        self._found: list[Call] = []
        self._dead_ends: list[Call] = []

    def read(self, file: str, arguments: Sequence[str] = ()) -> None:
        """Search a file, or standard input for `-`. The arguments are those that it is run with."""
        path = None if file == "-" else Path(file).absolute()
        self.text = unframed(read_source(file_of(path) if path else Path("/dev/stdin")), path)
        self._source = self.text, path, list(arguments)
        try:
            self._read(*self._source)
        except RecursionError:
            raise BadInput(f"{file} is nested too deeply, or includes itself.") from None

    def chosen(self, label: str | None) -> list[Call]:
        """Give the one launch that is meant, or all of a llama-swap config's."""
        if not self._found:
            raise mistakes.no_launch(self.text, self._dead_ends)
        # A loop, or both branches of a test, may reach the same launch again.
        found = [call for index, call in enumerate(self._found) if self._found.index(call) == index]
        labels = [call.label for call in found]
        launches = {
            call.label if call.label and labels.count(call.label) == 1 else str(number): call
            for number, call in enumerate(found, 1)
        }
        if label is None and (len(launches) == 1 or self.swapped.keys() == launches.keys()):
            return found
        numbered = {str(number): key for number, key in enumerate(launches, 1)}
        label = label if label in launches else numbered.get(label or "", label)
        if label not in launches:
            problem = f"no launch {label}" if label else f"{len(launches)} launches"
            listing = "".join(f"\n  {key}: {_model_in(call)}" for key, call in launches.items())
            hint = f"Choose one: add --launch {next(iter(launches))}"
            raise BadInput(f"It holds {problem}:{listing}", hint, code="several-launches")
        return [launches[label].without(*(f"the launch {key}" for key in launches if key != label))]

    def incomplete_values(self) -> set[str]:
        """List what is left of values that hold an unset variable, as "sk-" is of "sk-$KEY".

        They are found by reading the source again, with a mark for each such variable.
        """
        marked = Search(unset_as=_GAP)
        if self.reading.met_unset:
            with suppress(BadInput, RecursionError):  # A mark may spoil a path further on.
                marked._read(*self._source)
        values = [each for call in marked._found for each in (*call.words, *call.env.values())]
        values += [each.partition("=")[2] for each in values if each.startswith("--")]
        return {each.replace(_GAP, "") for each in values if _GAP in each}

    def _read(self, text: str, path: Path | None, arguments: list[str]) -> None:
        here, kind = Call((), str(Path.cwd()), inherited=os.environ), format_of(text, path)
        if arguments and kind in (Format.UNIT, Format.COMPOSE, Format.LLAMA_SWAP):
            raise BadInput(f"It is {kind.value}, which takes no arguments.", code="usage")
        match kind:
            case Format.UNIT:
                sections = sections_of(text, path)
                read = read_quadlet if "Container" in sections else read_unit
                read(sections, path, self.reading)
            case Format.COMPOSE:
                read_compose(text, path, here, self.reading)
            case Format.DOCKERFILE:
                self._follow(dockerfile_call(text, path, arguments, here))
            case Format.LLAMA_SWAP:
                self.swapped = read_llama_swap(text, path, here, self.reading)
            case Format.VLLM | Format.SGLANG:
                file = here.absolute(str(path or "input"))
                self.reading.written[file] = text
                words = (kind.name.lower(), "serve", *arguments, "--config", file)
                self._follow(replace(here, words=words))
            case Format.SCRIPT:
                name = str(path or unknown("it asks for its own file", "Import it by its name."))
                text, here = without_prompts(text), as_slurm_job(here, text, self.reading.warnings)
                read_script(text, here, self.reading, arguments or None, name)
                if not (self._found or arguments):  # It may launch only if it is told to.
                    self.reading.warnings, self.reading.written = [], {}
                    read_script(text, here, self.reading, [argument(1)], name)

    def _follow(self, call: Call) -> bool:
        self.reading.step()
        if launch := _launch_in(call):
            self._found.append(self._with_config(launch))
            return True
        inner = unwrapped(call) or container_call(call, self.reading) or self._typed_in_tmux(call)
        if inner:
            return self._follow(inner)
        before = len(self._found)
        if not self._follow_script(call):
            self._dead_ends.append(call)
        return len(self._found) > before

    def _with_config(self, launch: Call) -> Call:
        """Read its --config now, since a script may write that file again for the next launch."""
        words = [each for word in launch.words for each in re.split("(?<=^--config)=", word)]
        if "--config" not in words[:-1]:
            return launch
        file = words[words.index("--config") + 1]
        return replace(launch, words=tuple(words), config=self.reading.content(launch, file))

    def _typed_in_tmux(self, call: Call) -> Call | None:
        """Give the shell that has been sent this line and the earlier ones, as if in one go."""
        match call.words:
            case ["tmux", "send-keys", "-t", pane, line, "C-m" | "Enter" | "ENTER"]:
                typed = self.reading.written
                lines = typed[f"tmux {pane}"] = f"{typed.get(f'tmux {pane}', '')}{line}\n"
                return replace(call, words=("sh", "-c", lines)).without("tmux")
        return None

    def _follow_script(self, call: Call) -> bool:
        """Search the script that a call runs, and say whether there is one."""
        words, options = list(call.words), ""
        if is_shell := _SHELL.fullmatch(call.program):
            del words[0]
            while words and words[0].startswith(("-", "+")):
                option = words.pop(0)
                options += "" if option.startswith("--") else option
                words = words[1:] if option.endswith("o") else words  # as in -o pipefail
        if words and "c" in options:
            read_script(words[0], call, self.reading, words[2:], "".join(words[1:2]) or "sh")
            return True
        if not words or not (is_shell or "/" in words[0]):
            return False
        text = self.reading.content(call, words[0])
        is_script = is_shell or words[0].endswith(".sh") or _SHEBANG.match(text)
        if is_script and _MAY_LAUNCH.search(text):
            read_script(text, call, self.reading, words[1:], call.absolute(words[0]))
            return True
        return False


def _launch_in(call: Call) -> Call | None:
    """Give the call with its runtime named and only that one's arguments, if it starts a server."""
    words = [call.program, *call.words[1:]]
    if re.fullmatch(r"python[\d.]*", words[0]):
        del words[0]
        while words and re.fullmatch("-[uBEIOPsSm]+|-[XW].*", words[0]):
            del words[: 2 if words[0] in ("-X", "-W") else 1]
        words[:1] = [word.removesuffix(".py").replace("/", ".") for word in words[:1]]
    if not words or any(word.startswith("--help") for word in words):
        return None
    for (module, *verb), runtime in _ENTRY_POINTS.items():
        if f".{words[0]}".endswith(f".{module}") and words[1 : 1 + len(verb)] == verb:
            return replace(call, words=(call.words[0], *words[1 + len(verb) :]), runtime=runtime)
    return None


def _model_in(call: Call) -> str:
    words = " ".join(call.words[1:])
    named = re.search(r"(?:^(?!-)|--model(?:-path)?[= ])([^\s\0]+)", words)
    return named[1] if named else "a model that is not known"
