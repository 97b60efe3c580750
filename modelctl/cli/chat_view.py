"""Showing a model's answer as it arrives, and how it ended. Its text is only ever text."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache

from markdown_it import MarkdownIt
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.markdown import Markdown
from rich.segment import Segment, SegmentLines
from rich.spinner import Spinner
from rich.text import Text

from modelctl.explain.verdict import SPOILING
from modelctl.records.endings import CUT_BY_A_LIMIT, PASSING, ChoiceFlag, Ending
from modelctl.servers.responses.conversation import ChatAnswer, Delta
from modelctl.wording import counted

_CONTROLS: dict[int, int | None] = {
    **{code: 0x2400 + code for code in range(0x20) if chr(code) not in "\n\t"},  # such as ␛
    **dict.fromkeys([*range(0x7F, 0xA0), *range(0xD800, 0xE000)], 0xFFFD),
    ord("\r"): None,
}
# Rich's own parser takes <anything> for HTML, and then leaves it out.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
_PARSER.disable("reference")
_WORTH_SAYING = {
    *SPOILING,
    ChoiceFlag.BUDGET_REACHED,
    ChoiceFlag.BUDGET_IGNORED,
    ChoiceFlag.REASONING_LOOP,
}
_LIMITS = {Ending.MAX_TOKENS: "the limit on output", Ending.CONTEXT_LIMIT: "the context"}


def harmless(text: str) -> str:
    """Replace the characters that a terminal would obey."""
    return text.translate(_CONTROLS)


class PlainAnswer:
    """Writes the answer alone to stdout, without the blank lines around it."""

    def __init__(self) -> None:
        self._begun, self._held = False, ""

    def add(self, delta: Delta) -> None:
        text = self._held + harmless(delta.answer)
        text = text if self._begun else text.lstrip("\n")
        words = text.rstrip()
        self._held, self._begun = text[len(words) :], self._begun or bool(words)
        print(words, end="", flush=True)

    def end(self) -> None:
        if self._begun:
            print(flush=True)


class LiveAnswer:
    """Streams dimmed thinking and then Markdown.

    A terminal cannot redraw what has scrolled away. So each finished block is printed once, and
    only the end of the block that is being written is drawn again.
    """

    def __init__(self, console: Console, budget: int | None) -> None:
        self._console, self._budget = console, budget
        self._unfinished, self._is_thinking = "", False
        self._chunks = 0
        self._spinner = Spinner("dots", Text("Waiting", "dim"), style="cyan")
        self._lines_of = lru_cache(maxsize=1)(self._render)

    @contextmanager
    def showing(self) -> Iterator[None]:
        live = Live(
            console=self._console, get_renderable=self._frame, transient=True, refresh_per_second=10
        )
        try:
            with live:
                self._refresh = live.refresh
                yield
        finally:
            self._print(self._unfinished)

    def add(self, delta: Delta) -> None:
        if delta.thinking:
            self._chunks += 1
            spent = thinking_spent(delta.thinking_tokens or self._chunks, self._budget)
            self._spinner.update(text=Text(f"Thinking: {spent}", "dim"))
            self._append(delta.thinking, is_thinking=True)
        if delta.answer:
            self._spinner.update(text=Text("Ctrl-C stops it", "dim"))
            self._append(delta.answer, is_thinking=False)

    def _append(self, text: str, *, is_thinking: bool) -> None:
        if is_thinking != self._is_thinking:
            self._finish(len(self._unfinished))
            self._is_thinking = is_thinking
        self._unfinished += harmless(text)
        if "\n" in text and (length := self._finished_length()):
            self._finish(length)

    def _finished_length(self) -> int:
        if self._is_thinking:
            return max(self._unfinished.rfind("\n\n"), 0)
        lines = self._unfinished.split("\n")[:-1]  # Half a line may yet turn out to be anything.
        blocks = _PARSER.parse("\n".join(lines))
        starts = [block.map[0] for block in blocks if block.level == 0 and block.map]
        return sum(len(line) + 1 for line in lines[: starts[-1]]) if starts else 0

    def _finish(self, length: int) -> None:
        finished, self._unfinished = self._unfinished[:length], self._unfinished[length:]
        self._refresh()
        self._print(finished)

    def _print(self, text: str) -> None:
        if lines := self._lines_of(text, self._is_thinking, self._console.width):
            self._console.print(SegmentLines([*lines, []], new_lines=True), end="")

    def _frame(self) -> RenderableType:
        lines = self._lines_of(self._unfinished, self._is_thinking, self._console.width)
        visible = lines[-max(self._console.height - 3, 1) :]
        return Group(SegmentLines([*visible, []] if lines else [], new_lines=True), self._spinner)

    def _render(self, text: str, is_thinking: bool, width: int) -> list[list[Segment]]:
        if not text.strip():
            return []
        block = Text(text.strip(), "dim italic") if is_thinking else _markdown(text)
        lines = self._console.render_lines(
            block, self._console.options.update_width(width), pad=False
        )
        written = [at for at, line in enumerate(lines) if any(part.text.strip() for part in line)]
        return lines[written[0] : written[-1] + 1] if written else []


def _markdown(text: str) -> Markdown:
    # A hyperlink would be an escape sequence of the model's choosing, and hide where it leads.
    markdown = Markdown("", code_theme="ansi_dark", hyperlinks=False)
    markdown.parsed = _PARSER.parse(text)
    for token in markdown.parsed:
        for child in token.children or ():
            if child.type == "softbreak":  # Models mean their line breaks, as in a poem.
                child.type = "hardbreak"
    return markdown


def show(console: Console, line: Text) -> None:
    """Wrap a line at its words, unless it has a command to paste or goes to a log."""
    console.print(line, soft_wrap="modelctl " in line.plain or not console.is_terminal)


def thinking_spent(tokens: int, budget: int | None) -> str:
    if budget is None or budget < 0:
        return counted(tokens, "token")
    return f"{tokens:,} of {counted(budget, 'token')}"


def figures(answer: ChatAnswer) -> Text:
    """Give an answer's speed, and how much of its budget and of the context it took."""
    choice, parts = answer.choice, []
    if speed := answer.tokens_per_second:
        parts.append(f"{speed:,.1f} tokens/s")
    if choice.output_tokens:
        parts.append(
            f"{counted(choice.output_tokens, 'token')} in {answer.waited + answer.wrote:.1f}s"
        )
    if any(each.flag is ChoiceFlag.BUDGET_REACHED for each in answer.verdict.findings):
        parts.append("thought its whole budget")  # The count would include the forced ending.
    elif choice.reasoning_tokens:
        parts.append(f"thought {thinking_spent(choice.reasoning_tokens, answer.budget)}")
    if answer.context and choice.prompt_tokens:
        used = choice.prompt_tokens + (choice.output_tokens or 0)
        parts.append(f"context {used / answer.context:.0%}")
    return Text(" · ".join(parts), "dim")


def faults(answer: ChatAnswer, fixes: Mapping[Ending, str]) -> Iterator[Text]:
    """Say what cut or spoiled an answer. `fixes` replaces the advice that is meant for programs."""
    verdict, ending = answer.verdict, answer.verdict.ending
    if ending not in PASSING:
        by = f" by {_LIMITS.get(ending, 'a limit')}" if ending in CUT_BY_A_LIMIT else ""
        yield Text(harmless(f"The answer was CUT{by}: {verdict.evidence}."), "bold red")
    elif not verdict.answered:
        yield Text("The model gave no answer.", "bold red")
    for finding in verdict.findings:
        if finding.flag in _WORTH_SAYING:
            evidence = harmless(finding.evidence)
            yield Text(f"{evidence[:1].upper()}{evidence[1:]}.", "yellow")
    fixes = {Ending.LENGTH: "Ask for less, or have the server's limits raised.", **fixes}
    if ending not in PASSING and (fix := fixes.get(ending, verdict.fix)):
        yield Text(fix, "cyan")
