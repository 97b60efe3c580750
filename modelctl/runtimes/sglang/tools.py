"""Choosing SGLang's tool parser, without which a model's calls arrive as text."""

from modelctl.runtimes.extras import LaunchContext, LaunchExtras
from modelctl.runtimes.tool_calling import ToolCalling

_REGISTRY = "srt/function_call/function_call_parser.py"
_SAME_NAME = (
    *("ergo", "gemma4", "gigachat3", "glm47", "k2_horizon", "kimi_k2", "kimi_k3", "lfm2", "ling3"),
    *("mimo", "minicpm5", "mistral", "poolside_v1", "pythonic", "qwen3_coder", "qwen4"),
    *("step3p5", "step5"),
)
_SGLANG_PARSERS = {name: name for name in _SAME_NAME} | {
    "deepseek_v3": "deepseekv3",
    "deepseek_v31": "deepseekv31",
    "deepseek_v32": "deepseekv32",
    "deepseek_v4": "deepseekv4",
    "deepseek_v41": "deepseekv41",
    "glm45": "glm",
    "granite4": "qwen",
    "hermes": "qwen",
    "llama3_json": "llama3",
    "llama4_pythonic": "pythonic",
    "minimax_m2": "minimax-m2",
    "minimax_m3": "minimax-m3",
    "muse_glimmer": "muse",
    "openai": "gpt-oss",
}


def tools(context: LaunchContext) -> LaunchExtras:
    """Add the parser, unless the user named one. SGLang has no switch, so `none` is ours."""
    flags, calling = context.flags, ToolCalling(context)
    if (given := flags.get("tool-call-parser")) == "none":
        return LaunchExtras(flags={"tool-call-parser": False})  # which is written as nothing
    if given:
        return calling.carrying_calls()
    if calling.setup.pools or flags.get("is-embedding") or flags.get("skip-tokenizer-init"):
        return LaunchExtras()
    if not calling.takes_tools:
        return LaunchExtras()
    parser = _SGLANG_PARSERS.get(calling.parser or "")
    registry = context.install.source(_REGISTRY)
    if parser is None or (registry and f'"{parser}"' not in registry):
        note = "Tool calls will arrive as text, unless you name a parser with --tool-call-parser."
        return LaunchExtras(notes=[note])
    note = f"Tool calls are on, with the parser {parser}. To turn them off: --tool-call-parser none"
    return LaunchExtras(flags={"tool-call-parser": parser}, notes=[note]) + calling.carrying_calls()
