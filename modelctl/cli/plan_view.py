"""Print a memory plan, for `plan-memory` and `start`.

This does without Rich, which takes longer to import than a plan takes to make.
"""

import re
import shutil
from itertools import accumulate, pairwise
from typing import NamedTuple

from modelctl.cli.layout import figures, styled, wrapped
from modelctl.cli.output import say
from modelctl.memory.plan import TOO_SHORT, Capacity, GpuBreakdown, Plan, Suggestion
from modelctl.memory.speed import Bound, SpeedPlan
from modelctl.wording import counted, size

WIDEST = 100
NO_BREAK = "\N{NO-BREAK SPACE}"
VERDICT_COLOURS = {"fits": "green", "tight": "yellow", "does-not-fit": "red", "unknown": "yellow"}
BOUNDS: dict[Bound | None, str] = {
    "bandwidth": "bandwidth",
    "arithmetic": "arithmetic",
    "link": "the link between GPUs",
    "offload": "PCIe bandwidth",
    "overhead": "kernel launches",
    "cache": "the cache",
    "max-num-seqs": "--max-num-seqs",
}


class BarSegment(NamedTuple):
    label: str
    figure: str
    glyph: str
    """Each segment has its own, so that the bar reads without colour."""
    colour: str


SEGMENTS = (
    BarSegment("Other processes", "other_processes_bytes", "▚", "red"),
    BarSegment("CUDA context", "cuda_context_bytes", "▞", "bright_black"),
    BarSegment("Weights", "weights_bytes", "█", "blue"),
    BarSegment("Activations", "activation_bytes", "▓", "magenta"),
    BarSegment("CUDA graphs", "cuda_graph_bytes", "░", "yellow"),
    BarSegment("KV cache", "kv_cache_bytes", "▒", "green"),
    BarSegment("Unused", "unused_bytes", "·", "bright_black"),
)


def show(plan: Plan, *, brief: bool = False) -> None:
    """Print the plan without its warnings, which the caller shows among its own."""
    if not brief:
        say(styled(plan.model, bold=True))
        say(_wrapped(_basis(plan)))
    for alike in _grouped(plan.breakdowns):
        _show_gpus(plan, alike, brief=brief)
    if plan.capacity and plan.capacity.blocks:
        say(_capacity_line(plan.capacity) if brief else _capacity_table(plan.capacity))
    if not brief:
        say(f"\n{_speed_table(plan.speed)}\n")
    elif (alone := plan.speed.alone) and not plan.refused:
        say(_wrapped(f"One user should get {alone.each} tokens a second."))
    lead = f"{plan.verdict.replace('-', ' ').capitalize()}."
    coloured = styled(lead, VERDICT_COLOURS[plan.verdict], bold=True)
    say(_wrapped(f"{lead} {plan.reason}").replace(lead, coloured, 1))
    if plan.too_short_to_reason and plan.refused and not brief:
        say("")
        fit = " With --fit, it takes the first change below." if plan.changes else ""
        say(_wrapped(f"modelctl start would refuse it. {TOO_SHORT}{fit}"))
    if plan.quantizations:
        _show_quantizations(plan)
    elif plan.outgrows_the_card and not any(gpu.holders for gpu in plan.gpus):
        say("")
        say(_wrapped("No common quantisation would help on this card. A smaller model would."))
    _show_changes(plan)
    if choice := plan.start_choice:
        say("")
        say(f"modelctl start would add {styled(choice.words, 'cyan')}")
        say(_outcome(choice))


def _basis(plan: Plan) -> str:
    notes = [f"vLLM {'.'.join(map(str, plan.conditions.release))}"]
    if plan.conditions.emulated:
        notes.append("emulated")
    elif plan.capacity:
        notes.append(f"fraction {plan.capacity.gpu_memory_utilization:g}")
        notes.append(f"{'warm' if plan.conditions.warm else 'cold'} compile cache")
    if plan.weights_source:
        exact = plan.weights_source == "safetensors"
        notes.append(f"weights from {'the safetensors headers' if exact else 'the config alone'}")
    return ", ".join(notes)


def _grouped(breakdowns: tuple[GpuBreakdown, ...]) -> list[list[GpuBreakdown]]:
    """Group the GPUs that would print the same, so that they are printed once."""
    groups: dict[tuple[object, ...], list[GpuBreakdown]] = {}
    for breakdown in breakdowns:
        tenths = (round(10 * getattr(breakdown, segment.figure) / 2**30) for segment in SEGMENTS)
        groups.setdefault((breakdown.gpu.name, breakdown.stage, *tenths), []).append(breakdown)
    return list(groups.values())


def _show_gpus(plan: Plan, alike: list[GpuBreakdown], *, brief: bool) -> None:
    breakdown = alike[0]
    parts = [(segment, getattr(breakdown, segment.figure)) for segment in SEGMENTS]
    if plan.conditions.emulated:
        parts[1] = (SEGMENTS[1]._replace(label="Python and vLLM"), parts[1][1])
        del parts[3:5]
    if not brief:
        say("")
    say(styled(_title(plan, alike), bold=True))
    say(_bar(parts))
    if brief:
        _show_legend([(segment, count) for segment, count in parts if count])
        return
    for segment, count in parts:
        percent = count / breakdown.gpu.total_bytes
        say(f"  {_key(segment)} {segment.label:<16}{size(count):>11}{percent:>6.0%}")


