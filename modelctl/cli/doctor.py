"""The `doctor` verb."""

from typing import Annotated

import typer

from modelctl.cli import options, output
from modelctl.cli.layout import rows, styled
from modelctl.errors import Exit
from modelctl.servers.checks.doctor import Finding, examine

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


def command(
    executable: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="A vllm to check, in place of those the servers use."),
    ] = None,
    as_json: options.Json = False,
) -> Exit:
    """Check that this machine is ready to serve. It exits 7 on a problem, but not on a warning."""
    with output.progress() as progress:
        findings = list(examine(executable, progress))
    healthy = all(finding.level != "problem" for finding in findings)
    result = {"ok": healthy, "checks": [finding._asdict() for finding in findings]}
    output.report(result, lambda: _show(findings), as_json=as_json)
    return Exit.DONE if healthy else Exit.PROBLEM_FOUND


def _show(findings: list[Finding]) -> None:
    lines = []
    for check, level, detail, fix in findings:
        lines.append((f"{styled(f'{level:<8}', _COLOURS[level])} {check}", detail))
        if fix:
            lines.append(("", styled(fix, "cyan")))
    output.say(rows(lines))
