"""Work out which matrices a checkpoint quantises, and how many bytes each then takes."""

import re
from collections.abc import Iterable
from fnmatch import translate
from functools import cache
from typing import NamedTuple

from modelctl.memory.fields import Fields
from modelctl.memory.gpus import AMPERE, BLACKWELL, TURING
from modelctl.memory.model.parts import Tensor


class WeightFormat(NamedTuple):
    bits: int
    group: int = 0
    """Weights that share a scale. 0 is a whole row."""
    scale_bytes: float = 4
    """A group's scale and zero point."""


FP8 = WeightFormat(8)
NVFP4 = WeightFormat(4, 16, 1)
MXFP4 = WeightFormat(4, 32, 1)
MXFP8 = WeightFormat(8, 32, 1)
NF4 = WeightFormat(4, 64)
FP8_BLOCKS = WeightFormat(8, 128 * 128)

MODELOPT = {
    "FP8": FP8,
    "MXFP8": MXFP8,
    "NVFP4": NVFP4,
    "MXFP4": MXFP4,
    "INT4": WeightFormat(4, 128, 2),
}
AT_LOAD = {
    "fp8": FP8,
    "fp8_per_tensor": FP8,
    "fp8_per_channel": FP8,
    "fp8_per_block": FP8_BLOCKS,
    "mxfp8": MXFP8,
    "mxfp4": MXFP4,
    "bitsandbytes": NF4,
}
EXPERTS_AT_LOAD = {
    "experts_int8": WeightFormat(8),
    "int8_per_channel_weight_only": WeightFormat(8),
    "nvfp4_per_token": NVFP4,
}
DENSE_AT_LOAD = {"nvfp4_weight_only": NVFP4, "mxfp4_hadamard32": MXFP4}
EXCLUSIONS = (
    "modules_to_not_convert",
    "ignore",
    "exclude_modules",
    "ignored_layers",
    "llm_int8_skip_modules",
)
ROOT = re.compile(r"^((model|language_model|backbone)\.)+")
ROOTS = ("", "model.", "model.language_model.", "language_model.model.", "backbone.")


class ModulePatterns:
    """Matches modules as checkpoints name them: by part of a path, a glob or `re:REGEX`."""

    def __init__(self, patterns: list[str], config: Fields) -> None:
        self.paths: set[str] = set()
        prefixes, expressions = [], []
        for pattern in patterns:
            path = ROOT.sub("", pattern)
            if pattern.startswith("re:"):
                expressions.append(pattern.removeprefix("re:"))
            elif "*" in path[:-1]:
                expressions += [translate(path), translate(f"{path}.*")]
            elif path.endswith("*"):
                prefixes.append(path[:-1])
            else:
                self.paths.add(path)
        self.prefixes = tuple(prefixes)
        self.names = cache(self._names)
        try:
            self.expressions = [re.compile(expression) for expression in expressions]
        except re.error as error:
            raise config.invalid(
                "ignore", f"or a target is not a valid pattern ({error})"
            ) from None

    def _names(self, name: str) -> bool:
        words = name.split(".")
        runs = (".".join(words[i:j]) for j in range(1, len(words) + 1) for i in range(j))
        return (
            name.startswith(self.prefixes)
            or (bool(self.paths) and not self.paths.isdisjoint(runs))
            or any(rule.match(root + name) for rule in self.expressions for root in ROOTS)
        )


class Quantization(NamedTuple):
    """The format of each of a model's matrices."""

    method: str = ""
    default: WeightFormat | None = None
    """For every linear layer but the output head."""
    targeted: tuple[tuple[ModulePatterns, WeightFormat | None], ...] = ()
    """Exceptions to the default. The first that names a module decides."""
    cache_dtype: str = "auto"
    known: bool = True
    experts: WeightFormat | None = None
    """For routed experts, where they differ from the rest."""
    block: int = 0
    """The rows that share a scale in an fp8 checkpoint."""

    @property
    def bits(self) -> int:
        """The width of most weights."""
        bulk = self.experts or self.default
        return bulk.bits if bulk else 16

    def scheme(self, tensor: Tensor) -> WeightFormat | None:
        if tensor.role in ("plain", "derived"):
            return None
        for modules, scheme in self.targeted:
            if modules.names(tensor.name):
                return scheme
        if tensor.role == "experts":
            return self.experts or self.default
        return None if tensor.role == "head" or self.method == "mxfp4" else self.default

    def loaded_with(self, asked: str) -> "Quantization":
        """Apply a method that was asked for at load, unless the checkpoint is already quantised."""
        return self if self.method or asked in ("", "None") else _at_load(asked)


class PublishedFormat(NamedTuple):
    """A quantisation that checkpoints are commonly published in."""

    names: tuple[str, ...]
    capability: tuple[int, int]
    """The first generation of cards on which to advise it."""
    quantization: Quantization


# vLLM 0.36 accepts all of these from Turing on. Older releases need Ampere for FP8, and before
# Blackwell NVFP4 runs only by unpacking, which gains nothing over AWQ.
PUBLISHED = (
    PublishedFormat(("FP8",), AMPERE, Quantization("fp8", FP8)),
    PublishedFormat(("NVFP4",), BLACKWELL, Quantization("modelopt NVFP4", NVFP4)),
    PublishedFormat(("AWQ", "GPTQ"), TURING, Quantization("awq", WeightFormat(4, 128, 2.5))),
)


