"""Share out a response's usage, which is summed over its choices."""

from modelctl.explain.choice import Choice
from modelctl.explain.values import Json, integer, mapping

EMPTY_ANSWER_TOKENS = 3
"""What an answer of nothing may count: an EOS, and a marker or two."""
MARKUP_TOKENS = 64
"""What a parser may strip from around a thought or a call."""
CALL_TOKENS_PER_BYTE = 4
"""Most families wrap each argument in tags, which come back as a few bytes of JSON."""


def share_usage(choices: list[Choice], usage: Json) -> None:
    """One choice's part is known only in some cases."""
    output = integer(usage.get("completion_tokens"))
    details = mapping(usage.get("completion_tokens_details")) or usage
    reasoning = integer(details.get("reasoning_tokens"))
    for choice in choices:
        choice.prompt_tokens = integer(usage.get("prompt_tokens"))
    if len(choices) == 1:
        choices[0].reasoning_tokens = reasoning
        choices[0].output_tokens = choices[0].output_tokens if output is None else output
    elif (
        choices
        and output
        and output % len(choices) == 0
        and all(c.finish == "length" for c in choices)
    ):
        for choice in choices:
            choice.output_tokens = choice.output_tokens or output // len(choices)
    elif output and not any(choice.has_media for choice in choices):
        _charge_the_empty(choices, output, reasoning or 0)


def most_tokens_in(text: str) -> int:
    """A token is at least a byte."""
    return len(text.encode(errors="replace"))


def _charge_the_empty(choices: list[Choice], output: int, reasoning: int) -> None:
    """Give them what the others cannot have used, which is enough to show that tokens were lost."""
    empty = [choice for choice in choices if _is_empty(choice)]
    others = [choice for choice in choices if not _is_empty(choice)]
    if not empty:
        return
    left = output - sum(choice.output_tokens or _most_tokens(choice) for choice in others)
    if reasoning and others and not any(choice.reasoning for choice in others):
        left -= reasoning + MARKUP_TOKENS * len(others)  # Their thinking is hidden.
    for choice in empty:
        if choice.finish == "stop" and left > 0:
            choice.output_tokens = left // len(empty)


def _is_empty(choice: Choice) -> bool:
    shown = choice.content.strip() or choice.reasoning.strip() or choice.tool_calls
    return not (shown or choice.output_tokens)


def _most_tokens(choice: Choice) -> int:
    text = most_tokens_in(f"{choice.reasoning}{choice.content}{choice.stop or ''}")
    calls = sum(
        MARKUP_TOKENS + CALL_TOKENS_PER_BYTE * most_tokens_in(f"{call.name}{call.arguments}")
        for call in choice.tool_calls
    )
    return text + calls + (MARKUP_TOKENS if choice.reasoning else EMPTY_ANSWER_TOKENS)
