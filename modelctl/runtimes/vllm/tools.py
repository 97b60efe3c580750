"""Switching tool calls on in vLLM, which refuses requests with tools unless given two flags."""

from modelctl.budget.families import BUDGETED, KEEP_THEIR_NAME
from modelctl.errors import BadInput
from modelctl.runtimes.call_formats import misreads
from modelctl.runtimes.chat_template import tokenizer_config
from modelctl.runtimes.extras import LaunchContext, LaunchExtras
from modelctl.runtimes.reasoning import json_flag
from modelctl.runtimes.tool_calling import ToolCalling
from modelctl.runtimes.vllm import abilities

SWITCH, PARSER = "enable-auto-tool-choice", "tool-call-parser"
_NAME_ONE = f"name a parser with --{PARSER}"


class _NoParser(Exception):
    """Says why none can be chosen, as the end of a sentence."""


def tools(context: LaunchContext, reasoning_parser: str | None) -> LaunchExtras:
    """Add whichever of the two flags the user left out, unless they turned tools off."""
    flags, calling = context.flags, ToolCalling(context)
    if flags.get(SWITCH) is False:
        return LaunchExtras()
    if given := flags.get(PARSER):
        return _with_users_parser(calling, given) + calling.carrying_calls()
    try:
        parser = _choose(calling, reasoning_parser)
    except _NoParser as why:
        if flags.get(SWITCH):
            message = f"--{SWITCH} needs a parser, and none can be chosen: {why}."
            raise BadInput(
                message, f"Leave it out, or {_NAME_ONE}.", code="no-tool-parser"
            ) from None
        return _explain_absence(calling, str(why))
    note = f"Tool calls are on, with the parser {parser}. To turn them off: --no-{SWITCH}"
    return (
        LaunchExtras(flags={SWITCH: True, PARSER: parser}, notes=[note]) + calling.carrying_calls()
    )


def suggested_flags(context: LaunchContext) -> list[str]:
    """Name the flags for a launch that modelctl adds nothing to."""
    flags, calling = context.flags, ToolCalling(context)
    if SWITCH in flags:
        return []
    if flags.get(PARSER):
        return [f"--{PARSER} does nothing without --{SWITCH}"]
    try:
        parser = _choose(calling, calling.setup.chosen_parser)
    except _NoParser:
        return []
    return [f"For tool calls, add --{SWITCH} --{PARSER} {parser}"]


def _with_users_parser(calling: ToolCalling, parser: str) -> LaunchExtras:
    warnings = []
    if calling.format and misreads(parser, calling.format):
        warnings.append(
            f"The chat template writes tool calls for the parser {calling.parser}, not {parser}, "
            f"so calls may arrive as text. Leave out --{PARSER}, and one that fits is chosen."
        )
    if calling.context.flags.get(SWITCH):
        return LaunchExtras(warnings=warnings)
    note = f"vLLM ignores --{PARSER} without --{SWITCH}, so that is added."
    return LaunchExtras(flags={SWITCH: True}, notes=[note], warnings=warnings)


def _choose(calling: ToolCalling, reasoning_parser: str | None) -> str:
    context, reasoning = calling.context, (reasoning_parser or "").removesuffix(BUDGETED)
    if not calling.writes_text:
        raise _NoParser("this server writes no text")
    if reasoning == "hf":  # vLLM pairs it with no other.
        described = json_flag(
            tokenizer_config(context.checkpoint, context.flags), "response_template"
        )
        if "tool_calls" not in json_flag(described, "fields"):
            raise _NoParser("--reasoning-parser hf needs a response_template that has tool calls")
        return "hf"
    if not calling.takes_tools:
        raise _NoParser("no chat template was found that shows the model a request's tools")
    if (parser := calling.parser) is None:
        raise _NoParser("the chat template writes calls in a format that no known parser reads")
    if calling.format and reasoning in calling.format.parsers and reasoning in KEEP_THEIR_NAME:
        parser = reasoning
    if context.install.lacks_parser(parser, PARSER, "tool_parsers/__init__.py"):
        raise _NoParser(f"vLLM {context.install.version} lacks the parser {parser}")
    if parser != reasoning and (package := abilities.missing_package(context.install, parser)):
        raise _NoParser(f"the parser {parser} needs the package {package}, which was not found")
    if token := calling.missing_token:
        raise _NoParser(
            f"the parser {parser} needs the token {token}, which was not found in the tokenizer"
        )
    if parser != reasoning and _must_match(parser, reasoning):
        raise _NoParser(
            f"the parser {parser} does not work with --reasoning-parser {reasoning or 'unset'}"
        )
    return parser


def _must_match(parser: str, reasoning: str) -> bool:
    """Say whether vLLM would read the whole response with one family's code, by either name."""
    if parser.startswith("cohere"):
        return True
    return bool(reasoning and KEEP_THEIR_NAME.difference({"minicpmv"}) & {parser, reasoning})


def _explain_absence(calling: ToolCalling, why: str) -> LaunchExtras:
    """Say why tools are off, but only for a model that could be expected to have them."""
    if not calling.writes_text:
        return LaunchExtras()
    if calling.takes_tools:
        return LaunchExtras(notes=[f"Tool calls are off: {why}. To turn them on, {_NAME_ONE}."])
    if "tool_calls" not in calling.template and "<|tool|>" not in calling.template:
        return LaunchExtras()
    note = (
        "Tool calls are off: the chat template does not show the model a request's tools. "
        "To turn them on, give one that does with --chat-template."
    )
    return LaunchExtras(notes=[note])
