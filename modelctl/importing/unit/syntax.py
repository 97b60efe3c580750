"""A unit's lines, words and environment files."""

import re
from collections.abc import Iterator, Mapping

from modelctl.errors import BadInput
from modelctl.importing.calls import Reading, bounded
from modelctl.importing.shell.expansion import C_ESCAPE, c_unescaped

_PART = r""""((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|((?:\\.|[^\s"'\\])+)"""
_WORD = re.compile(rf"(?:{_PART})++", re.S)
_REFERENCE = re.compile(r"\$(?:\$|\{([^}:]*)\})")
_SHELLS_OWN = re.compile(r"(?:--[\w-]+=\$(?!\{\w+\})|\$(?=\{\w+:))\{?([A-Z_]+)\S*")
_FILE_ENTRY = re.compile(
    r"""[#;][^\n]*
    |([^\s=][^=\n]*?)[ \t]*=[ \t]*((?:(?:'[^']*'|"(?:\\.|[^"\\])*")[ \t]*)*)((?:\\.|[^\\\n])*)
    |[^\n]+""",
    re.S | re.X,
)


def directives(text: str) -> Iterator[tuple[str, str, str]]:
    """Each one's section, name and value."""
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
    """Words without their quotes and escapes."""
    if _WORD.sub("", value).strip():
        raise BadInput("A quote in the unit is never closed.")
    return [
        "".join(_unescaped("".join(part)) for part in re.findall(_PART, word[0], re.S))
        for word in _WORD.finditer(value)
    ]


def commands(value: str) -> list[list[str]]:
    """The commands of an Exec line. A bare ; parts them, and a lone \\; is a semicolon."""
    found: list[list[str]] = [[]]
    for typed, word in zip(_WORD.finditer(value), split(value), strict=True):
        if typed[0] == ";":
            found.append([])
        else:
            found[-1].append(";" if typed[0] == "\\;" else word)
    return found


def assignments(value: str) -> tuple[list[str], list[str]]:
    """Those of an Environment line that count, and those from an unknown escape on."""
    words = split(value)
    for index, typed in enumerate(_WORD.finditer(value)):
        if "\\" in re.sub(rf"{C_ESCAPE}|\\s", "", typed[0]):
            return words[:index], words[index:]
    return words, []


def substituted(words: list[str], environ: Mapping[str, str], reading: Reading) -> list[str]:
    """`${NAME}` stays one word. `$NAME` is split, and counts only as a whole word."""

    def value_of(name: str) -> str:
        return environ[name] if name in environ else reading.unset(name)

    def replacement(found: re.Match[str]) -> str:
        return "$" if found[1] is None else value_of(found[1])

    result = []
    for word in words:
        if word.startswith("$") and word[1:2] not in ("{", "$"):
            parts = _WORD.finditer(value_of(word[1:]))
            result += [re.sub(r"\\(.)", r"\1", _unquoted(part[0])) for part in parts]
        else:
            result.append(_REFERENCE.sub(replacement, word))
            if kept := _SHELLS_OWN.fullmatch(word):
                reading.warnings.append(
                    f"systemd leaves ${kept[1]} as it stands there: "
                    "inside a word it expands only ${NAME}, with no default."
                )
        bounded(" ".join(result) if "$" in word else "")
    return result


def environment_file(text: str) -> dict[str, str]:
    """Nothing in it is expanded, and a # after a value is part of the value."""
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


def _unquoted(word: str) -> str:
    return "".join("".join(part) for part in re.findall(_PART, word, re.S))


def _unescaped(text: str) -> str:
    return c_unescaped(re.sub(r"\\(.)", lambda e: " " if e[1] == "s" else e[0], text))
