"""What an installed vLLM can do. Its source is asked, since forks and nightlies number freely."""

from typing import NamedTuple

from modelctl.runtimes.install import Install


class Ability(NamedTuple):
    """Something that a vLLM has if `word` is in that file of its source."""

    since: tuple[int, int]
    """The first release with it, which decides where `file` is absent."""

    file: str
    word: str = ""

    def of(self, install: Install) -> bool:
        source = install.source(self.file)
        return install.release >= self.since if source is None else self.word in source

    @property
    def release(self) -> str:
        return ".".join(map(str, self.since))


BUDGET = Ability((0, 19), "sampling_params.py", "thinking_token_budget")
BUDGET_WITH_SPECULATION = Ability((0, 21), "v1/sample/rejection_sampler.py", "thinking")
V2_BY_DEFAULT = Ability((0, 22), "config/vllm.py", "def use_v2_model_runner")
"""Asked only of releases whose V2 runner has no budget. Later ones have no other runner."""

PARSER_SEES_HARMONY = Ability((0, 27), "renderers/online_renderer.py", "request(request=request)")
BUDGET_ON_V2 = Ability((0, 28), "v1/worker/gpu/sample/thinking_budget.py")
NATURAL_END = Ability((0, 28), "config/reasoning.py", "natural_reasoning")
ANTHROPIC_BUDGET = Ability((0, 31), "entrypoints/anthropic/protocol.py", "budget_tokens")
EFFORT_MAP = Ability((0, 33), "renderers/params.py", "map_reasoning_effort")
RESPONSES_BUDGET = Ability(
    (0, 34), "entrypoints/openai/responses/protocol.py", "thinking_token_budget"
)
EMULATOR = Ability((0, 35), "v1/worker/worker_base.py", "def get_kv_cache_layer_configs")


def has_v2_processors(install: Install) -> bool:
    return install.source("v1/worker/gpu/sample/logits_processor/interface.py") is not None


def has_v1_runner(install: Install) -> bool:
    return install.source("v1/worker/gpu_model_runner.py") is not None


def missing_package(install: Install, parser: str) -> str | None:
    """A package that vLLM does not bring, and without which this parser fails its start."""
    is_there = any(install.package_dir.parent.glob("cohere_melody*"))
    return "cohere-melody" if parser.startswith("cohere") and not is_there else None
