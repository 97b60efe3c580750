"""What can be wrong with a choice's tool calls: cut, malformed, never parsed or missing."""

import json
import re
from collections.abc import Iterator
from typing import Any

from modelctl.explain import markup
from modelctl.explain.choice import ToolCall
from modelctl.explain.markup import delimiter_left_in, unquoted
from modelctl.explain.request import SentRequest
from modelctl.explain.values import quoted
from modelctl.explain.verdict import ChoiceFacts, Symptom
from modelctl.records.endings import PASSING, ChoiceFlag, Ending

PARSER_FIX = "Check --tool-call-parser."
_BARE_CALL = re.compile(
    r"""
      ^[ \[]* \{ \s* (?:"(?:type|tool_call_id)": \s* "\w*", \s*)?
        "(?:tool_)?name": \s* "([^"\n]+)", \s* "(?:parameters|arguments)"
    | ^[ \[]* \{"(?:parameters|arguments)": .* "name": \s* "([^"\n]+)"\}
    | \A \s* (?:\[\{" | \[\s* | call: | functions\.)?  # Apertus, pythonic, Gemma, Kimi
        ([\w.-]+) (?:\(\w+= | \(\)\] | (?:":\s* | :\d+\s*)? \{)
    """,
    re.MULTILINE | re.VERBOSE,
)
"""Llama, xLAM and the pythonic families have no delimiter. Others lose theirs as special tokens."""


def bad_call(case: ChoiceFacts) -> Symptom | None:
    choice = case.choice
    unparsed = None if choice.api == "completions" else _unparsed(choice.content, case)
    if case.ending not in PASSING and (unparsed or _may_be_cut(case)):
        return Symptom(
            ChoiceFlag.CUT_TOOL_CALL, "it ended inside a tool call, which must not be run"
        )
    if unparsed:
        evidence = f"the content holds a {unparsed} that was not parsed"
        return Symptom(ChoiceFlag.MALFORMED_TOOL_CALL, evidence, PARSER_FIX)
    if case.ending is Ending.TOOL_CALL and not choice.tool_calls:
        evidence = f"{choice.signal}, but there is no call"
        return Symptom(ChoiceFlag.MALFORMED_TOOL_CALL, evidence, PARSER_FIX)
    for call in choice.tool_calls:
        if leak := _left_in_call(call):
            return Symptom(ChoiceFlag.MALFORMED_TOOL_CALL, leak, PARSER_FIX)
        if fault := _fault(call, case.request):
            if case.ending is Ending.STOP_STRING:
                return Symptom(ChoiceFlag.CUT_TOOL_CALL, fault, "Remove the stop string.")
            fix = 'Constrain the call with tool_choice "required".'
            return Symptom(ChoiceFlag.MALFORMED_TOOL_CALL, fault, fix)
    return None


def _may_be_cut(case: ChoiceFacts) -> bool:
    """Whether a response that is not complete may have ended inside one of its calls."""
    if case.ending is Ending.NO_FINISH_REASON:  # All that the server wrote has arrived.
        return any(not _is_whole(call) for call in case.choice.tool_calls)
    return case.called


def _is_whole(call: ToolCall) -> bool:
    return call.arguments != "" and not _fault(call, None)


def missing_call(case: ChoiceFacts) -> Symptom | None:
    choice = case.choice
    required = case.request.required_call if case.request else None
    required = choice.required_call if required is None else required
    if (required is None and not case.only_thought) or case.ending not in PASSING:
        return None
    if not case.called and (call := _unparsed(case.reasoning, case)):
        evidence = f"a {call} is inside the reasoning, and none came back"
        fix = "Check that --reasoning-parser ends the thinking where a call begins."
        return Symptom(ChoiceFlag.MISSING_TOOL_CALL, evidence, fix)
    made = any(not required or each.name == required for each in choice.tool_calls)
    if required is None or made or choice.calls_answered:
        return None
    what = f"a call to {quoted(required)}" if required else "a call"
    return Symptom(
        ChoiceFlag.MISSING_TOOL_CALL, f"{what} was required, but none came back", PARSER_FIX
    )


def _unparsed(text: str, case: ChoiceFacts) -> str | None:
    if start := markup.tool_call_start(text):
        return quoted(start)
    if case.request and case.request.tool_names and not case.called:
        for bare in unquoted(text, _BARE_CALL):
            if (name := bare[bare.lastindex or 0]) in case.request.tool_names:
                return f"call to {quoted(name)}"
    return None


def _left_in_call(call: ToolCall) -> str | None:
    if "<" in call.name or markup.tool_call_start(call.name) or markup.stray_reasoning(call.name):
        return f"the name {quoted(call.name)} holds markup"
    try:
        for value in _strings(_parsed(call) if call.kind == "function" else call.arguments):
            if marker := delimiter_left_in(value):
                return f"an argument of {quoted(call.name)} holds the parser's {quoted(marker)}"
    except (ValueError, RecursionError):
        pass  # `_fault` reports it.
    return None


def _fault(call: ToolCall, request: SentRequest | None) -> str | None:
    if not call.name:
        return "a tool call has no name"
    offered = request.tool_names if request and call.kind != "built-in" else None
    if offered and call.name not in offered:
        return f"{quoted(call.name)} is none of the request's tools"
    if call.kind != "function":
        return None
    if call.error:
        return f"the arguments of {quoted(call.name)} were not parsed: {quoted(call.error)}"
    try:
        arguments = _parsed(call)
    except (ValueError, RecursionError):
        return f"the arguments of {quoted(call.name)} are not JSON: {quoted(call.arguments)}"
    if not isinstance(arguments, dict):
        return f"the arguments of {quoted(call.name)} are not an object"
    # A parser may close the JSON of a cut call, so that only what is missing gives it away.
    required = request.required_arguments if request else {}
    missing = [name for name in required.get(call.name, ()) if str(name) not in arguments]
    return f"{quoted(call.name)} lacks its argument {quoted(missing[0])}" if missing else None


def _parsed(call: ToolCall) -> Any:
    arguments = call.arguments or {}
    return json.loads(arguments) if isinstance(arguments, str) else arguments


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _strings(each)
