"""Print the installed vLLM's `serve` flags in the form of modelctl/runtimes/vllm/flags.tsv."""

import argparse
import contextlib
import sys

# The first sample that a flag's converter reads as shown gives its kind.
SAMPLES = [
    ('{"a": 1}', {"a": 1}, "json"),
    ("auto", -1, "length"),
    ("1k", 1000, "size"),
    ("1.5", 1.5, "float"),
    ("7", 7, "int"),
]


def serve_parser():
    import vllm.platforms
    from vllm.platforms.cpu import CpuPlatform

    vllm.platforms._current_platform = CpuPlatform()  # the parser needs some platform
    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    return ServeSubcommand().subparser_init(FlexibleArgumentParser().add_subparsers())


def kind_of(action):
    if action.nargs == 0:
        return "switch"
    if isinstance(action, argparse._AppendAction):
        return "repeated"
    if action.nargs in ("+", "?"):
        return "list" if action.nargs == "+" else "optional"
    if action.dest.endswith("_config") and action.dest != "generation_config":
        return "json"
    for text, value, kind in SAMPLES:
        with contextlib.suppress(Exception):
            if action.type(text) == value:
                return kind
    try:
        return "text" if action.type is None or action.type("word") else "json"
    except Exception:
        return "json"


def row(parser, action):
    spellings = [text for text, known in parser._option_string_actions.items() if known is action]
    negations = [
        text for text in spellings if text in getattr(action, "negative_option_strings", ())
    ]
    name, *aliases = sorted(
        (text for text in spellings if text not in negations),
        key=lambda text: not text.startswith("--"),
    )
    choices = action.choices if action.type is str and action.choices else ()
    columns = [[name[2:]], [kind_of(action)], aliases, negations, map(str, choices)]
    return "\t".join(" ".join(column) or "-" for column in columns)


def main():
    with contextlib.redirect_stdout(sys.stderr):
        parser = serve_parser()
    actions = [action for action in parser._actions if action.option_strings]
    print("name\tkind\taliases\tnegations\tchoices")
    print(*sorted(row(parser, action) for action in actions if action.dest != "help"), sep="\n")


if __name__ == "__main__":
    main()
