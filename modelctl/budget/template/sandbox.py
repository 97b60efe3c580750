"""A chat template, compiled with the settings, filters and functions that transformers gives it."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError, meta, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

Message = dict[str, Any]
_UNLESS_GIVEN = {"bos_token": "", "eos_token": "", "tools": None, "documents": None}


class Template:
    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _Generation]
        )
        jinja.filters["tojson"] = _to_json
        jinja.globals |= {"raise_exception": _reject, "strftime_now": datetime.now().strftime}
        tree = jinja.parse(source)
        self.names = sorted({node.name for node in tree.find_all(nodes.Name) if node.ctx == "load"})
        """Every variable that it reads."""
        self.inputs = meta.find_undeclared_variables(tree)
        """Those that it does not set itself."""
        texts = (node.data for node in tree.find_all(nodes.TemplateData))
        attributes = (node.attr for node in tree.find_all(nodes.Getattr))
        self.literals = [*_strings(tree), *texts, *attributes, *special_tokens.values()]
        """Its strings, its plain text and the names of the fields that it reads."""
        self.compared: dict[str, list[str]] = {}
        """Each variable -> the strings that it is compared with."""
        for test in tree.find_all(nodes.Compare):
            for variable in test.find_all(nodes.Name):
                self.compared.setdefault(variable.name, []).extend(_strings(test))
        self._given = {**_UNLESS_GIVEN, **special_tokens}
        self._compiled = jinja.from_string(tree)

    def render(self, messages: Sequence[Message], **variables: Any) -> str:
        return self._compiled.render(self._given | variables, messages=messages)


class _Generation(Extension):
    """`{% generation %}` marks the assistant's text for training, and changes no output."""

    tags = {"generation"}  # noqa: RUF012 (as Jinja declares it)

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def _strings(tree: nodes.Node) -> list[str]:
    return [node.value for node in tree.find_all(nodes.Const) if isinstance(node.value, str)]


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _reject(message: str) -> NoReturn:
    raise TemplateError(message)
