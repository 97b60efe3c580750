"""Compare formulas with math-verify, as a child process: a pair in, a verdict out, on JSON lines.

Only math-verify's LaTeX parser and its comparison are used. Its `parse` also searches prose, falls
back to a fragment of what it cannot read, folds case, and hands plain expressions to Python's
`eval`. Its comparison is generous in ways that would pass wrong answers, and each is checked first:
it rounds small numbers to zero, takes 25% for 25, and reads any equation as its right side.
"""

import json
import os
import random
import resource
import signal
import sys
from typing import Any

import sympy
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, NormalizationConfig, latex2sympy
from math_verify import verify

CPU_SECONDS = 3
"""The limit for one comparison. It counts CPU time, so that a busy machine changes no verdict."""
MOST_MEMORY = 4 * 2**30
LARGEST_EXPONENT = 10_000

_LAYOUT = NormalizationConfig(basic_latex=True, malformed_operators=True, nits=True, boxed="none")
_KEEP_CASE = ConversionConfig(lowercase_symbols=False)

Formula = Any


def equal(given_latex: str, wanted_latex: str) -> bool | None:
    """Say whether two formulas mean the same. None means that this could not be settled."""
    given, wanted = _parsed(given_latex), _parsed(wanted_latex)
    if _is_equation(given) and _is_equation(wanted) and given.lhs == wanted.lhs:
        if not given.lhs.free_symbols & (given.rhs.free_symbols | wanted.rhs.free_symbols):
            given, wanted = given.rhs, wanted.rhs
    elif _is_equation(given) != _is_equation(wanted):
        given, wanted = _value_of(given), _value_of(wanted)
    if given is None or wanted is None:
        return None
    if _is_scalar(given) and _is_scalar(wanted):
        if not _close(given, wanted):
            unsure = _may_be_rounded(given, given_latex, wanted)
            unsure |= _may_be_rounded(wanted, wanted_latex, given)
            unsure |= ("circ" in given_latex) != ("circ" in wanted_latex) and _close(
                *(each if each.has(sympy.pi) else sympy.rad(each) for each in (given, wanted))
            )
            return None if unsure else False
        return _verified(given, wanted) or _verified(given - wanted, sympy.S.Zero) or None
    if given.free_symbols and wanted.free_symbols and not given.free_symbols & wanted.free_symbols:
        return False
    given, wanted = _as_set(given), _as_set(wanted)
    if _is_unordered(given) != _is_unordered(wanted) and _verified(given, wanted):
        # "x = 1, y = 2" is the point (1, 2), but "1, 2" may be a point or two solutions.
        listed = given if _is_unordered(given) else wanted
        is_point = len({each.lhs for each in listed.args if _is_equation(each)}) == len(listed.args)
        return True if is_point or len(listed.args) == 1 else None
    return _verified(given, wanted)


def _parsed(latex: str) -> Formula:
    formula = latex2sympy(latex, normalization_config=_LAYOUT, conversion_config=_KEEP_CASE)
    if isinstance(formula, sympy.MatrixBase):
        formula = sympy.ImmutableMatrix(formula)
    # The innermost come first, so a tower of powers is refused before any of it is worked out.
    for part in sympy.postorder_traversal(formula):
        if isinstance(part, sympy.Pow | sympy.exp | sympy.factorial | sympy.binomial):
            size = part.args[-1]
            if size.is_number and size.is_finite and abs(size.evalf()) > LARGEST_EXPONENT:
                raise OverflowError(latex)
    if isinstance(formula, sympy.And) and all(map(_is_equation, formula.args)):
        steps = formula._unsorted_args  # A chain, as in d = 2 + 3 = 5.
        formula = sympy.Eq(steps[0].lhs, steps[-1].rhs, evaluate=False)
    exact = {each: sympy.Rational(str(each)) for each in formula.atoms(sympy.Float)}
    exact |= {each: each.args[0] for each in formula.atoms(sympy.UnevaluatedExpr)}
    return formula.xreplace(exact | {sympy.Symbol("i"): sympy.I})


def _value_of(formula: Formula) -> Formula | None:
    """Reduce "x = 3" to 3. An equation such as x + y = 3 has no one value, which gives None."""
    if not _is_equation(formula):
        return formula
    left, right = formula.args
    names = isinstance(left, sympy.Symbol | sympy.Tuple | sympy.Function) or not left.free_symbols
    return right if names or (_is_scalar(right) and _close(left, right)) else None


def _as_set(formula: Formula) -> Formula:
    """Turn "x < 1 or x > 3", or one inequality, into the numbers that satisfy it."""
    parts = formula.args if _is_unordered(formula) else [formula]
    inequalities = (sympy.Lt, sympy.Le, sympy.Gt, sympy.Ge, sympy.Ne, sympy.And)
    if len(formula.free_symbols) != 1 or not all(isinstance(p, inequalities) for p in parts):
        return formula
    sets = [part.as_set() for part in parts]
    # "And" and "or" both arrive as a list. Parts that overlap must all hold.
    common = sympy.Intersection(*sets)
    return sympy.Union(*sets) if common.is_empty else common


def _close(one: Formula, other: Formula) -> bool:
    """Compare values to 30 significant digits, at a few points if there are variables."""
    dice = random.Random(0)
    symbols = sorted(one.free_symbols | other.free_symbols, key=str)
    for _ in range(3 if symbols else 1):
        point = {each: sympy.Rational(dice.randint(100, 900), 101) for each in symbols}
        a, b = (each.doit().subs(point).evalf(50) for each in (one, other))
        if a != b and not (a.is_finite and b.is_finite):
            if a.is_infinite or b.is_infinite:
                return False
            raise ArithmeticError("It has no value.")
        if a != b and abs(a - b) > max(abs(a), abs(b)) / 10**30:
            return False
    return True


def _may_be_rounded(decimal: Formula, latex: str, exact: Formula) -> bool:
    """Say whether this is 1.41 for the root of 2, which only the question could allow."""
    places = len(latex.partition(".")[2].strip())
    if places < 2 or not decimal.is_Rational or not exact.is_number or not exact.is_finite:
        return False
    return bool(abs((decimal - exact).evalf(50)) * 10**places < 1)


def _verified(given: Formula, wanted: Formula) -> bool:
    return bool(verify(wanted, given, timeout_seconds=None, raise_on_error=True))


def _is_equation(formula: Formula) -> bool:
    return isinstance(formula, sympy.Eq)


def _is_scalar(formula: Formula) -> bool:
    return isinstance(formula, sympy.Expr) and not formula.is_Matrix


def _is_unordered(formula: Formula) -> bool:
    return isinstance(formula, sympy.FiniteSet)


def main() -> None:
    _, allowed = resource.getrlimit(resource.RLIMIT_AS)
    if allowed == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_AS, (MOST_MEMORY, allowed))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)  # It ends the process, even inside C code.
    replies, sys.stdout = sys.stdout.fileno(), sys.stderr
    os.write(replies, b"ready\n")
    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        try:
            verdict = equal(*json.loads(line))
        except Exception:  # The parser raises plain Exception for what it cannot read.
            verdict = None
        os.write(replies, f"{json.dumps(verdict)}\n".encode())


if __name__ == "__main__":
    main()
