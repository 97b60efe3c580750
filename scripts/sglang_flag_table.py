"""Print the installed SGLang's flags in the form of modelctl/runtimes/sglang/flags.tsv."""

import argparse

from sglang.srt.server_args import ServerArgs
from sglang.srt.utils.common import human_readable_int


def kind_of(action):
    if getattr(action, "error_message", None):
        return "removed"
    by_count = {0: "switch", "?": "optional", "+": "list", "*": "list"}
    by_type = {int: "int", float: "float", human_readable_int: "size"}
    return by_count.get(action.nargs) or by_type.get(action.type, "text")


def row(action):
    negatable = isinstance(action, argparse.BooleanOptionalAction)
    negations = [text for text in action.option_strings if negatable and text.startswith("--no-")]
    name, *aliases = [text for text in action.option_strings if text not in negations]
    columns = [[name[2:]], [kind_of(action)], aliases, negations]
    return "\t".join(" ".join(column) or "-" for column in columns)


def main():
    parser = argparse.ArgumentParser(add_help=False)
    ServerArgs.add_cli_args(parser)
    parser.add_argument("--model-type")  # `sglang serve` takes this one before its parser runs
    print("name\tkind\taliases\tnegations")
    print(*sorted(map(row, parser._actions)), sep="\n")


if __name__ == "__main__":
    main()
