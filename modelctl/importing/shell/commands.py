"""Carry out a script's simple commands: assignments, builtins, functions and programs."""

import os
import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

from tree_sitter import Node

from modelctl.errors import BadInput
from modelctl.importing.calls import Call, bounded
from modelctl.importing.shell.conditions import Status, holds
from modelctl.importing.shell.expansion import ASSIGNMENT, Expander
from modelctl.importing.shell.parsing import Word, line_of, parse, shape_of, text_of, unreadable
from modelctl.importing.shell.state import KEYBOARD, listed, marked
from modelctl.importing.shell.utilities import printed
from modelctl.importing.unknown import as_tested, first_unknown, needs_running, reason_of, unknown
from modelctl.importing.wrappers import unwrapped

_DECLARATIONS = ("export", "declare", "typeset", "local", "readonly")
_RESERVED = ("{", "}", "!", "if", "then", "elif", "else", "fi", "do", "done", "case", "esac")
_HARMLESS = ("true", ":", "wait", "disown", "shopt", "unset")
_RARELY_FAIL = ("mkdir", "touch", "sleep", "ulimit", "umask", "chmod", "module", "trap")
_SHELL_SETUP = re.compile(
    r"(bashrc|zshrc|/\.(bash_|z)?profile|/etc/profile(\.d/(modules|lmod)\.sh)?|/mamba\.sh"
    r"|/\.(local/bin|cargo)/env)$"  # uv's installer writes these
)
_IN_PLACE = re.compile(r"-[a-zA-Z]*i|--in-?place")
_QUIET = re.compile(r"-\w*q")
_ON_FAILURE = {"grep": "", "expr": "0\n"}  # What each prints when its status is 1.
_SETUP_HOOK = re.compile(r"(conda|mamba|pyenv|brew|CONDA_EXE|MAMBA_EXE)\S* ['\"]?(shell|init)")


class Jump(Exception):
    """The script met one of the keywords that leave a loop, a function or the shell."""

    KEYWORDS = ("break", "continue", "return", "exit")

    def __init__(self, keyword: str, status: Status) -> None:
        self.keyword, self.status = keyword, status


