"""Find what else is wrong with a choice, whatever its ending. Each finder looks for one thing."""

import re

from modelctl.explain import calls, limits, markup
from modelctl.explain.response import (
    EMPTY_ANSWER_TOKENS,
    MARKUP_TOKENS,
    most_tokens_in,
    most_tokens_in_answer,
)
from modelctl.explain.values import integer, quoted
from modelctl.explain.verdict import ChoiceFacts, Symptom
from modelctl.records.endings import COMPLETE, CUT_BY_A_LIMIT, ChoiceFlag, Ending

PARSER_FIX = "Start the server with this model's --reasoning-parser."
LOST_FIX = "Check --reasoning-parser and --tool-call-parser: one of them may have dropped the text."
SPACED_LETTER = re.compile(r"[^\W\d_\u0e00-\U0010ffff]")
"""A letter of a script that puts spaces between its words."""


def find_all(case: ChoiceFacts) -> list[Symptom]:
    return [finding for find in FINDERS if (finding := find(case))]


def _no_answer(case: ChoiceFacts) -> Symptom | None:
    if case.ending is Ending.UNKNOWN and not case.may_have_answered:
        evidence = "the thinking was never closed" if case.only_thought else "the answer is empty"
        fix = None if case.choice.fix else _room_for_an_answer(case)
        return Symptom(ChoiceFlag.NO_ANSWER, evidence, fix)
    if case.ending in COMPLETE and not case.answered and _budget_ended_the_thinking(case):
        evidence = "a budget ended the thinking, and no answer followed"
        return Symptom(ChoiceFlag.NO_ANSWER, evidence, "Raise thinking_token_budget.")
    if not case.only_thought or _chose_to_say_nothing(case):
        return None
    if case.ending in CUT_BY_A_LIMIT:
        fix = "Set a thinking_token_budget that leaves room for the answer."
        return Symptom(ChoiceFlag.NO_ANSWER, "all of the output was spent thinking", fix)
    fix = "If the answer is in the reasoning, check --reasoning-parser."
    evidence = "it ended with reasoning and no answer"
    return Symptom(ChoiceFlag.NO_ANSWER, evidence, fix if case.ending is Ending.EOS else None)


def _room_for_an_answer(case: ChoiceFacts) -> str:
    request, limit = case.request, "the limit on output"
    if request and request.max_tokens:
        limit = f"{request.limit_field} from {request.max_tokens:,}"
    fix = f"Raise {limit}, or set a thinking budget below it."
    if request and request.stop_strings:
        return f"{fix} Thinking also ends at the stop strings {quoted(list(request.stop_strings))}."
    return fix


def _output_lost(case: ChoiceFacts) -> Symptom | None:
    choice, request = case.choice, case.request
    if case.ending not in COMPLETE:
        return None
    if case.answered:
        return _answer_too_short(case)
    counted = choice.output_tokens or 0
    if case.reasoning.strip() or (request and request.hides_reasoning and choice.reasoning_tokens):
        # Only its own count can show that the reasoning does not account for them.
        counted -= choice.reasoning_tokens or counted
        explained = WRAP_UP_TOKENS
    else:
        stop = choice.stop if isinstance(choice.stop, str) else _unreported_stop(case)
        explained = EMPTY_ANSWER_TOKENS + most_tokens_in(choice.reasoning + choice.content + stop)
    if counted <= explained:
        return None
    evidence = f"{counted:,} tokens were counted that came back as no content, reasoning or call"
    return Symptom(ChoiceFlag.OUTPUT_LOST, evidence, LOST_FIX)


