"""A logits processor that makes the tiny random model say what a test needs.

It only raises the next token of a script, so vLLM's own stops, limits, parsers and budgets all act
as they would on a real model. A prompt that holds «text» gets that text; any other gets what an
obedient reasoning model would say.
"""

import re
import time
from pathlib import Path

from vllm.v1.worker.gpu.sample.logits_processor.interface import LogitsProcessor

from tests.support.models import MARKERS, TOKEN_IDS

# This runs in the server, where the rest of modelctl, and so the samples, cannot be imported.
CALL = (
    "<tool_call>\n<function=get_weather>\n<parameter=city>\nOslo\n</parameter>\n"
    "</function>\n</tool_call>"
)
EOS = "<|im_end|>"
THOUGHT = "Let me think this over with some care, one step after another. "
_MARKER = re.compile("(" + "|".join(map(re.escape, MARKERS)) + ")")


def encode(text):
    pieces = _MARKER.split(text)
    return [
        id
        for piece in pieces
        for id in ([TOKEN_IDS[piece]] if piece in MARKERS else piece.encode())
    ]


def decode(ids):
    pieces = (bytes([id]) if id < 256 else MARKERS[id - 256].encode() for id in ids)
    return b"".join(pieces).decode(errors="replace")


def obedient_answer(prompt):
    if "get_weather" in prompt:
        return CALL
    quoted = re.search(r'exactly: "(.*?)"', prompt)
    return quoted[1] if quoted else "Paris."


def script(prompt, said):
    if (Path.home() / "mumble").exists():  # Too weak to follow any prompt.
        return "<think>hm</think>um" + EOS
    if "«crash»" in prompt and len(said) > 2:
        raise RuntimeError("The script asked for a crash.")
    if scripted := re.search("«(.*)»", prompt, re.DOTALL):
        return scripted[1] + EOS
    answer = obedient_answer(prompt) + EOS
    if prompt.endswith("</think>\n\n"):
        return answer
    # A budget may have closed the thinking early, with white space after the marker.
    closed = re.match(r".*?</think>\s*", said, re.DOTALL)
    return (closed[0] if closed else f"<think>{THOUGHT}</think>") + answer


class Puppet(LogitsProcessor):
    def __init__(self, vllm_config, req_states):
        self.states = req_states

    def apply(self, logits, context):
        if (Path.home() / "dawdle").exists():
            time.sleep(0.3)
        for row, slot in enumerate(context.expanded_idx_mapping.tolist()):
            ids = self.states.all_token_ids.gpu[slot, : int(context.pos[row]) + 1].tolist()
            prompt_length = int(self.states.prompt_len.np[slot])
            prompt, said = ids[:prompt_length], ids[prompt_length:]
            lines = encode(script(decode(prompt), decode(said)))
            logits[row, lines[min(len(said), len(lines) - 1)]] += 50
        return logits
