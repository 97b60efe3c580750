"""Layers for thinking: it is parsed out, it obeys a budget, and every effort is accepted."""

import json
import shlex
from dataclasses import dataclass
from typing import Any

from modelctl import paths
from modelctl.budget.families import OWN_PARSER, family_of
from modelctl.budget.format import ReasoningFormat, format_in
from modelctl.budget.policy import EFFORTS
from modelctl.budget.report import read_report
from modelctl.budget.template.tags import TAG
from modelctl.explain import markup
from modelctl.explain.findings import WRAP_UP_TOKENS
from modelctl.explain.values import Json, quoted
from modelctl.records.endings import Ending
from modelctl.servers.checks.probe import (
    QUESTION,
    THINKING_ON,
    HttpFailure,
    JudgedReply,
    LayerFailed,
    LayerOutcome,
    LayerResult,
    Probe,
    Rejected,
    inconclusive,
    passed,
    skipped,
)

HARD_QUESTION = "How many primes lie between 100 and 200? Think it through step by step."
BUDGETS = (4, 12)
ONE_WORD = {"type": "json_schema", "json_schema": {"name": "answer", "schema": {"enum": ["many"]}}}
RETOKENISING_ERROR = 2
HARMONY_EFFORTS = ("low", "medium", "high")


@dataclass(frozen=True)
class RawOutput:
    """What the model wrote, split at its own markers and not by the server's parser."""

    opener: str | None
    closer: str | None
    reasoning: str
    answer: str

    @classmethod
    def of(cls, reply: JudgedReply, probe: Probe, **settings: Any) -> "RawOutput":
        text = probe.detokenize(
            [each for each in reply.token_ids if each not in probe.server.eos_ids]
        )
        ending = probe.prompt_ending(**settings)
        known = format_in(probe.launch.env)
        if known and known.parser == OWN_PARSER:
            reasoning, end, answer = text.partition(known.end)
            opener = known.start if known.start in ending + text else None
            if not opener and not end:
                return cls(None, None, "", text)
            return cls(opener, end or None, reasoning.lstrip().removeprefix(known.start), answer)
        opener = markup.reasoning_start(text) or markup.left_open(ending)
        closer = markup.reasoning_end(text)
        reasoning, answer = markup.split_raw(text) if closer or not opener else (text, "")
        return cls(opener, closer, reasoning.lstrip().removeprefix(opener or ""), answer)


def separation(probe: Probe) -> LayerOutcome:
    outcome = _separation(probe, {})
    return outcome if outcome.result is LayerResult.PASSED else _separation(probe, THINKING_ON)


def _separation(probe: Probe, settings: Json) -> LayerOutcome:
    reply = probe.answer(QUESTION, **settings)
    require_clean_answer(probe, reply)
    choice, raw = reply.choice, RawOutput.of(reply, probe, **settings)
    reasoning, content = choice.reasoning.strip(), choice.content.strip()
    if fault := _misparsed(reply, raw):
        parser = probe.server.reasoning_parser
        setting = f"the parser is {parser}" if parser else "there is no reasoning parser"
        fix = f"modelctl restart {probe.launch.name} --reasoning-parser PARSER"
        raise LayerFailed(f"{fault}, and {setting}.", fix)
    if reasoning and content:
        return passed(f"Reasoning {quoted(reasoning, 40)}, answer {quoted(content, 40)}.")
    if not (reasoning or raw.opener or raw.closer or probe.server.reasoning_parser):
        return skipped("There is no reasoning parser, and no known marker in the output.")
    return inconclusive(f"The model did not {'reach an answer' if reasoning else 'think'}.")


def _misparsed(reply: JudgedReply, raw: RawOutput) -> str | None:
    reasoning, content = reply.choice.reasoning, reply.choice.content
    if raw.reasoning.strip() and not reasoning.strip() and content.strip():
        return f"The model's thinking came back as content, {quoted(content, 40)}"
    if marker := markup.reasoning_start(content) or markup.reasoning_start(reasoning):
        return f"{marker} was left in the text"
    swallowed = bool(reasoning.strip()) and not content.strip() and not reply.choice.tool_calls
    # A limit can fall between the end marker and the answer's first word.
    if swallowed and raw.answer.strip() and reply.verdict.ending is Ending.EOS:
        return f"The answer came back as reasoning, {quoted(reasoning, 40)}"
    if swallowed and raw.closer and raw.closer in reasoning:
        return f"The reasoning runs on past {raw.closer}"
    return None


def budget(probe: Probe) -> LayerOutcome:
    """Prove that budgets hold: two must give thinking that differs by as much as they do."""
    if probe.budget_refusal:
        return skipped(f"Budgets are off. {probe.budget_refusal}")
    small, large = (_thinking_under(probe, tokens) for tokens in BUDGETS)
    if small is None or large is None:
        return inconclusive("No reasoning came back, so there was nothing to measure.")
    detail = f"Budgets of {BUDGETS[0]} and {BUDGETS[1]} gave {small} and {large} tokens of thinking"
    if abs((large - small) - (BUDGETS[1] - BUDGETS[0])) <= RETOKENISING_ERROR:
        _require_budget_when_hidden(probe)
        return passed(
            f"{detail}, and clean answers." if format_in(probe.launch.env) else f"{detail}."
        )
    if small == large > BUDGETS[1] + RETOKENISING_ERROR:
        raise LayerFailed(f"{detail}: they are not enforced.", probe.logs)
    return inconclusive(f"{detail}; the model may have stopped by itself.")