def _answer_too_short(case: ChoiceFacts) -> Symptom | None:
    """Find an answer that cannot hold its count, even at one token for each byte."""
    choice, hidden = case.choice, case.request and case.request.hides_reasoning
    if (missing := choice.missing_among_choices) and not hidden:
        evidence = f"{missing:,} more tokens were counted than all of the choices can hold"
        return Symptom(ChoiceFlag.OUTPUT_LOST, evidence, LOST_FIX)
    thinking = choice.reasoning_tokens or 0
    counted = (choice.output_tokens or 0) - thinking
    uncounted = "" if thinking else choice.reasoning
    characters = len(uncounted) + len(choice.content)
    if counted <= characters + MARKUP_TOKENS or (hidden and not thinking):
        return None
    built_in = any(call.kind == "built-in" for call in choice.tool_calls)
    if choice.withholds or choice.has_media or choice.calls_answered or built_in:
        return None
    room = most_tokens_in_answer(choice) + most_tokens_in(uncounted + _unreported_stop(case))
    if counted <= room + MARKUP_TOKENS:
        return None
    characters += sum(len(f"{call.name}{call.arguments}") for call in choice.tool_calls)
    evidence = f"{characters:,} characters cannot be {counted:,} tokens"
    if thinking:
        return Symptom(ChoiceFlag.OUTPUT_LOST, f"{evidence}, not counting the reasoning", LOST_FIX)
    unless = " If the request hid its reasoning, pass --request."
    fix = LOST_FIX if case.request or uncounted else LOST_FIX + unless
    return Symptom(ChoiceFlag.OUTPUT_LOST, evidence, fix)


def _unreported_stop(case: ChoiceFacts) -> str:
    """Give the longest stop string that may have matched without the API saying so."""
    stops = case.request.stop_strings if case.request and not case.choice.reports_stop else ()
    return max(stops, key=len, default="")


def _chose_to_say_nothing(case: ChoiceFacts) -> bool:
    """Whether thinking was closed before the EOS, which makes an empty answer the model's own."""
    return case.ending is Ending.EOS and case.thinking_was_closed


def _stop_in_reasoning(case: ChoiceFacts) -> Symptom | None:
    if not case.only_thought:
        return None
    unreported = case.request.stop_strings if case.request and not case.choice.reports_stop else ()
    if case.ending is Ending.STOP_STRING:
        evidence = f"{quoted(case.choice.stop)} matched inside the reasoning"
    elif unreported and case.ending is Ending.EOS and not case.thinking_was_closed:
        evidence = f"one of {quoted(list(unreported))} probably matched inside the reasoning"
    else:
        return None
    return Symptom(
        ChoiceFlag.STOP_IN_REASONING, evidence, "Remove it from stop: thinking matches too."
    )


def _stop_in_word(case: ChoiceFacts) -> Symptom | None:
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
    return Symptom(
        ChoiceFlag.STOP_IN_WORD, evidence, "Begin the stop string with a space or a newline."
    )


def _wrong_parser(case: ChoiceFacts) -> Symptom | None:
    choice, request = case.choice, case.request
    thinking = request.thinking if request else None
    if choice.api == "completions":
        return None
    leaked = markup.reasoning_start(choice.content) or markup.stray_reasoning(choice.content)
    if leaked := leaked or _answer_tag_left(case):
        return Symptom(ChoiceFlag.REASONING_LEAKED, f"the content holds {leaked}", PARSER_FIX)
    if case.only_thought and (end := markup.reasoning_end(choice.reasoning)):
        return Symptom(ChoiceFlag.REASONING_LEAKED, f"the reasoning runs on past {end}", PARSER_FIX)
    if choice.reasoning or not choice.content or (request and request.hides_reasoning):
        return None
    if case.ending is Ending.UNKNOWN:  # These formats keep no reasoning either.
        return None
    if choice.reasoning_tokens:
        evidence = f"{choice.reasoning_tokens:,} reasoning tokens were counted, but none returned"
        return Symptom(
            ChoiceFlag.EMPTY_REASONING, evidence, "Unless it is hidden, check the parser."
        )
    if thinking or (thinking is None and case.server.reasoning_parser):
        evidence = "thinking was expected, but the reasoning is empty"
        return Symptom(ChoiceFlag.EMPTY_REASONING, evidence, PARSER_FIX)
    return None


