"""Load a Compose project: its YAML, override file, `extends`, variables and `.env` files."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from modelctl.errors import BadInput
from modelctl.importing.calls import SourceReading, bounded, read_source
from modelctl.importing.unknown import unknown

Table = dict[str, Any]

MAX_NODES = 100_000

_REPLACED = ("command", "entrypoint", "test")
_DEFAULT_NAME = re.compile(r"(docker-)?compose\.ya?ml")

_REFERENCE = re.compile(r"\$(?:(\$)|([A-Za-z_]\w*)|\{([A-Za-z_]\w*)(\}|:?[-+?])|\{)", re.A)
_ENTRY = re.compile(
    r"""(?:export[ \t]+)?([\w.-]+)[ \t]*
    (?:[=:][ \t]*(?:'((?:\\'|[^'])*)'|"((?:\\.|[^"\\])*)"|(?!['"])([^\n]*))|(?=\n|\Z))""",
    re.S | re.X,
)
_GAP = re.compile(r"(?:\s|#[^\n]*)*")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\", '"': '"', "$": "$$"}


class _Overriding(list[Any]):
    """The one value of an `!override` tag, or the none of `!reset`."""


class _Loader(yaml.SafeLoader):
    """A YAML loader that keeps scalars as text.

    PyYAML would read the ports 22:22 as a number, and `no` as false.
    """

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [pair for pair in pairs if pair[0].endswith((":null", ":merge"))]
        for first, pairs in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def overriding(self, node: yaml.Node) -> _Overriding:
        if node.tag == "!reset":
            return _Overriding()
        kind = {"scalar": "str", "sequence": "seq", "mapping": "map"}[node.id]  # type: ignore[attr-defined]
        untagged = type(node)(f"tag:yaml.org,2002:{kind}", node.value, None, None)
        return _Overriding([self.construct_object(untagged, deep=True)])


for _tag in ("!reset", "!override"):
    _Loader.add_constructor(_tag, _Loader.overriding)


@dataclass
class Project:
    """The services of a Compose file, with the variables that fill them in."""

    folder: Path
    variables: dict[str, str]
    reading: SourceReading

    def load(self, text: str, path: Path | None) -> Table:
        """Load a file, and its override file where Compose would find that by itself."""
        document = self._document(text, path)
        if path and _DEFAULT_NAME.fullmatch(path.name):
            for override in sorted(self.folder.glob(f"{path.stem}.override.y*ml"))[:1]:
                document = _merged(document, self._document(read_source(override), override))
        return document

    def expanded(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {str(key): self.expanded(child) for key, child in value.items()}
        if isinstance(value, list):
            return [self.expanded(child) for child in value]
        return None if value is None else interpolated(str(value), self.variables, self.reading)

    def _document(self, text: str, path: Path | None) -> Table:
        document = _parsed(text, path or "The input")
        has_image = (isinstance(value, dict) and "image" in value for value in document.values())
        if "services" not in document and all(has_image):
            document = {"services": document}  # They were copied out of a larger file.
        services = table(document.get("services"), "services")
        flat = {name: self._extended(name, services, path) for name in services}
        return document | {"services": flat}

    def _extended(self, name: str, services: Table, path: Path | None) -> Table:
        self.reading.step()
        if name not in services:
            raise BadInput(f"A service extends {name}, which is not defined.")
        service = dict(table(services[name], f"The service {name}"))
        if "environment" in service:
            service["environment"] = _as_mapping(service["environment"])
        if (parent := self.expanded(service.pop("extends", None))) is None:
            return service
        parent = {"service": parent} if isinstance(parent, str) else table(parent, "extends")
        if "file" in parent:
            path = (path.parent if path else self.folder) / str(parent["file"])
            services = table(_parsed(read_source(path), path).get("services"), "services")
        base = self._extended(str(parent.get("service")), services, path)
        if path and path.parent != self.folder and {"volumes", "env_file"} & base.keys():
            self.reading.warnings.append(f"Check the relative paths that came from {path}.")
        merged: Table = _merged(base, service)
        return merged


def table(value: Any, what: str) -> Table:
    if not isinstance(value, dict | None):
        raise BadInput(f"{what} must be a mapping.")
    return value or {}


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _as_mapping(variables: Any) -> Any:
    if isinstance(variables, _Overriding):
        return _Overriding(map(_as_mapping, variables))
    if not isinstance(variables, list):
        return variables
    pairs = (str(item).partition("=") for item in variables)
    return {name: value if equals else None for name, equals, value in pairs}


def _parsed(text: str, origin: Path | str) -> Table:
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        if root and _size(root, {}) > MAX_NODES:  # A few lines of aliases can stand for gigabytes.
            raise BadInput(f"{origin} expands to over {MAX_NODES:,} values, which is the limit.")
        return table(root and loader.construct_document(root), str(origin))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise BadInput(f"{origin} is not valid YAML: {error.problem} on line {line}.") from None
    except (yaml.YAMLError, ValueError):
        raise BadInput(f"{origin} is not valid YAML.") from None


def _size(node: yaml.Node, sizes: dict[int, int]) -> int:
    if id(node) not in sizes:
        items = node.value if isinstance(node.value, list) else []
        children = [item[1] if isinstance(item, tuple) else item for item in items]
        sizes[id(node)] = 1 + sum(_size(child, sizes) for child in children)
    return sizes[id(node)]


def _merged(base: Any, changes: Any, key: str = "") -> Any:
    if isinstance(changes, _Overriding):
        return changes[0] if changes else None
    if isinstance(base, dict) and isinstance(changes, dict):
        return base | {name: _merged(base.get(name), v, name) for name, v in changes.items()}
    if isinstance(changes, list) and key not in _REPLACED:
        return [*listed(base), *changes]
    return changes


def interpolated(text: str, variables: Mapping[str, str], reading: SourceReading) -> str:
    result, position = "", 0
    while found := _REFERENCE.search(text, position):
        dollar, bare, braced, operator = found.groups()
        result += text[position : found.start()]
        position, name = found.end(), bare or braced
        if dollar:
            value = "$"
        elif bare or operator == "}":
            value = variables[name] if name in variables else reading.unset(name)
        else:
            position = _closing_brace(text, position) + 1
            source = text[found.start() : position]
            is_set = bool(variables.get(name)) if ":" in (operator or "") else name in variables
            if not operator or not source.endswith("}"):
                value = unknown(f"Compose cannot interpolate {source}")
            elif is_set == operator.endswith("+"):
                value = interpolated(text[found.end() : position - 1], variables, reading)
                if operator.endswith("?"):
                    value = unknown(f"{source} needs a variable that is not set")
            else:
                value = variables[name] if is_set else ""
        result = bounded(result + value)
    return result + text[position:]


def read_dotenv(path: Path, outer: Mapping[str, str], reading: SourceReading) -> dict[str, str]:
    """Read a `.env` file. Values may refer to earlier lines, but `outer` comes first."""
    text, position = read_source(path), 0
    variables: dict[str, str] = {}
    while (gap := _GAP.match(text, position)) and gap.end() < len(text):
        reading.step()
        if not (entry := _ENTRY.match(text, gap.end())):
            line = text.count("\n", 0, gap.end()) + 1
            raise BadInput(f"Line {line} of {path} is not NAME=VALUE, or its quote is not closed.")
        position = entry.end()
        name, single, double, bare = entry.groups()
        if single is not None:
            variables[name] = single.replace("\\'", "'")
        elif double is not None or bare is not None:
            value = re.sub(r"\\(.)", lambda e: _ESCAPES.get(e[1], e[0]), double or "")
            value = value or (bare or "").partition(" #")[0].rstrip()
            variables[name] = interpolated(value, {**variables, **outer}, reading)
        elif name in outer:
            variables[name] = outer[name]
    return variables


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for brace in re.compile("[{}]").finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.start()
    return len(text)
