"""What else is wrong with a choice, whatever its ending. Each function looks for one thing."""

import json
import re
from dataclasses import dataclass, field

from modelctl.endings import limits, markup, stop_ids
from modelctl.endings.choice import Choice, ToolCall
from modelctl.endings.in_effect import InEffect
from modelctl.endings.names import COMPLETE, CUT_BY_A_LIMIT, Ending
from modelctl.endings.request import Request
from modelctl.endings.values import integer, quoted
from modelctl.endings.verdict import Finding, Flag

PARSER_FIX = "Start the server with this model's --reasoning-parser."
WRAP_UP_TOKENS = 64
"""A budget may force a closing sentence before the end marker, and that counts as reasoning."""
OPENER_AND_EOS_TOKENS = 2
SPACED_LETTER = re.compile(r"[^\W\d_\u0e00-\U0010ffff]")
"""A letter of a script that puts spaces between its words."""


@dataclass(slots=True)
class Case:
    choice: Choice
    ending: Ending
    request: Request | None
    server: InEffect
    budget: int | None
    reasoning: str = field(init=False)
    answer: str = field(init=False)

    def __post_init__(self) -> None:
        self.reasoning, self.answer = self.choice.reasoning, self.choice.content
        if not self.reasoning:
            self.reasoning, self.answer = markup.split_raw(self.answer)

    @property
    def thought(self) -> bool:
        return bool(self.reasoning.strip() or self.choice.reasoning_tokens)

    @property
    def only_thought(self) -> bool:
        return not (self.answer.strip() or self.choice.tool_calls) and self.thought


def find_all(case: Case) -> list[Finding]:
    return [finding for find in FINDERS if (finding := find(case))]


def _no_answer(case: Case) -> Finding | None:
    if not case.only_thought or _chose_to_say_nothing(case):
        return None
    if case.ending in CUT_BY_A_LIMIT:
        fix = "Set a thinking_token_budget that leaves room for the answer."
        return Finding(Flag.NO_ANSWER, "all of the output was spent thinking", fix)
    fix = "If the answer is in the reasoning, check --reasoning-parser."
    evidence = "it ended with reasoning and no answer"
    return Finding(Flag.NO_ANSWER, evidence, fix if case.ending is Ending.EOS else None)


def _chose_to_say_nothing(case: Case) -> bool:
    """Whether thinking was closed before the EOS, which makes an empty answer the model's own."""
    choice = case.choice
    if case.ending is not Ending.EOS:
        return False
    if choice.content and (choice.reasoning or markup.reasoning_end(choice.content)):
        return True
    if not choice.output_tokens or not choice.reasoning_tokens:
        return False
    return choice.output_tokens - choice.reasoning_tokens > OPENER_AND_EOS_TOKENS


def _stop_in_reasoning(case: Case) -> Finding | None:
    if case.ending is not Ending.STOP_STRING or not case.only_thought:
        return None
    evidence = f"{quoted(case.choice.stop)} matched inside the reasoning"
    return Finding(Flag.STOP_IN_REASONING, evidence, "Remove it from stop: thinking matches too.")


def _stop_in_word(case: Case) -> Finding | None:
    stop = case.choice.stop
    if case.ending is not Ending.STOP_STRING or not isinstance(stop, str):
        return None
    before = (case.answer or case.reasoning).removesuffix(stop)
    if not (SPACED_LETTER.match(before[-1:]) and SPACED_LETTER.match(stop)):
        return None
    # A parser trims the space that reasoning ends in, so "the END" would pass for one word.
    trimmed = not case.answer and bool(case.choice.reasoning)
    if trimmed and before[-1].islower() and stop[0].isupper():
        return None
    word = before[-30:].split()[-1] + stop
    evidence = f"{quoted(stop)} {'probably ' if trimmed else ''}matched inside {quoted(word)}"
    return Finding(Flag.STOP_IN_WORD, evidence, "Begin the stop string with a space or a newline.")


def _bad_tool_call(case: Case) -> Finding | None:
    choice = case.choice
    raw = choice.api == "completions"
    unparsed = None if choice.tool_calls or raw else markup.tool_call_start(case.answer)
    if case.ending not in COMPLETE and (choice.tool_calls or unparsed):
        return Finding(Flag.CUT_TOOL_CALL, "it ended inside a tool call, which must not be run")
    if unparsed:
        evidence = f"the content holds a {unparsed} that was not parsed"
        return Finding(Flag.MALFORMED_TOOL_CALL, evidence, "Check --tool-call-parser.")
    if case.ending is Ending.TOOL_CALL and not choice.tool_calls:
        evidence = f"{choice.signal}, but there is no call"
        return Finding(Flag.MALFORMED_TOOL_CALL, evidence, "Check --tool-call-parser.")
    for call in choice.tool_calls:
        if fault := _fault(call, case.request):
            if case.ending is Ending.STOP_STRING:
                return Finding(Flag.CUT_TOOL_CALL, fault, "Remove the stop string.")
            fix = 'Constrain the call with tool_choice "required".'
            return Finding(Flag.MALFORMED_TOOL_CALL, fault, fix)
    return None


