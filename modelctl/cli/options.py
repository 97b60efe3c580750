"""Arguments and options that several verbs share."""

from typing import Annotated

import typer

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of text.")]
Name = Annotated[
    str | None,
    typer.Argument(metavar="[NAME]", help="The server. May be left out when there is only one."),
]
