"""Print, as JSON, the markers that each of the installed vLLM's reasoning parsers yields."""

import json
import sys

from transformers import AutoTokenizer
from vllm.config.reasoning import ReasoningConfig
from vllm.reasoning import ReasoningParserManager
from vllm.tool_parsers import ToolParserManager

from modelctl.budget.families import PARSERS_WITH_MARKERS, PARSERS_WITHOUT_MARKERS
from modelctl.plugin.markers import markers_for

CONTROL_TOKENS = ["<mm:think>", "</mm:think>", "<|START_THINKING|>", "<|END_THINKING|>"]

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
tokenizer.add_tokens(CONTROL_TOKENS)


def markers(name):
    parser = ReasoningParserManager.get_reasoning_parser(f"{name}_budgeted")(tokenizer)
    if not (parser.reasoning_start_str and parser.reasoning_end_str):
        return None
    found = markers_for(ReasoningConfig(reasoning_parser=f"{name}_budgeted"), tokenizer)
    texts = {"starts": found.starts, "forced": [found.forced], "tool_calls": found.tool_calls}
    return {key: list(map(tokenizer.decode, tokens)) for key, tokens in texts.items()}


# olmo3 needs a dozen tokens of its own vocabulary before it can be built.
names = (PARSERS_WITH_MARKERS | PARSERS_WITHOUT_MARKERS) - {"olmo3"}
found = {name: markers(name) for name in names}
print(json.dumps({"markers": found, "tool_parsers": ToolParserManager.list_registered()}))
