"""Run the layers in order, and stop at the first that fails."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from modelctl.errors import BadInput
from modelctl.servers.checks import basics, endings, reasoning, tools
from modelctl.servers.checks.probe import (
    LayerFailed,
    LayerOutcome,
    LayerResult,
    Probe,
    failed,
    passed,
)
from modelctl.servers.checks.ramp import RampStep, ramp, refuse_if_busy
from modelctl.servers.live import status
from modelctl.servers.responses.history import settings_in_effect

LAYERS: dict[str, Callable[[Probe], LayerOutcome]] = {
    "settings": basics.settings,
    "request": basics.short_request,
    "raw-output": basics.raw_output,
    "reasoning": reasoning.separation,
    "budget": reasoning.budget,
    "efforts": reasoning.efforts,
    "tool-call": tools.tool_call,
    "endings": endings.four_endings,
}
LOAD = "load"


@dataclass
class CheckReport:
    name: str
    layers: dict[str, LayerOutcome] = field(default_factory=dict)
    not_run: list[str] = field(default_factory=list)
    steps: list[RampStep] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    kernel: status.Kernel | None = None

    @property
    def result(self) -> LayerResult:
        results = {outcome.result for outcome in self.layers.values()}
        worst_first = (LayerResult.FAILED, LayerResult.INCONCLUSIVE)
        return next((each for each in worst_first if each in results), LayerResult.PASSED)

    def as_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "result": self.result,
            "layers": [{"name": name, **asdict(outcome)} for name, outcome in self.layers.items()],
            "kernel": (self.kernel or status.Kernel())._asdict(),
            "not_run": self.not_run,
            "load": [asdict(step) for step in self.steps],
            "warnings": self.warnings,
        }


def check(name: str, *, load: bool, timeout: float, announce: Callable[[str], None]) -> CheckReport:
    current = status.observe(name, status.Depth.ENGINE)
    launch = current.require_ready("check")
    if not launch.runtime.gives_token_ids:
        message = f"check reads vLLM's token ids and settings, and {name} runs another runtime."
        raise BadInput(message, "`modelctl explain` reads its responses.", code="unsupported")
    report, layers = CheckReport(name, kernel=current.kernel), dict(LAYERS)
    if current.pending:
        report.warnings.append(f"Its file has changed. To apply that: modelctl restart {name}")
    if load:
        refuse_if_busy(launch)
        layers[LOAD] = lambda probe: _under_load(probe, report.steps, announce)
    server = settings_in_effect(launch)
    with launch.client.http(timeout) as http:
        probe = Probe(launch, replace(server, context=current.context or server.context), http)
        for layer, prove in layers.items():
            if report.result is LayerResult.FAILED:
                report.not_run.append(layer)
                continue
            announce(f"Checking {layer}")
            try:
                report.layers[layer] = prove(probe)
            except LayerFailed as failure:
                report.layers[layer] = failed(failure.problem)
    return report


def _under_load(
    probe: Probe, steps: list[RampStep], announce: Callable[[str], None]
) -> LayerOutcome:
    refuse_if_busy(probe.launch)  # Others may have arrived while the layers ran.
    steps.extend(ramp(probe, announce))
    longest, widest = max(s.prompt_tokens for s in steps), max(s.concurrency for s in steps)
    return passed(f"Prompts of up to {longest:,} tokens, and up to {widest} requests at once.")