def _answer_tag_left(case: ChoiceFacts) -> str | None:
    choice, request = case.choice, case.request
    end = markup.lone_answer_end(choice.content, request.answer_tags if request else ())
    if not end or choice.reasoning:
        return end
    # With no thought before it, the opening tag may be in a prompt that was not saved.
    family = f"{choice.model} {case.server.reasoning_parser}"
    return end if markup.WRAPS_ITS_ANSWER.search(family) else None


def _loop(case: ChoiceFacts) -> Symptom | None:
    shortest = SHORTEST_LOOP if case.only_thought else LOOP_TAIL
    if len(case.reasoning) < shortest or not (passage := repeated_passage(case.reasoning)):
        return None
    fix = "Set a thinking budget, or raise temperature or presence_penalty."
    return Symptom(
        ChoiceFlag.REASONING_LOOP, f"the thinking keeps repeating {quoted(passage)}", fix
    )


def _bad_stop_id(case: ChoiceFacts) -> Symptom | None:
    fix = "Remove it from stop_token_ids: the model's own EOS ids always apply."
    size = case.server.vocabulary_size
    for token_id in case.request.stop_ids if case.request else ():
        family = _foreign_family(token_id, case.choice.model, case.server.eos_ids)
        if token_id < 0 or (size and token_id >= size):
            evidence = f"stop id {token_id} is outside the vocabulary"
            return Symptom(ChoiceFlag.STOP_ID_OUT_OF_RANGE, evidence, fix)
        if family:
            evidence = f"stop id {token_id} belongs to the tokenizer of {family} models"
            return Symptom(ChoiceFlag.FOREIGN_STOP_ID, evidence, fix)
    if "stop_token_ids contain out-of-vocab" in (case.choice.error or ""):
        return Symptom(ChoiceFlag.STOP_ID_OUT_OF_RANGE, "a stop id is outside the vocabulary", fix)
    return None


def _completions_default(case: ChoiceFacts) -> Symptom | None:
    if case.ending is Ending.MAX_TOKENS and limits.got_completions_default(case):
        return Symptom(
            ChoiceFlag.DEFAULT_16_TOKENS, "without max_tokens, a completion gets 16 tokens"
        )
    return None


def _greedy(case: ChoiceFacts) -> Symptom | None:
    request, temperature = case.request, case.choice.temperature
    if request and temperature is None:
        default = (case.server.sampling_defaults or {}).get("temperature")
        temperature = default if request.temperature is None else request.temperature
    top_one = request is not None and request.top_k == 1
    if not (integer(temperature) == 0 or top_one) or not case.thought:
        return None
    evidence = f"{'top_k 1' if top_one else 'temperature 0'} makes a reasoning model prone to loops"
    return Symptom(
        ChoiceFlag.GREEDY, evidence, "Use the temperature on the model's card, often 0.6."
    )


CLOSING_TOKENS = 6
"""What an enforced budget may run over by: the rest of a character, a newline and the markers."""
WRAP_UP_TOKENS = 64
"""A budget may force a closing sentence before the end marker, and that counts as reasoning."""
SHORT_WRAP_UP_TOKENS = 32


def _budget_reached_or_ignored(case: ChoiceFacts) -> Symptom | None:
    budget, spent = case.budget, case.choice.reasoning_tokens
    if budget is None or budget < 0:
        return None
    closed = case.thinking_was_closed
    if not spent and not closed:
        spent = case.choice.output_tokens
    if not spent or spent < budget - 1:
        return None
    over, words = spent - budget, case.closing_words
    if over > _room_to_close(case, budget):
        evidence = f"the budget of {budget:,} was ignored: thinking ran to {spent:,} tokens"
        fix = "Run `modelctl check` to see whether this server enforces budgets."
        return Symptom(ChoiceFlag.BUDGET_IGNORED, evidence, fix)
    forced = words in case.reasoning if words and case.reasoning else over <= CLOSING_TOKENS
    if not (budget and closed and forced):
        return None
    evidence = f"the budget of {budget:,} probably ended thinking, after {spent:,} tokens"
    return Symptom(ChoiceFlag.BUDGET_REACHED, evidence, "For more, raise thinking_token_budget.")


