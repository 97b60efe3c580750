"""Read the options of `docker run` and `podman run`."""

import csv
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from modelctl.errors import BadInput
from modelctl.importing.calls import Call, Container, SourceReading, json_list
from modelctl.importing.unknown import first_unknown, unknown
from modelctl.servers.definition.mounts import Mount
from modelctl.servers.definition.server import ENGINES
from modelctl.servers.launch.container.network import UNNAMED

_SHORT = {"e": "env", "p": "publish", "v": "volume", "w": "workdir", "m": "memory", "u": "user"}
_SHORT |= {"d": "detach", "i": "interactive", "t": "tty", "P": "publish-all", "q": "quiet"}
_SHORT |= {"l": "label", "h": "hostname", "a": "attach", "c": "cpu-shares"}
_SWITCHES = {
    *("detach", "interactive", "tty", "publish-all", "quiet", "rm", "rmi", "replace", "init"),
    *("privileged", "read-only", "read-only-tmpfs", "no-healthcheck", "no-hosts", "no-hostname"),
    *("oom-kill-disable", "sig-proxy", "env-host", "http-proxy", "tls-verify", "unsetenv-all"),
    *("disable-content-trust", "use-api-socket", "passwd"),
}
_CARRIED = {
    *("ulimit", "cap-add", "cap-drop", "security-opt", "privileged", "device", "group-add"),
    *("memory", "memory-swap", "cpus", "cpuset-cpus", "cpuset-mems", "add-host", "dns", "tmpfs"),
    *("platform", "sysctl"),
}
"""Those that go into `engine_args`. modelctl settles the rest itself, or they have no meaning."""

_TAKEN = {
    *("env", "volume", "mount", "publish", "network", "net", "gpus", "entrypoint"),
    *("workdir", "network-alias", "net-alias", "secret", *_CARRIED),
}
KEY = "VLLM_API_KEY"


def container_call(call: Call, reading: SourceReading) -> Call | None:
    """Give the call that an engine's `run` makes in its container, or None for another command."""
    engine, words = call.program.removeprefix("nvidia-"), list(call.words[1:])
    words = words[1:] if words[:1] == ["container"] else words
    if engine not in ENGINES or words[:1] not in (["run"], ["create"]):
        return None
    container = Container(engine=engine)
    del words[0]
    for name, value in _options(words):
        match name:
            case "env-file":
                text = reading.content(call, value)
                container.source_text.append(text)
                container.file_env |= _variables([line.lstrip() for line in text.split("\n")], call)
                call = call.written_as(text)
                continue
            case "name" if not first_unknown(value):
                container.names.append(value)
                stop = shlex.join([*["sudo"] * ("sudo" in call.left_out), engine, "stop", value])
                call = replace(call, stop=call.stop or stop)
            case "secret" if _fields(value).get("type") != "env" or "target" not in value:
                call = call.given_secrets([value])
            case "env-host" if value != "false":
                container.file_env |= _variables([KEY], call)
            case "pod":
                container.warnings.append(shared_address(f"the pod {value.removeprefix('new:')}"))
            case "restart":
                container.restart = value
        if not take_option(container, name, value, call):
            call = call.without(f"--{name}")
    if not words:
        return None
    container.image, *container.command = words
    container.source_text.append(container.image)
    return container.call(call)


def take_option(container: Container, name: str, value: str, outer: Call) -> bool:
    """Apply an option to the container. False means that a server's file has no place for it."""
    if name not in _TAKEN:
        return False
    container.source_text.append(value)
    if first_unknown(value) and name != "env":
        return True  # It is reported if this turns out to be the launch.
    match name:
        case "env":
            container.env |= _variables([value], outer)
            container.passed_on += [value] * value.isidentifier()
        case "volume":
            if ":" not in value:
                return False
            container.mounts.append(Mount.parse(value).resolved(Path(outer.directory)))
        case "mount":
            return _take_mount(container, _fields(value), outer)
        case "publish":
            container.ports.append(value)
        case "network" | "net":
            return _take_network(container, value)
        case "network-alias" | "net-alias":
            container.names.append(value)
        case "secret":
            return _take_secret(container, value)
        case "gpus":
            listed = re.search(r"device=([\w:,/-]+?)(?:,\w+=|[\"']|$)", value)
            count = _fields(value).get("count", value.partition(",")[0])
            container.add_gpus(listed[1] if listed else "", count)
        case "device" if value.startswith("nvidia.com/gpu="):
            container.add_gpus(value.partition("=")[2])
        case "entrypoint":
            container.entrypoint = json_list(value, otherwise=[value] if value else [])
        case "workdir":
            container.workdir = value
        case "privileged":
            container.engine_args += ["--privileged"] * (value.lower() not in ("false", "0"))
        case _:
            container.engine_args.append(f"--{name}={value}" if value else f"--{name}")
    return True


