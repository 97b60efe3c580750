"""Reasoning parsers that apply the profile: `qwen3_budgeted`, and the same for every other.

They only write the request's `thinking_token_budget`, so they drive vLLM's own kernel as well as
ours. Importing this module registers them, which is what `--reasoning-parser-plugin` expects.
"""

import os
from collections.abc import Sequence
from functools import cache
from typing import Any

from vllm.reasoning import ReasoningParserManager

from modelctl.budget.families import BUDGETED, OWN_PARSER, WRAP_VARIABLE, family_of
from modelctl.budget.profiles import profile_in_force
from modelctl.budget.requests import (
    budget_in_parser,
    can_outrun_budget,
    mark_templated,
    set_aside_for_grammar,
)
from modelctl.plugin.following import FollowsPrompt, Mixin
from modelctl.plugin.recorder_usage import current_bill
from modelctl_kernels.reference import Phase


class Budgeted(FollowsPrompt):
    """A mixin that makes one of vLLM's reasoning parsers apply the profile to its request."""

    def __init__(self, tokenizer: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(tokenizer, *args, **kwargs)
        self._budget_prompt: Sequence[int] = ()

    @property
    def reasoning_start_str(self) -> str | None:
        declared = getattr(super(), "reasoning_start_str", None)  # vLLM 0.19 declares none.
        return (declared or "").strip() or ("".join(self.family.start) if self.family else None)

    @property
    def reasoning_end_str(self) -> str | None:
        declared = getattr(super(), "reasoning_end_str", None)
        return (declared or "").strip() or (self.family.end if self.family else None)

    def set_prompt_token_ids(self, prompt_token_ids: Sequence[int]) -> None:
        super().set_prompt_token_ids(prompt_token_ids)
        self._budget_prompt = prompt_token_ids

    def adjust_request(self, request: Any) -> Any:
        return self.apply_profile(super().adjust_request(request))

    def apply_profile(self, request: Any) -> Any:
        # The end marker counts as one token here. Our processor knows the forced text's length.
        # vLLM 0.19 builds this parser without the template's arguments.
        kwargs = self._asked or getattr(request, "chat_template_kwargs", None) or {}
        profile = profile_in_force()
        budget = budget_in_parser(request, kwargs, profile, forced_tokens=1)
        can_outrun = can_outrun_budget(request, kwargs, profile)
        request.thinking_token_budget = budget
        mark_templated(request)
        if bill := current_bill.get():
            bill.count_thinking = self.thinking_tokens_in
        if budget is not None and self._grammar_comes_first(request):
            set_aside_for_grammar(request)
        elif can_outrun and self._would_think_unmarked(request):
            raise ValueError(
                f"This request masks {self.reasoning_start_str}, where the thinking budget starts "
                'to count. Allow it, or switch thinking off with the effort "none".'
            )
        return request

    def _grammar_comes_first(self, request: Any) -> bool:
        """Whether a grammar for the answer alone applies from the first token."""
        is_hidden_in_chat = hasattr(request, "messages") and not request.include_reasoning
        skips_reasoning = is_hidden_in_chat and not allow_hidden_reasoning()
        if getattr(request, "_grammar_from_parser", False):
            return False  # Such a grammar has a place for reasoning.
        must_call_a_tool = request.tools and request.tool_choice not in (None, "none", "auto")
        if not must_call_a_tool and not _constrains_whole_answer(request):
            return False
        return skips_reasoning or bool(self.is_reasoning_end(self._budget_prompt))

    def _would_think_unmarked(self, request: Any) -> bool:
        """Whether the parser would take unmarked text for reasoning, which no kernel counts."""
        markers = self._plain_markers()
        if not markers or not _masks(request, str(self.reasoning_start_str), markers.starts[0]):
            return False
        allowed = getattr(request, "allowed_token_ids", None)
        if allowed and set(allowed).issubset(self._built_from[0].all_special_ids):
            return False  # It can write no text.
        if self._phase_after(self._budget_prompt) is not Phase.BEFORE:
            return False
        return not hasattr(self, "unified_parser_cls") and bool(
            self.extract_reasoning("Well", request)[0]
        )


class BudgetedWhole(Mixin):  # type: ignore[misc]
    """A mixin for a parser of whole responses, which shows its reasoning parser no request."""

    _budget_prompt: Sequence[int] = ()

    def set_prompt_token_ids(self, prompt_token_ids: Sequence[int]) -> None:
        super().set_prompt_token_ids(prompt_token_ids)
        self._budget_prompt = prompt_token_ids

    def adjust_request(self, request: Any) -> Any:
        request = super().adjust_request(request)
        self.reasoning_parser.set_prompt_token_ids(self._budget_prompt)
        return self.reasoning_parser.apply_profile(request)


@cache
def allow_hidden_reasoning() -> bool:
    """Let a chat with `include_reasoning: false` think before its grammar. False if it cannot.

    vLLM 0.35 starts that grammar at once, and its parsers then take the answer for reasoning.
    """
    import vllm
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest as Chat

    if (resolve := getattr(Chat, "resolve_reasoning_ended", None)) is None:
        return bool(vllm.__version_tuple__[:2] >= (0, 36))  # The older ones cannot be asked.

    def as_if_shown(request: Any, *args: Any, **kwargs: Any) -> Any:
        return resolve(request.model_copy(update={"include_reasoning": True}), *args, **kwargs)

    hidden = Chat(messages=[{"role": "user", "content": ""}], include_reasoning=False)
    if resolve(hidden, None, []) is True:
        Chat.resolve_reasoning_ended = as_if_shown
    return True


@cache
def budgeted(name: str) -> type:
    parser = ReasoningParserManager.get_reasoning_parser(name)
    return type(f"Budgeted{parser.__name__}", (Budgeted, parser), {"family": family_of(name)})


def register() -> None:
    """Budget the parser that the user named, under its own name. vLLM calls this as a plugin."""
    name = os.environ.get(WRAP_VARIABLE, "")
    if name + BUDGETED not in ReasoningParserManager.list_registered():
        return
    parser = budgeted(name)
    if hasattr(parser, "unified_parser_cls"):
        parser = _standing_for_budgeted_whole(name, parser)
    ReasoningParserManager.register_module(name, module=parser)


def _standing_for_budgeted_whole(name: str, parser: Any) -> type:
    """Budget a parser such as `hf`, which only stands for another, and its tool parser too."""
    from vllm.tool_parsers import ToolParserManager

    plain = parser.unified_parser_cls()
    whole = type(f"Budgeted{plain.__name__}", (BudgetedWhole, plain), {})
    choice = {"unified_parser_cls": classmethod(lambda _: whole)}
    if name in ToolParserManager.list_registered():
        tools = ToolParserManager.get_tool_parser(name)
        ToolParserManager.register_module(name, module=type(tools.__name__, (tools,), choice))
    return type(parser.__name__, (parser,), choice)


def __getattr__(name: str) -> type:
    """Build a budgeted parser on first use, when vLLM looks it up as an attribute."""
    if not name.endswith(BUDGETED):
        raise AttributeError(name)
    return budgeted(name.removesuffix(BUDGETED))


def _constrains_whole_answer(request: Any) -> bool:
    """Whether a grammar covers all output. A structural tag leaves free text to think in."""
    # Where an older vLLM lacks this method, the processor still never forces a masked token.
    extract = getattr(request, "extract_structured_outputs", None)
    grammar = extract and extract()
    return grammar is not None and not grammar.structural_tag


def _masks(request: Any, marker: str, tokens: Sequence[int]) -> bool:
    allowed = getattr(request, "allowed_token_ids", None)
    biases = getattr(request, "logit_bias", None) or {}
    return (
        marker in map(str.strip, getattr(request, "bad_words", None) or ())
        or bool(allowed and not set(allowed).issuperset(tokens))
        or any(biases.get(str(token), 0) < 0 for token in tokens)
    )


ReasoningParserManager.register_lazy_module(
    OWN_PARSER, "modelctl.plugin.own_parser", "MarkerParser"
)
for _name in ReasoningParserManager.list_registered():
    if not _name.endswith(BUDGETED):
        ReasoningParserManager.register_lazy_module(_name + BUDGETED, __name__, _name + BUDGETED)
