"""Small chat templates, one for each shape that real ones have, with what each should yield."""

from typing import NamedTuple


def template(turn="{{ m.content }}", prompt="", *, tags=("<|im_start|>", "\n", "<|im_end|>\n")):
    """`turn` is the body of an assistant's message, and `prompt` follows the last header."""
    begin, named, end = ("{{ " + repr(tag) + " }}" for tag in tags)
    return (
        f"{{% for m in messages %}}{begin}{{{{ m.role }}}}{named}"
        f"{{% if m.role == 'assistant' %}}{turn}{{% else %}}{{{{ m.content }}}}{{% endif %}}{end}"
        f"{{% endfor %}}{{% if add_generation_prompt %}}{begin}assistant{named}"
        f"{prompt}{{% endif %}}"
    )


def text(literal):
    return "{{ " + repr(literal) + " }}"


def around(start, end, field="m.reasoning_content"):
    thought = text(start) + "{{ " + field + " }}" + text(end)
    return f"{{% if {field} %}}{thought}{{% endif %}}{{{{ m.content }}}}"


def choice(condition, yes, no=""):
    return f"{{% if {condition} %}}{text(yes)}{{% else %}}{text(no)}{{% endif %}}"


OTHER_TAGS = {"tags": ("@@", ":", "\n")}
_BLOCK = around("<think>\n", "\n</think>\n\n")
_CALLS = "{% for call in m.tool_calls or [] %}<call>{{ call.function.name }}{% endfor %}"
QWEN3 = template(_BLOCK, choice("enable_thinking is false", "<think>\n\n</think>\n\n"))
INSTRUCT = template("{{ m.content.split('</think>')[-1] }}")
ALWAYS_OPENS = template(prompt=text("<think>\n"))
DEEPSEEK = "{{ messages[0].content }}<\uff5cAssistant\uff5c>"
PICKY = """{% if enable_thinking is not false and reasoning_effort is defined
    and reasoning_effort not in ('xhigh', 'medium', 'low')
    %}{{ raise_exception('No') }}{% endif %}"""
MARKERS_BY_EFFORT = template(
    prompt="{{ {'low': '<think_less>', 'minimal': '<think></think>'}[reasoning_effort or ''] "
    "or '<think>' }}"
)


class Shape(NamedTuple):
    template: str
    model_type: str
    start: str
    end: str
    forced: str
    parser: str


def unlisted(turn, start, forced, prompt=""):
    source = template(turn, prompt, **OTHER_TAGS)
    return Shape(source, "newcomer", start, forced.strip(), forced, "modelctl")


