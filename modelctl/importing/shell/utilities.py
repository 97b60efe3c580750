"""Work out what a small utility, such as `dirname`, would print.

Only forms whose output is certain are here. Anything else is unknown.
"""

import os
import pwd
import re
import shlex
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import pairwise
from pathlib import PurePath

from modelctl.importing.calls import Call
from modelctl.importing.shell.conditions import OPERATORS, with_classes
from modelctl.importing.shell.expansion import c_unescaped
from modelctl.importing.unknown import first_unknown
from modelctl.memory.gpus import visible_gpus

_FORMAT = re.compile("%[sdq%]")
_AWK_FIELD = re.compile(r"(?:-F([,/:=]))?\{print(NF|\$NF|\$[1-9])\}")
_SED_SWAP = re.compile(r"s([/|#])((?:\\.|(?!\1)[^\\])+)\1((?:(?!\1)[^\\&])*)\1(g?)")
_OPERANDS = {"grep": 1, "sed": 1, "awk": 1, "cut": 0, "head": 0, "tail": 0}  # before a file
_TAKE_A_VALUE = {"awk -F", "cut -d", "cut -f", "head -n", "tail -n"}
_GPU_QUERY = re.compile(r"--query-gpu=(?:gpu_)?(name|index|uuid) --format=csv,noheader(,nounits)?")


def printed(call: Call, given: str, read: Callable[[str], str]) -> str | None:
    """Give a call's output, or None. `given` is its input, and `read` gives a file's text."""
    words = [call.program, *call.words[1:]]
    match words:
        case ["echo", *rest]:
            options = ""
            while rest and re.fullmatch("-[neE]+", rest[0]):
                options += rest.pop(0)
            text = " ".join(rest) + "\n" * ("n" not in options)
            return c_unescaped(text) if "e" in options else text
        case ["printf", "--", form, *rest] | ["printf", form, *rest]:
            return _formatted(form, rest)
        case ["cat", *files] if not any(file.startswith("-") for file in files):
            return "".join(map(read, files)) if files else given
    with suppress(KeyError, ValueError, re.error):
        if (line := _answer([word for word in words if word != "--"], call)) is not None:
            return first_unknown(*words) or f"{line}\n"
        if words[0] in _OPERANDS and len(_operands(words)) > _OPERANDS[words[0]]:
            given = read(words.pop())
        if (kept := _filtered(words, given)) is not None:
            return first_unknown(*words, given) or kept
    return None


def _operands(words: list[str]) -> list[str]:
    rest = (word for before, word in pairwise(words) if f"{words[0]} {before}" not in _TAKE_A_VALUE)
    return [word for word in rest if not word.startswith("-")]


def _answer(words: list[str], call: Call) -> str | None:
    match words:
        case ["pwd"] | ["pwd", "-L"]:
            return call.directory
        case ["pwd", "-P"]:
            return call.real_path(".")
        case ["realpath", path] | ["realpath" | "readlink", "-f" | "-e" | "-m", path]:
            return call.real_path(path)
        case ["dirname", path]:
            return path.rstrip("/").rpartition("/")[0].rstrip("/") or (PurePath(path).root or ".")
        case ["basename", path, *suffix] if not path.startswith("-"):
            name = path.rstrip("/").rpartition("/")[2] or path[:1]
            return name.removesuffix("".join(suffix)) or name
        case ["seq", "-s,", *numbers] | ["seq", "-s", ",", *numbers]:
            return (lines := _answer(["seq", *numbers], call)) and lines.replace("\n", ",")
        case ["seq", *numbers] if len(numbers) in (1, 2):
            first, last = map(int, ["1", *numbers][-2:])
            return "\n".join(map(str, range(first, last + 1))) if 0 <= last - first < 1000 else None
        case ["expr", left, "+" | "-" | "*" as sign, right]:
            return str(OPERATORS[sign](int(left), int(right)))
        case ["uname"] | ["uname", "-s"]:
            return "Linux"
        case _ if call.container:
            return None
        case ["uname", "-m"]:
            return os.uname().machine
        case ["nproc", "--all"]:
            return str(os.cpu_count())
        case ["nproc"]:
            return call.environ.get("OMP_NUM_THREADS") or str(len(os.sched_getaffinity(0)))
        case ["nvidia-smi", "-L" | "--list-gpus"]:
            cards = (f"GPU {gpu.index}: {gpu.name} (UUID: {gpu.uuid})" for gpu in visible_gpus({}))
            return "\n".join(cards) or None
        case ["nvidia-smi", *options] if query := _GPU_QUERY.fullmatch(" ".join(options)):
            return "\n".join(str(getattr(gpu, query[1])) for gpu in visible_gpus({})) or None
        case ["git", *folder, "rev-parse", "--show-toplevel"] if folder[:-1] in ([], ["-C"]):
            return call.folder_with(".git", call.real_path(folder[-1] if folder else "."))
        case ["which", name] | ["command", "-v", name]:
            if "/" in (call.environment or "") and re.fullmatch(r"vllm|sglang|python[\d.]*", name):
                return f"{call.environment}/bin/{name}"
            return None if call.environment else shutil.which(name, path=call.environ["PATH"])
        case ["whoami"] | ["id", "-un" | "-u" | "-g"]:
            name = call.environ.get("USER", "")
            user = pwd.getpwnam(name) if name else pwd.getpwuid(os.getuid())
            return str({"-u": user.pw_uid, "-g": user.pw_gid}.get(words[-1], user.pw_name))
    return None


