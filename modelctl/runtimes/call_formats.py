"""The ways in which models write a tool call, and the parsers that read each.

A format is known by what the chat template renders, since a model's name proves nothing: Qwen's
families differ among themselves, and fine-tunes take any name. Parsers have vLLM's names.
"""

import re
from typing import NamedTuple

from modelctl.budget.template import ARGUMENT, FUNCTION, ToolUse

_BAR = "\uff5c"
_DEEPSEEK_CALLS = tuple(f"<{_BAR}tool▁calls▁{edge}{_BAR}>" for edge in ("begin", "end"))
_DEEPSEEK_CALL, _DEEPSEEK_SEP = f"<{_BAR}tool▁call▁begin{_BAR}>", f"<{_BAR}tool▁sep{_BAR}>"
_NAME = rf'\s*\{{\s*"name":\s*"{FUNCTION}"'
_JSON = rf'{_NAME},\s*"arguments"'
_XML = rf"\s*<function={FUNCTION}>\s*<parameter="
_PYTHON = rf"{FUNCTION}\({ARGUMENT}=['\"]"
_HEADER_END = r"<\|(end_header_id|header_end)\|>\s*"


class CallFormat(NamedTuple):
    parsers: tuple[str, ...]
    """All that read it. The first serves any model, and the others are some family's own."""

    rendered: str
    """A pattern for the probe's call, as a template of this format renders it."""

    described: str = ""
    """A pattern for the prompt of a template that renders no calls."""

    tokens: tuple[str, ...] = ()
    """What the tokenizer must have as single tokens, or the parser fails vLLM's start."""

    written: str = ""
    """Jinja that writes `calls` in this format, for a template that leaves them out."""


_AS_JSON = '{"name": {{ call.name | tojson }}, "arguments": {{ call.arguments | tojson }}}'