SHAPES = {
    "finished turn": Shape(QWEN3, "qwen3", "<think>", "</think>", "\n</think>\n\n", "qwen3"),
    "only an empty block": Shape(
        template(prompt=choice("enable_thinking is false", "<think>\n\n</think>\n")),
        *("smollm3", "<think>", "</think>", "\n</think>\n", "qwen3"),
    ),
    "always open, with no turn to read": Shape(
        DEEPSEEK + text("<think>\n"),
        *("llama", "<think>", "</think>", "\n</think>\n\n", "deepseek_r1"),
    ),
    "off by default": Shape(
        DEEPSEEK + choice("thinking", "<think>", "</think>"),
        *("deepseek_v3", "<think>", "</think>", "</think>", "deepseek_v3"),
    ),
    "switched in a message": Shape(
        template(
            prompt=choice("'/no_think' in messages[0].content", "<think></think>", "<think>\n"),
            **OTHER_TAGS,
        ),
        *("nemotron_h", "<think>", "</think>", "</think>", "modelctl"),
    ),
    "the same type, in ChatML": Shape(
        template(prompt=choice("enable_thinking is false", "<think></think>", "<think>\n")),
        *("nemotron_h", "<think>", "</think>", "</think>", "nemotron_v3"),
    ),
    "markers of its own": Shape(
        template(around("<muse>", " </muse>\n", "m.reasoning"), **OTHER_TAGS),
        *("newcomer", "<muse>", "</muse>", " </muse>\n", "modelctl"),
    ),
    "ChatML, with only history to show for it": Shape(
        template(around("<think>", "</think>")),
        *("lfm2_moe", "<think>", "</think>", "</think>", "modelctl"),
    ),
    "a header that is one tag follows": Shape(
        template(around("<|muse|>", "<|end|><|assistant|><|text|>"), tags=("<|", "|>", "<|end|>")),
        *("newcomer", "<|muse|>", "<|end|>", "<|end|><|assistant|>", "modelctl"),
    ),
    "markers of its own, in a listed family": Shape(
        template(around("<|ponder|>", "<|speak|>")),
        *("qwen3", "<|ponder|>", "<|speak|>", "<|speak|>", "modelctl"),
    ),
    "markers that are words": Shape(
        template(around("Notes:\n", "\n\nReply:\n"), **OTHER_TAGS),
        *("newcomer", "Notes:", "Reply:", "\n\nReply:\n", "modelctl"),
    ),
    "a switch of its own": Shape(
        template(prompt=choice("quick", "<plan>\n\n</plan>\n"), **OTHER_TAGS),
        *("newcomer", "<plan>", "</plan>", "\n</plan>\n", "modelctl"),
    ),
    "opened, and dropped from later turns": Shape(
        template("{{ m.content.split('</draft>')[-1] }}", "<draft>", **OTHER_TAGS),
        *("newcomer", "<draft>", "</draft>", "</draft>", "modelctl"),
    ),
    "markers in pieces": Shape(
        template(
            around("<|open|>think<|sep|>", "<|close|>think<|sep|><|open|>response<|sep|>"),
            tags=("<|open|>", "<|sep|>", "<|close|>"),
        ),
        *("kimi_k3", "<|open|>think<|sep|>", "<|close|>think<|sep|>"),
        *("<|close|>think<|sep|><|open|>response<|sep|>", "kimi_k3"),
    ),
    "markers put together, and an effort for a switch": Shape(
        template(
            prompt="{{ '<think{}>'.format(':x') }}"
            "{% if reasoning_effort | default('no_think') == 'no_think' %}"
            "{{ '</think{}>'.format(':x') }}{% endif %}",
            **OTHER_TAGS,
        ),
        *("hy_v3", "<think:x>", "</think:x>", "</think:x>", "hy_v3"),
    ),
    "a content part": Shape(
        template(
            "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}"
            "{{ part.text or '[THINK]' + part.thinking + '[/THINK]' }}{% endfor %}{% endif %}",
            **OTHER_TAGS,
        ),
        *("mistral3", "[THINK]", "[/THINK]", "[/THINK]", "mistral"),
    ),
    "only in a turn that calls a tool": Shape(
        template(
            "{% if m.tool_calls %}"
            + around("<|channel>thought\n", "\n<channel|>")
            + _CALLS
            + "{% else %}{{ m.content }}{% endif %}",
            **OTHER_TAGS,
        ),
        *("gemma4", "<|channel>", "<channel|>", "\n<channel|>", "gemma4"),
    ),
    "only an empty place in a finished turn": Shape(
        template("<think></think>{{ m.content }}", **OTHER_TAGS),
        *("kimi_k2", "<think>", "</think>", "</think>", "kimi_k2"),
    ),
    "a channel follows": Shape(
        template(
            around(
                "<|channel|>analysis<|message|>",
                "<|end|><|start|>assistant<|channel|>final<|message|>",
                "m.thinking",
            ),
            tags=("<|start|>", "", "<|end|>"),
        ),
        *("gpt_oss", "<|channel|>analysis<|message|>", "<|end|>"),
        *("<|end|><|start|>assistant", "openai_gptoss"),
    ),
    "a recipient follows": Shape(
        template(
            around(" to=self<|message|>", "<|eom|><|start|>assistant to=user<|message|>"),
            tags=("<|start|>", "", "<|eot|>"),
        ),
        *("muse_glimmer", "to=self<|message|>", "<|eom|>"),
        *("<|eom|><|start|>assistant", "muse_glimmer"),
    ),
    "an answer or an action follows": Shape(
        template(
            "<|START_THINKING|>{{ m.thinking }}<|END_THINKING|>"
            "{% if not m.tool_calls %}<|START_RESPONSE|>{{ m.content }}{% endif %}" + _CALLS,
            **OTHER_TAGS,
        ),
        *("cohere2", "<|START_THINKING|>", "<|END_THINKING|>"),
        *("<|END_THINKING|>", "cohere_command3"),
    ),
    "doubled brackets": unlisted(
        around("<<mull>>\n", "\n<</mull>>\n"), "<<mull>>", "\n<</mull>>\n"
    ),
    "other brackets, in an empty block": unlisted(
        "{{ m.content }}", "⟦mull⟧", "\n⟦/mull⟧\n", choice("quick", "⟦mull⟧\n\n⟦/mull⟧\n")
    ),
    "words in brackets, in an empty block": unlisted(
        *("{{ m.content }}", "[BEGIN NOTES]", "[END NOTES]\n"),
        choice("quick", "[BEGIN NOTES][END NOTES]\n"),
    ),
    "words, and then a tag": Shape(
        template(around("%%mull\n", "\nmull%%\n<reply>")),
        *("newcomer", "%%mull", "mull%%", "\nmull%%\n<reply>", "modelctl"),
    ),
    "a message of its own": Shape(
        template(around("<|im_start|>mull\n", "<|im_end|>\n")),
        *("newcomer", "<|im_start|>mull", "<|im_end|>", "<|im_end|>\n", "modelctl"),
    ),
    "opened, with an end that only the stripping names": unlisted(
        "{{ m.content.split('<|reply|>')[-1] }}", "<|thought|>", "<|reply|>", "<|thought|>"
    ),
    "opened, with an end that mirrors it": unlisted(
        *("{{ m.content.split('<|mull_end|>')[-1] }}", "<|mull_start|>", "<|mull_end|>"),
        "<|mull_start|>",
    ),
    "Mistral's markers, without its tokenizer": unlisted(
        around("[THINK]", "[/THINK]"), "[THINK]", "[/THINK]"
    ),
    "opened in words that a finished turn leaves out": unlisted(
        around("", "\n[REPLY]\n"), "My notes:", "\n[REPLY]\n", text("My notes:\n")
    ),
    "an indented end marker alone": unlisted(
        "{{ m.content }}", "<a>", "</a>", choice("thinking", "    <a>", "    </a>")
    ),
    "a switch, and markers that only the family knows": Shape(
        template(**OTHER_TAGS).replace("{% for", choice("enable_thinking", "<|think|>") + "{% for"),
        *("gemma4", "<|channel>", "<channel|>", "\n<channel|>", "gemma4"),
    ),
    "a field of its own": unlisted(around("<a>", "</a>", "m.scratchpad"), "<a>", "</a>"),
    "kept only when a variable asks": unlisted(
        around("<a>", "</a>", "keep_reasoning and m.reasoning"), "<a>", "</a>"
    ),
    "a switch with values of its own": unlisted(
        "{{ m.content }}", "<a>", "</a>", choice("mode == 'deep'", "<a>", "<a></a>")
    ),
    "off, unless a message switches it on": unlisted(
        *("{{ m.content }}", "<think>", "</think>"),
        choice("'/think' in messages[0].content", "<think>", "<think></think>"),
    ),
    "raises unless the system speaks first and the user last": unlisted(
        "{{ 1 / (messages[0].role == 'system' and messages[-1].role == 'user') and '' }}"
        + around("<a>", "</a>"),
        *("<a>", "</a>"),
        "{{ 1 / (messages[0].role == 'system') and '' }}",
    ),
}

