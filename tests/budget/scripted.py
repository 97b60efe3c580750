"""The tiny model with weights that make it follow a script, so that tests can read it exactly.

Its layers are silenced, which leaves a model whose next token depends only on the last one.
"""

import json
import shutil

from tests.budget.templates import around, choice, template
from tests.support.models import TOKEN_IDS

THINKS_FOR_EVER = {"a": "b", "b": "c", "c": "a"}
QWEN = {
    **THINKS_FOR_EVER,
    **{"\n": "<think>", "<think>": "a"},
    **{"m": "n", "n": "</think>"},  # Ends by itself.
    **{"x": "y", "y": "<tool_call>", "<tool_call>": "p", "p": "q", "q": "p"},
    **{"4": "2", "2": "<|im_end|>"},
}
ANSWER = "4"  # Follows any token that a script does not name.

MUSE_TOKENS = {
    "<|endoftext|>": "user",
    "<|im_start|>": "<|start|>assistant",
    "<|im_end|>": "<|eot|>",
    "<think>": "<|message|>",
    "</think>": "<|eom|>",
    "<tool_call>": " to=",
    "</tool_call>": "self",
}
MUSE = {
    **THINKS_FOR_EVER,
    **{"<|eom|>": "<|start|>assistant", "<|start|>assistant": " to=", " to=": ["self", "user"]},
    **{"self": "<|message|>", "user": "<|message|>", "<|message|>": "a"},
}
MUSE_TEMPLATE = (
    "{% for m in messages %}{{ m.role }}<|message|>{{ m.content }}<|eot|>{% endfor %}"
    "<|start|>assistant"
)

UNLISTED_TOKENS = {"<think>": "<muse>", "</think>": "</muse>"}
UNLISTED_TEMPLATE = template(
    around("<muse>", "\n</muse>:"),
    "<muse>" + choice("'/no_think' in messages[0].content", "</muse>"),
)


def scripted_qwen(tiny_model, folder):
    shutil.copytree(tiny_model, folder)
    _write_weights(folder, QWEN, TOKEN_IDS)
    return folder


def scripted_muse(tiny_model, folder):
    return _renamed(tiny_model, folder, MUSE_TOKENS, MUSE_TEMPLATE, MUSE)


def scripted_unlisted(tiny_model, folder):
    script = {**THINKS_FOR_EVER, "<muse>": "a", "4": "2", "2": "<|im_end|>"}
    return _renamed(tiny_model, folder, UNLISTED_TOKENS, UNLISTED_TEMPLATE, script)


def _renamed(tiny_model, folder, names, template, script):
    shutil.copytree(tiny_model, folder)
    for file in (folder / "tokenizer.json", folder / "tokenizer_config.json"):
        text = file.read_text()
        for old, new in names.items():
            text = text.replace(json.dumps(old), json.dumps(new))
        file.write_text(text)
    (folder / "chat_template.jinja").write_text(template)
    _write_weights(folder, script, {names.get(old, old): id for old, id in TOKEN_IDS.items()})
    return folder


def _write_weights(folder, script, token_ids):
    from safetensors.numpy import load_file, save_file

    def token_id(token):
        return token_ids[token] if token in token_ids else ord(token)

    file = folder / "model.safetensors"
    weights = {name: value * ("norm" in name) for name, value in load_file(file).items()}
    embedding, head = weights["model.embed_tokens.weight"], weights["lm_head.weight"]
    embedding[:, 0] = 1
    head[token_id(ANSWER), 0] = 8
    for dimension, (token, choices) in enumerate(script.items(), 1):
        embedding[token_id(token), [0, dimension]] = 0, 1
        for rank, follower in enumerate([choices] if isinstance(choices, str) else choices):
            head[token_id(follower), dimension] = 8 - 4 * rank
    save_file(weights, file, metadata={"format": "pt"})
