"""Find the formula in a statement, and ask a child process whether two formulas are equal.

math-verify's own time limit is an alarm signal. That works only on the main thread, and cannot
interrupt one huge multiplication. So `algebra` runs as a child, which the kernel ends when a
comparison takes too long. It also keeps SymPy out of the command unless a formula turns up.
"""

import atexit
import json
import re
import subprocess
import sys
import threading
from contextlib import suppress
from functools import lru_cache

from modelctl.errors import ModelctlError
from modelctl.tuning.statements import MATH, plain, with_carets
from modelctl.tuning.units import Unit, leading_unit

LONGEST = 1000
"""A formula with more characters is not judged."""

_FUNCTIONS = "sqrt|arcsin|arccos|arctan|sinh|cosh|tanh|sin|cos|tan|sec|csc|cot|log|ln|exp|pi"
_ENGLISH = (
    rf"(?<![\w\\{{(^*/+-])(?!(?:{_FUNCTIONS})\b)"
    r"(?:[A-Za-z]{3,}|[Ii][fnst]|[Ss]o|[Ww]e|a[nst]|b[ey]|o[fnr]|to|no|[cmk]m|ft|kg|I(?= [a-z]))"
    r"(?:'\w+|\^\{?\d\}?)?(?![\w(^])"
)
_PIECES = re.compile(rf"({MATH.pattern}|\\text\w*\{{[^{{}}]*\}})|({_ENGLISH})", re.S)
_LOOSE_ENDS = re.compile(r"^(?:[\s,:]|and\b)+|(?:[\s.,;:]|(?<!\\)\(|\band|\bor)+$")
_CONDITIONS = re.compile("for|where|when|at|if|with|since|because|not|as|of|about|approximately")
_QUANTIFIERS = ("all", "every", "any", "each")
_TRAILING_TEXT = re.compile(r"(?:\\(?:text|mathrm|mbox)\s*\{[^{}]*\}(?:\^\{?\d\}?|[/\s])*)+$")
_SYMBOLS = {
    **{"\u2212": "-", "\u2013": "-", "\u00d7": r"\times ", "·": r"\cdot ", "÷": "/", "π": r"\pi "},
    **{"∞": r"\infty ", "≤": r"\le ", "≥": r"\ge ", "≠": r"\ne ", "±": r"\pm ", "∈": r"\in "},
    **{"\u222a": r"\cup ", "≈": r"\approx ", "°": r"^\circ ", "θ": r"\theta ", "√": r"\sqrt "},
    **{"∅": r"\emptyset ", "\u211d": r"\mathbb{R}", "½": r"\frac{1}{2}"},
}
_BRACKETED = r"\(((?:[^()]|\([^()]*\))*)\)"
_TO_LATEX = (
    (r"(?<=[\w)])\*\*(?=[\w(])", "^"),
    (r"\\[()\[\]]|\\?\$|\*\*|`|\\(?:displaystyle|left|right|[bB]igg?[lr]?)(?![a-z])|\\!", ""),
    (r"(?<=\d)(?:\{,\}|\\,)(?=\d{3})", ""),
    (r"(?<!\\)\\[,;: ]|\\q?quad|(?<=[\w}).,])~|~(?![A-Za-z(])", " "),
    (r",? *(?:\\text\w*\{\s*(?:and|or)\s*\}|\b(?:and|or)\b)", ","),
    (rf"(?<![\\a-z])({_FUNCTIONS})(?![a-z])", r"\\\1"),
    (r"\\(?:mathrm|text)\{([ei])\}", r"\1"),
    (r"\\langle", "("),
    (r"\\rangle", ")"),
    (r"\\varnothing", r"\\emptyset"),
    (r"<=", r"\\le "),
    (r">=", r"\\ge "),
    (r"(?<![\d)])!=", r"\\ne "),
    (rf"(\\sqrt|\^) *{_BRACKETED}", r"\1{\2}"),
    (r"\\sqrt +(\d+|[a-z])", r"\\sqrt{\1}"),
    (r"\^(-?\d{2,}|-\w)", r"^{\1}"),
    # The parser would read 2(3) as a mixed number, which is 5.
    (r"((?<![\w^.])[\d.]+|\)) *\(", r"\1\\cdot("),
    # It drops primes, so a derivative that is being given gets a name for its order.
    (r"^[A-Za-z]'(?:\([a-z]\))? *=|^\\frac\{d[a-z]\}\{d[a-z]\} *=|^d[a-z]/d[a-z] *=", "D_1="),
    (r"^[A-Za-z]''(?:\([a-z]\))? *=", "D_2="),
)
_NOT_MATHEMATICS = re.compile(
    r"\d+([-/.])\d+\1\d+|\d+:\d\d\b.*|[A-Za-z]+[+#]*|[A-Z]\w*-\w{2,}|[a-z]{3,}-\w+|\w+-[a-z]{3,}"
)
_NOTATION = re.compile(
    r"[-+*/^=<>≤≥≠±√π∞(\[{|!]|\d[a-z]\b|^\d+(?![ap]m)[a-z]{2,3}$|\d(?:,| and| or).*\d|\d[_:]"
)
_MISREAD = re.compile(r"(?<![\w{])\d+_|'|dots|\.\.\.|\^\{?(?:T|\\top)|\\(?:text|mbox)")
_REPEATING = re.compile(r"(\d*)\.(\d*)\\(?:overline|bar)\{(\d+)\}")


