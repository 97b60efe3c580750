"""Write completions/ from the command tree: python scripts/completions.py

Each shell's logic is in scripts/templates/. This fills in the tables.
"""

import re
import shlex
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from typer.core import TyperArgument, TyperOption

from modelctl.budget.policy import EFFORTS
from modelctl.cli import help as pages
from modelctl.cli.app import SUMMARIES, TAKE_RUNTIME_FLAGS, command_of
from modelctl.cli.completion import SCRIPTS, Shell
from modelctl.memory.cards import CARDS
from modelctl.runtimes import RUNTIMES
from modelctl.runtimes.vllm.flag_table import FLAGS
from modelctl.servers.responses.agents import CLIENTS

ROOT = Path(__file__).parent.parent

# What a value may be: words, of which these are looked up by the shell at each TAB.
SERVERS, PROFILES, MODELS, FILES, NOTHING = "%servers", "%profiles", "%models", "%files", "%nothing"
ANY_SERVER = f"{SERVERS} %remotes"
_ANY_PROFILE = " ".join([*sorted(file.stem for file in ROOT.glob("profiles/*.toml")), PROFILES])
BY_PLACEHOLDER = {
    "NAME": SERVERS,
    "MODEL": f"{MODELS} {FILES}",
    "MODEL|NAME": f"{SERVERS} {MODELS} {FILES}",
    "PROFILE": _ANY_PROFILE,
    "CARD": " ".join(CARDS),
    "RUNTIME": " ".join(RUNTIMES),
    "EFFORT": " ".join(EFFORTS),
    "GROUP": "key server day",
    "FILE": FILES,
    "PATH": FILES,
}
EXCEPTIONS = {
    ("profiles", "name"): f"{_ANY_PROFILE} {SERVERS}",
    ("start", "name"): NOTHING,
    ("chat", "name"): NOTHING,
    ("chat", "words"): f"{ANY_SERVER} {MODELS} {FILES}",
    ("launch", "words"): " ".join([*CLIENTS, ANY_SERVER]),
    ("alias", "words"): ANY_SERVER,
    ("status", "name"): ANY_SERVER,
    ("remove", "name"): ANY_SERVER,
    ("tune", "words"): f"{SERVERS} {FILES}",
}
# For vLLM's flags whose parser lists no choices, by a pattern for the flag's name.
BY_VLLM_NAME = {
    r"(spec-)?model|tokenizer": BY_PLACEHOLDER["MODEL"],
    r"kv-cache-dtype": "auto bfloat16 float16 fp8 fp8_e4m3 fp8_e5m2",
    r"config|chat-template|uds|.*(-path|-dir|-plugin|-certs|file)": FILES,
}
VLLM_VERBS = sorted(TAKE_RUNTIME_FLAGS)


class Option(NamedTuple):
    spellings: list[str]
    value: str | None
    """None for a switch."""

    help: str = ""


class Verb(NamedTuple):
    name: str
    argument: str
    options: list[Option]


def verbs() -> Iterator[Verb]:
    for name in SUMMARIES:
        command = command_of(name)
        argument = " ".join(_value(name, each) for each in pages.arguments(command))
        options = [
            Option(pages.spellings(each), None if each.is_flag else _value(name, each), each.help)
            for each in pages.options(command)
        ]
        yield Verb(name, argument, options)


def vllm_options() -> Iterator[Option]:
    for flag in FLAGS.by_name.values():
        named = (value for name, value in BY_VLLM_NAME.items() if re.fullmatch(name, flag.name))
        value = " ".join(flag.choices) or next(named, NOTHING)
        spellings = [f"--{flag.name}", *flag.aliases, *flag.negations]
        yield Option(spellings, None if flag.kind in ("switch", "optional") else value)


def _value(verb: str, parameter: TyperArgument | TyperOption) -> str:
    placeholder = re.findall(r"[\w|]+", parameter.metavar or parameter.name.upper())[0]
    return (
        EXCEPTIONS.get((verb, parameter.name))
        or " ".join(pages.choices(parameter))
        or BY_PLACEHOLDER.get(placeholder, NOTHING)
    )


def bash(tree: list[Verb]) -> dict[str, str]:
    cases = []
    for verb in tree:
        flags = [spelling for option in verb.options for spelling in option.spellings]
        vllm = ["$_modelctl_vllm_flags"] if verb.name in VLLM_VERBS else []
        listed = " ".join([*flags, "--help", *vllm])
        cases.append(f"    {verb.name}) argument='{verb.argument}' flags=\"{listed}\" ;;")
    return _value_tables(tree) | {"VERBS": " ".join(SUMMARIES), "VERB_CASES": "\n".join(cases)}


