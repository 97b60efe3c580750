"""Read a service unit as the calls that it would make.

The rules are those of systemd.syntax(7), systemd.service(5) and systemd.exec(5).
"""

import getpass
import glob
import os
import pwd
import re
import shlex
import socket
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from modelctl import paths
from modelctl.errors import BadInput
from modelctl.importing.calls import Call, SourceReading, bounded, read_source
from modelctl.importing.shell.expansion import C_ESCAPE, c_unescaped
from modelctl.importing.unknown import require_known, unknown

Section = dict[str, list[str]]

_READ = ("ExecStart", "Environment", "EnvironmentFile", "UnsetEnvironment", "WorkingDirectory")
_DIRECTORIES = {"Runtime": "%t", "State": "%S", "Cache": "%C", "Logs": "%L", "Configuration": "%E"}
_SYSTEMDS_FOLDERS = ("/etc", "/run", "/usr/local/lib", "/usr/lib")
_SYSTEMDS_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

_PART = r""""((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|((?:\\.|[^\s"'\\])+)"""
_WORD = re.compile(rf"(?:{_PART})++", re.S)
_REFERENCE = re.compile(r"\$(?:\$|\{([^}:]*)\})")
_SHELLS_OWN = re.compile(r"(?:--[\w-]+=\$(?!\{\w+\})|\$(?=\{\w+:))\{?([A-Z_]+)\S*")
_BAD_SPECIFIER = re.compile("%[0-9ekxzFKOQXZ]")  # such as the %40 of a password in a URL
_FILE_ENTRY = re.compile(
    r"""[#;][^\n]*
    |([^\s=][^=\n]*?)[ \t]*=[ \t]*((?:(?:'[^']*'|"(?:\\.|[^"\\])*")[ \t]*)*)((?:\\.|[^\\\n])*)
    |[^\n]+""",
    re.S | re.X,
)


@dataclass(frozen=True)
class UnitManager:
    """The systemd manager that runs a unit, which decides what its %-specifiers stand for."""

    path: Path | None
    is_system: bool
    user: str | None
    """The unit's User=."""

    @property
    def environ(self) -> dict[str, str]:
        """The variables that systemd itself sets. A unit sees nothing of the importing shell."""
        name = self.expanded(self.user or "%u")
        try:
            account = pwd.getpwuid(int(name)) if name.isdecimal() else pwd.getpwnam(name)
            home = account.pw_dir
        except (KeyError, ValueError, OverflowError):
            home = unknown(f"$HOME is the home of {name}, who has no account here")
        own = {"HOME": home, "USER": name, "LOGNAME": name, "PATH": _SYSTEMDS_PATH}
        if not self.is_system:
            own |= {"HOME": self._values["h"], "XDG_RUNTIME_DIR": self._values["t"]}
        return own

    def expanded(self, text: str) -> str:
        def value_of(found: re.Match[str]) -> str:
            missing = unknown(f"{found[0]} has a value only when systemd runs the unit")
            return self._values.get(found[1], missing)

        return re.sub("%([%A-Za-z0-9])", value_of, text)

    @cached_property
    def _values(self) -> dict[str, str]:
        host = socket.gethostname()
        values = {"%": "%", "H": host, "l": host.partition(".")[0], "T": "/tmp", "V": "/var/tmp"}
        if self.is_system:  # whatever User= says
            values |= {"h": "/root", "u": "root", "U": "0", "g": "root", "G": "0", "t": "/run"}
            values |= {"E": "/etc", "C": "/var/cache", "S": "/var/lib", "L": "/var/log"}
        else:
            home, uid = Path.home(), os.getuid()
            cache, state = paths.xdg("XDG_CACHE_HOME", ".cache"), paths.state_home()
            values |= {"h": str(home), "u": getpass.getuser(), "U": str(uid), "G": str(os.getgid())}
            values |= {"t": str(paths.xdg_runtime_dir()), "E": str(paths.config_home())}
            values |= {"C": str(cache), "S": str(state), "L": f"{state}/log"}
        if self.path:
            prefix, at, instance = self.path.stem.partition("@")
            values |= {"n": self.path.name, "N": self.path.stem, "p": prefix}
            values |= {"j": prefix.rpartition("-")[2], "Y": str(self.path.parent)}
            if at and not instance:
                reason = f"%i needs an instance, as in {prefix}@NAME{self.path.suffix}"
                instance = unknown(reason, "Import it by that name. There need be no such file.")
            values |= {"i": instance, "I": _plain(instance), "f": f"/{_plain(instance or prefix)}"}
        return values


def file_of(path: Path) -> Path:
    """Find a unit's file. An instance, such as vllm@qwen.service, is defined by its template."""
    template = path.with_name(re.sub(r"@.*(?=\.(service|container)$)", "@", path.name or "."))
    return template if template.exists() and not path.exists() else path


