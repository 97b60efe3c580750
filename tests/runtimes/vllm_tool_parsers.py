"""Print, as JSON, what vLLM makes of a call from each model, with the parsers chosen for it.

Usage: python -m tests.runtimes.vllm_tool_parsers TOKENIZER MODEL_FOLDER...
The call is rendered by the model's own template, and parsed both whole and a token at a time.
"""

import json
import os
import re
import sys
from pathlib import Path

from transformers import AutoTokenizer
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.parser.parser_manager import ParserManager
from vllm.tool_parsers import ToolParserManager

from modelctl.budget.format import format_in_force
from modelctl.budget.profiles import load_profile
from modelctl.checkpoint import open_checkpoint
from modelctl.plugin import parsers  # noqa: F401 (registers the budgeted ones)
from modelctl.runtimes.chat_template import added_tokens, chat_template, tokenizer_config
from modelctl.runtimes.extras import LaunchContext
from modelctl.runtimes.install import find_install
from modelctl.runtimes.vllm.extras import launch_extras

PROPERTIES = {
    "city": {"type": "string", "description": "Where."},
    "days": {"type": "integer", "description": "How long."},
}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": ["city"]}
FUNCTION = {"name": "get_weather", "description": "Forecast.", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": FUNCTION}]
CALL = {"name": "get_weather", "arguments": {"city": "San José", "days": 2}}
ASKED = [{"role": "user", "content": "Rain?"}]
CALLED = {
    "role": "assistant",
    "content": "",
    "tool_calls": [{"id": "call12345", "type": "function", "function": CALL}],
    **dict.fromkeys(("reasoning", "reasoning_content", "thinking"), "Hm."),
}
# vLLM stops at these, and shows no parser what follows.
END_OF_TURN = re.compile(
    r"<\|(im_end|eot_id|eot|end_of_text|endoftext|eos|role_end|END_OF_TURN_TOKEN|end_of_msg"
    r"|ifm\|im_end|tool_response|content_model_end_sampling)\|?>|<.end▁of▁sentence.>|<.hy_eos"
    r"|<seed:eos>|\[e~\[|<end_of_turn>|<turn\|>|</assistant>|</s>|<start_function_response>"
    r"|<\|message_sep\|>\s*$"
)


def conversation(tokenizer, template):
    """The prompt, and what the model would write after it."""
    given = {"tools": TOOLS, "chat_template": template, "tokenize": False}
    prompt = tokenizer.apply_chat_template(ASKED, add_generation_prompt=True, **given)
    whole = tokenizer.apply_chat_template([*ASKED, CALLED], **given)
    header, turn = (tokenizer.encode(text.rpartition("Rain?")[2]) for text in (prompt, whole))
    shared = len(os.path.commonprefix([header, turn]))  # noqa: RUF071 (these are tokens)
    output = END_OF_TURN.split(tokenizer.decode(turn[shared:]))[0]
    # The prompt opened a thought that the template does not keep in a finished turn.
    unclosed = prompt.rstrip().endswith("<think>") and "</think>" not in output
    return prompt, "Hm.</think>" + output if unclosed else output


def pieces(tokenizer, output):
    """Each token with its text. A byte of a longer character has none until the last."""
    tokens, sent = tokenizer.encode(output), ""
    for count, token in enumerate(tokens, 1):
        text = tokenizer.decode(tokens[:count]).rstrip("\ufffd")
        yield text[len(sent) :], [token], count == len(tokens)
        sent = text


def parse(parser_class, tokenizer, prompt, output):
    request = ChatCompletionRequest(messages=ASKED, tools=TOOLS, tool_choice="auto")
    prompt_ids = tokenizer.encode(prompt)
    whole, stream = (parser_class(tokenizer, request.tools) for _ in range(2))
    whole.set_prompt_token_ids(prompt_ids)
    _, content, calls = whole.parse(output, request, True, tokenizer.encode(output))
    deltas = [
        stream.parse_delta(text, ids, request, prompt_ids, finished=last)
        for text, ids, last in pieces(tokenizer, output)
    ]
    parts = [call.function for delta in deltas if delta for call in delta.tool_calls or []]
    name, arguments = ("".join(getattr(part, key) or "" for part in parts) for key in CALL)
    said = "".join(delta.content or "" for delta in deltas if delta)
    return {
        "whole": [{"name": c.name, "arguments": json.loads(c.arguments)} for c in calls or []],
        "streamed": [{"name": name, "arguments": json.loads(arguments)}] if parts else [],
        "leaked": (content or "").strip() + said.strip(),
    }


def prove(folder, install):
    checkpoint = open_checkpoint(str(folder))
    context = LaunchContext(
        {}, load_profile("open"), False, checkpoint, install, {}, "", folder, folder
    )
    additions = launch_extras(context)
    if not (parser := additions.flags.get("tool-call-parser")):
        return {"parser": None}
    os.environ.update(additions.env)
    format_in_force.cache_clear()
    suffix = tokenizer_config(checkpoint, {}).get("token_suffix")
    tokenizer = AutoTokenizer.from_pretrained(sys.argv[1], token_suffix=suffix)
    tokenizer.add_tokens(sorted(added_tokens(checkpoint, {})))
    template = additions.files.get(additions.flags.get("chat-template"))
    template = template or chat_template(checkpoint, {}, with_tools=True)[0]
    reasoning = additions.flags.get("reasoning-parser")
    found = {"parser": parser, "reasoning": reasoning}
    try:
        parser_class = ParserManager.get_parser(parser, reasoning, True, tokenizer=tokenizer)
        prompt, found["output"] = conversation(tokenizer, template)
        return found | parse(parser_class, tokenizer, prompt, found["output"])
    except Exception as error:
        return found | {"error": repr(error)}


def needs_tokens(name, tokenizer):
    try:
        ParserManager.get_parser(name, None, True, tokenizer=tokenizer)
    except (TypeError, ImportError):
        return True
    return False


if __name__ == "__main__":
    vllm, bare = find_install("vllm"), AutoTokenizer.from_pretrained(sys.argv[1])
    models = {folder.name: prove(folder, vllm) for folder in map(Path, sys.argv[2:])}
    names = ToolParserManager.list_registered()
    print(json.dumps({"models": models, "needs tokens": {n: needs_tokens(n, bare) for n in names}}))
