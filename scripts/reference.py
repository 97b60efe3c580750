"""Write docs/reference.md from the command tree: python scripts/reference.py"""

import tomllib
from collections.abc import Iterable
from pathlib import Path

from modelctl.cli import help as pages
from modelctl.cli.app import INTERRUPTED, SUMMARIES, command_of
from modelctl.errors import Exit

SCRIPTS = Path(__file__).parent
EXITS = {
    Exit.DONE: "Done.",
    Exit.FAILED: "Failed.",
    Exit.BAD_INPUT: "Bad usage or input.",
    Exit.NOT_READY: "The server is not running, or not ready.",
    Exit.BUSY: "Refused: the server is busy, or its load is unknown.",
    Exit.NOT_OURS: "Refused: the endpoint is not this server's.",
    Exit.DOES_NOT_FIT: "Refused: it does not fit.",
    Exit.PROBLEM_FOUND: "`exec`, `explain`, `tune`, `check` or `doctor` found a problem, "
    "the answer of `chat` was cut, or a request of `bench` failed.",
    INTERRUPTED: "Interrupted by Ctrl-C.",
}


def json_keys(verb: str) -> dict[str, str]:
    """What each group of keys means. A group is its keys with spaces between them."""
    tables = tomllib.loads((SCRIPTS / "json_keys.toml").read_text())
    mine = [entries for verbs, entries in tables.items() if verb in verbs.split()]
    return {keys: meaning for entries in mine for keys, meaning in entries.items()}


def section(verb: str) -> str:
    command = command_of(verb)
    parts = [f"## {verb}", f"```text\n{pages.usage(command)}\n```", *pages.about(command)]
    parameters = [*pages.arguments(command), *pages.options(command)]
    rows = [(f"`{pages.label(each)}`", pages.meaning(each)) for each in parameters]
    parts.append(_table("Argument or option", rows))
    if groups := json_keys(verb):
        rows = [(f"`{keys.replace(' ', '`, `')}`", meaning) for keys, meaning in groups.items()]
        parts.append(_table("JSON key", rows))
    return "\n\n".join(parts)


def _table(heading: str, rows: Iterable[tuple[object, str]]) -> str:
    lines = [(heading, "Meaning"), ("---", "---"), *rows]
    cells = ([str(cell).replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {left} | {right} |" for left, right in cells)


def generated() -> dict[Path, str]:
    links = [(f"[{verb}](#{verb})", summary) for verb, summary in SUMMARIES.items()]
    exits = [(int(status), EXITS[status]) for status in (*Exit, INTERRUPTED)]
    page = (SCRIPTS / "templates/reference.md").read_text()
    page = page.replace("@COMMANDS@", _table("Command", links))
    page = page.replace("@EXITS@", _table("Status", exits))
    page = page.replace("@VERBS@", "\n\n".join(map(section, SUMMARIES)))
    return {SCRIPTS.parent / "docs/reference.md": page}


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
