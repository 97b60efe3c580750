"""The tool layer: requests with tools are taken, and the model's calls come back as calls."""

import json

from modelctl.budget.template import ARGUMENT, FUNCTION, TOOL, VALUE, ToolUse
from modelctl.explain import markup
from modelctl.explain.values import Json, quoted
from modelctl.records.endings import COMPLETE, ChoiceFlag, Ending
from modelctl.runtimes.call_formats import format_of, misreads
from modelctl.runtimes.vllm.tools import PARSER, SWITCH
from modelctl.servers.checks.probe import (
    QUESTION,
    HttpFailure,
    JudgedReply,
    LayerFailed,
    LayerOutcome,
    Probe,
    Rejected,
    inconclusive,
    passed,
    skipped,
)
from modelctl.servers.checks.reasoning import RawOutput

PROMPT = "What is the weather in Oslo? Use the tool."
NAME = "get_weather"
_ID, _RESULT = "call7f123", "Result7f"


def tool_call(probe: Probe) -> LayerOutcome:
    flags = probe.launch.flags
    if flags.get(SWITCH) is False:
        return skipped(f"Tools are turned off, with --no-{SWITCH}.")
    use, parser = _tool_use(probe), flags.get(PARSER) if flags.get(SWITCH) else None
    if not use and not parser:
        return skipped("The chat template takes no tools.")
    written = format_of(use) if use else None
    fix = f"modelctl restart {probe.launch.name} --{SWITCH} --{PARSER} "
    fix += written.parsers[0] if written else "PARSER"
    try:
        reply = probe.answer(PROMPT, tools=[_weather()], tool_choice="auto", stream=True)
    except Rejected as refusal:
        message = f"A request with tools is refused. {refusal.message}"
        raise LayerFailed(message, probe.logs if parser else fix) from None
    if _is_a_sound_call(reply):
        return passed(f"{NAME} was streamed with {quoted(reply.choice.tool_calls[0].arguments)}.")
    raw = RawOutput.of(reply, probe).answer
    if _holds_a_call(raw, reply):
        why = next(iter(_faults(reply)), "no call came back")
        raise LayerFailed(f"The model wrote {quoted(raw, 120)}, but {why}.", fix)
    if written and parser and misreads(parser, written):
        message = f"The chat template writes calls for {written.parsers[0]}, not for {parser}."
        raise LayerFailed(message, fix)
    unprompted = f"The model wrote no whole call by itself: {quoted(raw)}"
    if written and parser in written.parsers and _calls_when_made_to(probe):
        return passed(f"A required call was streamed, and {parser} fits the template. {unprompted}")
    return inconclusive(unprompted)


def _weather(**constraints: list[str]) -> Json:
    city = {"type": "string", **constraints}
    parameters = {"type": "object", "properties": {"city": city}, "required": ["city"]}
    function = {"name": NAME, "description": "Get a city's weather.", "parameters": parameters}
    return {"type": "function", "function": function}


def _tool_use(probe: Probe) -> ToolUse | None:
    """Have the server itself render a tool and a call. None means that it shows no tools."""
    function = {"name": FUNCTION, "arguments": json.dumps({ARGUMENT: VALUE})}
    call = {"id": _ID, "type": "function", "function": function}
    asked: Json = {"role": "user", "content": QUESTION}
    called = {"role": "assistant", "content": "", "tool_calls": [call]}
    result = {"role": "tool", "tool_call_id": _ID, "content": _RESULT}
    if FUNCTION not in (prompt := _rendered(probe, [asked])):
        return None
    turn = _rendered(probe, [asked, called, result]).rpartition(QUESTION)[2].partition(_RESULT)[0]
    return ToolUse(prompt, turn if VALUE in turn else "")


def _rendered(probe: Probe, messages: list[Json]) -> str:
    try:
        return probe.detokenize(probe.tokenize(messages=messages, tools=[TOOL]))
    except HttpFailure:  # A template may raise on tools, or on a tool's message.
        return ""


def _calls_when_made_to(probe: Probe) -> bool:
    """Require a call. A grammar then writes it, and with one city even the weakest model ends."""
    tool = _weather(enum=["Oslo"])
    try:
        reply = probe.answer(
            PROMPT, tools=[tool], tool_choice="required", stream=True, parallel_tool_calls=False
        )
    except Rejected:  # Not every parser has a grammar.
        return False
    return _is_a_sound_call(reply)


def _is_a_sound_call(reply: JudgedReply) -> bool:
    is_call = reply.verdict.ending is Ending.TOOL_CALL and not _faults(reply)
    return is_call and reply.choice.tool_calls[0].name == NAME


def _holds_a_call(raw: str, reply: JudgedReply) -> bool:
    has_its_words = all(word in raw for word in (NAME, "city", "Oslo"))
    looks_like_one = markup.tool_call_start(raw) or reply.choice.tool_calls or "{" in raw
    return bool(has_its_words and looks_like_one and reply.verdict.ending in COMPLETE)


def _faults(reply: JudgedReply) -> list[str]:
    findings = reply.verdict.findings
    return [each.evidence for each in findings if each.flag is ChoiceFlag.MALFORMED_TOOL_CALL]
