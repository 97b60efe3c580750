"""Work out what one simple command does to a shell's state, and what a test would answer."""

import operator
import os
import re
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from modelctl.importing.calls import Call
from modelctl.importing.shell.expansion import Variables, split_words
from modelctl.importing.unknown import first_unknown

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.S | re.A)
DECLARATIONS = ("export", "declare", "typeset", "local", "readonly")

_ORDERINGS = ("eq", "ne", "lt", "le", "gt", "ge")


@dataclass
class ShellState:
    """A shell's variables and surroundings at one point of a script."""

    variables: Variables
    place: Call
    """The directory, Python environment and container that the next command would have."""

    @classmethod
    def inside(cls, call: Call, variables: Variables) -> "ShellState":
        variables.values |= call.environ | {"PWD": call.directory}
        variables.exported |= call.environ.keys()
        variables.assigned |= call.env.keys()
        return cls(variables, call)

    def copy(self) -> "ShellState":
        return ShellState(self.variables.copy(), self.place)

    def call(self, words: list[str]) -> Call:
        variables = self.variables
        passed = variables.exported & variables.assigned
        env = {k: v for k, v in variables.values.items() if k in passed and isinstance(v, str)}
        if variables.hidden:
            env[variables.hidden] = ""
        inherited = {k: v for k, v in self.place.inherited.items() if k in variables.values}
        return replace(self.place, words=tuple(words), env=env, inherited=inherited)

    def assign(self, word: str) -> str:
        """Carry out an assignment as it was typed, and return the variable's name."""
        parsed = ASSIGNMENT.fullmatch(word)
        assert parsed
        name, appends, value = parsed.groups()
        variables = self.variables
        old = variables.values.get(name, "") if appends else ""
        if value.startswith("("):
            items = [item for each in split_words(value[1:-1]) for item in variables.fields(each)]
            variables.set(name, [*(old if isinstance(old, list) else filter(None, [old])), *items])
        else:
            variables.set(name, "".join(old) + variables.text(value))
        return name

    def declare(self, command: str, words: list[str]) -> None:
        variables, names = self.variables, []
        options = "".join(word for word in words if word.startswith("-"))
        for word in words:
            if ASSIGNMENT.fullmatch(word):
                names.append(self.assign(word))
                continue
            for field in variables.fields(word):
                name, equals, value = field.partition("=")
                variables.hidden = first_unknown(name) or variables.hidden
                if equals:
                    variables.set(name, value)
                names.append(name)
        if command == "local":
            variables.local = variables.local | set(names)
        if command == "export" and "n" in options:
            variables.exported -= set(names)
        elif command == "export" or "x" in options:
            variables.exported |= set(names)
            variables.assigned |= set(names)

    def run_builtin(self, words: list[str]) -> bool:
        """Carry out a command that changes the shell, or return False for any other."""
        variables = self.variables
        match words:
            case ["cd" | "pushd", *rest]:
                target = rest[-1] if rest else variables.text("$HOME")
                folder = os.path.normpath(os.path.join(self.place.directory, target))  # noqa: PTH118
                self.place = replace(self.place, directory=folder, moved=True)
                variables.values["PWD"] = folder
            case ["unset", *names]:
                for name in names:
                    variables.values.pop(name, None)
                    variables.exported.discard(name)
            case ["set", "--", *arguments]:
                variables.arguments = arguments
            case ["set", *options]:
                for option in (
                    " ".join(options).replace("o allexport", "a").replace("o nounset", "u").split()
                ):
                    if option[0] in "-+" and "a" in option:
                        variables.exports_all = option[0] == "-"
                    if option[0] in "-+" and "u" in option:
                        variables.strict = option[0] == "-"
            case ["shift", *count] if "".join(count or "1").isdecimal():
                given = variables.arguments
                variables.arguments = given and given[int("".join(count or "1")) :]
            case ["conda" | "mamba" | "micromamba" | "source" | ".", "activate", *_, name]:
                self.activate(name, variables.values.get("_CONDA_ROOT"))
            case ["source" | ".", file, *name] if file.endswith("bin/activate"):
                root = file.removesuffix("bin/activate") or "./"
                self.activate(name[0] if name else root, root)
            case ["source" | ".", file] if file.endswith("/etc/profile.d/conda.sh"):
                variables.values["_CONDA_ROOT"] = file.removesuffix("/etc/profile.d/conda.sh")
            case ["deactivate"] | ["conda" | "mamba" | "micromamba", "deactivate"]:
                self.place = replace(self.place, environment=None)
            case _:
                return False
        return True

    def activate(self, name: str, conda_root: object) -> None:
        if "/" not in name and conda_root and not first_unknown(str(conda_root)):
            name = f"{conda_root}/" if name == "base" else f"{conda_root}/envs/{name}"
        if "/" in name:
            name = os.path.normpath(os.path.join(self.place.directory, name))  # noqa: PTH118
            self.variables.values |= {"VIRTUAL_ENV": name, "CONDA_PREFIX": name}
        self.place = replace(self.place, environment=name)

    def merge(self, other: "ShellState", doubt: str) -> None:
        """Join two branches, either of which may have run. Where they differ, put `doubt`."""
        ours, theirs = self.variables, other.variables
        for name in [*ours.values, *theirs.values]:
            if ours.values.get(name) != theirs.values.get(name):
                ours.values[name] = doubt
        ours.exported |= theirs.exported
        ours.assigned |= theirs.assigned
        ours.hidden = ours.hidden or theirs.hidden
        if self.place.directory != other.place.directory:
            self.place = replace(self.place, directory=doubt, moved=True)
        environments = {self.place.environment, other.place.environment} - {None}
        if environments:
            agreed = environments.pop() if len(environments) == 1 else doubt
            self.place = replace(self.place, environment=agreed)


def holds(words: list[str], place: Call, *, patterns: bool = False) -> bool | None:
    """Answer as `test`, `[` or `[[` would. None means that the answer cannot be known."""
    for joiners, decisive in ((("||", "-o"), True), (("&&", "-a"), False)):
        for index, word in enumerate(words[1:-1], 1):
            if word in joiners:
                halves = (words[:index], words[index + 1 :])
                answers = {holds(half, place, patterns=patterns) for half in halves}
                return (
                    decisive if decisive in answers else None if None in answers else not decisive
                )
    if first_unknown(*words):
        return None
    match words:
        case ["!", _, *_]:
            return negated(holds(words[1:], place, patterns=patterns))
        case [] | [_]:
            return any(words)
        case ["-n" | "-z" as test, text]:
            return bool(text) == (test == "-n")
        case ["-e" | "-f" | "-d" | "-r" | "-s" | "-x", name]:
            path = place.host_path(name)
            return bool(name) and os.access(path, os.F_OK) if path else None
        case [left, "=" | "==" | "!=" as test, right]:
            return (fnmatchcase(left, right) if patterns else left == right) == (test != "!=")
        case [left, test, right] if (
            test[1:] in _ORDERINGS and left.isdecimal() and right.isdecimal()
        ):
            return bool(getattr(operator, test[1:])(int(left), int(right)))
    return None


def negated(answer: bool | None) -> bool | None:
    return None if answer is None else not answer
