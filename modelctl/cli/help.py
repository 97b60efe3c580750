"""Write the pages of --help. Typer's own need Rich, and leave their text a third of 80 columns."""

from collections.abc import Mapping

from typer.core import TyperArgument, TyperCommand, TyperOption

from modelctl.cli.layout import paragraph, rows, styled

PURPOSE = "Plan, run and guard vLLM servers for reasoning models."


def overview(groups: Mapping[str, Mapping[str, str]]) -> str:
    width = max(len(verb) for verbs in groups.values() for verb in verbs)
    return "\n\n".join(
        [
            f"{styled('Usage:', bold=True)} modelctl COMMAND [OPTIONS]",
            paragraph(PURPOSE),
            *(_section(title, verbs, width) for title, verbs in groups.items()),
            paragraph(
                "`modelctl COMMAND --help` says more. `modelctl --version` names the release."
            ),
        ]
    )


def verb_help(command: TyperCommand) -> str:
    parts = [f"{styled('Usage:', bold=True)} {usage(command)}", *map(paragraph, about(command))]
    width = max(map(len, [*map(label, arguments(command)), *map(label, options(command))]))
    for title, parameters in (("Arguments", arguments(command)), ("Options", options(command))):
        if parameters:
            parts.append(_section(title, {label(p): meaning(p) for p in parameters}, width))
    return "\n\n".join(parts)


def usage(command: TyperCommand) -> str:
    line = " ".join(["modelctl", str(command.name), *map(label, arguments(command))])
    ours, separator, theirs = line.partition(" -- ")
    return f"{ours} [OPTIONS]{separator}{theirs}"


def about(command: TyperCommand) -> list[str]:
    """List the paragraphs of a verb's docstring, each on one line."""
    return [" ".join(text.split()) for text in (command.help or "").split("\n\n")]


def arguments(command: TyperCommand) -> list[TyperArgument]:
    return [parameter for parameter in command.params if isinstance(parameter, TyperArgument)]


def options(command: TyperCommand) -> list[TyperOption]:
    return [parameter for parameter in command.params if isinstance(parameter, TyperOption)]


def spellings(option: TyperOption) -> list[str]:
    return [*option.opts, *option.secondary_opts]


def choices(parameter: TyperArgument | TyperOption) -> list[str]:
    return [str(choice) for choice in parameter.type_descriptor.choices or ()]


def label(parameter: TyperArgument | TyperOption) -> str:
    placeholder = "N" if parameter.type_descriptor.annotation is int else parameter.name.upper()
    value = parameter.metavar or "|".join(choices(parameter)) or placeholder
    if isinstance(parameter, TyperArgument):
        return value
    return ", ".join(spellings(parameter)) + ("" if parameter.is_flag else f" {value}")


def meaning(parameter: TyperArgument | TyperOption) -> str:
    default = f" {parameter.default} unless given." if parameter.default else ""
    return f"{parameter.help}{default}"


def _section(title: str, entries: Mapping[str, str], width: int) -> str:
    labelled = [(styled(name, "cyan"), text) for name, text in entries.items()]
    return f"{styled(title, bold=True)}\n{rows(labelled, width)}"
