"""Tell a number, letter or word that stands by itself from one that a symbol has changed.

C# is not C, and |x| is not x. Only the punctuation of prose may touch an answer, so a symbol that
no rule here has heard of still counts. The texts are those that `statements.plain` returns.
"""

import re

_REACH = 40  # characters
_PROSE = r"\w\s\".,:;?=≈“”«»—…。、「」\u2700-\u27bf\U0001f300-\U0001faff"  # It ends with emoji.
_FUNCTION = (
    r"\b(?:sin|cos|tan|log|ln|mod|plus|minus)\b"
    r"|\\(?!approx|q?quad|\w*arrow|implies|therefore|checkmark|boxed|begin|end)[A-Za-z]+"
)
_BEFORE = re.compile(
    rf"(?:[^{_PROSE}(\[]|_|\w[(\[]|(?<!\S)\."
    # Not every symbol counts from a distance, since bullets and arrows come before an answer.
    rf"|(?:(?![≈∴])[+*/^<|&%·¬±\u00d7÷\u2200-\u22ff]|(?<=[^-=])>|{_FUNCTION}|\bnegative) ?"
    r"|(?:\b\w\w?|[\d)]) - )[(\[]*$"  # Next to a short word, a dash is a minus.
)
_AFTER = re.compile(
    rf"(?!'s\b|\(\))[)\]]*(?:[^{_PROSE})\]}}]|_|,? (?:[^{_PROSE}()\[\]}}\\-]|{_FUNCTION})"
    r"| -(?: ?$| ?\d| \w\w?$| \w\b(?! \w\w))"
    r"| (?:squared|cubed|prime|factorial|inverse|sharp|flat|m(?:aj|in)or|positive|negative)"
    r"\b(?! \w))"
)


def is_changed(before: str, after: str) -> bool:
    """Say whether what lies between these two texts has a symbol on it or an operator beside it."""
    return bool(_BEFORE.search(before[-_REACH:]) or _AFTER.match(after))


def unchanged(pattern: re.Pattern[str], text: str) -> list[re.Match[str]]:
    """Find the matches of a pattern that stand by themselves."""
    found = pattern.finditer(text)
    return [each for each in found if not is_changed(text[: each.start()], text[each.end() :])]