def _budget_ended_the_thinking(case: ChoiceFacts) -> bool:
    """Whether a budget ended the thinking of a choice with no answer, as far as it shows."""
    if case.closing_words and case.reasoning.rstrip().endswith(case.closing_words):
        return True
    if case.budget == 0:
        return (case.choice.output_tokens or 0) > 1  # More than an EOS, so a marker was forced.
    if case.budget and not case.choice.reasoning_tokens:  # With no answer, all of it was thought.
        over = (case.choice.output_tokens or 0) - case.budget
        return 0 < over <= _room_to_close(case, case.budget) + EMPTY_ANSWER_TOKENS
    finding = _budget_reached_or_ignored(case)
    return finding is not None and finding.flag is ChoiceFlag.BUDGET_REACHED


def _room_to_close(case: ChoiceFacts, budget: int) -> int:
    """Count the tokens past the budget that the forced text may account for."""
    words = case.closing_words
    if words is None:
        # Thinking that ends by itself just past a large budget is rare; past a small one it is not.
        return min(max(budget // 4, SHORT_WRAP_UP_TOKENS), WRAP_UP_TOKENS)
    if case.reasoning and case.thinking_was_closed and words not in case.reasoning:
        return CLOSING_TOKENS
    return CLOSING_TOKENS + most_tokens_in(words)


# Few loops are exact cycles: a step's number or a word changes on each round. So short passages are
# sampled from the end of the text, and it is a loop if nearly all of them were written before.
SHORTEST_LOOP = 1000
LOOP_TAIL = 4000
LOOP_SAMPLES = 32
PASSAGE = 32
NEW_PASSAGES = 6
"""As many samples as may be new in a loop."""
ARITHMETIC = 0.1
"""Above this share of digits the numbers are the work, and not a counter of rounds."""


def repeated_passage(thinking: str) -> str | None:
    """Find a passage that the thinking keeps coming back to at its end, in linear time."""
    if len(thinking) < SHORTEST_LOOP:
        return None
    written = thinking.encode(errors="replace")
    text = written.translate(None, b"0123456789")
    tail = min(LOOP_TAIL, len(text) // 2)
    ending = written[-LOOP_TAIL:]
    if len(ending.translate(None, b"0123456789")) < (1 - ARITHMETIC) * len(ending):
        text, tail = written, min(LOOP_TAIL, len(written) // 2)
    new, last = 0, len(text) - PASSAGE
    for at in range(last, last - tail, -(tail // LOOP_SAMPLES + 1)):
        if text.find(text[at : at + PASSAGE], 0, at) < 0:
            new += 1
            if new > NEW_PASSAGES:
                return None
    return thinking[-2 * PASSAGE :].partition(" ")[2].strip() or thinking[-PASSAGE:]


# Each family's end-of-text and end-of-turn ids, from its generation config. Families whose ids are
# small are left out, since a small id says nothing about where it came from.
STOP_ID_FAMILIES = {
    "Llama": {128001, 128008, 128009, 200001, 200007, 200008},
    "Qwen": {151643, 151645, 248044, 248046},
    "gpt-oss": {199999, 200002, 200012},
}


def family_of(token_id: int) -> str | None:
    return next((family for family, ids in STOP_ID_FAMILIES.items() if token_id in ids), None)


def _foreign_family(token_id: int, model: str, eos_ids: list[int]) -> str | None:
    """Name the family in which `token_id` ends a turn, if this model is known to be another."""
    family = family_of(token_id)
    if family is None:
        return None
    if eos_ids:
        # Special tokens sit together, so an id far from every EOS id is from another vocabulary.
        return family if all(abs(token_id - eos_id) > 256 for eos_id in eos_ids) else None
    named = [name for name in STOP_ID_FAMILIES if name.lower() in model.lower()]
    return family if named and family not in named else None


FINDERS = (
    _stop_in_reasoning,
    _stop_in_word,
    _no_answer,
    _output_lost,
    calls.bad_call,
    calls.missing_call,
    _wrong_parser,
    _budget_reached_or_ignored,
    _loop,
    _bad_stop_id,
    _completions_default,
    _greedy,
)
