"""Servers on other machines on the command line: `add --remote`, and how `status` shows them."""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from modelctl.cli import layout, output
from modelctl.cli.status_view import STATE_COLOURS
from modelctl.client import in_background
from modelctl.errors import BadInput, ModelctlError
from modelctl.router import aliases
from modelctl.runtimes import runtime_named
from modelctl.servers.definition import remote as remote_file
from modelctl.servers.definition import store
from modelctl.servers.definition.remote import Remote
from modelctl.servers.definition.server import check_name
from modelctl.servers.live.remote import RemoteStatus, observe_remote

_MISTAKES = ("untrusted", "bad-api-key", "which-model", "wrong-model")
"""Problems that lie in what was typed. With any other, the server may only be away."""


class SeenRemote(NamedTuple):
    name: str
    url: str | None
    status: RemoteStatus


def described(url: str, name: str | None, words: list[str], ca_file: str | None) -> Remote:
    """Read a line of `add --remote`. What it leaves out is kept, if the host is the same."""
    parser = runtime_named("vllm")
    line = parser.read_line(words, parser.tested_flags)
    flags = dict(line.flags)
    key, served = flags.pop("api-key", []), flags.pop("served-model-name", [])
    keys, models = ([each] if isinstance(each, str) else each for each in (key, served))
    models = [*filter(None, [line.model]), *models]
    if flags:
        raise refusal_of(f"--{next(iter(flags))}")
    if len(keys) > 1 or len(models) > 1:
        raise BadInput("A remote server has one model and one key.", code="usage")
    if name is None:
        raise BadInput("A remote server needs a name.", "Add --name NAME", code="usage")
    if check_name(name) in store.names():
        message = f"The server {name} already exists on this machine."
        raise BadInput(message, "Choose another --name.", code="name-taken")
    aliases.refuse_as_server(name)
    ca_file = ca_file and str(Path(ca_file).expanduser().absolute())
    new = Remote(name, url, next(iter(models), None), ca_file, next(iter(keys), None))
    if (old := _saved(name)) and old.endpoint == new.endpoint:
        return Remote(**asdict(old) | {key: value for key, value in asdict(new).items() if value})
    return new


def refusal_of(option: str) -> BadInput:
    message = f"{option} does not go with --remote, since that server is run on its own machine."
    return BadInput(message, "It takes --name, --model, --api-key and --ca-file.", code="usage")


def add(remote: Remote, *, force: bool, dry_run: bool, as_json: bool) -> None:
    """Ask a remote server for its model, and save it unless that shows a mistake."""
    with output.progress() as progress:
        progress(f"Asking {remote.url}")
        remote, status = _asked(remote)
    warnings = []
    if problem := status.problem:
        if problem.code in _MISTAKES and not force:
            raise BadInput(problem.message, problem.hint, code=problem.code)
        warnings.append(f"{problem} It is used once it answers.")
    if remote.api_key and remote.endpoint.exposed and not remote.endpoint.tls:
        warnings.append("The address is http, so its key and the prompts travel unencrypted.")
    remote, path = replace(remote, model=status.model), store.remote_path(remote.name)
    changed = not dry_run and _saved(remote.name) != remote
    if changed:
        remote_file.save(remote)
    for warning in warnings:
        output.warn(warning)
    what = f"{remote.model or 'the model'} at {remote.url}"
    text = f"Saved {path}\nThe router sends requests for {remote.name} to {what}"
    output.report(
        {"name": remote.name, "changed": changed, "file": str(path), "model": remote.model}
        | {"profile": None, "changes": [], "notes": [], "dry_run": dry_run, "checks": []}
        | {"warnings": warnings},
        lambda: output.say(f"{remote.name} would be saved in {path}" if dry_run else text),
        as_json=as_json,
    )


def observe_remotes(names: list[str]) -> list[SeenRemote]:
    return [result(None) for result in [in_background(partial(_seen, name)) for name in names]]


def show(remotes: list[SeenRemote]) -> None:
    def row(name: str, url: str | None, status: RemoteStatus) -> list[str]:
        state = layout.styled(status.state, STATE_COLOURS.get(status.state))
        context = f"{status.context:,}" if status.context else "-"
        return [name, state, context, url or "-", status.model or "-"]

    headings = ["REMOTE", "STATE", "CONTEXT", "URL", "MODEL"]
    output.say(layout.table(headings, [row(*each) for each in remotes]))
    for problem in filter(None, (each.status.problem for each in remotes)):
        output.warn("\n  ".join(filter(None, [problem.message, problem.hint])))


def _seen(name: str) -> SeenRemote:
    try:
        remote = remote_file.load(name)
    except ModelctlError as error:
        return SeenRemote(name, None, RemoteStatus("failed", None, problem=error.problem))
    return SeenRemote(name, remote.url, observe_remote(remote))


def _saved(name: str) -> Remote | None:
    try:
        return remote_file.find(name)
    except BadInput:  # adding it again is how a damaged file is mended
        return None


def _asked(remote: Remote) -> tuple[Remote, RemoteStatus]:
    """Observe it, and take the /v1 that was left off its address if its models are listed there."""
    if not remote.url.endswith("/v1"):
        longer = replace(remote, url=f"{remote.url}/v1")
        if observe_remote(replace(longer, model=None)).is_listed:
            remote = longer
    return remote, observe_remote(remote)
