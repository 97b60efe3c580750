"""The tool layer: a call survives being streamed."""

from modelctl.explain import markup
from modelctl.explain.values import quoted
from modelctl.records.endings import COMPLETE, Ending, Flag
from modelctl.servers.checks.outcome import Failure, Outcome, inconclusive, passed, skipped
from modelctl.servers.checks.probe import Probe
from modelctl.servers.checks.reasoning import Raw

PROMPT = "What is the weather in Oslo? Use the tool."
NAME = "get_weather"
TOOL = {
    "type": "function",
    "function": {
        "name": NAME,
        "description": "Get a city's weather.",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string"}},
            "required": ["city"],
        },
    },
}


def tool_call(probe: Probe) -> Outcome:
    if not probe.launch.flags.get("tool-call-parser"):
        return skipped("Tools are off: there is no --tool-call-parser.")
    reply = probe.answer(PROMPT, tools=[TOOL], tool_choice="auto", stream=True)
    choice, verdict = reply.choice, reply.verdict
    faults = [each.evidence for each in verdict.findings if each.flag is Flag.MALFORMED_TOOL_CALL]
    if verdict.ending is Ending.TOOL_CALL and not faults and choice.tool_calls[0].name == NAME:
        return passed(f"{NAME} was streamed with {quoted(choice.tool_calls[0].arguments)}.")
    raw = Raw.of(reply, probe).answer
    wrote_a_call = all(word in raw for word in (NAME, "city", "Oslo"))
    looks_like_one = markup.tool_call_start(raw) or choice.tool_calls or "{" in raw
    if wrote_a_call and looks_like_one and verdict.ending in COMPLETE:
        why = faults[0] if faults else "no call came back"
        fix = f"modelctl restart {probe.launch.name} --tool-call-parser PARSER"
        raise Failure(f"The model wrote {quoted(raw, 120)}, but {why}.", fix)
    return inconclusive(f"The model wrote no whole call: {quoted(raw)}")
