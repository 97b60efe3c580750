"""The `doctor` verb."""

from collections.abc import Iterator
from typing import Annotated

import typer

from modelctl.cli import options, output
from modelctl.cli.layout import rows, styled
from modelctl.errors import BadInput, Exit
from modelctl.router import discovery, settings
from modelctl.servers.checks.doctor import Finding, examine
from modelctl.servers.definition.keys import KeyNeeded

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
        findings = [*examine(executable, progress), *_router()]
    healthy = all(finding.level != "problem" for finding in findings)
    result = {"ok": healthy, "checks": [finding._asdict() for finding in findings]}
    output.report(result, lambda: _show(findings), as_json=as_json)
    return Exit.DONE if healthy else Exit.PROBLEM_FOUND


def _router() -> Iterator[Finding]:
    """Report a router that cannot start, or that opens keyless servers to the network."""
    fix = "modelctl router start --new-api-key"
    try:
        saved = settings.load()
        saved.require_key()
    except BadInput as error:
        hint = fix if error.code == KeyNeeded.code else error.hint
        yield Finding("router", "problem", error.message, hint)
        return
    running = discovery.running()
    endpoint = running.endpoint if running else saved.endpoint
    if endpoint.exposed and not (running.settings["api_key"] if running else saved.api_key):
        detail = f"It has no API key, so it opens every keyless server on {endpoint.host}."
        yield Finding("router", "warning", detail, fix)


def _show(findings: list[Finding]) -> None:
    lines = []
    for check, level, detail, fix in findings:
        lines.append((f"{styled(f'{level:<8}', _COLOURS[level])} {check}", detail))
        if fix:
            lines.append(("", styled(fix, "cyan")))
    output.say(rows(lines))
