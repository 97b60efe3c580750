"""The manual's pages, and the examples in them."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    fence = re.compile(rf"^```{language}\n(.*?)^```$", re.M | re.S)
    return [block for page in PAGES for block in fence.findall(page.read_text())]


def transcripts():
    """Each command in a console block, with the output that is shown for it."""
    parts = [part for block in blocks("console") for part in re.split(r"(?m)^\$ ", block)[1:]]
    return [(shlex.split(line), shown) for line, _, shown in (p.partition("\n") for p in parts)]


def commands():
    """The words after each `modelctl`."""
    typed = [words for block in blocks("sh") for words in _split(block)]
    typed += [words for words, _ in transcripts()]
    unique = dict.fromkeys(tuple(words[1:]) for words in typed if words[:1] == ["modelctl"])
    return [list(words) for words in unique]


def _split(script):
    pending = ""
    for line in script.replace("\\\n", "").splitlines(keepends=True):
        pending += line
        try:
            words = shlex.split(pending, comments=True)
        except ValueError:  # a quotation that goes on in the next line
            continue
        yield words[: words.index("&&")] if "&&" in words else words
        pending = ""
