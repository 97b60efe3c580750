"""The flags and parsers of the vLLM that is to run, and whether a launch keeps to them."""

import hashlib
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from modelctl import paths
from modelctl.budget.families import BUDGETED
from modelctl.errors import BadInput
from modelctl.files import write_atomically
from modelctl.retention import FLAG_TABLES
from modelctl.runtimes.flags import HEADING, Flag, Flags, KnownFlags
from modelctl.runtimes.install import Install, RunPython
from modelctl.runtimes.vllm.arguments import dashed
from modelctl.runtimes.vllm.flag_table import FLAGS, TESTED_VERSION, typed
from modelctl.wording import did_you_mean

RETRY_SECONDS = 3600
"""How long a vLLM that could not list its flags is left alone."""

_TESTED_BUILD = re.compile(rf"{re.escape(TESTED_VERSION)}\.0(\+(cu|rocm|cpu)\d*)?")
# A checkout keeps its version while these change.
_DEFINED_IN = ("engine/arg_utils.py", "reasoning/__init__.py", "tool_parsers/__init__.py")
_PARSER_PLUGINS = {
    "reasoning-parser": "reasoning-parser-plugin",
    "tool-call-parser": "tool-parser-plugin",
}


def flags_of(install: Install, run: RunPython) -> KnownFlags | None:
    """The shipped table, or else one that this vLLM lists once. None if it cannot."""
    if _TESTED_BUILD.fullmatch(install.version):
        return FLAGS
    script = Path(__file__).with_name("list_flags.py").read_text()
    kept = _kept_at(install, script)
    with suppress(OSError, ValueError):
        known = _table_in(kept.read_text())
        if known or (
            not kept.stat().st_size and time.time() - kept.stat().st_mtime < RETRY_SECONDS
        ):
            return known
    output = run(script, f"Learning the flags of vLLM {install.version}, once")
    known = _table_in(output)
    with suppress(OSError):
        write_atomically(kept, output if known else "")
    FLAG_TABLES.prune(kept.parent)
    return known


def check(flags: Flags, install: Install, environ: Mapping[str, str]) -> list[str]:
    """Raise for a flag or value that this vLLM would reject. Returns what could not be checked."""
    known = install.flags
    if known is None:
        return [_unchecked(name, install) for name in flags if name not in FLAGS.by_name]
    for name, value in respelled(flags, known).items():
        flag, _ = known.look_up(dashed(name))
        if flag.kind != "unknown":
            _check_value(flag, value)
        elif not install.has_plugin("vllm.platform_plugins", environ):  # one may add flags
            hint = known.closest(name) or f"See `{install.executable} serve --help=all`."
            if name in FLAGS.by_name:
                hint = f"vLLM {TESTED_VERSION} has it. Leave it out; if it is saved, --unset {name}"
            message = f"vLLM {install.version} has no flag {dashed(name)}."
            raise BadInput(message, hint, code="unknown-flag")
    _check_parsers(flags, install, known, environ)
    return []


def respelled(flags: Flags, known: KnownFlags) -> Flags:
    """Give a switch as its opposite, where an earlier release has only that.

    So `enable-log-requests = false` is --disable-log-requests, as it may well have been typed.
    """
    result = dict(flags)
    for name in flags.keys() & FLAGS.by_name.keys() - known.by_name.keys():
        opposites = {each.removeprefix("--") for each in FLAGS.by_name[name].negations}
        for opposite in opposites & known.by_name.keys():
            result[opposite] = not result.pop(name)
    return result


def _unchecked(name: str, install: Install) -> str:
    doubt = f"There is no list of vLLM {install.version}'s flags, so {dashed(name)} is not checked."
    return " ".join(filter(None, [doubt, FLAGS.closest(name)]))


def _kept_at(install: Install, script: str) -> Path:
    sources = (install.package_dir / file for file in _DEFINED_IN)
    changed = [path.stat().st_mtime_ns for path in sources if path.exists()]
    key = repr([str(install.package_dir), install.version, changed, script])
    return paths.flag_tables_dir() / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.tsv"


def _table_in(output: str) -> KnownFlags | None:
    """Pick the table out of output, around which libraries and an image's entry point print."""
    lines = output.partition(f"{HEADING}\n")[2].splitlines()
    rows = [line for line in lines if line.count("\t") == HEADING.count("\t")]
    return KnownFlags(lambda: "\n".join([HEADING, *rows])) if rows else None


def _check_value(flag: Flag, value: object) -> None:
    if flag.kind == "switch" and not isinstance(value, bool):
        message = f"--{flag.name} is a switch, and takes no value."
        raise BadInput(message, "Put the model or the server's name before the flags.")
    if value is True and flag.kind not in ("switch", "optional"):
        raise BadInput(f"--{flag.name} needs a value.")
    if isinstance(value, str):
        typed(flag, value)
    is_closed = flag.kind == "text" and flag.choices and flag.name not in _PARSER_PLUGINS
    if is_closed and value not in flag.choices:
        raise BadInput(f"--{flag.name} cannot be {value!r}.", f"Use: {', '.join(flag.choices)}")


def _check_parsers(
    flags: Flags, install: Install, known: KnownFlags, environ: Mapping[str, str]
) -> None:
    nested = flags.get("structured-outputs-config")
    nested = nested if isinstance(nested, dict) else {}
    given = {key.replace("_", "-"): value for key, value in nested.items()} | flags
    for name, plugin in _PARSER_PLUGINS.items():
        names, parser = known.choices_of(name), str(given.get(name) or "")
        own = parser.removesuffix(BUDGETED) if name == "reasoning-parser" else parser
        if not (parser and names) or own in names or given.get(plugin):
            continue
        if not install.has_plugin("vllm.general_plugins", environ):
            meant = did_you_mean(parser, names) or f"It has: {', '.join(names)}."
            message = f"vLLM {install.version} has no --{name} {parser!r}."
            hint = f"{meant} For a parser of your own, add --{plugin} FILE."
            raise BadInput(message, hint, code="unknown-parser")
