"""Fitting a launch to this machine: its GPUs, a limit where memory is shared, and the verdict."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from modelctl.checkpoint import Checkpoint
from modelctl.errors import BadInput, DoesNotFit, ModelctlError
from modelctl.memory.gpus import Gpu, by_device_ids, names_mig_slice, order_doubt, survey
from modelctl.memory.plan import Plan
from modelctl.runtimes import runtime_named
from modelctl.runtimes.base import GpuNeeds, Runtime
from modelctl.runtimes.extras import LaunchExtras
from modelctl.runtimes.flags import Flags
from modelctl.runtimes.install import Install
from modelctl.runtimes.toolchain import AMD_DRIVER
from modelctl.servers.definition.server import Server
from modelctl.servers.launch import placement, planning, runtime_check
from modelctl.servers.live import compiled, neighbours
from modelctl.servers.live.gpus import holders_of
from modelctl.servers.live.instance import pids_of
from modelctl.servers.locks import Progress

_READS_UUIDS = (0, 35)


@dataclass(frozen=True)
class Fitted:
    plan: Plan | None = None
    additions: LaunchExtras = field(default_factory=LaunchExtras)
    uuids: list[str] = field(default_factory=list)
    picked: bool = False
    """modelctl chose the GPUs, so they are to be saved."""

    refusal: ModelctlError | None = None


@dataclass(frozen=True)
class Fitting:
    server: Server
    flags: Flags
    checkpoint: Checkpoint | None
    install: Install
    environ: Mapping[str, str]
    leaving: list[str]
    """Servers whose memory will be free by the time this one loads."""

    @property
    def runtime(self) -> Runtime:
        return runtime_named(self.server.runtime)

    @property
    def unplanned(self) -> GpuNeeds | None:
        return self.runtime.unplanned(self.flags)

    def fit(self, progress: Progress, *, dry_run: bool) -> Fitted:
        if self.server.emulate:
            device = placement.emulated_device(besides=self.leaving)
            plan = self._plan([device] if device else [])
            return Fitted(
                plan, LaunchExtras(warnings=list(plan.warnings)), refusal=self._refusal(plan)
            )
        if self.unplanned and self.flags.get("device") == "cpu":
            return Fitted()
        found = survey()
        if found.faults and found.driver is None and not AMD_DRIVER.exists():
            return _unable(found.faults[0], dry_run=dry_run)
        if self.flags.get("distributed-executor-backend") == "ray":
            unused = " and --gpus is not used" if self.server.gpus else ""
            note = f"Ray places the workers, so there is no plan{unused}."
            return Fitted(additions=LaunchExtras(notes=[note]))
        if self.unplanned and not self.unplanned.gpus:
            return Fitted()
        named = ",".join(map(str, self.server.gpus or []))
        selection = named or self.environ.get("CUDA_VISIBLE_DEVICES")
        if names_mig_slice(self.flags.get("device-ids"), selection):
            env = {"CUDA_VISIBLE_DEVICES": named} if named else {}
            return Fitted(
                additions=LaunchExtras(env=env, notes=["A MIG slice gets no memory plan."])
            )
        if not found.gpus:
            return self._without_gpus(found.faults, dry_run=dry_run)
        doubts = [f"{fault.message} {fault.hint}" for fault in found.faults]
        try:
            fitted = self._on_gpus(progress, wait=not dry_run)
        except BadInput as error:  # the GPU that it misses may be one that does not answer
            raise BadInput(
                "\n  ".join([error.message, *doubts]), error.hint, code=error.code
            ) from None
        if not named and (doubt := order_doubt(self.environ)):
            doubts.append(doubt)
        return replace(
            fitted,
            additions=fitted.additions + LaunchExtras(warnings=doubts),
            refusal=runtime_check.too_old(self.install, self.environ) or fitted.refusal,
        )

    def _on_gpus(self, progress: Progress, *, wait: bool) -> Fitted:
        by_flag = [gpu.uuid for gpu in by_device_ids(self.flags.get("device-ids"), self.environ)]
        request = placement.Request(
            count=self.unplanned.gpus if self.unplanned else planning.gpus_needed(self.flags),
            named=by_flag or self.server.gpus,
            environ=self.environ,
            leaving=self.leaving,
            plan_on=lambda gpus: None if self.unplanned else self._plan(gpus),
        )
        gpus, plan = placement.place(request, progress, wait=wait)
        uuids = [gpu.uuid for gpu in gpus]
        picked = request.named is None and "CUDA_VISIBLE_DEVICES" not in self.server.env
        additions = LaunchExtras(env={} if by_flag else self._selecting(gpus))
        if by_flag and self.server.gpus:
            additions += LaunchExtras(
                warnings=["--device-ids chooses its GPUs, so --gpus is not used."]
            )
        if plan is None:
            additions += LaunchExtras(notes=[f"{self.runtime.title} gets no memory plan."])
            return Fitted(None, additions, uuids, picked, self._missing_limit(gpus))
        why = "It runs on demand" if self.server.on_demand else "Its memory is shared"
        additions += LaunchExtras(
            flags=dict(plan.limit),
            warnings=list(plan.warnings),
            notes=[f"{why}, so it gets --{k} {v}." for k, v in plan.limit.items()],
        )
        return Fitted(plan, additions, uuids, picked, self._refusal(plan, uuids))

    def _without_gpus(self, faults: list[BadInput], *, dry_run: bool) -> Fitted:
        if AMD_DRIVER.exists():
            named = ",".join(map(str, self.server.gpus or []))
            env = {"HIP_VISIBLE_DEVICES": named} if named else {}
            return Fitted(additions=LaunchExtras(env=env, notes=["AMD GPUs get no memory plan."]))
        if faults:
            return _unable(faults[0], dry_run=dry_run)
        message = "There is no NVIDIA GPU here, or no driver for it."
        rehearse = "--emulate to rehearse on the CPU, or " if self.runtime.has_emulator else ""
        hint = f"Add {rehearse}--force for another kind of device."
        return _unable(BadInput(message, hint, code="no-gpu"), dry_run=dry_run)

    def _missing_limit(self, gpus: list[Gpu]) -> BadInput | None:
        """Without a plan to take a limit from, only the user can give one."""
        if self.unplanned is None or self.unplanned.limit_flag in self.flags:
            return None
        others = neighbours.on_gpus([gpu.uuid for gpu in gpus], besides=self.leaving)
        if not others and not any(gpu.unified for gpu in gpus):
            return None
        sharer = f"the server {others[0].name}" if others else "the rest of this machine"
        return BadInput(
            f"Its GPU's memory is shared with {sharer}, "
            f"and {self.runtime.title} would take nearly all that is free.",
            f"Say how much it may take, such as --{self.unplanned.limit_flag} 0.5",
            code="needs-memory-limit",
        )

    def _plan(self, gpus: list[Gpu]) -> Plan:
        return planning.plan_launch(
            self.checkpoint,
            self.flags,
            placement.once_loaded(gpus, besides=self.leaving),
            release=self.install.release,
            warm=compiled.is_warm(self.server.name),
            freed_pids=self._freed_pids(),
            emulated=self.server.emulate,
            environ=self.environ,
            shared=bool(neighbours.on_gpus([gpu.uuid for gpu in gpus], besides=self.leaving)),
            on_demand=self.server.on_demand,
        )

    def _selecting(self, gpus: list[Gpu]) -> dict[str, str]:
        if self.server.runtime == "vllm" and self.install.release >= _READS_UUIDS:
            return {"CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid for gpu in gpus)}
        indices = ",".join(str(gpu.index) for gpu in gpus)
        return {"CUDA_VISIBLE_DEVICES": indices, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}  # NVML's order

    def _refusal(self, plan: Plan, uuids: list[str] | None = None) -> DoesNotFit | None:
        if plan.verdict != "does-not-fit":
            return None
        holders = holders_of(uuids, besides=self._freed_pids()) if uuids else []
        message = "\n  ".join([f"{self.server.model} does not fit. {plan.reason}", *holders])
        remedy = f"Add {plan.changes[0].words}" if plan.changes else "Use a smaller model"
        hint = f"{remedy}, or try anyway with --force."
        if uuids and neighbours.on_gpus(uuids, besides=self.leaving):
            hint += " To make room, restart the other server with a lower --gpu-memory-utilization."
        return DoesNotFit(message, hint)

    def _freed_pids(self) -> set[int]:
        return {pid for name in self.leaving for pid in pids_of(name)}


def _unable(why: BadInput, *, dry_run: bool) -> Fitted:
    """A dry run, such as `add` makes, may be meant for a later day."""
    if dry_run:
        return Fitted(additions=LaunchExtras(warnings=[f"{why.message} {why.hint}"]))
    return Fitted(refusal=why)