FORMATS = (
    CallFormat(
        ("hermes", "qwen3_json", "granite4", "ernie45", "ripple"),
        rf"<tool_call>{_JSON}",
        described=r"""<tool_call>\s*\{\s*["'](name|arguments)["']""",
        written="{% for call in calls %}{{ '' if loop.first else '\\n' }}<tool_call>\n"
        f"{_AS_JSON}\n</tool_call>{{% endfor %}}",
    ),
    CallFormat(
        (
            *("qwen3_coder", "qwen3_xml", "qwen4", "mimo"),
            *("step3p5", "step5", "granite_toolcall_parser"),
        ),
        rf"<tool_call>{_XML}",
        described=r"<tool_call>\s*<function=",
    ),
    CallFormat(("seed_oss",), rf"<seed:tool_call>{_XML}"),
    CallFormat(("zaya", "zaya_xml"), rf"<zyphra_tool_call>{_XML}"),
    # Older releases have two parsers for GLM, and 4.5's needs the newline after the name.
    CallFormat(("glm45", "glm47", "ling3", "poolside_v1"), rf"<tool_call>{FUNCTION}\n<arg_key>"),
    CallFormat(("glm47", "glm45", "ling3", "poolside_v1"), rf"<tool_call>{FUNCTION}<arg_key>"),
    CallFormat(
        ("llama3_json", "llama4_json"), rf'{_HEADER_END}(<\|python_tag\|>)?{_NAME},\s*"parameters"'
    ),
    CallFormat(
        ("llama4_pythonic", "pythonic"), rf"<\|header_end\|>\s*(<\|python_start\|>)?\[{_PYTHON}"
    ),
    CallFormat(("olmo3",), rf"<function_calls>\s*{_PYTHON}"),
    CallFormat(
        ("lfm2",),
        rf"<\|tool_call_start\|>\[{_PYTHON}",
        described=r"<\|im_start\|>system\nList of tools: (<\|tool_list_start\|>)?\[",
        tokens=("<|tool_call_start|>", "<|tool_call_end|>"),
        written="<|tool_call_start|>[{% for call in calls %}{{ call.name }}("
        "{% for key, value in call.arguments.items() %}{{ '%s=%r' | format(key, value) }}"
        "{{ '' if loop.last else ', ' }}{% endfor %}){{ '' if loop.last else ', ' }}"
        "{% endfor %}]<|tool_call_end|>",
    ),
    CallFormat(
        ("pythonic", "llama4_pythonic"),
        rf"(<\|end_header_id\|>|model\n|assistant\n)\s*\[{FUNCTION}\({ARGUMENT}=",
    ),
    # Small 3.2 renders a [CALL_ID] in past turns. Mistral's training format may leave it out of
    # the turn being written, and the parser expects none.
    CallFormat(
        ("mistral",), rf"\[TOOL_CALLS\]\s*(\[{_JSON}|{FUNCTION}\[)", tokens=("[TOOL_CALLS]",)
    ),
    CallFormat(
        ("deepseek_v3",),
        rf"{_DEEPSEEK_CALL}function{_DEEPSEEK_SEP}{FUNCTION}",
        tokens=_DEEPSEEK_CALLS,
    ),
    CallFormat(
        ("deepseek_v31",), rf"{_DEEPSEEK_CALL}{FUNCTION}{_DEEPSEEK_SEP}", tokens=_DEEPSEEK_CALLS
    ),
    CallFormat(("deepseek_v32",), rf"<{_BAR}DSML{_BAR}function_calls>"),
    CallFormat(("deepseek_v4",), rf"<{_BAR}DSML{_BAR}tool_calls>"),
    CallFormat(("deepseek_v41",), rf"<{_BAR}DSML{_BAR} calls>"),
    CallFormat(
        ("kimi_k2",),
        r"<\|tool_calls_section_begin\|>\s*<\|tool_call_begin\|>",
        described=r"<\|im_system\|>tool_declare<\|im_middle\|>",
    ),
    CallFormat(("kimi_k3",), rf'<\|open\|>call tool="{FUNCTION}"'),
    CallFormat(("minimax_m2",), r"<minimax:tool_call>\s*<invoke name="),
    CallFormat(("minimax_m3",), r"\]<\]minimax\[>\[<tool_call>"),
    CallFormat(("gemma4",), rf"<\|tool_call>call:{FUNCTION}\{{"),
    CallFormat(("functiongemma",), rf"<start_function_call>call:{FUNCTION}\{{"),
    CallFormat(
        ("granite",),
        rf"(<\|tool_call\|>|<tool_call>)\s*\[{_JSON}",
        described=r"(<\|tool_call\|>|<tool_call>) followed by a JSON list",
        written=f"<|tool_call|>[{{% for call in calls %}}{_AS_JSON}"
        "{{ '' if loop.last else ', ' }}{% endfor %}]",
    ),
    CallFormat(("hunyuan_a13b",), rf"(?s)<\|extra_0\|>.*<tool_calls>\s*\[{_JSON}"),
    CallFormat(
        ("hy_v3",),
        rf"<tool_call(:\w+)?>{FUNCTION}<tool_sep",
        tokens=("<tool_calls{suffix}>", "</tool_calls{suffix}>"),
    ),
    CallFormat(("muse", "muse_glimmer", "musespark"), r"<atem:function_calls>"),
    CallFormat(("inkling",), r"<\|content_invoke_tool_json\|>"),
    CallFormat(
        ("cohere_command4", "cohere_command3"), r'<\|START_ACTION\|>\s*\[\s*\{\s*"tool_call_id"'
    ),
    CallFormat(("k2_horizon",), rf"<ifm\|tool_call>\s*{FUNCTION}", described=r"<ifm\|tool_call>"),
    CallFormat(("minicpm5",), rf'<function name="{FUNCTION}">\s*<param name='),
    CallFormat(("apertus",), rf'<\|tools_prefix\|>\[\{{"{FUNCTION}"'),
    CallFormat(("internlm",), rf"<\|action_start\|><\|plugin\|>{_NAME}"),
    CallFormat(("gigachat3",), rf"(<\|function_call\|>|function call<\|role_sep\|>){_JSON}"),
    CallFormat(("longcat",), rf"<longcat_tool_call>{_JSON}"),
)


def format_of(use: ToolUse) -> CallFormat | None:
    """Recognise the rendered call or, only where there is none, the prompt's account of one."""
    if use.call:
        return next((each for each in FORMATS if re.search(each.rendered, use.call)), None)
    described = (each for each in FORMATS if each.described)
    return next((each for each in described if re.search(each.described, use.prompt)), None)


def misreads(parser: str, written: CallFormat) -> bool:
    """Say whether a parser is known to be for another format. A plugin's may read anything."""
    return parser not in written.parsers and any(parser in each.parsers for each in FORMATS)