DO_NOT_REASON = {
    "copies content through": (template(), "llama"),
    "strips past reasoning": (INSTRUCT, "deepseek_v3"),
    "renders the past reasoning of its siblings": (template(_BLOCK), "qwen3"),
    "renders past reasoning, in a family where few think": (template(_BLOCK), "lfm2"),
    "has a switch that does nothing": ("{% if enable_thinking %}{% endif %}" + template(), "qwen3"),
    "opens its answer with a tag": (template("<reply>{{ m.content }}", "<reply>"), "newcomer"),
    "can switch a tool on": (template(prompt=choice("search", "<search>")), "newcomer"),
    "can switch a tool on, in a listed family": (
        template(prompt=choice("search", "<search>")),
        "qwen2",
    ),
    "speaks or writes": (template(prompt=choice("speak", "<|audio|>", "<|text|>")), "newcomer"),
    "prints a variable as a tag": (template(prompt="<|{{ speaker or 'bot' }}|>"), "newcomer"),
    "forbids thinking": ("Never write <think> or </think> tags. " + template(), "newcomer"),
    "says that it does not think": (template(prompt="<|no_think|>"), "newcomer"),
    "prints every field": (
        template("{% for key, value in m.items() %}<{{ key }}>{{ value }}</{{ key }}>{% endfor %}"),
        "newcomer",
    ),
    "renders past reasoning, and always closes it": (
        template(_BLOCK, text("<think>\n\n</think>\n\n")),
        "newcomer",
    ),
    "always closes reasoning": (template(prompt=text("<think>\n\n</think>\n\n")), "qwen3"),
}