@dataclass
class CommandRunner(Expander):
    """The part of a shell that takes one command at a time."""

    functions: dict[str, tuple[list[Node], str]] = field(default_factory=dict)
    """Each one's body, and the file that it is in."""

    local: set[str] | None = None
    """The variables of the function that is being followed."""

    calls: tuple[str, ...] = ()
    """The functions that are being followed."""

    substitution: str = ""
    """The `$(...)` that is being followed."""

    doubt: str = ""
    """The mark of why the branch that is being followed may not be taken."""

    exit_is_final: bool = True
    """False after a test that may fail only here and now, as of a folder, a pid file or a token."""

    @abstractmethod
    def statements(self, nodes: Sequence[Node]) -> Status: ...

    @abstractmethod
    def until(self, keywords: Sequence[str], action: Callable[[], Status]) -> Status:
        """Follow commands up to their end, or up to a jump by one of these keywords."""

    def run(self, text: str) -> Status:
        return self.statements(parse(text).named_children)

    def simple(self, words: list[Word], node: Node, *, redirected: bool) -> Status:
        shapes = list(map(shape_of, words))
        count = next((i for i, shape in enumerate(shapes) if not ASSIGNMENT.match(shape)), None)
        if count is not None and shapes[count] in _DECLARATIONS:
            self._declare(shapes[count], words[count + 1 :])
            return True
        if shapes[0] in _RESERVED:  # The grammar has lost the script's nesting.
            raise unreadable(node)
        if shapes[0] == "[[":
            readers = {"==": self.pattern, "=": self.pattern, "!=": self.pattern}
            readers["=~"] = partial(self.pattern, regex=True)
            pairs = zip(shapes, words[1:-1], strict=False)
            return self._test([readers.get(s, self.text)(w) for s, w in pairs], node, patterns=True)
        if shapes[0] in ("source", ".") and shapes[1:] == ["\1"] and "<(" in text_of(node):
            return self._source(self.content(words[1]), text_of(node), [])
        arguments = [] if count is None else self.fields(*words[count:])
        if arguments[:1] == ["builtin"] or arguments[:2] == ["command", "cd"]:
            del arguments[0]
        if not arguments:
            has_substitution = "$(" in text_of(node) or "`" in text_of(node)
            for word in words[:count]:
                self.assign(word)
            return self.status if has_substitution else True
        with self._restoring(names := set[str]()):
            names |= {self.assign(word) for word in words[:count]}
            self.state.exported |= names
            if arguments[0] in self.functions:
                # "$@" of a script that has no arguments passes that on.
                has_none = self.state.arguments is None and text_of(node).rstrip('"}').endswith("@")
                return self._function(arguments[0], arguments[1:] or (None if has_none else []))
            if arguments[0] == "cd" and _has_other_folder(node) and self._is_absent(arguments[-1]):
                return False  # Without one, it is taken for a folder of the script's own machine.
            if self.state.run_builtin(arguments):
                return True
            call = self.state.call(arguments).without(*["its redirections"] * redirected)
            return self._builtin(call, node)

    def content(self, word: Word) -> str:
        """Give the text of the file that a word names, which may be a `<(...)`."""
        match word:
            case [Node(type="process_substitution") as node]:
                return self.output_of(node)
        return self._text_in(self.text(word))

    def write(self, file: str, appends: bool, text: str) -> None:
        """Note what a file would hold, since the launch may read it."""
        place = self.reading.place_of(self.state.place, file)
        if not (first_unknown(place) or place.startswith("/dev/")):
            before = self._text_in(file) if appends and not self._is_absent(file) else ""
            before = before if len(before) < 2**16 else needs_running(f"the log {file}")
            self.reading.written[place] = self.doubt or bounded(before + text)

    def _is_absent(self, file: str) -> bool:
        place = self.reading.place_of(self.state.place, file)
        is_known = self.state.place.host_path(file) and not first_unknown(place)
        return bool(is_known) and not (place in self.reading.written or os.access(place, os.F_OK))

    def _text_in(self, file: str) -> str:
        return self.reading.content(self.state.place, file, self.substitution or "it")

    @contextmanager
    def _restoring(self, names: set[str]) -> Iterator[None]:
        """Put back the variables that are in `names` by the end."""
        before = self.state.copy()
        try:
            yield
        finally:
            self.state.restore(names, before)

    def _function(self, name: str, arguments: list[str] | None) -> Status:
        if name in self.calls and self.doubt:  # It may try again, as after a wrong answer.
            raise Jump("exit", self.doubt)
        body, file = self.functions[name]
        outer = self.state.arguments, self.local, self.calls
        self.state.arguments, self.local, self.calls = arguments, set(), (*self.calls, name)
        try:
            with self._restoring(self.local):
                return self._in_file(file, partial(self.statements, body))
        finally:
            self.state.arguments, self.local, self.calls = outer

    def _in_file(self, file: str, action: Callable[[], Status]) -> Status:
        """Follow a function's body or a sourced file, up to its `return`."""
        with self._restoring({"BASH_SOURCE"}):
            self.state.preset(BASH_SOURCE=file)
            return self.until(["return"], action)

    def _declare(self, command: str, words: list[Word]) -> None:
        options = "".join(shape for shape in map(shape_of, words) if shape.startswith("-"))
        is_global = command in ("export", "readonly") or "g" in options
        local = None if is_global else self.local
        for word in (word for word in words if word[0] != "-" and not {*"fFp"} & {*options}):
            parsed = ASSIGNMENT.match(shape_of(word))
            for text in [parsed[1]] if parsed else self.fields(word):
                name, equals, value = text.partition("=")
                self.state.associative |= {name} if "A" in options else set()
                self.state.integers |= {name} if "i" in options else set()
                if parsed:
                    self.assign(word)
                elif equals:
                    self.state.put(name, value)
                elif local is not None and name not in local:
                    self.state.values.pop(name, None)
                if local is not None:
                    local.add(name)
                if command == "export" or "x" in options:
                    self.state.export(name, exported="n" not in options)
                elif {*"nlu"} & {*options}:
                    self.state.hidden = needs_running(f"`{command} {options} {name}`")
                self.state.hidden = first_unknown(name) or self.state.hidden

    def _test(self, words: list[str], node: Node, *, patterns: bool = False) -> Status:
        self.exit_is_final = words != list(map(as_tested, words))  # It asks for an argument.
        place = self.state.place
        for index, (test, file) in enumerate(pairwise(words)):
            if test not in ("-e", "-f"):
                continue
            if self.reading.place_of(place, file) in self.reading.written:
                words[index] = "-n"  # which holds, as the script has made that file
            elif self._is_absent(file) and not (place.moved or place.container):
                beside = place.absolute(f"{self.name}/../{file}")
                if not (first_unknown(beside) or self._is_absent(beside)):
                    hint = "If it is run from its own folder, import it from there."
                    self.reading.warnings.append(f"It finds no {file} in this folder. {hint}")
        return holds(words, place, _doubt(text_of(node), node), patterns=patterns)

    def _builtin(self, call: Call, node: Node) -> Status:
        state = self.state
        match list(call.words):
            case ["[", *words, "]"] | ["test", *words]:
                return self._test(words, node)
            case ["exit", *_] if not (self.exit_is_final or self.substitution):
                message = f"Here it would exit on line {line_of(node)}, which was passed over."
                self.reading.warnings.append(message)
            case ["break" | "continue", levels] if levels != "1":
                state.hidden = _doubt(text_of(node), node)
            case [keyword, *code] if keyword in Jump.KEYWORDS:
                status = (first_unknown(*code) or code == ["0"]) if code else self.status
                raise Jump(keyword, status)
            case ["source" | ".", file, *_] if _SHELL_SETUP.search(file):
                self.reading.left_out.append(f"the shell's own set-up, {file.rpartition('/')[2]}")
            case ["source" | ".", file, *_] if _may_fail(node) and self._is_absent(file):
                state.place = state.place.missing(file)
                return False
            case ["source" | ".", file, *arguments]:
                return self._source(self._text_in(file), call.absolute(file), arguments)
            case ["eval", *words]:
                return self._source(" ".join(words), None, [])
            case ["read", *words]:
                return self._read(words, node)
            case ["printf", "-v", name, *words]:
                text = printed(state.call(["printf", *words]), "", self._text_in)
                state.put(name, _doubt("printf", node) if text is None else text)
            case ["getopts", letters, name] if (taken := self._getopts(letters, name)) is not None:
                return taken
            case ["getopts" | "let" | "mapfile" | "readarray", *words]:
                mark = first_unknown(*words, *state.arguments or []) or _doubt(call.program, node)
                for name in [*re.findall(r"[A-Za-z_]\w*", " ".join(words)), "OPTARG", "OPTIND"]:
                    state.put(name, marked(mark))  # Any of them may have been assigned.
                return mark
            case [name, *_] if name in _HARMLESS or name == "false":
                return name != "false"
            case _:
                return self._program(call, node)
        return True

    def _program(self, call: Call, node: Node) -> Status:
        if re.match("--?[A-Za-z]", call.words[0]):
            raise BadInput(
                f"Line {line_of(node)} begins with a flag, which the shell would run as a command.",
                "The line above must end in \\, with no space or comment after it.",
            )
        # Only the program's name is quoted, since its arguments may hold a key.
        doubt = first_unknown(call.words[0]) or _doubt(call.program, node)
        text = printed(call, self.state.input, self._text_in)
        if text is not None:
            is_test = call.program == "grep" and any(map(_QUIET.match, call.words))
            self.exit_is_final &= not is_test
            self.state.print("" if is_test else text)
            if call.program in ("nproc", "nvidia-smi"):
                self.reading.warnings.append(
                    f"It asks {call.program}, and this machine's answer is now a fixed value."
                )
            if call.program in ("echo", "printf"):
                return True
            return first_unknown(text) or text != _ON_FAILURE.get(call.program)
        self.state.print(needs_running(self.substitution) if self.substitution else doubt)
        self._note_changed_file(call, doubt)
        if self.name in call.words and {"sudo", "exec"} & {*call.words}:
            return doubt  # It starts over, as another user or in another shell.
        if self.reading.follow(call):
            self.exit_is_final = True
        elif not self.substitution:
            self.reading.pass_over(call, line_of(node))
        if call.words[0] == "exec" and call.words[1:]:
            raise Jump("exit", doubt)
        return call.program in _RARELY_FAIL or doubt

    def _note_changed_file(self, call: Call, doubt: str) -> None:
        """Keep a later `source` or `--config` from reading what a program has since replaced."""
        call = unwrapped(call) or call
        match [call.program, *call.words[1:]]:
            case ["tee", *options, file]:
                self.write(file, "-a" in options, self.state.input)
            case ["cp" | "mv" | "ln" | "install", *options, old, new] if not first_unknown(old):
                if os.path.isdir(self.reading.place_of(call, new)):  # noqa: PTH112 (never raises)
                    new = f"{new}/{old.rpartition('/')[2]}"
                is_plain = call.program != "ln" and options in ([], ["-f"])
                self.write(new, False, self._text_in(old) if is_plain else doubt)
            case ["sed" | "yq" | "perl", *words] if any(map(_IN_PLACE.match, words)):
                self.write(words[-1], False, doubt)

    def _source(self, text: str, file: str | None, arguments: list[str]) -> Status:
        """Follow the text of a file, or with None of an `eval`, in this shell."""
        if text.lstrip().startswith("\0") and (mark := first_unknown(text)):
            if not _SETUP_HOOK.search(reason := reason_of(mark)[0]):
                self.state.hidden = mark
                self.reading.warnings.append(f"Some of its variables may be missing: {reason}.")
            return True
        if file is None:
            return self.run(text)
        outer = self.state.arguments
        self.state.arguments = arguments or outer
        status = self._in_file(file, partial(self.run, text))
        self.state.arguments = outer if arguments else self.state.arguments
        return status

    def _getopts(self, letters: str, name: str) -> bool | None:
        """Take the next option. None is for one that is not plainly `-x` or `-x VALUE`."""
        state, index = self.state, self.state.get("OPTIND", "1")
        if not index.isdecimal() or first_unknown(*state.arguments or []):
            return None
        option, *rest = (state.arguments or [])[int(index) - 1 :] or [""]
        if not re.match("-.", option):
            return False
        takes_value = f"{option[1]}:" in letters
        if not re.fullmatch(r"-\w", option) or option[1] not in letters or len(rest) < takes_value:
            return None
        state.put(name, option[1])
        state.put("OPTARG", rest[0] if takes_value else None)
        state.put("OPTIND", str(int(index) + 1 + takes_value))
        return True

    def _read(self, words: list[str], node: Node) -> Status:
        """Carry out `read`."""
        state, options = self.state, ""
        while words and words[0].startswith("-"):
            options += words.pop(0)
            if options[-1] in "dpnNtu":
                options += "n" * bool(words and words.pop(0))  # Only `-d ''` is understood.
        names, mark = words or ["REPLY"], first_unknown(state.input)
        if state.input == KEYBOARD or "n" in options:
            mark = unknown(f"line {line_of(node)} reads ${names[0]} as it runs")
        if mark:
            for name in names:
                state.put(name, marked(mark))
            return mark
        line, newline, state.input = state.input.partition("\0" if "d" in options else "\n")
        line = line if "r" in options else re.sub(r"\\(.)", r"\1", line)
        line = line.strip("".join({*state.get("IFS", " \t\n")} & {*" \t\n"}))
        if "a" in options:
            items = state.split(line)
            state.put(names[0], listed(items[: None if items[-1] else -1]))
        else:
            items = state.split(line, len(names) - 1) if names[1:] else [line]
            for name, item in zip(names, [*items, *[""] * len(names)], strict=False):
                state.put(name, item)
        return bool(newline)


def _may_fail(command: Node) -> bool:
    """Say whether the script expects that a command may fail: it has `|| ...` or `2> ...`."""
    return bool(command.next_sibling and text_of(command.next_sibling).startswith(("||", "2>")))


def _has_other_folder(command: Node) -> bool:
    """Say whether a `cd` is followed by `|| cd ...`."""
    if command.parent and command.parent.type == "redirected_statement":
        command = command.parent
    joiner, other = command.next_sibling, command.next_named_sibling
    return bool(joiner and other and joiner.type == "||" and text_of(other).startswith("cd "))


def _doubt(shown: str, node: Node) -> str:
    return unknown(f"it depends on `{shown}`, on line {line_of(node)}, which would have to be run")
