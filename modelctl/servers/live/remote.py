"""The state of a server on another machine, as its list of models and its gauges show it."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from modelctl.client import ProbeError, Refused, Untrusted
from modelctl.errors import Problem
from modelctl.runtimes import RUNTIMES, runtime_named
from modelctl.runtimes.metrics import Load, Metrics
from modelctl.servers.definition.remote import Remote

ANSWER_SECONDS = 3.0
_CONNECT_SECONDS = _GAUGE_SECONDS = 1.0
STATES = ("ready", "starting", "asleep", "draining", "hung", "failed", "stopped", "unreachable")
"""What a router says of a model. A request is best sent to one whose state comes first."""

_CONTEXT_FIELDS = ("max_model_len", "context_length", "context_window", "max_input_tokens")
_Listing = Mapping[str, Mapping[str, Any]]


class RemoteStatus(NamedTuple):
    state: str
    model: str | None
    context: int | None = None
    problem: Problem | None = None
    is_routed: bool = False
    """Whether a modelctl router answered, which knows of its server's sleep, drain or hang."""
    is_listed: bool = True
    """Whether it gave a list of models."""


def observe_remote(remote: Remote) -> RemoteStatus:
    """Ask a remote server for its models, which wakes nothing. It takes a few seconds at most."""
    client = remote.client.within(ANSWER_SECONDS)
    try:
        listed = client.models()
    except ProbeError as error:
        return _unlisted(remote, error)
    model = remote.model or _only_model(remote.name, listed)
    if model is None:
        return RemoteStatus("failed", None, problem=_which_model(remote, listed))
    item = listed.get(model) or client.model(model)
    if item is None:
        return RemoteStatus("failed", model, problem=_which_model(remote, listed))
    is_routed = item.get("owned_by") == "modelctl" and item.get("state") in STATES
    return RemoteStatus(
        item["state"] if is_routed else "ready", model, context_in(item), None, is_routed
    )


def remote_load(remote: Remote, routed_as: str | None) -> Load | None:
    """Read a remote server's gauges, if it shows any. A router labels its own with `routed_as`."""
    with suppress(ProbeError, ValueError):
        lines = remote.client.within(_GAUGE_SECONDS).get("/metrics").splitlines()
        label = f'server="{routed_as}"' if routed_as else ""
        metrics = Metrics("\n".join(line for line in lines if label in line))
        for name in RUNTIMES:
            if load := runtime_named(name).load(metrics):
                held = int(metrics.total("modelctl_requests_held") or 0)
                return load._replace(waiting=load.waiting + held)
    return None


def context_in(item: Mapping[str, Any]) -> int | None:
    """Read a listed model's context length, which each kind of server names in its own way."""
    return next((item[key] for key in _CONTEXT_FIELDS if type(item.get(key)) is int), None)


def _only_model(name: str, listed: _Listing) -> str | None:
    """Find the model that is meant. Aliases, adapters and second names are no other models."""
    if name in listed:
        return name
    bases = [each for each, item in listed.items() if not (item.get("parent") or "servers" in item)]
    is_one = len({str(listed[each].get("root") or each) for each in bases}) == 1
    return bases[0] if is_one else None


def _which_model(remote: Remote, listed: _Listing) -> Problem:
    names = "".join(filter(str.isprintable, ", ".join(listed)[:400])) or "no model"
    hint = f"Name its model: {_adding(remote)} --model MODEL"
    if remote.model:
        return Problem("wrong-model", f"{remote.url} lists {names}, not {remote.model}.", hint)
    return Problem("which-model" if listed else "no-answer", f"{remote.url} lists {names}.", hint)


def _unlisted(remote: Remote, error: ProbeError) -> RemoteStatus:
    def status(state: str, code: str, what: str, hint: str | None) -> RemoteStatus:
        problem = Problem(code, f"{remote.name}, at {remote.url}, {what}.", hint)
        return RemoteStatus(state, remote.model, problem=problem, is_listed=False)

    if isinstance(error, Untrusted):
        hint = f"For a private CA: {_adding(remote)} --ca-file FILE"
        return status("unreachable", "untrusted", f"is not trusted: {error.message}", hint)
    if error.status in (404, 405, 429) and remote.model:  # it keeps no list, or is asked too often
        return RemoteStatus("ready", remote.model, is_listed=False)
    if error.status in (404, 405):
        hint = f"Check the URL, or name its model: {_adding(remote)} --model MODEL"
        return status("failed", "which-model", "has no list of models", hint)
    if isinstance(error, Refused):
        what = "refuses the key" if remote.api_key else "needs a key"
        return status("unreachable", "bad-api-key", what, f"{_adding(remote)} --api-key KEY")
    if error.code == "draining":
        return RemoteStatus("draining", remote.model)
    if error.code == "timeout" and remote.client.within(_CONNECT_SECONDS).accepts():
        return status("hung", "hung", f"takes connections, but {error.message}", None)
    if "[SSL" in error.message:
        hint = "If it serves plain HTTP, begin its address with http://"
        return status("unreachable", "unreachable", "does not answer in TLS", hint)
    hint = "Check that it runs, and listens beyond its own loopback."
    return status("unreachable", "unreachable", f"cannot be reached: {error.message}", hint)


def _adding(remote: Remote) -> str:
    return f"modelctl add --remote {remote.url} --name {remote.name}"