def sections_of(text: str, path: Path | None) -> dict[str, Section]:
    """Parse a unit's text together with its drop-ins."""
    sections: dict[str, Section] = {}
    for each in (text, *map(read_source, _drop_ins(path))):
        for section, name, value in _directives(each):
            if value:
                sections.setdefault(section, {}).setdefault(name, []).append(value)
            else:  # An empty value resets the list.
                sections.get(section, {}).pop(name, None)
    return sections


def read_unit(
    sections: dict[str, Section],
    path: Path | None,
    reading: SourceReading,
    *,
    stopped_by: str = "disable --now",
    place: str = "",
) -> None:
    """Follow a service's commands. `place` is "user" or "system", where its folder does not say."""
    service = sections.get("Service", {})
    user, at_boot = service.get("User", [None])[-1], sections.get("Install", {}).get("WantedBy", [])
    place = place or (path.parent.name if path else "")
    is_users = place == "user" or bool(_search_path(path, "user"))
    is_system = not is_users and bool(user or place == "system" or _search_path(path, "system"))
    manager = UnitManager(path, is_system, user)
    is_users |= "%h" in str(service)  # which has been read as the user's home
    as_root = is_system or (not is_users and "multi-user.target" in at_boot)
    systemctl = "sudo systemctl" if as_root else "systemctl --user"
    stop = f"{systemctl} {stopped_by} {shlex.quote(path.stem)}.service" if path else None
    folder = manager.expanded(service.get("WorkingDirectory", [""])[-1].removeprefix("-"))
    home = manager.environ["HOME"]
    call = Call(
        (),
        home if folder == "~" else folder or ("/" if manager.is_system else home),
        moved=bool(folder),
        inherited=manager.environ | _directories(service, manager),
        stop=stop,
        at_boot=bool(at_boot),
    )
    lines = [line for key in service if key != "UnsetEnvironment" for line in service[key]]
    call = _with_variables(call.written_as("\n".join(lines)), service, manager, reading)
    call = call.given_secrets(v for key in service if "Credential" in key for v in service[key])
    for name, section in sections.items():
        read = _READ if name == "Service" else ("Description",)
        reading.left_out += [f"{key}=" for key in section if key not in read]
    for line in service.get("ExecStart", []):
        reading.follow(replace(call, words=tuple(_command(line, manager, call, reading))))


def _search_path(path: Path | None, scope: str) -> list[Path]:
    """List the folders of the system's or the user's manager, if it is this unit that they hold."""
    folders = [Path(folder, "systemd", scope) for folder in _SYSTEMDS_FOLDERS]
    if scope == "user":
        own = [paths.config_home(), Path.home() / ".local/share"]
        folders = [own[0] / "systemd/user", *folders[:2], own[1] / "systemd/user", *folders[2:]]
    file = path and file_of(path)
    is_there = file and any(os.path.realpath(f / file.name) == str(file.resolve()) for f in folders)
    return folders if is_there else []


def _drop_ins(path: Path | None) -> list[Path]:
    """List a unit's drop-ins in order. Of those with one name, the most particular counts."""
    if path is None:
        return []
    folders = _search_path(path, "system") or _search_path(path, "user") or [path.parent]
    owners = [folder / f"{name}{path.suffix}" for folder in folders for name in _kin(path.stem)]
    owners += [folder / path.suffix[1:] for folder in folders if path.suffix]
    files = {f.name: f for owner in reversed(owners) for f in Path(f"{owner}.d").glob("[!.]*.conf")}
    return [files[name] for name in sorted(files)]


def _kin(name: str) -> Iterator[str]:
    """Yield the names whose drop-ins a unit shares: its own, its template's and its prefixes'."""
    yield name
    prefix, at, instance = name.partition("@")
    if instance:
        yield from _kin(f"{prefix}@")
    if shorter := prefix.removesuffix("-").rpartition("-")[0]:
        yield from _kin(f"{shorter}-{at * bool(instance)}{instance}")


def _assignments(service: Section, manager: UnitManager, reading: SourceReading) -> Iterator[str]:
    """Yield the words of Environment=, but for those that systemd would ignore."""
    for line in service.get("Environment", []):
        spoiled = ""  # An unknown escape spoils the rest of its line.
        for typed, word in zip(_WORD.finditer(line), split(line), strict=True):
            if "\\" in re.sub(rf"{C_ESCAPE}|\\s", "", typed[0]):
                spoiled = "its line has a \\ that should be \\\\"
            has_stray = _BAD_SPECIFIER.search(word.replace("%%", ""))
            if not (cause := spoiled or (has_stray and "it has a % that should be %%")):
                yield manager.expanded(word)
            elif named := re.match(r"\w+=", word):
                message = f"Environment={named[0]} is left out, as by systemd: {cause}."
                reading.warnings.append(message)


