"""Which parser reads a model's tool calls, and what its template needs to carry them."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from modelctl.budget import recognition
from modelctl.budget.template import ToolUse, read_template
from modelctl.runtimes.call_formats import CallFormat, format_of
from modelctl.runtimes.chat_template import added_tokens, chat_template, tokenizer_config
from modelctl.runtimes.extras import LaunchContext, LaunchExtras
from modelctl.runtimes.reasoning import ReasoningSetup, read_setup

_RENDERED_IN_PYTHON = {
    "openai": r"gpt_oss",
    "deepseek_v32": r"deepseek_v32",
    "deepseek_v41": r"deepseek_v4_?1.*",
    "deepseek_v4": r"deepseek_v4.*",
    "kimi_k3": r"kimi_k3.*",
    "qwen4": r"qwen4_moe.*",
    "ergo": r"ergo",
    "inkling": r"inkling.*",
}
"""The model types whose prompts the runtime writes itself, whatever template they ship."""

_OWN_PARSERS = {"granite4": r"granite.*", "ernie45": r"ernie4_5.*"}
"""The model types of parsers that share a format, where the reasoning parser does not say."""

_WRITE_CALLS = """\
{#- Added by modelctl: the template below leaves out an assistant's tool calls. -#}
{%- macro written_calls(calls) %}WRITTEN{% endmacro -%}
{%- set with_calls = namespace(turns=[]) -%}
{%- for turn in messages -%}
  {%- if turn.tool_calls -%}
    {%- set said = turn.content or '' -%}
    {%- set text = written_calls(turn.tool_calls | map(attribute='function') | list) -%}
    {%- set text = '\\n' ~ text if said else text -%}
    {%- set said = said ~ text if said is string else said + [{'type': 'text', 'text': text}] -%}
    {%- set turn = dict(turn, content=said) -%}
  {%- endif -%}
  {%- set with_calls.turns = with_calls.turns + [turn] -%}
{%- endfor -%}
{%- set messages = with_calls.turns -%}
"""


@dataclass(frozen=True)
class ToolCalling:
    """What the files of the model in a launch say about tools."""

    context: LaunchContext

    @cached_property
    def setup(self) -> ReasoningSetup:
        return read_setup(self.context.checkpoint, self.context.flags)

    @cached_property
    def template(self) -> str:
        """The template for requests with tools, which may be another than for the rest."""
        return chat_template(self.context.checkpoint, self.context.flags, with_tools=True)[0]

    @property
    def use(self) -> ToolUse | None:
        return read_template(self.template, self.setup.model.special_tokens).tools

    @property
    def format(self) -> CallFormat | None:
        return format_of(self.use) if self.use and not self._parser_without_template else None

    @property
    def writes_text(self) -> bool:
        textless = ("skip-tokenizer-init", "tokens-only", "is-embedding")
        return not (self.setup.pools or any(map(self.context.flags.get, textless)))

    @property
    def takes_tools(self) -> bool:
        return bool(self.use or self._parser_without_template)

    @property
    def parser(self) -> str | None:
        """vLLM's name for the parser of this model's calls, if one is known."""
        if (written := self.format) is None:
            return self._parser_without_template
        model = self.setup.model
        own = [parser for parser, types in _OWN_PARSERS.items() if model.is_of_type(types)]
        candidates = (*own, recognition.reasoning_parser(model))
        return next((each for each in candidates if each in written.parsers), written.parsers[0])

    @property
    def missing_token(self) -> str | None:
        """A token that the parser needs, and that the tokenizer is not seen to have."""
        if not (needed := self.format.tokens if self.format else ()):
            return None
        files = self.context.checkpoint, self.context.flags
        if (known := added_tokens(*files)) is None and self._has_mistrals_files:
            return None
        suffix = tokenizer_config(*files).get("token_suffix") or ""
        spelled = (token.format(suffix=suffix) for token in needed)
        return next((token for token in spelled if token not in (known or ())), None)

    def carrying_calls(self) -> LaunchExtras:
        """Mend a template that drops past calls, after which a result would answer nothing."""
        use, written, model = self.use, self.format, self.setup.model
        if not (use and written and written.written) or use.call:
            return LaunchExtras()
        dropped = "The chat template leaves the assistant's tool calls out of the prompt"
        if self.context.flags.get("chat-template") or self.template != model.template:
            return LaunchExtras(warnings=[f"{dropped}, so the model will see only their results."])
        mended = with_calls(self.template, written)
        path = str(Path(self.context.state_dir, "chat-template.jinja"))
        return LaunchExtras(
            flags={"chat-template": path},
            files={path: mended},
            notes=[f"{dropped}, so a copy that writes them is used."],
        )

    @cached_property
    def _parser_without_template(self) -> str | None:
        mode = self.context.flags.get("tokenizer-mode", "auto")
        if mode in ("mistral", *_RENDERED_IN_PYTHON):
            return str(mode)
        for parser, types in _RENDERED_IN_PYTHON.items():
            if self.setup.model.is_of_type(types) and (mode != "hf" or parser == "openai"):
                return parser
        return "mistral" if not self.template and self._has_mistrals_files else None

    @property
    def _has_mistrals_files(self) -> bool:
        """Whether the model is in Mistral's own layout, whose tokenizer writes the prompts."""
        files, model_type = self.context.checkpoint, self.setup.model.model_type
        is_mistrals = re.fullmatch(r"|mi(ni)?stral.*|mixtral|pixtral|voxtral", model_type)
        return bool(files and is_mistrals and files.read_text("params.json"))


def with_calls(template: str, written: CallFormat) -> str:
    """Put before a template the lines that move each tool call into its message's text."""
    return _WRITE_CALLS.replace("WRITTEN", written.written) + template
