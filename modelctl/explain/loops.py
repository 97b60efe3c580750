"""Tell whether thinking has fallen into a loop, in time that is linear in its length.

Few loops are exact cycles: a step's number or a word changes on each round. So short passages are
sampled from the end of the text, and it is a loop if nearly all of them have been written before.
"""

SHORTEST = 1000
TAIL = 4000
SAMPLES = 32
PASSAGE = 32
NEW_PASSAGES = 6
"""As many samples as may be new in a loop."""
ARITHMETIC = 0.1
"""Above this share of digits the numbers are the work, and not a counter of rounds."""


def repeated_passage(thinking: str) -> str | None:
    """A passage that the thinking keeps coming back to at its end, if it loops."""
    if len(thinking) < SHORTEST:
        return None
    written = thinking.encode(errors="replace")
    text = written.translate(None, b"0123456789")
    tail = min(TAIL, len(text) // 2)
    ending = written[-TAIL:]
    if len(ending.translate(None, b"0123456789")) < (1 - ARITHMETIC) * len(ending):
        text, tail = written, min(TAIL, len(written) // 2)
    new, last = 0, len(text) - PASSAGE
    for at in range(last, last - tail, -(tail // SAMPLES + 1)):
        if text.find(text[at : at + PASSAGE], 0, at) < 0:
            new += 1
            if new > NEW_PASSAGES:
                return None
    return thinking[-2 * PASSAGE :].partition(" ")[2].strip() or thinking[-PASSAGE:]