def looks_like_formula(text: str) -> bool:
    """Tell a formula from a name, a date, a time of day or a few words."""
    text = plain(text)
    if _NOT_MATHEMATICS.fullmatch(text):
        return False
    if re.search(r"\\[A-Za-z{]", text):
        return True
    words = {word.lower() for word in re.findall(_ENGLISH, text)} - {"and", "or"}
    return not words and bool(_NOTATION.search(text))


def formula_in(statement: str) -> str | None:
    """Take the formula that a sentence asserts, leaving out conditions such as "for n > 0"."""
    if len(statement) > LONGEST:
        return None
    runs: list[tuple[str, str]] = []  # Each follows a word of English.
    word, start = "", 0
    text = with_carets(statement).partition(", whose ")[0] + " end"
    for piece in _PIECES.finditer(text):
        if piece[2] and piece[2] not in ("and", "or"):
            run = _LOOSE_ENDS.sub("", text[start : piece.start()])
            if re.search(r"[\d\\+^=π∞√]|\w'*\(|[$|]\w|\b\w!", run):
                runs.append((word, run))
            is_condition = _CONDITIONS.fullmatch(word) and piece[2] in _QUANTIFIERS
            word, start = word if is_condition else piece[2].lower(), piece.end()
    asserted = [run for word, run in runs if not _CONDITIONS.fullmatch(word)]
    # In "a length of 2x" it is the answer, but not in "the slope of 2x is two".
    last = [run for word, run in runs[-1:] if word != "not" and f"{run.strip()} is" not in text]
    return next(reversed(asserted or last), None)


def same_formula(given: str, wanted: str) -> bool | None:
    """Say whether two formulas are equal. None means that they could not be read or compared."""
    if max(len(given), len(wanted)) > LONGEST:
        return None
    (given, its_unit), (wanted, unit) = _as_latex(given), _as_latex(wanted)
    if its_unit and unit and its_unit != unit:
        return None
    if _bare(given) == _bare(wanted):
        return True
    # The parser drops a number's base, primes, dots and transposes, and takes words for a variable.
    if _MISREAD.search(f"{given} {wanted}"):
        return None
    # It also reads a bare list as a set, in which a repeated root would count once.
    lists = [_bare(each).split(",") for each in (given, wanted)]
    if len(lists[0]) != len(lists[1]) and any(len(set(each)) < len(each) for each in lists):
        return None
    return _compared(given, wanted)


def _bare(latex: str) -> str:
    return re.sub(r"\s|(?<=[_^])\{(\w)\}", r"\1", latex)


def _as_latex(text: str) -> tuple[str, Unit | None]:
    """Rewrite a formula as the parser expects it, and take off its unit."""
    text = with_carets(text).translate(str.maketrans(_SYMBOLS)).strip()
    for pattern, replacement in _TO_LATEX:
        text = re.sub(pattern, replacement, text).strip()
    exact, *rounded = text.split(r"\approx")
    text = rounded[0] if rounded and re.fullmatch(r"[A-Za-z]? *", exact) else exact
    text, unit = text.strip(" .,"), None
    if (words := _TRAILING_TEXT.search(text)) and words.start():
        unit, rest = leading_unit(plain(words[0]))
        if unit or re.fullmatch(r"(?:square |cubic |sq\.? )?units?(?:\^\d)?", rest):
            text = text[: words.start()]
    if text.count(r"\pm") == 1 and "," not in text:
        signs = (text.replace(r"\pm", sign) for sign in "+-")
        text = ", ".join(signs)
    return _REPEATING.sub(_as_fraction, text), unit


def _as_fraction(decimal: re.Match[str]) -> str:
    whole, fixed, repeated = decimal.groups()
    above = int(whole + fixed + repeated) - int(whole + fixed or 0)
    return rf"\frac{{{above}}}{{{'9' * len(repeated)}{'0' * len(fixed)}}}"


class _Child:
    """The process that compares formulas. It starts when first needed, and again after it ends."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None
        atexit.register(self._stop)

    def compare(self, given: str, wanted: str) -> bool | None:
        with self._lock:
            if self._process and self._process.poll() is not None:
                self._stop()
            process = self._process or self._start()
            assert process.stdin and process.stdout
            with suppress(BrokenPipeError):
                process.stdin.write(json.dumps([given, wanted]) + "\n")
            if not (line := process.stdout.readline()):
                self._stop()
            verdict: bool | None = json.loads(line or "null")
            return verdict

    def _start(self) -> subprocess.Popen[str]:
        process = self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "modelctl.tuning.algebra"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            bufsize=1,
        )
        assert process.stdout
        if not process.stdout.readline():
            self._stop()
            raise ModelctlError(
                "Formulas cannot be judged, since math-verify does not load. The answers are kept.",
                f"Reinstall modelctl. To see the cause: {sys.executable} -c 'import math_verify'",
                code="scorer-failed",
            )
        return process

    def _stop(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            with suppress(BrokenPipeError):
                process.communicate()


_compared = lru_cache(maxsize=4096)(_Child().compare)
