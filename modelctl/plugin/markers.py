"""A running server's reasoning markers as tokens, from its parser, flags and tokenizer."""

from typing import Any

from vllm.logger import init_logger
from vllm.reasoning import ReasoningParserManager
from vllm.tokenizers import cached_tokenizer_from_config

import modelctl.plugin.parsers  # noqa: F401  (a worker may not have registered them yet)
from modelctl.budget.families import Family, family_of
from modelctl.budget.markers import (
    Encode,
    forced_tokens,
    natural_end,
    spellings,
    turn_tokens,
    utf8_effect,
)
from modelctl_kernels.reference import Markers, Tokens

logger = init_logger("vllm.modelctl")


def server_markers(vllm_config: Any) -> Markers:
    config = vllm_config.reasoning_config
    if config is None or not config.enabled:
        raise ValueError(
            "The thinking budget cannot be enforced, because the model's reasoning markers are "
            "unknown. Give reasoning_start_str and reasoning_end_str in --reasoning-config."
        )
    if plugin := vllm_config.structured_outputs_config.reasoning_parser_plugin:
        _import_parser_plugin(plugin, config.reasoning_parser)
    tokenizer = cached_tokenizer_from_config(model_config=vllm_config.model_config)
    return markers_for(config, tokenizer)


def markers_for(config: Any, tokenizer: Any) -> Markers:
    name = config.reasoning_parser
    parser = ReasoningParserManager.get_reasoning_parser(name)(tokenizer) if name else None
    family = family_of(name) or _declared_family(parser, config)
    encode = _encoder(tokenizer)

    starts = spellings(family.start, encode)
    if (configured := tuple(encode(config.reasoning_start_str))) and configured not in starts:
        starts += (configured,)
    end = tuple(encode(family.end))
    implicit_ends = getattr(parser, "implicit_reasoning_end_token_ids", ())
    tool_calls: set[Tokens] = {(token,) for token in implicit_ends}
    if family.tool_call:
        tool_calls.add(tuple(encode(family.tool_call)))
    return Markers(
        starts=starts,
        end=end,
        forced=forced_tokens(config.reasoning_end_str or family.end, family.end, encode),
        tool_calls=tuple(sorted(tool_calls)),
        reopens=spellings(family.reopen, encode) if family.reopen else starts,
        recurs=family.recurs,
        turn_tokens=turn_tokens(tokenizer.get_added_vocab(), [*starts, end, *tool_calls]),
        utf8=_utf8_effects(tokenizer),
    )


def _declared_family(parser: Any, config: Any) -> Family:
    return Family(
        start=(config.reasoning_start_str or parser.reasoning_start_str,),
        end=getattr(parser, "reasoning_end_str", None) or natural_end(config.reasoning_end_str),
        # With no parser to say that the first end is final, a second section is enforced too.
        recurs=getattr(parser, "opens_reasoning_in_content", parser is None),
    )


def _encoder(tokenizer: Any) -> Encode:
    vocabulary = tokenizer.get_vocab()

    def encode(text: str) -> list[int]:
        # Mistral's tokenizer never turns text into a control token.
        if text in vocabulary and len(text) > 1:
            return [vocabulary[text]]
        return list(tokenizer.encode(text, add_special_tokens=False)) if text else []

    return encode


def _utf8_effects(tokenizer: Any) -> dict[int, int]:
    from xgrammar import TokenizerInfo

    try:
        token_bytes = TokenizerInfo.from_huggingface(tokenizer).decoded_vocab
    except ValueError as error:
        logger.warning("A forced end may split a UTF-8 character with this tokenizer: %s", error)
        return {}
    effects = {i: utf8_effect(text) for i, text in enumerate(token_bytes) if not text.isascii()}
    return {token: effect for token, effect in effects.items() if effect}


def _import_parser_plugin(plugin: str, parser: str) -> None:
    if parser not in ReasoningParserManager.list_registered():
        ReasoningParserManager.import_reasoning_parser(plugin)