def zsh(tree: list[Verb]) -> dict[str, str]:
    cases = []
    for verb in tree:
        vllm = " vllm_flags=$_modelctl_vllm_flags" if verb.name in VLLM_VERBS else ""
        options = [*verb.options, Option(["--help"], None, "Show help.")]
        flags = _described((name, each.help) for each in options for name in each.spellings)
        opening = f"    {verb.name}) argument='{verb.argument}'{vllm} flags=("
        cases.append(f"{opening}\n{flags}\n        ) ;;")
    tables = {"VERBS": _described(SUMMARIES.items()), "VERB_CASES": "\n".join(cases)}
    return _value_tables(tree) | tables


def fish(tree: list[Verb]) -> dict[str, str]:
    own = []
    for verb in tree:
        summary = _fish_quoted(SUMMARIES[verb.name])
        own.append(
            f"\ncomplete -c modelctl -n '__modelctl_verb_is \"\"' -a {verb.name} -d {summary}"
        )
        when = f"complete -c modelctl -n '__modelctl_verb_is {verb.name}'"
        if verb.argument:
            once = "" if verb.argument == FILES else " -n __modelctl_lacks_argument"
            own.append(f"{when}{once} {_fish_value(verb.argument)}")
        own += [
            f"{when} {_fish_option(each)} -d {_fish_quoted(each.help)}" for each in verb.options
        ]
    vllm = [f"complete $vllm {_fish_option(each)}" for each in vllm_options()]
    return {"OWN": "\n".join(own), "VLLM": "\n".join(vllm), "VLLM_VERBS": " ".join(VLLM_VERBS)}


def _value_tables(tree: list[Verb]) -> dict[str, str]:
    """bash and zsh share these."""
    own = [(f"'{verb.name} {{}}'", option) for verb in tree for option in verb.options]
    vllm = list(vllm_options())
    flags = " ".join(name for each in vllm for name in each.spellings if name.startswith("--"))
    return {
        "VALUE_CASES": _value_cases(own),
        "VLLM_VALUE_CASES": _value_cases(("{}", option) for option in vllm),
        "VLLM_VERBS": " | ".join(f"'{verb} '*" for verb in VLLM_VERBS),
        "VLLM_FLAGS": _filled(flags, "\n    "),
    }


def _value_cases(options: Iterable[tuple[str, Option]]) -> str:
    patterns = defaultdict(list)
    for pattern, option in options:
        if option.value:
            patterns[option.value] += map(pattern.format, option.spellings)
    cases = []
    for value, matching in patterns.items():
        lines = [" | ".join(matching[i : i + 3]) for i in range(0, len(matching), 3)]
        cases.append("    " + " | \\\n        ".join(lines) + f")\n        value='{value}' ;;")
    return "\n".join(cases)


def _filled(words: str, newline: str) -> str:
    return newline.join(textwrap.wrap(words, 76, break_on_hyphens=False, break_long_words=False))


def _described(pairs: Iterable[tuple[str, str]]) -> str:
    return "\n".join(" " * 12 + shlex.quote(f"{word}:{text}") for word, text in pairs)


def _fish_option(option: Option) -> str:
    words = [
        f"-l {name[2:]}" if name[1] == "-" else f"-{'s' if len(name) == 2 else 'o'} {name[1:]}"
        for name in option.spellings
    ]
    if option.value:
        words += ["-r" if FILES in option.value else "-x", _fish_value(option.value)]
    return " ".join(words).rstrip()


def _fish_value(value: str) -> str:
    lookups = {
        SERVERS: "(__modelctl_saved servers)",
        "%remotes": "(__modelctl_saved remotes)",
        PROFILES: "(__modelctl_saved profiles)",
        MODELS: "(__modelctl_models)",
    }
    words = [lookups.get(word, word) for word in value.split() if word not in (FILES, NOTHING)]
    return " ".join(["-F"] * (FILES in value) + [f"-a '{' '.join(words)}'"] * bool(words))


def _fish_quoted(text: str) -> str:
    return "'" + re.sub(r"[\\']", r"\\\g<0>", text) + "'"


def generated() -> dict[Path, str]:
    tree, files = list(verbs()), {}
    for shell, tables in {Shell.bash: bash, Shell.zsh: zsh, Shell.fish: fish}.items():
        script = (ROOT / "scripts/templates" / SCRIPTS[shell]).read_text()
        for name, table in tables(tree).items():
            script = script.replace(f"@{name}@", table)
        files[ROOT / "completions" / SCRIPTS[shell]] = script
    return files


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
