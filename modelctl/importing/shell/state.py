"""Keep a shell's variables and surroundings, and carry out the builtins that change them."""

import os
import re
from dataclasses import dataclass, field, replace

from modelctl.importing.calls import Call, bounded, conda_folder
from modelctl.importing.unknown import first_unknown, needs_running, unknown

Array = dict[str, str]
"""A variable's elements by their subscripts. A plain variable has only the element 0."""

KEYBOARD = unknown("it reads what is typed as it runs")

_SET_AS_IT_RUNS = (
    *("$", "!", "-", "_", "RANDOM", "SECONDS", "EPOCHSECONDS", "PPID", "BASHPID", "LINENO"),
    *("HOSTNAME", "FUNCNAME", "BASH_REMATCH", "BASH_VERSINFO", "PIPESTATUS"),
)
_LONG_OPTIONS = {"allexport": "a", "nounset": "u"}


@dataclass
class ShellState:
    """A shell at one point of a script."""

    place: Call
    """The directory, Python environment and container that the next command would have."""

    arguments: list[str] | None
    """None for a script that was imported without any."""

    values: dict[str, Array] = field(default_factory=dict)
    exported: frozenset[str] = frozenset()
    touched: frozenset[str] = frozenset()
    """The variables that the source has set or unset."""

    associative: frozenset[str] = frozenset()
    integers: frozenset[str] = frozenset()
    options: frozenset[str] = frozenset()
    folders: tuple[str, ...] = ()
    """Those that `popd` goes back to."""

    hidden: str | None = None
    """The mark of something unreadable that may have set any variable."""

    input: str = KEYBOARD
    output: str = unknown("it is printed")
    """What the commands of a `$(...)`, a pipe or a redirection have printed so far."""

    @classmethod
    def inside(cls, call: Call, arguments: list[str] | None) -> "ShellState":
        environ = call.environ
        user = unknown("it depends on who runs it") if call.container else str(os.getuid())
        given = {name: needs_running(f"${name}") for name in _SET_AS_IT_RUNS}
        given |= {"UID": user, "EUID": user, "OSTYPE": "linux-gnu", "BASH_VERSION": "5"}
        given |= environ | {"PWD": call.directory, "IFS": " \t\n", "OPTIND": "1"}
        values = {name: {first_unknown(value) or "0": value} for name, value in given.items()}
        return cls(call, arguments, values, frozenset(environ), frozenset(call.env))

    def copy(self) -> "ShellState":
        return replace(self, values=dict(self.values))

    def get(self, name: str, default: str = "") -> str:
        array = self.values.get(name, {})
        return first_unknown(*array) or array.get("0", default)

    def put(self, name: str, value: str | Array | None) -> None:
        """Set a variable, or with None unset it."""
        self.touched |= {name}
        if value is None:
            self.values.pop(name, None)
            self.exported -= {name}
            self.integers -= {name}
            return
        self.values[name] = array = {"0": value} if isinstance(value, str) else value
        bounded("".join(array.values()))
        self.exported |= {name} if "a" in self.options else set()

    def preset(self, **values: str) -> None:
        """Set variables as the shell itself does, so that they do not count as the source's."""
        self.values |= {name: {"0": value} for name, value in values.items()}

    def export(self, name: str, *, exported: bool) -> None:
        self.exported = self.exported | {name} if exported else self.exported - {name}
        self.touched |= {name} & self.values.keys()

    def restore(self, names: set[str], before: "ShellState") -> None:
        for name in names:
            self.values.pop(name, None)
        self.values |= {name: before.values[name] for name in names & before.values.keys()}
        self.exported = self.exported - names | before.exported & names
        self.touched = self.touched - names | before.touched & names
        self.integers = self.integers - names | before.integers & names

    def print(self, text: str) -> None:
        if not self.output.startswith("\0"):  # Nothing can make that known.
            self.output = bounded(self.output + text)

    def call(self, words: list[str]) -> Call:
        passed = [name for name in self.values if name in self.exported and self.values[name]]
        env = {name: self.get(name) for name in passed if name in self.touched}
        return replace(
            self.place,
            words=tuple(words),
            env=env | ({self.hidden: ""} if self.hidden else {}),
            inherited={k: v for k, v in self.place.inherited.items() if k in passed},
            unset=(self.place.unset | self.touched) - self.values.keys(),
        )

    def merge(self, other: "ShellState", doubt: str) -> None:
        """Join two branches, either of which may have run. Where they differ, put `doubt`."""

        def either(ours: str, theirs: str) -> str:
            return ours if ours == theirs else doubt

        for name in [*self.values, *other.values]:
            if self.values.get(name) != other.values.get(name):
                self.values[name] = marked(doubt)
        if self.arguments != other.arguments:
            self.arguments = [doubt]
        self.exported |= other.exported
        self.touched |= other.touched
        self.hidden = self.hidden or other.hidden
        self.input, self.output = either(self.input, other.input), either(self.output, other.output)
        ours, theirs = self.place.environment, other.place.environment
        self.place = replace(
            self.place,
            directory=either(self.place.directory, other.place.directory),
            moved=self.place.moved or other.place.moved,
            # A launch that may or may not activate an environment is meant to run in it.
            environment=either(ours, theirs) if ours and theirs else ours or theirs,
        )

    def run_builtin(self, words: list[str]) -> bool:
        """Carry out a command that changes the shell, or return False for any other."""
        match words:
            case ["cd" | "pushd" as command, *rest]:
                self.folders += (self.place.directory,) if command == "pushd" else ()
                target = rest[-1] if rest else self.get("HOME")
                self._enter(self.get("OLDPWD") if target == "-" else target, "-P" in rest)
            case ["popd"] if self.folders:
                self._enter(self.folders[-1])
                self.folders = self.folders[:-1]
            case ["unset", *names] if "-f" not in names:
                self.hidden = self.hidden or first_unknown(*names)
                for name, bracket, _ in (each.partition("[") for each in names):
                    self.put(name, marked(needs_running(f"unset {name}[...]")) if bracket else None)
            case ["set", *options]:
                self._set(options)
            case ["shift", *count] if (number := "".join(count) or "1").isdecimal():
                if self.arguments and len(self.arguments) >= int(number):
                    self.arguments = self.arguments[int(number) :]
            case ["conda" | "mamba" | "micromamba" | "source" | ".", "activate", *names]:
                self._activate(names[-1] if names else "base", self.get("_CONDA_ROOT"))
            case ["source" | ".", file, *names] if file.endswith("bin/activate"):
                root = file.removesuffix("bin/activate") or "./"
                self._activate(names[0] if names else root, root)
            case ["source" | ".", file] if file.endswith("/etc/profile.d/conda.sh"):
                self.preset(_CONDA_ROOT=file.removesuffix("/etc/profile.d/conda.sh"))
            case ["workon", name]:
                root = self.get("WORKON_HOME", f"{self.get('HOME')}/.virtualenvs")
                self._activate(f"{root}/{name}", "")
            case ["deactivate"] | ["conda" | "mamba" | "micromamba", "deactivate"]:
                self.place = replace(self.place, environment=None)
            case _:
                return False
        return True

    def split(self, text: str, most: int = 0) -> list[str]:
        """Cut text at the separators in $IFS. Blanks at either end leave an empty item."""
        separators = self.get("IFS", " \t\n")
        if mark := first_unknown(separators, text if re.search(r"[-\w]", separators) else ""):
            return [mark]
        blanks = "|".join(each for each in separators if each in " \t\n") or "(?!)"
        others = "|".join(re.escape(each) for each in separators if each not in " \t\n") or "(?!)"
        return re.split(
            f"(?:{blanks})*(?:{others})(?:{blanks})*|(?:{blanks})+", text, maxsplit=most
        )

    def _enter(self, target: str, physical: bool = False) -> None:
        folder = self.place.real_path(target) if physical else self.place.absolute(target)
        self.preset(OLDPWD=self.place.directory, PWD=folder)
        self.place = replace(self.place, directory=folder, moved=True)

    def _set(self, words: list[str]) -> None:
        while words and words[0][:1] in ("-", "+") and words[0] != "--":
            sign, *letters = list(words.pop(0))
            if "o" in letters and words:
                letters.append(_LONG_OPTIONS.get(words.pop(0), ""))
            self.options = self.options | {*letters} if sign == "-" else self.options - {*letters}
        if words:
            self.arguments = words[1:] if words[0] == "--" else words

    def _activate(self, name: str, conda_root: str) -> None:
        if "/" not in name and conda_root and not first_unknown(conda_root):
            name = conda_folder(conda_root, name)
        if "/" in name:
            name = self.place.absolute(name)
            self.preset(VIRTUAL_ENV=name, CONDA_PREFIX=name)
        self.place = replace(self.place, environment=name)


def marked(mark: str) -> Array:
    """Make a variable of which not even the subscripts are known."""
    return {mark: mark}


def listed(items: list[str]) -> Array:
    return {str(index): item for index, item in enumerate(items)}