def _filtered(words: list[str], text: str) -> str | None:
    lines = text.removesuffix("\n").split("\n") if text else []
    match words:
        case ["wc", unit]:
            counts = {"-l": text.count("\n"), "-w": len(text.split()), "-c": len(text.encode())}
            return _lines([counts[unit]])
        case ["head" | "tail" as end, *count] if "".join(count) in ("-1", "-n1"):
            return _lines(lines[:1] if end == "head" else lines[-1:])
        case ["cut", *options] if cut := re.fullmatch(r"-d(.)-f([1-9])(-?)", "".join(options)):
            taken = slice(int(cut[2]) - 1, None if cut[3] else int(cut[2]))
            return _lines(cut[1].join(x.split(cut[1])[taken]) if cut[1] in x else x for x in lines)
        case ["xargs"]:
            return _lines([" ".join(shlex.split(text))])
        case ["tr", "-d", dropped]:
            return text.translate(str.maketrans("", "", _characters(dropped)))
        case ["tr", "-cd" | "-dc", ","]:
            return "," * text.count(",")
        case ["grep", "-o", ","]:
            return ",\n" * text.count(",")
        case ["tr", old, new] if new and not old.startswith("-"):
            old, new = _characters(old), _characters(new)
            return text.translate(str.maketrans(old, new.ljust(len(old), new[-1])[: len(old)]))
        case ["awk", *options] if awk := _AWK_FIELD.fullmatch("".join(options).replace(" ", "")):
            rows = [line.split(awk[1]) if line else [] for line in lines]
            field = slice(-1, None) if "NF" in awk[2] else slice(int(awk[2][1]) - 1, int(awk[2][1]))
            return _lines(len(row) if awk[2] == "NF" else "".join(row[field]) for row in rows)
        case ["sed", script] if swap := _SED_SWAP.fullmatch(script):
            sought = _regex(swap[2].replace(f"\\{swap[1]}", f"[{swap[1]}]"), "")
            return _lines(sought.sub(swap[3], line, count=not swap[4]) for line in lines)
        case ["grep", *options, pattern] if not pattern.startswith("-"):
            if re.fullmatch("(-[vEiq]+)*", letters := "".join(options)):
                search = _regex(pattern, letters).search
                return _lines(line for line in lines if bool(search(line)) != ("v" in letters))
    return None


def _regex(pattern: str, options: str) -> re.Pattern[str]:
    """Compile a POSIX pattern, which is a basic one unless the options have E."""
    if re.search(r"\\[<>d]", pattern):
        raise ValueError(pattern)  # Python gives these another meaning.
    if "E" not in options:  # There it is the backslash that makes these special.
        swapped = {f"\\{sign}": sign for sign in "(){}|+?"}
        swapped |= {sign: escaped for escaped, sign in swapped.items()}
        pattern = re.sub(r"\\?.", lambda found: swapped.get(found[0], found[0]), pattern)
    return re.compile(with_classes(pattern), re.I * ("i" in options))


def _formatted(form: str, words: list[str]) -> str | None:
    def filled(found: re.Match[str]) -> str:
        text = "%" if found[0] == "%%" else words.pop(0) if words else ""
        return shlex.quote(text) if found[0] == "%q" else text

    count = len(_FORMAT.findall(form.replace("%%", "")))
    rounds = len(range(0, len(words), count)) if count and words else 1
    return None if "%" in _FORMAT.sub("", form) else _FORMAT.sub(filled, c_unescaped(form) * rounds)


def _lines(items: Iterable[object]) -> str:
    return "".join(f"{item}\n" for item in items)


def _characters(spelling: str) -> str:
    """List the characters of one of `tr`'s sets, such as a-z."""

    def between(ends: re.Match[str]) -> str:
        return "".join(map(chr, range(ord(ends[1]), ord(ends[2]) + 1)))

    return re.sub(r"(.)-(.)", between, with_classes(c_unescaped(spelling)))
