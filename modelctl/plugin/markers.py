"""Work out a running server's reasoning markers as tokens, from its parser, flags and tokenizer."""

from dataclasses import replace
from typing import Any

from vllm.logger import init_logger
from vllm.reasoning import ReasoningParserManager
from vllm.tokenizers import cached_tokenizer_from_config

import modelctl.plugin.parsers  # noqa: F401  (a worker may not have registered them yet)
from modelctl.budget.families import Family, family_of
from modelctl.budget.format import format_in_force, natural_end
from modelctl.budget.vocabulary import Vocabulary, utf8_effect
from modelctl_kernels.reference import Markers

logger = init_logger("vllm.modelctl")


def server_markers(vllm_config: Any) -> Markers:
    config = vllm_config.reasoning_config
    if config is None or not config.enabled:
        raise ValueError(
            "The thinking budget cannot be enforced, because the model's reasoning markers are "
            "unknown. Give reasoning_start_str and reasoning_end_str in --reasoning-config."
        )
    plugin = vllm_config.structured_outputs_config.reasoning_parser_plugin
    if plugin and config.reasoning_parser not in ReasoningParserManager.list_registered():
        ReasoningParserManager.import_reasoning_parser(plugin)
    tokenizer = cached_tokenizer_from_config(model_config=vllm_config.model_config)
    return markers_for(config, tokenizer)


def markers_for(config: Any, tokenizer: Any) -> Markers:
    name = config.reasoning_parser
    parser = ReasoningParserManager.get_reasoning_parser(name)(tokenizer) if name else None
    family = _family(parser, config)
    vocabulary, reasoning = Vocabulary(tokenizer), format_in_force()
    implicit_ends = [(token,) for token in getattr(parser, "implicit_reasoning_end_token_ids", ())]
    markers = vocabulary.markers(family, reasoning.header if reasoning else "", implicit_ends)
    if (configured := vocabulary.encode(config.reasoning_start_str)) not in [*markers.starts, ()]:
        reopens = markers.reopens if family.reopen else (*markers.reopens, configured)
        markers = replace(markers, starts=(*markers.starts, configured), reopens=reopens)
    return replace(markers, utf8=_utf8_effects(tokenizer))


def _family(parser: Any, config: Any) -> Family:
    """Settle the markers: the parser says where reasoning ends, and the flags what is forced."""
    family = family_of(config.reasoning_parser)
    declared = getattr(parser, "reasoning_end_str", None)
    if family is None or (declared and declared.strip() != family.end):
        start = config.reasoning_start_str or parser.reasoning_start_str
        family = Family((start,), declared or natural_end(config.reasoning_end_str))
    # With no parser to say that the first end is final, a second section is enforced too.
    recurs = family.recurs or getattr(parser, "opens_reasoning_in_content", parser is None)
    return replace(family, forced=config.reasoning_end_str or family.forced, recurs=recurs)


def _utf8_effects(tokenizer: Any) -> dict[int, int]:
    from xgrammar import TokenizerInfo

    try:
        token_bytes = TokenizerInfo.from_huggingface(tokenizer).decoded_vocab
    except ValueError as error:
        logger.warning("A forced end may split a UTF-8 character with this tokenizer: %s", error)
        return {}
    effects = {i: utf8_effect(text) for i, text in enumerate(token_bytes) if not text.isascii()}
    return {token: effect for token, effect in effects.items() if effect}
