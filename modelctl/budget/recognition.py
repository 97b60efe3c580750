"""Whether a model reasons, and which of vLLM's parsers reads it.

The rendered template comes first. The tables here hold what it cannot show.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import PurePath

from modelctl.budget.families import FAMILIES, KNOWN_PARSERS, OWN_PARSER, SUFFIXED_MARKERS
from modelctl.budget.template import SpecialTokens, TemplateFacts, read_template
from modelctl.budget.template.tags import NOT_THINKING

_CHATML, _DEEPSEEK = "<|im_start|>", "<\uff5cAssistant\uff5c>"

# The model types of each parser, and text that their template must hold. The first match wins.
_PARSERS = (
    ("beam", r"beam(_.*)?", ""),
    ("cohere_command3", r"cohere(2|_compass).*", "<|START_RESPONSE|>"),
    ("cohere_command4", r"cohere(2|_compass).*", ""),
    ("deepseek_v3", r"deepseek_v32?", ""),
    ("deepseek_v41", r"deepseek_v4_?1.*", ""),
    ("deepseek_v4", r"deepseek_v4.*", ""),
    ("ergo", r"ergo", ""),
    ("ernie45", r"ernie4_5.*", ""),
    ("gemma4", r"gemma4.*|diffusion_gemma.*", ""),
    ("glm47", r"glm4_moe_lite|glm_moe_dsa|glm5.*", ""),
    ("glm45", r"glm4_moe|glm4\d?v.*|glmga", ""),
    ("granite", r"granite.*", "my thought process"),
    ("granite_thinking_parser", r"granite.*", "<function="),
    ("granite_thinking_parser", r"granite.*", _CHATML),
    ("hunyuan_a13b", r"hunyuan(_v[1l].*)?", ""),
    ("hy_v3", r"hy_v3.*", ""),
    ("hy_v4", r"hy_v4.*", ""),
    ("inkling", r"inkling.*", ""),
    ("k2_horizon", r"k2_horizon.*", ""),
    ("kimi_k2", r"kimi_k2.*", ""),
    ("kimi_k3", r"kimi_k3.*", ""),
    ("ling3", r"bailing_hybrid|bailing_moe_v3.*", ""),
    ("mimo", r"mimo_v2.*", ""),
    ("minicpmv", r"minicpm_?[vo].*", ""),
    ("minimax_m2", r"minimax_m2.*", ""),
    ("minimax_m3", r"minimax_m3.*", ""),
    ("muse_glimmer", r"muse_glimmer.*", ""),
    ("muse", r"muse(_.*|spark.*)?", ""),
    ("nemotron_v3", r"nemotron_h.*|nemotronh.*", _CHATML),
    ("olmo3", r"olmo3|olmo_hybrid", ""),
    ("openai_gptoss", r"gpt_oss", ""),
    ("plamo3", r"plamo3.*", ""),
    ("poolside_v1", r"laguna.*", ""),
    ("ripple", r"ricursive.*", ""),
    ("step3p5", r"step3p.*", ""),
    ("step3", r"step3.*", ""),
    ("step5", r"step5.*", ""),
    ("zaya", r"zaya.*", ""),
    ("qwen4", r"qwen4_moe.*", ""),
    ("qwen3", r"qwen[234].*", ""),
    # These two are also converted to other architectures.
    ("mistral", r"mi(ni)?stral.*|pixtral|llama", "[THINK]"),
    ("seed_oss", r"seed_oss", ""),
    ("seed_oss", r"llama|qwen2", "<seed:think>"),
)
_BY_NAME = {"deepseek_r1": r"deepseek.r1\b", "holo2": r"^holo2", "mistral": r"^magistral"}
_ALWAYS_REASON = {"deepseek_r1", "granite", "inkling", "muse", "muse_glimmer", "openai_gptoss"}
_NEVER_USE_A_TEMPLATE = r"ergo|qwen4_moe.*"
_RENDERED_IN_PYTHON = rf"deepseek_v(32|4.*)|kimi_k3.*|{_NEVER_USE_A_TEMPLATE}"
_SAYS_IT_THINKS = re.compile("think|reason", re.I)
_SAYS_IT_DOES_NOT = re.compile("instruct|coder|base|embedding|reranker", re.I)


@dataclass(frozen=True)
class Model:
    name: str = ""
    model_type: str = ""
    template: str = ""
    special_tokens: SpecialTokens = ()
    text_model_type: str = ""
    """That of the language model inside a multimodal one."""

    def is_of_type(self, pattern: str) -> bool:
        return any(re.fullmatch(pattern, each) for each in (self.model_type, self.text_model_type))

    @property
    def own_name(self) -> str:
        """Its name without its owner or the folders above, which may be named after anything."""
        return PurePath(self.name).name

    @property
    def reading(self) -> TemplateFacts:
        is_unused = self.is_of_type(_NEVER_USE_A_TEMPLATE)
        return read_template("" if is_unused else self.template, self.special_tokens)


def reasons(model: Model) -> bool:
    reading, name = model.reading, model.own_name
    if reading.start is None:
        return _reasons_unseen(model)
    if reading.prompted or reading.start != "<think>":
        return True
    if _SAYS_IT_THINKS.search(name):
        return not NOT_THINKING.search(name)
    if reading.forced is None:  # It only strips past reasoning, as many do for their siblings.
        return bool(_by_name(model))
    # Some templates render past reasoning even for the models of their family that never think.
    return not model.is_of_type("qwen.*|lfm2(_vl)?") and not _SAYS_IT_DOES_NOT.search(name)


def reasoning_parser(model: Model) -> str | None:
    """Choose vLLM's parser for the family if it knows these markers, and otherwise our own."""
    if not reasons(model):
        return None
    fitting = (parser for parser in _parsers(model) if splits_at(parser, model.reading.end))
    return next(fitting, OWN_PARSER)


