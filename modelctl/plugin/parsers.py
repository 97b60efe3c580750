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
from modelctl.budget.requests import budget_in_parser, set_aside_for_grammar
from modelctl.plugin.following import FollowsPrompt


class Budgeted(FollowsPrompt):
    """A mixin for any of vLLM's reasoning parsers. One is built for each request."""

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
        request = super().adjust_request(request)
        # The end marker counts as one token here. Our processor knows the forced text's length.
        # vLLM 0.19 builds this parser without the template's arguments.
        kwargs = self._asked or getattr(request, "chat_template_kwargs", None) or {}
        budget = budget_in_parser(request, kwargs, profile_in_force(), forced_tokens=1)
        request.thinking_token_budget = budget
        if budget is not None and self._grammar_comes_first(request):
            set_aside_for_grammar(request)
        return request

    def _grammar_comes_first(self, request: Any) -> bool:
        """vLLM waits for reasoning to end, unless it is hidden or this parser sees none to come."""
        must_call_a_tool = request.tools and request.tool_choice not in (None, "none", "auto")
        if not must_call_a_tool and not _has_output_format(request):
            return False
        is_hidden_in_chat = hasattr(request, "messages") and not request.include_reasoning
        return bool(is_hidden_in_chat or self.is_reasoning_end(self._budget_prompt))


@cache
def budgeted(name: str) -> type:
    parser = ReasoningParserManager.get_reasoning_parser(name)
    return type(f"Budgeted{parser.__name__}", (Budgeted, parser), {"family": family_of(name)})


def register() -> None:
    """The `vllm.general_plugins` entry point: a parser that the user named keeps its name."""
    name = os.environ.get(WRAP_VARIABLE, "")
    if name + BUDGETED in ReasoningParserManager.list_registered():
        ReasoningParserManager.register_module(name, module=budgeted(name))


def __getattr__(name: str) -> type:
    """vLLM looks a lazily registered parser up as an attribute, when it is first used."""
    if not name.endswith(BUDGETED):
        raise AttributeError(name)
    return budgeted(name.removesuffix(BUDGETED))


def _has_output_format(request: Any) -> bool:
    # Where an older vLLM lacks this method, the processor still never forces a masked token.
    extract = getattr(request, "extract_structured_outputs", None)
    return extract is not None and extract() is not None


ReasoningParserManager.register_lazy_module(
    OWN_PARSER, "modelctl.plugin.own_parser", "MarkerParser"
)
for _name in ReasoningParserManager.list_registered():
    if not _name.endswith(BUDGETED):
        ReasoningParserManager.register_lazy_module(_name + BUDGETED, __name__, _name + BUDGETED)