def _thinking_under(probe: Probe, tokens: int) -> int | None:
    allowed = tokens + WRAP_UP_TOKENS
    # Twice that, or a profile would shrink the budget to keep room for an answer.
    limits = {"thinking_token_budget": tokens, "max_tokens": 2 * allowed}
    reply = probe.ask(HARD_QUESTION, **limits, **THINKING_ON)
    require_clean_answer(probe, reply)
    raw = RawOutput.of(reply, probe, **THINKING_ON)
    if not reply.choice.reasoning or not (raw.opener or raw.closer or reply.choice.content):
        return None
    spent = len(probe.tokenize(prompt=reply.choice.reasoning))
    if spent > allowed:
        detail = f"With a budget of {tokens}, the model thought for {spent} tokens."
        raise LayerFailed(detail, probe.logs)
    return spent


def _require_budget_when_hidden(probe: Probe) -> None:
    """Fail if a budget is lost when reasoning is hidden and the answer has a schema.

    Releases of vLLM differ on whether hidden reasoning comes before a schema's grammar. The text
    is withheld, so the measure is the count of reasoning tokens, or else of all tokens where no
    answer came.
    """
    allowed = BUDGETS[0] + WRAP_UP_TOKENS
    limits = {"thinking_token_budget": BUDGETS[0], "max_tokens": 2 * allowed}
    hidden = {"include_reasoning": False, "response_format": ONE_WORD}
    try:
        choice = probe.ask(HARD_QUESTION, **limits, **hidden, **THINKING_ON).choice
    except Rejected:
        return  # What a server refuses cannot escape.
    spent = choice.reasoning_tokens
    if spent is None:
        spent = 0 if choice.content else choice.output_tokens or 0
    if spent > allowed:
        raise LayerFailed(
            f"With hidden reasoning and a schema, a budget of {BUDGETS[0]} was not enforced: "
            f"the model thought for {spent} tokens.",
            f"Load the current plugin: modelctl restart {probe.launch.name}",
        )


def efforts(probe: Probe) -> LayerOutcome:
    is_harmony = "gptoss" in (probe.server.reasoning_parser or "")
    wanted = HARMONY_EFFORTS if is_harmony else EFFORTS
    refusals = {}
    for effort in wanted:
        try:
            probe.ask(QUESTION, reasoning_effort=effort, max_tokens=1)
        except HttpFailure as refusal:
            refusals[effort] = refusal.message
    if refusals:
        detail = f"It rejects {', '.join(refusals)}. {next(iter(refusals.values()))}"
        raise LayerFailed(detail, "Rename them for the template with --reasoning-effort-map.")
    return passed(f"{', '.join(wanted)}.")


def require_clean_answer(probe: Probe, reply: JudgedReply) -> None:
    """Fail unless an answer follows the end of reasoning, with no marker or turn token in it."""
    reasoning = format_in(probe.launch.env)
    if reasoning is None or reply.choice.tool_calls:
        return
    has_stopped = reply.verdict.ending is Ending.EOS
    tokens = reply.token_ids[:-1] if has_stopped else reply.token_ids
    # The raw text, since vLLM hides special tokens from the content.
    _, has_ended, answer = probe.detokenize(tokens).partition(reasoning.end)
    if not has_ended:
        return
    answer = answer.removeprefix(reasoning.forced.partition(reasoning.end)[2])
    foreign = [reasoning.start.strip(), reasoning.end, *TAG.findall(reasoning.header)]
    if (family := family_of(reasoning.parser or "")) and family.frames_answer:
        answer = reply.choice.content
    elif report := read_report(paths.state_dir(probe.launch.name)):
        foreign += [probe.detokenize([token]) for token in report.markers.turn_tokens & {*tokens}]

    if stray := min((text for text in foreign if text in answer), key=answer.find, default=None):
        at = max(answer.find(stray) - 30, 0)
        raise _unclean(probe, reasoning, f"wrote {stray}, in {quoted(answer[at:], 80)}")
    if has_stopped and not answer.strip():
        raise _unclean(probe, reasoning, "wrote no answer")


def _unclean(probe: Probe, reasoning: ReasoningFormat, fault: str) -> LayerFailed:
    detail = f"After the forced text {quoted(reasoning.forced)}, the model {fault}."
    trained = reasoning.trained or reasoning.forced
    if trained not in reasoning.forced:
        detail += f" It was trained to end a thought with {quoted(trained)}."
        better = reasoning.forced.replace(reasoning.end, trained, 1)
    else:
        better = f"\nI have thought enough, and will answer now.{trained}"
    config = shlex.quote(json.dumps({"reasoning_end_str": better}, ensure_ascii=False))
    return LayerFailed(detail, f"modelctl restart {probe.launch.name} --reasoning-config {config}")
