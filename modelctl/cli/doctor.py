"""The `doctor` verb."""

from collections.abc import Iterator
from typing import Annotated

import typer

from modelctl.cli import options, output
from modelctl.cli.layout import rows, styled
from modelctl.errors import BadInput, Exit
from modelctl.router import discovery, settings
from modelctl.servers.checks.doctor import Finding, examine
from modelctl.servers.definition import personal_keys
from modelctl.servers.definition.keys import KeyNeeded
from modelctl.servers.live import ports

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
        findings = [*examine(executable, progress), *_router(), *_keys()]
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
    key = running.settings["api_key"] if running else saved.api_key
    if endpoint.exposed and not (key or personal_keys.in_force()):
        detail = f"It has no API key, so it opens every keyless server on {endpoint.host}."
        yield Finding("router", "warning", detail, fix)


def _keys() -> Iterator[Finding]:
    """Report personal keys that cannot be read, and the ports by which they can be gone round."""
    try:
        if personal_keys.load() is None:
            return
    except BadInput as error:
        yield Finding("keys", "problem", error.message, error.hint)
    for gap in ports.left_open():
        if gap.code == ports.OPEN_PORT:  # open routes have a check of their own
            yield Finding("keys", "problem", gap.message, gap.hint)


def _show(findings: list[Finding]) -> None:
    lines = []
    for check, level, detail, fix in findings:
        lines.append((f"{styled(f'{level:<8}', _COLOURS[level])} {check}", detail))
        if fix:
            lines.append(("", styled(fix, "cyan")))
    output.say(rows(lines))
