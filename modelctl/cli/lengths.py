"""The `lengths` verb, which draws the distributions and words the advice."""

import math
from collections.abc import Iterator

from rich.text import Text

from modelctl.cli import output
from modelctl.cli.layout import paragraph
from modelctl.cli.names import server_named
from modelctl.cli.options import Json, Name
from modelctl.cli.period import AllSettings, Since, parse_time
from modelctl.records.endings import Ending
from modelctl.servers.responses.history import read_history
from modelctl.servers.responses.lengths import (
    PERCENTILES,
    Bin,
    ContextAdvice,
    Distribution,
    size_context,
)
from modelctl.wording import counted


def command(
    name: Name = None, since: Since = None, all_settings: AllSettings = False, as_json: Json = False
) -> None:
    """Show prompt, thinking, output and total lengths, and recommend a --max-model-len.

    Reads the server's own record, under its current settings.
    A response that was cut, or a thought that a budget ended, counts only as a lower bound.
    """
    name = server_named(name, "lengths NAME")
    sizing = size_context(read_history(name, parse_time(since), all_settings=all_settings))
    output.report(sizing.as_json(), lambda: _show_sizing(sizing), as_json=as_json)


WIDEST_BAR = 48
BESIDE_THE_BAR = 42
FIT_WORDS = {
    "fits": "It fits.",
    "tight": "It may just fit.",
    "does-not-fit": "It does not fit.",
    "unknown": "Whether it fits is unknown.",
}


def _show_sizing(sizing: ContextAdvice) -> None:
    context = f", whose context is {sizing.context:,} tokens" if sizing.context else ""
    responses = counted(len(sizing.total.lengths), "response")
    output.say(f"{responses} from {sizing.history.name}{context}")
    for name, distribution in sizing.distributions.items():
        output.say("")
        _draw(name, distribution)
    output.say("")
    for line in (*_cuts(sizing), *_advice(sizing)):
        output.say(paragraph(line))
    for warning in sizing.warnings:
        output.warn(warning)
    for note in sizing.history.notes:
        output.note(note)


def _draw(name: str, distribution: Distribution) -> None:
    heading = Text.assemble((f"{name:<8}", "bold"))
    for percent in PERCENTILES:
        found = distribution.percentile(percent)
        figure = (f"over {found.tokens:,}", "red") if found.lower_bound else f"{found.tokens:,}"
        heading += Text.assemble((f"   p{percent} ", "dim"), figure)
    output.console().print(heading)
    bins = distribution.bins()
    width = max(4, min(WIDEST_BAR, output.console().width - BESIDE_THE_BAR))
    scale = width / max(each.count for each in bins)
    for each in bins:
        label = f"  up to {each.high:>{len(f'{bins[-1].high:,}')},}  "
        output.console().print(Text(label) + _bar(each, scale))


def _bar(each: Bin, scale: float) -> Text:
    solid, shaded = "#x" if output.console().options.ascii_only else "█▒"
    whole, cut = (math.ceil(count * scale) for count in (each.count - each.cut, each.cut))
    count = f"{each.count:,}" + (f" ({each.cut:,} cut)" if each.cut else "")
    return Text.assemble(
        (solid * whole, "cyan"), (shaded * cut, "red"), " " * bool(each.count), count
    )


def _cuts(sizing: ContextAdvice) -> Iterator[str]:
    by_context = sizing.outcomes[Ending.CONTEXT_LIMIT]
    by_max_tokens = sizing.outcomes[Ending.MAX_TOKENS]
    if by_context or by_max_tokens:
        yield f"The context cut {by_context:,}, and max_tokens cut {by_max_tokens:,}."
    if thinking := sizing.distributions.get("thinking"):
        known = len(thinking.lengths)
        some = " whose thinking is known" if known < len(sizing.total.lengths) else ""
        responses = counted(known, "response")
        yield f"A budget ended the thinking in {sizing.ended_by_budget:,} of {responses}{some}."
    if (p99 := sizing.total.percentile(99)).lower_bound:
        yield f"Cut responses reach p99: the true figure is unknown and larger than {p99.tokens:,}."
        if by_max_tokens:
            yield "No context helps those that max_tokens cut: raise it in the client."


def _advice(sizing: ContextAdvice) -> Iterator[str]:
    name, fit, flag = sizing.history.name, sizing.fit, f"--max-model-len {sizing.recommended}"
    if sizing.total.percentile(99).lower_bound:
        yield f"Recommended: {flag} as a first try; then measure again."
    else:
        yield f"Recommended: {flag}, which leaves a margin above p99."
    yield f"{FIT_WORDS[fit.verdict]} {fit.reason}"
    if fit.verdict == "does-not-fit":
        yield f"For ways to make room: modelctl plan-memory {name} {flag}"
    elif sizing.recommended != sizing.context:
        yield f"To apply it: modelctl restart {name} {flag}"