def _fault(call: ToolCall, request: Request | None) -> str | None:
    if not call.name:
        return "a tool call has no name"
    arguments = call.arguments or {}
    try:
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        return f"the arguments of {quoted(call.name)} are not JSON: {quoted(arguments)}"
    if not isinstance(arguments, dict):
        return f"the arguments of {quoted(call.name)} are not an object"
    # A parser may close the JSON of a cut call, so that only what is missing gives it away.
    required = (request and request.required_arguments) or {}
    missing = [name for name in required.get(call.name, ()) if str(name) not in arguments]
    return f"{quoted(call.name)} lacks its argument {quoted(missing[0])}" if missing else None


def _wrong_parser(case: Case) -> Finding | None:
    choice, request = case.choice, case.request
    thinking = request.thinking if request else None
    if choice.api == "completions":
        return None
    leaked = markup.reasoning_start(choice.content)
    if not choice.reasoning and thinking is not False:
        leaked = leaked or (case.reasoning and markup.reasoning_end(choice.content))
    if leaked:
        return Finding(Flag.REASONING_LEAKED, f"the content holds {leaked}", PARSER_FIX)
    if case.only_thought and (end := markup.reasoning_end(choice.reasoning)):
        return Finding(Flag.REASONING_LEAKED, f"the reasoning runs on past {end}", PARSER_FIX)
    if choice.reasoning or not choice.content or (request and request.hides_reasoning):
        return None
    if choice.reasoning_tokens:
        evidence = f"{choice.reasoning_tokens:,} reasoning tokens were counted, but none returned"
        return Finding(Flag.EMPTY_REASONING, evidence, "Unless it is hidden, check the parser.")
    if thinking or (thinking is None and case.server.reasoning_parser):
        evidence = "thinking was expected, but the reasoning is empty"
        return Finding(Flag.EMPTY_REASONING, evidence, PARSER_FIX)
    return None


def _budget_reached(case: Case) -> Finding | None:
    budget, spent = case.budget, case.choice.reasoning_tokens
    if not budget or not spent or budget < 0 or not budget - 1 <= spent <= budget + WRAP_UP_TOKENS:
        return None
    evidence = f"the budget of {budget:,} probably ended thinking, after {spent:,} tokens"
    return Finding(Flag.BUDGET_REACHED, evidence, "For more, raise thinking_token_budget.")


def _bad_stop_id(case: Case) -> Finding | None:
    fix = "Remove it from stop_token_ids: the model's own EOS ids always apply."
    size = case.server.vocabulary_size
    for token_id in case.request.stop_ids if case.request else ():
        family = stop_ids.foreign_family(token_id, case.choice.model, case.server.eos_ids)
        if token_id < 0 or (size and token_id >= size):
            evidence = f"stop id {token_id} is outside the vocabulary"
            return Finding(Flag.STOP_ID_OUT_OF_RANGE, evidence, fix)
        if family:
            evidence = f"stop id {token_id} belongs to the tokenizer of {family} models"
            return Finding(Flag.FOREIGN_STOP_ID, evidence, fix)
    if "stop_token_ids contain out-of-vocab" in (case.choice.error or ""):
        return Finding(Flag.STOP_ID_OUT_OF_RANGE, "a stop id is outside the vocabulary", fix)
    return None


def _completions_default(case: Case) -> Finding | None:
    if case.ending is Ending.MAX_TOKENS and limits.got_completions_default(
        case.choice, case.request
    ):
        return Finding(Flag.DEFAULT_16_TOKENS, "without max_tokens, a completion gets 16 tokens")
    return None


def _greedy(case: Case) -> Finding | None:
    request, temperature = case.request, case.choice.temperature
    if request and temperature is None:
        default = (case.server.sampling_defaults or {}).get("temperature")
        temperature = default if request.temperature is None else request.temperature
    top_one = request is not None and request.top_k == 1
    if not (integer(temperature) == 0 or top_one) or not case.thought:
        return None
    evidence = f"{'top_k 1' if top_one else 'temperature 0'} makes a reasoning model prone to loops"
    return Finding(Flag.GREEDY, evidence, "Use the temperature on the model's card, often 0.6.")


FINDERS = (
    _stop_in_reasoning,
    _stop_in_word,
    _no_answer,
    _bad_tool_call,
    _wrong_parser,
    _budget_reached,
    _bad_stop_id,
    _completions_default,
    _greedy,
)
