"""Prints the flags and parser names of the vLLM in this Python, in the form of flags.tsv.

It writes the shipped table. For any other release, that vLLM's own Python runs it as text, so it
imports nothing of modelctl's and suits Python 3.10. It needs no GPU and touches none.
"""

import argparse
import contextlib
import gc
import os
import sys
from typing import Any

# The first sample that a flag's converter reads as shown gives its kind.
_SAMPLES = [
    ('{"a": 1}', {"a": 1}, "json"),
    ("auto", -1, "length"),
    ("1k", 1000, "size"),
    ("1.5", 1.5, "float"),
    ("7", 7, "int"),
]


def serve_parser() -> Any:
    import vllm.platforms
    from vllm.platforms.cpu import CpuPlatform

    vllm.platforms._current_platform = CpuPlatform()  # the parser needs some platform
    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    return ServeSubcommand().subparser_init(FlexibleArgumentParser().add_subparsers())


def table() -> str:
    parser, names = serve_parser(), _parser_names()
    actions = [each for each in parser._actions if each.option_strings and each.dest != "help"]
    rows = sorted(_row(parser, action, names.get(action.dest, [])) for action in actions)
    return "\n".join(["name\tkind\taliases\tnegations\tchoices", *rows, ""])


def _parser_names() -> dict[str, list[str]]:
    """The names that each parser flag takes. A registry that has moved costs only its own."""
    names = {}
    with contextlib.suppress(ImportError, AttributeError):
        from vllm.reasoning import ReasoningParserManager

        names["reasoning_parser"] = ReasoningParserManager.list_registered()
    with contextlib.suppress(ImportError, AttributeError):
        from vllm.tool_parsers import ToolParserManager

        names["tool_call_parser"] = ToolParserManager.list_registered()
    return names


def _row(parser: Any, action: Any, parser_names: list[str]) -> str:
    spellings = [text for text, known in parser._option_string_actions.items() if known is action]
    declared = getattr(action, "negative_option_strings", ())  # argparse's own switch has none
    opposites = [*declared, *(f"--no-{text[2:]}" for text in spellings)]
    negations = [text for text in spellings if text in opposites]
    name, *aliases = sorted(
        (text for text in spellings if text not in negations),
        key=lambda text: not text.startswith("--"),
    )
    choices = action.choices if action.type is str and action.choices else parser_names
    columns = [[name[2:]], [_kind(action)], aliases, negations, [str(each) for each in choices]]
    return "\t".join(" ".join(column) or "-" for column in columns)


def _kind(action: Any) -> str:
    if action.nargs == 0:
        return "switch"
    if isinstance(action, argparse._AppendAction):
        return "repeated"
    if action.nargs not in (None, 1):
        return "optional" if action.nargs == "?" else "list"
    if action.dest.endswith("_config") and action.dest != "generation_config":
        return "json"
    for text, value, kind in _SAMPLES:
        with contextlib.suppress(Exception):
            if action.type(text) == value:
                return kind
    try:
        return "text" if action.type is None or action.type("word") else "json"
    except Exception:
        return "json"


if __name__ == "__main__":
    sys.path[:] = filter(None, sys.path)  # the working directory may hold a checkout of vLLM
    # The table is kept for the release, and plugins come and go.
    os.environ.update(VLLM_PLUGINS="", CUDA_VISIBLE_DEVICES="")
    gc.disable()  # it would take a third of the time
    with contextlib.redirect_stdout(sys.stderr):
        text = table()
    sys.stdout.write(text)
    gc.freeze()
