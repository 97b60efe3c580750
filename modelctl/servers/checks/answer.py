"""Judging what a model writes after the budget has ended its thought."""

import json
import shlex

from modelctl import paths
from modelctl.budget.families import family_of
from modelctl.budget.format import ReasoningFormat, format_in
from modelctl.budget.report import read_report
from modelctl.budget.template.tags import TAG
from modelctl.explain.values import quoted
from modelctl.records.names import Ending
from modelctl.servers.checks.outcome import Failure
from modelctl.servers.checks.probe import Probe, Reply


def require_clean_answer(probe: Probe, reply: Reply) -> None:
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


def _unclean(probe: Probe, reasoning: ReasoningFormat, fault: str) -> Failure:
    detail = f"After the forced text {quoted(reasoning.forced)}, the model {fault}."
    trained = reasoning.trained or reasoning.forced
    if trained not in reasoning.forced:
        detail += f" It was trained to end a thought with {quoted(trained)}."
        better = reasoning.forced.replace(reasoning.end, trained, 1)
    else:
        better = f"\nI have thought enough, and will answer now.{trained}"
    config = shlex.quote(json.dumps({"reasoning_end_str": better}, ensure_ascii=False))
    return Failure(detail, f"modelctl restart {probe.launch.name} --reasoning-config {config}")
