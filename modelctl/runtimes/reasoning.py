"""What a model's files and the user's flags say about reasoning."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from modelctl.budget import recognition
from modelctl.budget.families import BUDGETED, PARSERS_WITH_MARKERS, PARSERS_WITHOUT_MARKERS
from modelctl.runtimes.flags import Flags

if TYPE_CHECKING:
    from modelctl.checkpoint import Checkpoint


@dataclass(frozen=True)
class Setup:
    model: recognition.Model
    flags: Flags
    was_read: bool
    pools: bool

    @property
    def reasons(self) -> bool:
        is_said_to = self.chosen_parser not in (None, "none") or self.has_own_markers
        return not self.pools and (is_said_to or recognition.reasons(self.model))

    @property
    def chosen_parser(self) -> str | None:
        nested = json_flag(self.flags, "structured-outputs-config").get("reasoning_parser")
        chosen: str | None = self.flags.get("reasoning-parser") or nested or None
        return chosen

    @property
    def parser(self) -> str | None:
        parser = self.chosen_parser or recognition.reasoning_parser(self.model)
        return None if parser == "none" else parser

    @property
    def has_vllms_parser(self) -> bool:
        """A parser from the user's own plugin is registered too late for ours to wrap it."""
        if self.parser is None or "reasoning-parser-plugin" not in self.flags:
            return self.parser is not None
        return self.parser.removesuffix(BUDGETED) in PARSERS_WITH_MARKERS | PARSERS_WITHOUT_MARKERS

    @property
    def has_own_markers(self) -> bool:
        config = json_flag(self.flags, "reasoning-config")
        return bool(config.get("reasoning_start_str") and config.get("reasoning_end_str"))


def read_setup(checkpoint: "Checkpoint | None", flags: Flags) -> Setup:
    template, runner = _given_template(flags), flags.get("runner", "auto")
    if checkpoint is None:
        return Setup(recognition.Model(template=template), flags, False, runner == "pooling")
    config = checkpoint.read_json("config.json") or {}
    model_type = str(config.get("model_type", ""))
    model = recognition.Model(checkpoint.name, model_type, template or _template(checkpoint))
    pools = _looks_like_pooling(checkpoint, config) if runner == "auto" else runner == "pooling"
    return Setup(model, flags, was_read=True, pools=pools)


def json_flag(flags: Flags, name: str) -> dict[str, Any]:
    value = flags.get(name)
    return value if isinstance(value, dict) else {}


def _given_template(flags: Flags) -> str:
    """--chat-template takes a file or the template itself."""
    given = str(flags.get("chat-template") or "")
    try:
        return Path(given).read_text(encoding="utf-8", errors="replace")
    except OSError:
        return given


def _template(checkpoint: "Checkpoint") -> str:
    if text := checkpoint.read_text("chat_template.jinja"):
        return text
    for file in ("tokenizer_config.json", "chat_template.json"):
        if template := (checkpoint.read_json(file) or {}).get("chat_template"):
            return str(template)  # Of a list of named templates, this searches them all.
    return ""


def _looks_like_pooling(checkpoint: "Checkpoint", config: dict[str, Any]) -> bool:
    """Embedding models and classifiers keep the chat template of the model they were made from."""
    classifies = re.search("Classification|Reward", str(config.get("architectures")))
    return bool(classifies or checkpoint.read_text("modules.json"))
