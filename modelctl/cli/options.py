"""Arguments and options that several verbs share."""

from typing import Annotated

import typer

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of text.")]
Name = Annotated[
    str | None,
    typer.Argument(metavar="[NAME]", help="The server. May be left out when there is only one."),
]

All = Annotated[bool, typer.Option("--all", help="Every server that is running, in turn.")]

NewApiKey = Annotated[
    bool, typer.Option("--new-api-key", help="Make an API key, save it and show it once.")
]

Yes = Annotated[bool, typer.Option("--yes", help="Install vLLM if it is missing, without asking.")]
ForceStart = Annotated[
    bool, typer.Option("--force", help="Start even if the plan says that it does not fit.")
]

# The guard
Force = Annotated[bool, typer.Option("--force", help="Go on even if that ends requests.")]
Wait = Annotated[
    bool,
    typer.Option("--wait", help="If it is busy, turn new requests away and let the rest finish."),
]
Timeout = Annotated[
    float | None,
    typer.Option(
        min=0, metavar="SECONDS", help="Give up draining after this long. 600 unless given."
    ),
]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Show the checks and what would happen. Change nothing.")
]