def newer_parser(model: Model, installed: Collection[str]) -> str | None:
    """Find a parser that only the installed vLLM knows, named after the model's type."""
    if model.template and not reasons(model):
        return None
    unlisted = set(installed) - KNOWN_PARSERS
    namesakes = (name for name in unlisted if model.is_of_type(rf"{re.escape(name)}(_.*)?"))
    return max(namesakes, key=len, default=None)


def splits_at(parser: str, end: str | None) -> bool:
    """Whether a parser ends reasoning at this marker, as far as either is known."""
    if end is None or parser not in FAMILIES:
        return True
    bare = re.sub(r":\w+>", ">", end) if parser in SUFFIXED_MARKERS else end
    return FAMILIES[parser].end == bare


def _reasons_unseen(model: Model) -> bool:
    """Judge whether a model reasons, where its template shows nothing or it has none."""
    if _by_name(model) or _ALWAYS_REASON.intersection(_parsers(model)):
        return True
    if model.template and not model.is_of_type(_NEVER_USE_A_TEMPLATE):
        return bool(model.reading.switch and _parsers(model))
    if model.model_type.startswith("qwen3"):
        return not _SAYS_IT_DOES_NOT.search(model.own_name)
    return model.is_of_type(_RENDERED_IN_PYTHON)


def _by_name(model: Model) -> list[str]:
    return [parser for parser, name in _BY_NAME.items() if re.search(name, model.own_name, re.I)]


def _parsers(model: Model) -> list[str]:
    """The parsers that could be this model's, the likeliest first."""
    reading = model.reading
    text = model.template + reading.header
    by_type = [
        parser
        for parser, model_types, clue in _PARSERS
        if model.is_of_type(model_types) and clue in text
    ]
    thinks_unasked = reading.switch.on_by_default if reading.switch else reading.prompted
    if thinks_unasked and _CHATML in text:
        # That parser takes everything for reasoning until it ends, so the model must surely think.
        by_type.append("qwen3")
    if reading.start and _DEEPSEEK in reading.header:
        # DeepSeek's format is trained into other architectures too.
        own = [parser for parser in by_type if parser.startswith("deepseek")]
        is_hybrid = reading.switch or model.is_of_type(_RENDERED_IN_PYTHON)
        by_type = [*own, "deepseek_v3"] if is_hybrid else ["deepseek_r1"]
    return _by_name(model) + by_type