def _title(plan: Plan, alike: list[GpuBreakdown]) -> str:
    gpu, indices = alike[0].gpu, [breakdown.gpu.index for breakdown in alike]
    memory = size(gpu.total_bytes) + (" unified" if gpu.unified else "")
    if plan.conditions.emulated:
        title = f"{gpu.name}, {memory}"
    elif all(breakdown.gpu.uuid for breakdown in alike):
        title = f"GPU {', '.join(map(str, indices))}: {gpu.name}, {memory}"
    else:
        title = f"{gpu.name}, {memory}" + (f", each of {len(alike)}" if alike[1:] else "")
    staged = any(breakdown.stage for breakdown in plan.breakdowns)
    return title + (f", pipeline stage {alike[0].stage}" if staged else "")


def _bar(parts: list[tuple[BarSegment, int]]) -> str:
    """Draw the bar. Rounding the edges, and not the lengths, keeps it at one width."""
    edges = list(accumulate((count for _, count in parts), initial=0))
    columns = pairwise(round(edge / edges[-1] * (_width() - 4)) for edge in edges)
    return "  " + "".join(
        styled(segment.glyph * (end - start), segment.colour)
        for (segment, _), (start, end) in zip(parts, columns, strict=True)
    )


def _show_legend(parts: list[tuple[BarSegment, int]]) -> None:
    entries = [f"{_key(segment)} {segment.label:<16}{size(count):>10}" for segment, count in parts]
    per_line = max(1, _width() // 32)
    for start in range(0, len(entries), per_line):
        say("  " + "    ".join(entries[start : start + per_line]))


def _capacity_line(capacity: Capacity) -> str:
    whole = capacity.requests_at[capacity.max_model_len]
    return _wrapped(
        f"The KV cache holds {_tokens(capacity)}: {counted(whole, 'request')} "
        f"at the full context of {capacity.max_model_len:,}."
    )


def _tokens(capacity: Capacity) -> str:
    low, high = capacity.kv_cache_tokens_range
    between = f" (between {low:,} and {high:,})" if low < high else ""
    return f"{capacity.kv_cache_tokens:,} tokens{between}"


def _capacity_table(capacity: Capacity) -> str:
    replicas = f", in each of {capacity.replicas} replicas" if capacity.replicas > 1 else ""
    fp8 = " in fp8" if capacity.kv_cache_dtype.startswith("fp8") else ""
    rows = {
        "KV cache": f"{_tokens(capacity)}{fp8}{replicas}",
        "Context": f"{capacity.max_model_len:,} tokens of prompt and output (--max-model-len)",
        "Longest context": f"{capacity.longest_context:,} tokens, for one request",
        "Output limit": "set by each request (max_tokens), within the context",
        "Batch size": f"{counted(capacity.max_num_seqs, 'request')} in one step (--max-num-seqs)",
        "Concurrency": "requests that the cache holds at once, by their length",
    }
    lines = [_wrapped(text, lead=f"{label:<17}") for label, text in rows.items()]
    lines += [f"{'':17}{count:>6,} of {n:,} tokens" for n, count in capacity.requests_at.items()]
    return "\n".join(["", *lines])


def _speed_table(speed: SpeedPlan) -> str:
    label = f"{'Speed':<17}"
    if not (alone := speed.alone):
        return _wrapped(f"not known. {speed.unknown_reason}", lead=label)
    _, prompt, output = speed.workload
    headline = (
        f"{alone.each} tokens a second for one user, with {counted(prompt, 'token')} of prompt "
        f"and {output:,} of output"
    )
    headings = ("  Users", "Tokens/s each", "In total", "First token", "Bound by")
    body = [
        (
            f"{s.users:,}",
            str(s.each),
            str(s.total),
            s.first_token.as_time(),
            BOUNDS.get(s.bound, ""),
        )
        for s in speed.table()
    ]
    rows = figures(headings, body, spare=[2])
    limit = "The cache is full" if speed.full == "cache" else "--max-num-seqs is reached"
    full = f"{limit} at {counted(speed.most_users or 0, 'user')}, and more must take turns."
    notes = _wrapped(" ".join([full, *speed.notes] if speed.most_users else speed.notes), lead="  ")
    return "\n".join([_wrapped(headline, lead=label), rows, notes])


def _show_changes(plan: Plan) -> None:
    others = [change for change in plan.changes if change != plan.start_choice]
    if not others:
        return
    say("")
    say(f"Any one of these would {'make it safer' if plan.verdict == 'tight' else 'make it fit'}:")
    for change in others:
        say(f"  {styled(change.words, 'cyan')}")  # On one line, to be pasted.
        say(_outcome(change))


def _outcome(change: Suggestion) -> str:
    outcome = f"{change.verdict.capitalize()}, with {change.kv_cache_tokens:,} tokens of cache."
    return _wrapped(f"{outcome} Cost: {change.cost}.", lead=" " * 6)


def _show_quantizations(plan: Plan) -> None:
    say("")
    say(_wrapped("A quantised checkpoint of this model would fit, and run on this card:"))
    for each in plan.quantizations:
        fit = (
            f"about {size(each.weights_bytes)} of weights, "
            f"and a context of up to {each.longest_context:,} tokens"
        )
        fit += f". One user gets {each.speed} tokens a second" if each.speed else ""
        say(_wrapped(f"{' or '.join(each.formats)}: {fit}.", lead="  "))
        for checkpoint in each.checkpoints:
            say(f"      {styled(checkpoint, 'cyan')}")


def _wrapped(text: str, lead: str = "") -> str:
    """Wrap text under its own start, keeping each size with its unit."""
    lines = wrapped(re.sub(" (?=[KMG]iB)", NO_BREAK, text), _width() - len(lead))
    return lead + ("\n" + " " * len(lead)).join(lines).replace(NO_BREAK, " ")


def _key(segment: BarSegment) -> str:
    return styled(segment.glyph, segment.colour)


def _width() -> int:
    return min(WIDEST, max(20, shutil.get_terminal_size().columns))