def published_format(name: str, tags: Iterable[str]) -> str | None:
    """Tell a Hub checkpoint's format from its name and tags, if it is one of `PUBLISHED`."""
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", name):  # It is printed to be pasted into a shell.
        return None
    words = {*re.split(r"[-_.]", name.lower().partition("/")[2]), *tags}
    if words & {"gguf", "mlx", "exl2", "exl3", "onnx", "openvino"}:
        return None
    if words & {"nvfp4", "fp4"}:
        return "NVFP4"
    other_width = any(re.fullmatch(r"int[2368]|[2368]-?bits?|w8a(8|16)", word) for word in words)
    if words & {"awq", "gptq", "w4a16"} and not other_width:
        return "AWQ" if "awq" in words else "GPTQ"
    return "FP8" if "fp8" in words else None


def read_quantization(config: Fields) -> Quantization:
    """Read a `quantization_config`, or ModelOpt's hf_quant_config.json."""
    if not config.values:
        return Quantization()
    method = config.text("quant_method").lower()
    if config.has("quantization"):
        method, config = "modelopt", config.section("quantization")
    if method.startswith("modelopt") or config.has("quant_algo"):
        found = _modelopt(config)
    elif method == "compressed-tensors":
        found = _compressed_tensors(config)
    elif method in ("awq", "gptq", "auto-round", "auto_round"):
        found = _integer("awq" if method == "awq" else "gptq", config)
    elif method == "bitsandbytes":
        found = Quantization(method, NF4 if config.switch("load_in_4bit") else WeightFormat(8))
    elif method in ("fp8", "fbgemm_fp8"):
        block = max([0, *config.items("weight_block_size", of=int)[:1]])
        found = Quantization("fp8", FP8_BLOCKS if block else FP8, block=block)
    elif method in ("mxfp4", "mxfp8"):
        found = Quantization(method, MODELOPT[method.upper()])
    else:
        return Quantization(method or "an unnamed method", known=False)
    excluded = ModulePatterns(config.items(*EXCLUSIONS, of=str), config)
    return found._replace(targeted=((excluded, None), *found.targeted))


@cache
def _at_load(method: str) -> Quantization:
    name = f"{method} at load"
    if method in EXPERTS_AT_LOAD:
        return Quantization(name, experts=EXPERTS_AT_LOAD[method])
    if method in DENSE_AT_LOAD:
        experts = ModulePatterns(["experts"], Fields({}, name))
        return Quantization(name, DENSE_AT_LOAD[method], ((experts, None),))
    return Quantization(name, AT_LOAD.get(method), known=method in AT_LOAD)


def _integer(method: str, config: Fields) -> Quantization:
    bits = config.count("bits", "w_bit", most=16)
    per_row = config.values.get("group_size") == -1
    group = 0 if per_row else config.count("group_size", "q_group_size")
    symmetric = method == "gptq" and config.switch("sym", default=True)
    scheme = WeightFormat(bits, group, 2 if symmetric else 2 + bits / 8)
    skipped = [f"re:{rule[2:]}" for rule in config.section("dynamic").values if rule[:2] == "-:"]
    head = ["lm_head"] if config.switch("lm_head") else []
    targeted = ((ModulePatterns(skipped, config), None), (ModulePatterns(head, config), scheme))
    return Quantization(method, scheme, targeted)


def _compressed_tensors(config: Fields) -> Quantization:
    default, targeted = None, []
    groups = config.section("config_groups")
    for group in map(groups.section, groups.values):
        if not group.has("weights"):
            continue
        scheme = _described_scheme(group.section("weights"))
        targets = group.items("targets", of=str)
        default = scheme if "Linear" in targets else default
        targeted.append((ModulePatterns(targets, group), scheme))
    cache_dtype = "fp8" if config.has("kv_cache_scheme") else "auto"
    known = bool(targeted) or cache_dtype != "auto"
    return Quantization("compressed-tensors", default, tuple(targeted), cache_dtype, known)


def _described_scheme(weights: Fields) -> WeightFormat:
    bits = weights.count("num_bits", most=16)
    if weights.has("block_structure"):
        return FP8_BLOCKS._replace(bits=bits)
    if weights.values.get("group_size") in (None, -1):
        return WeightFormat(bits)
    if weights.text("type") == "float":
        return WeightFormat(bits, weights.count("group_size"), 1)
    zero_point = 0 if weights.switch("symmetric", default=True) else bits / 8
    return WeightFormat(bits, weights.count("group_size"), 2 + zero_point)


def _modelopt(config: Fields) -> Quantization:
    layers = config.section("quantized_layers")
    by_algorithm: dict[str, list[str]] = {}
    for name in layers.values:
        by_algorithm.setdefault(layers.section(name).text("quant_algo"), []).append(name)
    targeted = tuple(
        (ModulePatterns(names, layers), _algorithm(algorithm))
        for algorithm, names in by_algorithm.items()
    )
    algorithm = config.text("quant_algo")
    known = all(map(_algorithm, by_algorithm or [algorithm]))
    cache_dtype = config.text("kv_cache_quant_algo", default="auto").lower()
    if config.has("kv_cache_scheme"):
        cache_dtype = "fp8" if config.section("kv_cache_scheme").count("num_bits") == 8 else "nvfp4"
    if cache_dtype not in ("fp8", "nvfp4"):
        cache_dtype = "auto"
    return Quantization(
        f"modelopt {algorithm}", _algorithm(algorithm), targeted, cache_dtype, known
    )


def _algorithm(name: str) -> WeightFormat | None:
    """Find the weights' format among the words of a name such as W4A16_NVFP4 or FP8_PB_WO."""
    return next((MODELOPT[word] for word in name.upper().split("_") if word in MODELOPT), None)
