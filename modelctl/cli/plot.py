"""Draw a plot in the terminal, as rows of characters over a horizontal axis."""

from collections.abc import Sequence

from rich.text import Text

from modelctl.cli import output

WIDEST, NARROWEST = 60, 16
_IN_ASCII = str.maketrans("●○·░─┊┬┤│", "ox.:-:++|")


class Plot:
    """A grid with a label for each row, whose columns run from 0 to `top`. Later marks cover."""

    def __init__(self, labels: Sequence[str], top: float, tick_format: str) -> None:
        indent = max(map(len, labels))
        self.labels = [label.rjust(indent) for label in labels]
        self.top, self.tick_format = top, tick_format
        self.steps = max(NARROWEST, min(WIDEST, output.console().width - indent - 2)) // 4 * 4
        self.cells = [[(" ", "")] * (self.steps + 1) for _ in labels]

    def put(self, row: int, at: float, mark: str, style: str) -> None:
        self.span(row, at, at, mark, style)

    def span(self, row: int, low: float, high: float, mark: str, style: str) -> None:
        for column in range(self._column(low), self._column(high) + 1):
            self.cells[row][column] = mark, style

    def name(self, row: int, at: float, text: str, style: str, *, over: str) -> None:
        """Write beside a mark, in the first place that holds only blanks and those of `over`."""
        column = self._column(at)
        for down, first in ((0, column + 1), (-1, column), (1, column), (0, column - len(text))):
            if 0 <= row + down < len(self.cells) and 0 <= first <= self.steps + 1 - len(text):
                cells, last = self.cells[row + down], first + len(text)
                # A digit next to it would read as part of the same number.
                crowded = any(mark.isdigit() for mark, _ in cells[max(0, first - 1) : last + 1])
                if not crowded and all(mark in f" {over}" for mark, _ in cells[first:last]):
                    cells[first:last] = [(letter, style) for letter in text]
                    return

    def show(self) -> None:
        for label, cells in zip(self.labels, self.cells, strict=True):
            draw((label, ""), *cells)
        indent, half = " " * len(self.labels[0]), self.steps // 2
        draw((indent + ("┬" + "─" * (half // 2 - 1)) * 4 + "┬", "dim"))
        zero, middle, top = (self.tick_format.format(self.top * part) for part in (0, 0.5, 1))
        first_half = zero.ljust(half - len(middle) // 2) + middle
        draw((indent + first_half + top.rjust(self.steps + 1 - len(first_half)), "dim"))

    def _column(self, at: float) -> int:
        return round(at / self.top * self.steps)


def draw(*parts: tuple[str, str]) -> None:
    """Print one line of a plot or its legend from (text, style), in marks that the locale has."""
    console = output.console()
    marks = _IN_ASCII if console.options.ascii_only else {}
    line = Text()
    for text, style in parts:
        line.append(text.translate(marks), None if console.no_color else style)
    line.rstrip()
    console.print(line, soft_wrap=True)
