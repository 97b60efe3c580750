"""Responses in each API's shape, with only the fields that a test cares about spelled out."""

import json

from modelctl.explain.exchanges import read_body
from modelctl.explain.judge import judge
from modelctl.explain.request import read_request
from modelctl.records.engine_settings import EngineSettings

CALL = (
    "<tool_call>\n<function=get_weather>\n<parameter=city>\nOslo\n</parameter>\n"
    "</function>\n</tool_call>"
)
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "get_weather", "parameters": SCHEMA}}]


def chat(finish="stop", stop=None, *, prompt=10, output=20, thought=None, model="m", **message):
    message = {"role": "assistant", "content": "Five.", **message}
    usage = {"prompt_tokens": prompt, "completion_tokens": output}
    if thought is not None:
        usage["completion_tokens_details"] = {"reasoning_tokens": thought}
    choice = {"index": 0, "message": message, "finish_reason": finish, "stop_reason": stop}
    return {"object": "chat.completion", "model": model, "choices": [choice], "usage": usage}


def completion(text="Five.", finish="stop", *, output=20):
    choice = {"index": 0, "text": text, "finish_reason": finish, "stop_reason": None}
    usage = {"prompt_tokens": 10, "completion_tokens": output}
    return {"object": "text_completion", "choices": [choice], "usage": usage}


def responses(status="completed", **fields):
    output = [{"type": "message", "content": [{"type": "output_text", "text": "Five."}]}]
    usage = {"input_tokens": 10, "output_tokens": 20}
    return {"object": "response", "status": status, "output": output, "usage": usage, **fields}


def anthropic(reason="end_turn", **fields):
    usage = {"input_tokens": 4, "cache_read_input_tokens": 6, "output_tokens": 20}
    content = [{"type": "text", "text": "Five."}]
    return {"type": "message", "content": content, "stop_reason": reason, "usage": usage, **fields}


def model_output(reason="stop", answer="Five.", calls=None):
    """As Inspect and EvalScope log it."""
    content = [{"type": "reasoning", "reasoning": "Hm"}, {"type": "text", "text": answer}]
    choice = {"message": {"content": content, "tool_calls": calls}, "stop_reason": reason}
    return {"choices": [choice], "usage": {"input_tokens": 10, "output_tokens": 20}}


def calling(arguments, finish="tool_calls", stop=None, name="get_weather"):
    call = {"type": "function", "function": {"name": name, "arguments": arguments}}
    return chat(finish, stop, content=None, tool_calls=[call])


def chunk(finish=None, *, id="a", index=0, **delta):
    choice = {"index": index, "delta": delta, "finish_reason": finish}
    return {"id": id, "object": "chat.completion.chunk", "choices": [choice]}


def sse(*events):
    return "".join(f"data: {e if isinstance(e, str) else json.dumps(e)}\n\n" for e in events)


def lines(*values):
    return "".join(json.dumps(value) + "\n" for value in values)


def verdicts(response, request=None, **server):
    asked = None if request is None else read_request(request)
    body = response if isinstance(response, str) else json.dumps(response)
    return [judge(choice, asked, EngineSettings(**server)) for choice in read_body(body)]


def flags(response, request=None):
    [verdict] = verdicts(response, request)
    return {finding.flag for finding in verdict.findings}


def paths_in(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from paths_in(value[key], (*path, key))