def _with_variables(
    call: Call, service: Section, manager: UnitManager, reading: SourceReading
) -> Call:
    pairs = (word.partition("=") for word in _assignments(service, manager, reading))
    env = {name: value for name, equals, value in pairs if equals and name.isidentifier()}
    for setting in service.get("EnvironmentFile", []):  # These win, wherever they stand.
        require_known([pattern := manager.expanded(setting.removeprefix("-"))])
        if not (found := sorted(glob.glob(pattern))):  # noqa: PTH207
            require_known([] if setting.startswith("-") else [reading.content(call, pattern)])
            call = call.missing(pattern)
        for file in found:
            env |= _environment_file(read_source(Path(file)))
    unset = words_in(service, "UnsetEnvironment")
    gone = [name for name, value in env.items() if f"{name}={value}" in unset]
    return replace(call, env=env).unsetting([*filter(str.isidentifier, unset), *gone])


def _directories(service: Section, manager: UnitManager) -> dict[str, str]:
    """Give the variables, such as $CACHE_DIRECTORY, that name the folders made for a service."""
    variables = {"CREDENTIALS_DIRECTORY": manager.expanded("%d")}
    for kind, root in _DIRECTORIES.items():
        names = words_in(service, f"{kind}Directory")
        if folders := [manager.expanded(f"{root}/{name.partition(':')[0]}") for name in names]:
            variables[f"{kind.upper()}_DIRECTORY"] = ":".join(folders)
    return variables


def _command(line: str, manager: UnitManager, call: Call, reading: SourceReading) -> list[str]:
    first, *arguments = map(manager.expanded, split(line) or [""])
    program = first.lstrip("@-:+!")
    prefixes = first.removesuffix(program)
    arguments = arguments[1:] if "@" in prefixes else arguments
    if ":" not in prefixes:
        arguments = _substituted(arguments, call.environ, reading)
    return [program, *arguments]


def _plain(escaped: str) -> str:
    return re.sub(r"-|\\x([0-9a-f]{2})", lambda e: chr(int(e[1], 16)) if e[1] else "/", escaped)


def _directives(text: str) -> Iterator[tuple[str, str, str]]:
    """Yield the section, name and value of each directive."""
    section = pending = ""
    for number, line in enumerate([*text.split("\n"), ""], 1):
        if line.lstrip().startswith(("#", ";")):  # inside a continued line too
            continue
        if (len(line) - len(line.rstrip("\\"))) % 2:
            pending += f"{line[:-1]} "
            continue
        line, pending = f"{pending}{line}".strip(), ""
        name, equals, value = line.partition("=")
        if line.startswith("-"):
            message = f"Line {number} begins with a flag, and systemd would ignore it."
            raise BadInput(message, "The line above must end in \\, with no space after it.")
        if line.startswith("["):
            section = line.strip("[]")
        elif equals:
            yield section, name.strip(), value.strip()


def split(value: str) -> list[str]:
    """Split a value into words, without their quotes and escapes."""
    if _WORD.sub("", value).strip():
        raise BadInput("A quote in the unit is never closed.")
    return [_unquoted(word[0], _unescaped) for word in _WORD.finditer(value)]


def words_in(section: Section, key: str) -> list[str]:
    return [word for line in section.get(key, []) for word in split(line)]


def _substituted(words: list[str], environ: Mapping[str, str], reading: SourceReading) -> list[str]:
    """Fill in variables. `${NAME}` stays one word, and `$NAME` as a whole word is split."""

    def value_of(name: str) -> str:
        return environ[name] if name in environ else reading.unset(name)

    result = []
    for word in words:
        if word.startswith("$") and word[1:2] not in ("{", "$"):
            parts = _WORD.finditer(value_of(word[1:]))
            result += [_unquoted(part[0], partial(re.sub, r"\\(.)", r"\1")) for part in parts]
        else:
            result.append(_REFERENCE.sub(lambda m: "$" if m[0] == "$$" else value_of(m[1]), word))
            if kept := _SHELLS_OWN.fullmatch(word):
                reading.warnings.append(
                    f"systemd leaves ${kept[1]} as it stands there: "
                    "inside a word it expands only ${NAME}, with no default."
                )
        bounded(" ".join(result) if "$" in word else "")
    return result


def _environment_file(text: str) -> dict[str, str]:
    """Read an EnvironmentFile. Nothing is expanded, and a # after a value is part of the value."""
    variables = {}
    for name, quoted, bare in _FILE_ENTRY.findall(
        re.sub(r"(?m)^[ \t]+(?=[#;\w]+.*=|[#;])", "", text)
    ):
        value = "".join(
            single or re.sub(r'\\(?:\n|([$`"\\]))', r"\1", double)
            for single, double in re.findall(r"""'([^']*)'|"((?:\\.|[^"\\])*)\"""", quoted, re.S)
        )
        if re.fullmatch(r"[A-Za-z_]\w*", name, re.A):
            variables[name] = value + re.sub(r"\\(?:\n|(.))", r"\1", bare.rstrip())
    return variables


def _unquoted(word: str, unescaped: Callable[[str], str]) -> str:
    return "".join(unescaped("".join(part)) for part in re.findall(_PART, word, re.S))


def _unescaped(text: str) -> str:
    return c_unescaped(re.sub(r"\\(.)", lambda e: " " if e[1] == "s" else e[0], text))
