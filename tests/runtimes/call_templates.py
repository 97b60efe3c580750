"""A small chat template for each format of tool call, and models that ship them."""

import json
from pathlib import Path
from typing import NamedTuple

BAR = "\uff5c"
JSON = '{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}'
ARGUMENTS = "{{ f.arguments | tojson }}"
CHATML = "<|im_start|>{{ role }}\n"
LLAMA = "<|start_header_id|>{{ role }}<|end_header_id|>\n\n"
HERMES = f"<tool_call>\n{JSON}\n</tool_call>"


def each(argument, between=""):
    """Jinja that writes every argument, as `k` and `v`."""
    separator = "{{ '' if loop.last else '" + between + "' }}"
    return "{% for k, v in f.arguments.items() %}" + argument + separator + "{% endfor %}"


def template(call, header=CHATML, instructions=""):
    """With no `call`, it leaves an assistant's calls out."""
    calls = "{% for c in m.tool_calls or [] %}{% set f = c.function %}" + call + "{% endfor %}"
    return (
        "{% macro header(role) %}" + header + "{% endmacro %}"
        "{% if tools %}{{ header('system') }}" + instructions + "{{ tools | tojson }}{% endif %}"
        "{% for m in messages %}{{ header(m.role) }}{{ m.content or '' }}"
        + (calls if call else "")
        + "<|im_end|>{% endfor %}"
        "{% if add_generation_prompt %}{{ header('assistant') }}{% endif %}"
    )


def deepseek(name):
    return f"<{BAR}tool▁{name}{BAR}>"


def dsml(calls, space=""):
    tag = f"{BAR}DSML{BAR}{space}"
    string = "{{ (v is string) | lower }}"
    parameters = each(
        f'<{tag}parameter name="{{{{ k }}}}" string="{string}">{{{{ v }}}}</{tag}parameter>\n'
    )
    invoke = f'<{tag}invoke name="{{{{ f.name }}}}">\n{parameters}</{tag}invoke>'
    return f"<{tag}{calls}>\n{invoke}\n</{tag}{calls}>"


class Family(NamedTuple):
    parser: str
    template: str
    tokens: tuple[str, ...] = ()
    model_type: str = "llama"

    def saved_in(self, folder: Path, **tokenizer) -> Path:
        added = {n: {"content": token} for n, token in enumerate(("<s>", *self.tokens))}
        config = {"chat_template": self.template, "added_tokens_decoder": added} | tokenizer
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "config.json").write_text(json.dumps({"model_type": self.model_type}))
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
        return folder


XML = (
    "\n<function={{ f.name }}>\n"
    + each("<parameter={{ k }}>\n{{ v }}\n</parameter>\n")
    + "</function>\n"
)
KEYED = each("<arg_key>{{ k }}</arg_key><arg_value>{{ v }}</arg_value>")
PYTHON = "{{ f.name }}(" + each("{{ k }}={{ v | tojson }}", ", ") + ")"
INVOKE = (
    '<invoke name="{{ f.name }}">'
    + each('<parameter name="{{ k }}">{{ v }}</parameter>')
    + "</invoke>"
)
GEMMA = each("{{ k }}:{{ '<|\"|>' ~ v ~ '<|\"|>' if v is string else v }}", ",")
DEEPSEEK = tuple(map(deepseek, ("calls▁begin", "call▁begin", "sep", "call▁end", "calls▁end")))
KIMI = (
    "<|tool_calls_section_begin|>",
    "<|tool_call_begin|>",
    "<|tool_call_argument_begin|>",
    "<|tool_call_end|>",
    "<|tool_calls_section_end|>",
)
LFM = ("<|tool_call_start|>", "<|tool_call_end|>")


def framed(tokens, name, arguments):
    return "".join((*tokens[:2], name, tokens[2], arguments, *tokens[3:]))


FAMILIES = {
    "json in tags": Family("hermes", template(HERMES), model_type="qwen3_next"),
    "xml in tags": Family("qwen3_coder", template(f"<tool_call>{XML}</tool_call>"), (), "qwen2"),
    "described only": Family(
        "hermes",
        template("", instructions='Write <tool_call>{"name": N, "arguments": A}</tool_call> for '),
    ),
    "granite 3": Family(
        "granite",
        template("", instructions="Write <|tool_call|> followed by a JSON list of "),
        ("<|tool_call|>",),
    ),
    "granite 4": Family("granite4", template(HERMES), model_type="granitemoehybrid"),
    "ernie": Family("ernie45", template(HERMES), model_type="ernie4_5_moe"),
    "seed": Family("seed_oss", template(f"<seed:tool_call>{XML}</seed:tool_call>")),
    "zaya": Family("zaya", template(f"<zyphra_tool_call>{XML}</zyphra_tool_call>")),
    "glm 4.5": Family("glm45", template("<tool_call>{{ f.name }}\n" + KEYED + "</tool_call>")),
    "glm 4.7": Family("glm47", template("<tool_call>{{ f.name }}" + KEYED + "</tool_call>")),
    "llama 3": Family("llama3_json", template(JSON.replace('"arguments"', '"parameters"'), LLAMA)),
    "llama 4": Family(
        "llama4_pythonic", template(f"[{PYTHON}]", "<|header_start|>{{ role }}<|header_end|>\n\n")
    ),
    "pythonic": Family("pythonic", template(f"[{PYTHON}]", LLAMA)),
    "olmo": Family(
        "olmo3",
        template(f"<function_calls>{PYTHON}</function_calls>"),
        ("<function_calls>", "</function_calls>"),
    ),
    "lfm": Family("lfm2", template("", instructions="List of tools: "), LFM),
    "mistral": Family(
        "mistral",
        template("[TOOL_CALLS]{{ f.name }}[ARGS]" + ARGUMENTS),
        ("[TOOL_CALLS]", "[ARGS]"),
    ),
    "deepseek 3": Family(
        "deepseek_v3",
        template(framed(DEEPSEEK, "function", "{{ f.name }}\n```json\n" + ARGUMENTS + "\n```")),
        DEEPSEEK,
    ),
    "deepseek 3.1": Family(
        "deepseek_v31", template(framed(DEEPSEEK, "{{ f.name }}", ARGUMENTS)), DEEPSEEK
    ),
    "deepseek 3.2": Family("deepseek_v32", template(dsml("function_calls"))),
    "deepseek 4": Family("deepseek_v4", template(dsml("tool_calls"))),
    "deepseek 4.1": Family("deepseek_v41", template(dsml("calls", " "))),
    "kimi": Family("kimi_k2", template(framed(KIMI, "functions.{{ f.name }}:0", ARGUMENTS)), KIMI),
    "minimax": Family("minimax_m2", template(f"<minimax:tool_call>{INVOKE}</minimax:tool_call>")),
    "gemma": Family(
        "gemma4",
        template("<|tool_call>call:{{ f.name }}{{ '{' }}" + GEMMA + "}<tool_call|>"),
        ("<|tool_call>", "<tool_call|>", '<|"|>'),
    ),
    "hunyuan": Family(
        "hunyuan_a13b",
        template(f"<tool_calls>[{JSON}]</tool_calls>", "<|extra_0|>"),
    ),
    "longcat": Family("longcat", template(f"<longcat_tool_call>{JSON}</longcat_tool_call>")),
}
