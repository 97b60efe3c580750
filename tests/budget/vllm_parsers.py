"""Print, as JSON, what each of the installed vLLM's reasoning parsers declares and does."""

import json
import os
import sys

from transformers import AutoTokenizer
from vllm.config.reasoning import ReasoningConfig
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.parser.parser_manager import ParserManager
from vllm.reasoning import ReasoningParserManager
from vllm.tool_parsers import ToolParserManager

from modelctl.budget.families import BUDGETED, FAMILIES, OWN_PARSER, Family
from modelctl.budget.format import ReasoningFormat, Switch, format_in_force
from modelctl.plugin.markers import markers_for

# These need a tokenizer of their own before they can be built.
NOT_BUILT = {"beam", "mistral", "olmo3"}
HEADER = "<|im_end|>\n<|im_start|>assistant\n"
REQUEST = ChatCompletionRequest(messages=[{"role": "user", "content": "Well?"}])

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
single = [m for f in FAMILIES.values() for m in (*f.start, f.end) if m.count("<") == 1]
tokenizer.add_tokens(
    ["<assistant>", "<ctrl0>", *(marker for marker in single if marker.startswith("<"))]
)


def declared(name):
    parser = ReasoningParserManager.get_reasoning_parser(name)(tokenizer)
    markers = (parser.reasoning_start_str, parser.reasoning_end_str)
    return all(markers) and [marker.strip() for marker in markers]


def markers(name):
    found = markers_for(ReasoningConfig(reasoning_parser=name + BUDGETED), tokenizer)
    texts = {"starts": found.starts, "forced": [found.forced], "tool_calls": found.tool_calls}
    return {key: list(map(tokenizer.decode, tokens)) for key, tokens in texts.items()}


def parse(name, prompt, output, **kwargs):
    prompt, tokens = tokenizer.encode(prompt), tokenizer.encode(output)
    parser = ParserManager.get_parser(reasoning_parser_name=name + BUDGETED)
    whole, stream = (parser(tokenizer, chat_template_kwargs=kwargs) for _ in range(2))
    whole.set_prompt_token_ids(prompt)
    deltas = [
        stream.parse_delta(tokenizer.decode(token), [token], REQUEST, prompt, finished=not left)
        for left, token in zip(reversed(range(len(tokens))), tokens, strict=True)
    ]
    streamed = [[getattr(d, part, None) or "" for d in deltas] for part in ("reasoning", "content")]
    return {
        "whole": [(part or "").rstrip("\n") for part in whole.parse(output, REQUEST)[:2]],
        "streamed": ["".join(parts).rstrip("\n") for parts in streamed],
    }


def parsed(name, family):
    start, end = "".join(family.start), family.end
    os.environ.update(ReasoningFormat(start, end, end, name, HEADER).as_environment())
    format_in_force.cache_clear()
    opened = HEADER + start
    return {
        "opens reasoning, though it is switched off": parse(
            name, opened, f"Hm.{end}Yes.", enable_thinking=False, reasoning_effort="none"
        ),
        "opens reasoning, and the budget is 0": parse(name, opened, f"\n{end}Yes."),
        "closes reasoning, with no switch": parse(name, opened + end, "Yes."),
        "quotes both markers": parse(name, start + end + HEADER, f"{start}Hm.{end}Yes."),
    }


def parsed_when_off_by_default(name):
    switch = Switch("ponder", True, False, on_by_default=False)
    reasoning = ReasoningFormat("<think>", "</think>", "</think>", name, HEADER, switch)
    os.environ.update(reasoning.as_environment())
    format_in_force.cache_clear()
    return parse(name, HEADER, "Yes.")


registered = {name.removesuffix(BUDGETED) for name in ReasoningParserManager.list_registered()}
built = {name: family for name, family in FAMILIES.items() if name not in NOT_BUILT}
plain = built | {OWN_PARSER: Family(("<plan>",), "</plan>")}
found = {
    "parsers": sorted(registered - {OWN_PARSER}),
    "tool_parsers": ToolParserManager.list_registered(),
    "declared": {name: pair for name in built if (pair := declared(name))},
    "markers": {name: markers(name) for name in ("qwen3", "glm45", "deepseek_r1", "muse_glimmer")},
    "off by default": parsed_when_off_by_default("qwen3"),
    "parsed": {name: parsed(name, f) for name, f in plain.items() if not f.frames_answer},
}
print(json.dumps(found))
