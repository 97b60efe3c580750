"""What a model's files and the user's flags say about reasoning."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from modelctl.budget import recognition
from modelctl.budget.families import (
    BUDGETED,
    DECLARE_NO_MARKERS,
    KNOWN_PARSERS,
    OWN_PARSER,
    family_of,
)
from modelctl.budget.format import ReasoningFormat, natural_end
from modelctl.checkpoint import Checkpoint
from modelctl.runtimes.chat_template import chat_template, tokenizer_config
from modelctl.runtimes.flags import Flags


@dataclass(frozen=True)
class ReasoningSetup:
    model: recognition.Model
    flags: Flags
    was_read: bool
    pools: bool
    diffuses: bool = False
    """Whether it refines a block of tokens at once, rather than sampling one after another."""
    hf_reads_reasoning: bool = False
    """Whether the tokenizer's `response_template`, which the parser `hf` follows, has reasoning."""
    installed_parsers: Collection[str] = ()

    @property
    def reasons(self) -> bool:
        is_said_to = self.chosen_parser not in (None, "none") or self.has_own_markers
        is_seen_to = recognition.reasons(self.model) or self._newer_parser is not None
        return not self.pools and (is_said_to or is_seen_to)

    @property
    def chosen_parser(self) -> str | None:
        nested = json_flag(self.flags, "structured-outputs-config").get("reasoning_parser")
        chosen: str | None = self.flags.get("reasoning-parser") or nested or None
        return chosen

    @property
    def parser(self) -> str | None:
        if self.chosen_parser:
            return None if self.chosen_parser == "none" else self.chosen_parser
        if self.pairs_only_with_hf:
            return "hf" if self.reasons and self.hf_reads_reasoning else None
        return self._newer_parser or recognition.reasoning_parser(self.model)

    @property
    def pairs_only_with_hf(self) -> bool:
        """Whether the tool parser is `hf`, with which vLLM takes no other reasoning parser."""
        return self.flags.get("tool-call-parser") == "hf" and self.model.model_type != "gpt_oss"

    @property
    def _newer_parser(self) -> str | None:
        return recognition.newer_parser(self.model, self.installed_parsers)

    @property
    def has_vllms_parser(self) -> bool:
        """Whether we can wrap the parser. One from the user's plugin is registered too late."""
        if self.parser is None or "reasoning-parser-plugin" not in self.flags:
            return self.parser is not None
        known = {*KNOWN_PARSERS, OWN_PARSER, *self.installed_parsers}
        return self.parser.removesuffix(BUDGETED) in known

    @property
    def parser_misfits(self) -> bool:
        """Whether the user's parser ends reasoning at a marker that the template does not write."""
        parser = (self.chosen_parser or "").removesuffix(BUDGETED)
        return not self.has_own_markers and not recognition.splits_at(
            parser, self.model.reading.end
        )

    @property
    def has_own_markers(self) -> bool:
        config = json_flag(self.flags, "reasoning-config")
        return bool(config.get("reasoning_start_str") and config.get("reasoning_end_str"))

    @property
    def format(self) -> ReasoningFormat | None:
        """How the model writes reasoning. None if it does not, or nothing gives its markers."""
        if not self.reasons or not (markers := self._markers()):
            return None
        start, end, trained = markers
        parser, reading = self.parser and self.parser.removesuffix(BUDGETED), self.model.reading
        found = ReasoningFormat(
            start, end, trained or end, parser, reading.header, reading.switch, reading.lead
        )
        if own := str(json_flag(self.flags, "reasoning-config").get("reasoning_end_str") or ""):
            return replace(found, forced=own if end in own else own + end, trained=trained)
        return found

    def _markers(self) -> tuple[str, str, str | None] | None:
        """The start, the end and the forced text: the template's, unless the parser has others."""
        reading, family = self.model.reading, family_of(self.parser or "")
        if self.has_own_markers and family is None:
            config = json_flag(self.flags, "reasoning-config")
            start, forced = str(config["reasoning_start_str"]), str(config["reasoning_end_str"])
            if reading.end and reading.end in forced:
                return start, reading.end, reading.forced
            return start, natural_end(forced), None
        if family and reading.end in (None, family.end):
            return "".join(family.start), family.end, reading.forced or family.forced
        if reading.start and reading.end and recognition.splits_at(self.parser or "", reading.end):
            return reading.start, reading.end, reading.forced
        if family is None or (self.parser_misfits and self.parser in DECLARE_NO_MARKERS):
            return None
        return "".join(family.start), family.end, family.forced


def read_setup(
    checkpoint: Checkpoint | None, flags: Flags, installed_parsers: Collection[str] = ()
) -> ReasoningSetup:
    template, tokens = chat_template(checkpoint, flags)
    runner = flags.get("runner", "auto")
    if checkpoint is None:
        model = recognition.Model(template=template)
        return ReasoningSetup(
            model, flags, False, runner == "pooling", installed_parsers=installed_parsers
        )
    config = checkpoint.read_json("config.json") or {}
    outer, inner = (str(each.get("model_type", "")) for each in (config, _text_config(config)))
    model = recognition.Model(checkpoint.name, outer, template, tokens, inner)
    pools = _looks_like_pooling(checkpoint, config) if runner == "auto" else runner == "pooling"
    return ReasoningSetup(
        model,
        flags,
        was_read=True,
        pools=pools,
        diffuses=config.get("canvas_length") is not None or model.is_of_type("diffusion_gemma.*"),
        hf_reads_reasoning=_has_reasoning_field(tokenizer_config(checkpoint, flags)),
        installed_parsers=installed_parsers,
    )


def json_flag(flags: Flags, name: str) -> dict[str, Any]:
    value = flags.get(name)
    return value if isinstance(value, dict) else {}


def _has_reasoning_field(tokenizer: dict[str, Any]) -> bool:
    fields = json_flag(json_flag(tokenizer, "response_template"), "fields")
    return "reasoning_content" in fields or "thinking" in fields


def _text_config(config: dict[str, Any]) -> dict[str, Any]:
    for key in ("thinker_config", "text_config", "llm_config", "language_config"):
        config = config[key] if isinstance(config.get(key), dict) else config
    return config


def _looks_like_pooling(checkpoint: "Checkpoint", config: dict[str, Any]) -> bool:
    """Whether it embeds or classifies. Such models keep the chat template of their base."""
    classifies = re.search("Classification|Reward", str(config.get("architectures")))
    return bool(classifies or checkpoint.read_text("modules.json"))
