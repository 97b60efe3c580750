"""Find the launches of vLLM in a source, and choose one."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from modelctl.errors import BadInput
from modelctl.importing.calls import MAX_CHARACTERS, Call, SourceReading, read_source
from modelctl.importing.engine_line import container_call
from modelctl.importing.mistakes import dead_end
from modelctl.importing.unknown import first_unknown, require_known
from modelctl.importing.wrappers import unwrapped

_SHELL = re.compile(r"(ba|da|z)?sh")
_SHEBANG = re.compile(rb"#!.*\b(ba|da|z)?sh\b")
_MODULES = {"vllm.entrypoints.openai.api_server": [], "vllm.entrypoints.cli.main": ["serve"]}
_UNIT = re.compile(r"^[ \t]*\[(Service|Container)\][ \t]*$", re.M)
_COMPOSE = re.compile(r"""^[{ \t]*["']?services["']? *:""", re.M)
_LONE_SERVICE = re.compile(r"(?:[ \t]*(?:#.*)?\n)* *[\w.-]+: *\n")
_EXPANDED_HEREDOC = re.compile(r"(?m)^[ \t]*(?:sudo )?(?:cat|tee)\b.*<<-? *\w")

_GAP = "\ue000"  # A private-use character, which no launch holds.

_FENCE = re.compile(r"(?m)^[ \t]*```[\w-]*[ \t]*$")
# As in `$ `, `(env) me@box:~/llm$ ` and `[root@box ~]# `. A bare # begins a comment.
_PROMPT = re.compile(
    r"(?m)^(?:\([\w.-]+\) )*(?:[ \t]*\$|(?:[\w.-]+@[\w.-]+:[^$#\n]*|\[\S+@[^]\n]+\])[$#]) "
)


class Search:
    """Follows a source's calls through wrappers, shells and engines until they reach vLLM."""

    def __init__(self, unset_as: str = "") -> None:
        self.reading = SourceReading(self._follow, unset_as=unset_as)
        self._found: list[Call] = []
        self._unreadable: list[str] = []
        self._dead_end: BadInput | None = None

    def read(self, file: str) -> None:
        """Search a file, or standard input for `-`."""
        from modelctl.importing.unit import file_of

        path = None if file == "-" else Path(file).absolute()
        text = without_fences(read_source(file_of(path) if path else Path("/dev/stdin")))
        self._source = text, path
        try:
            self._read(text, path)
        except RecursionError:
            raise BadInput(f"{file} is nested too deeply, or includes itself.") from None

    def chosen(self, label: str | None) -> Call:
        if not self._found:
            require_known(self._unreadable)
            raise self._dead_end or BadInput(
                "It holds no launch of vLLM.",
                "Give a Compose file, a systemd unit, or a script with `vllm serve`, "
                "`python -m vllm.entrypoints.openai.api_server`, `docker run` or `podman run`.",
                code="no-launch",
            )
        labels = [call.label for call in self._found]
        launches = {
            call.label if call.label and labels.count(call.label) == 1 else str(number): call
            for number, call in enumerate(self._found, 1)
        }
        if label is None and len(launches) == 1:
            return self._found[0]
        if label not in launches:
            problem = f"no launch {label}" if label else f"{len(launches)} launches"
            listing = "".join(f"\n  {key}: {_model_in(call)}" for key, call in launches.items())
            hint = f"Choose one: add --launch {next(iter(launches))}"
            raise BadInput(f"It holds {problem}:{listing}", hint, code="several-launches")
        return launches[label].without(*(f"the launch {key}" for key in launches if key != label))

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

    def _read(self, text: str, path: Path | None) -> None:
        from modelctl.importing.compose.services import read_compose
        from modelctl.importing.quadlet import is_quadlet, read_quadlet
        from modelctl.importing.shell.script import read_script
        from modelctl.importing.unit import read_unit

        here = Call((), str(Path.cwd()), inherited=os.environ)
        unit, compose = _UNIT.search(text), _COMPOSE.search(text) or _LONE_SERVICE.match(text)
        inner = unit or compose
        is_script = text.startswith("#!") or (
            inner and _EXPANDED_HEREDOC.search(text, 0, inner.start())
        )
        if unit and not is_script:
            (read_quadlet if is_quadlet(text) else read_unit)(text, path, self.reading)
        elif (compose and not is_script) or (path and path.suffix in (".yml", ".yaml")):
            read_compose(text, path, here, self.reading)
        else:
            text = text if is_script else without_prompts(text)
            read_script(text, here, self.reading, None, str(path) if path else None)
            if inner and not self._found:
                message = f"It is a script that writes a {'unit' if unit else 'Compose file'}."
                self._dead_end = BadInput(message, "Import that file.", code="no-launch")

    def _follow(self, call: Call) -> bool:
        self.reading.step()
        if (arguments := _vllm_arguments(call)) is not None:
            launch = replace(call, words=(call.words[0], *arguments))
            self._found += [] if launch in self._found else [launch]
            return True
        if inner := unwrapped(call) or container_call(call):
            return self._follow(inner)
        if first_unknown(call.program) or (call.program == "eval" and "vllm" in str(call.words)):
            self._unreadable += call.words
        elif call.program in ("docker", "podman"):
            self._unreadable += call.words[1:] if call.words[1:2] == ("run",) else []
        found = self._follow_script(call)
        self._dead_end = self._dead_end or dead_end(call)
        return found

    def _follow_script(self, call: Call) -> bool:
        from modelctl.importing.shell.script import read_script

        words, options, before = list(call.words), "", len(self._found)
        is_shell = _SHELL.fullmatch(call.program)
        if is_shell:
            del words[0]
            while words and words[0].startswith("-"):
                option = words.pop(0)
                options += "" if option.startswith("--") else option
                del words[: option.endswith("o")]
        if not words:
            return False
        if "c" in options:
            if first_unknown(words[0]):
                self._unreadable.append(words[0])
                return False
            read_script(words[0], call, self.reading, words[2:])
        elif (is_shell or "/" in words[0]) and not first_unknown(words[0], call.directory):
            path = call.host_path(words[0])
            if path and _may_launch(path, by_name=bool(is_shell)):
                seen = str(Path(call.directory, words[0]))
                read_script(read_source(path), call, self.reading, words[1:], seen)
        return len(self._found) > before


def _vllm_arguments(call: Call) -> list[str] | None:
    words = list(call.words[1:])
    verb = ["serve"] if call.program == "vllm" else None
    if re.fullmatch(r"python[\d.]*", call.program):
        while words and re.fullmatch("-[uBEIOPsS]+", words[0]):
            del words[0]
        if words[:1] == ["-m"] and words[1:]:
            verb, words = _MODULES.get(words[1]), words[2:]
        elif words and words[0].endswith("/vllm"):
            verb, words = ["serve"], words[1:]
    if verb is None or words[: len(verb)] != verb or "--help" in words:
        return None
    return words[len(verb) :]


def _may_launch(path: Path, *, by_name: bool) -> bool:
    """Whether it is a shell script that speaks of vLLM, an engine or another script."""
    if not (os.access(path, os.R_OK) and path.is_file()):
        return False
    with path.open("rb") as file:
        content = file.read(MAX_CHARACTERS)
    is_script = by_name or path.suffix == ".sh" or _SHEBANG.match(content)
    return bool(is_script and re.search(rb"(?i)vllm|docker|podman|\.sh\b", content))


def _model_in(call: Call) -> str:
    words = " ".join(call.words[1:])
    named = re.search(r"(?:^(?!-)|--model[= ])([^\s\0]+)", words)
    return named[1] if named else "vLLM"


def without_fences(text: str) -> str:
    """Drop a page's code fences. The text around them is blanked, so that line numbers hold."""
    parts = _FENCE.split(text)
    if parts[0].strip():
        return text
    return "".join(part if i % 2 else "\n" * part.count("\n") for i, part in enumerate(parts))


def without_prompts(text: str) -> str:
    typed, prompts = _PROMPT.subn("", text)
    return typed.replace("\\\n> ", "\\\n") if prompts else text