def shared_address(sharer: str) -> str:
    """Warn that containers which had one address with it are cut off."""
    return (
        f"It had one address with {sharer}, and will not any more, so neither finds the other at "
        "localhost. Give the other containers the host's network, or put all on a named network "
        "and import again."
    )


def _options(words: list[str]) -> Iterator[tuple[str, str]]:
    """Take the options off the front of `words`."""
    while words and words[0].startswith("-"):
        word = words.pop(0)
        if word == "--":
            return
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
        else:
            name, value = _SHORT.get(word[1:2], word[1:2]), word[2:].removeprefix("=")
            if name in _SWITCHES and word[2:3].isalpha():  # as in -dit
                words.insert(0, f"-{value}")
                value = ""
            equals = value
        if not (equals or name in _SWITCHES):
            if not words:
                raise BadInput(f"The engine's --{name} needs a value.")
            value = words.pop(0)
        yield name, value


def _variables(lines: list[str], outer: Call) -> dict[str, str]:
    """Read variables as an engine does: quotes stay in a value, and a bare name is copied."""
    variables, environ = {}, outer.environ
    for line in lines:
        name, equals, value = line.partition("=")
        if equals and not name.startswith("#"):
            variables[name] = value
        elif name in environ:
            variables[name] = environ[name]
        elif re.fullmatch(r"\w+\*", name):  # Podman copies all that begin so
            variables |= {key: environ[key] for key in environ if key.startswith(name[:-1])}
            if KEY.startswith(name[:-1]):
                variables.setdefault(KEY, "")
        elif re.fullmatch(r"\w+", name) and (hidden := first_unknown(*environ)):
            variables[name] = hidden
    return variables


def _fields(text: str) -> dict[str, str]:
    pairs = (item.partition("=") for item in next(csv.reader([text.replace("\n", " ")]), []))
    return {key: value for key, _, value in pairs}


def _take_network(container: Container, text: str) -> bool:
    """Read NAME, Docker's name=NAME,alias=A or Podman's NAME:alias=A."""
    name, *rest = re.split("[:,]", text.removeprefix("name="))
    container.host_network = name == "host"
    if name in ("container", "service"):
        container.warnings.append(shared_address("".join(rest)))
    elif not (container.host_network or UNNAMED.fullmatch(name)):
        container.networks.append(name)
        container.names += re.findall(r"\balias=([^,]+)", text)
    return container.host_network or name in container.networks


def _take_secret(container: Container, text: str) -> bool:
    """Note a variable that Podman fills from its store, which only its owner may open."""
    fields = _fields(text)
    secret = fields.get("source") or text.partition(",")[0]
    if fields.get("type") != "env":
        return False
    if (variable := fields.get("target", secret)) == KEY:
        container.env[KEY] = os.environ.get(KEY) or unknown(
            f"the old launch had {KEY} from Podman's secret {secret}, and this one would have none",
            f"Export {KEY} with that value, and import again.",
        )
    else:
        container.warnings.append(
            f"${variable} came from Podman's secret {secret}, so it was left out. "
            f"Export it, and start with --env {variable}."
        )
    return True


def _take_mount(container: Container, fields: dict[str, str], outer: Call) -> bool:
    source = fields.get("source") or fields.get("src")
    target = fields.get("target") or fields.get("destination") or fields.get("dst")
    if not (source and target) or fields.get("type", "volume") not in ("bind", "volume"):
        return False
    if fields.get("type") == "bind":
        source = str(Path(outer.directory, source))
    options = ["ro"] * (fields.get("readonly", fields.get("ro")) in ("", "true", "1"))
    if below := fields.get("volume-subpath") or fields.get("subpath"):
        options.append(f"subpath={below}")
    container.mounts.append(Mount(source, target, ",".join(options)).resolved(Path()))
    return True
