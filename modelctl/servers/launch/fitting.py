"""Fitting a launch to this machine: its GPUs, a limit where memory is shared, and the verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from modelctl.checkpoint import Checkpoint
from modelctl.errors import BadInput, DoesNotFit, ModelctlError
from modelctl.memory.fraction import system_reserve
from modelctl.memory.gpus import Gpu, by_device_ids, names_mig_slice, order_doubt, survey
from modelctl.memory.plan import TOO_SHORT, Plan, Suggestion
from modelctl.memory.settings.conditions import Conditions
from modelctl.memory.units import GIB
from modelctl.runtimes import runtime_named
from modelctl.runtimes.base import GpuNeeds, Runtime
from modelctl.runtimes.extras import LaunchExtras
from modelctl.runtimes.flags import Flags
from modelctl.runtimes.install import Install
from modelctl.runtimes.toolchain import AMD_DRIVER
from modelctl.servers.definition.server import Server
from modelctl.servers.launch import placement, planning, runtime_check
from modelctl.servers.live import compiled
from modelctl.servers.live.gpus import holders_of

DESKTOP_BYTES = GIB


@dataclass(frozen=True)
class Fitted:
    """The GPUs that a launch gets, its plan there, and any reason to refuse it."""

    plan: Plan | None = None
    extras: LaunchExtras = field(default_factory=LaunchExtras)
    uuids: list[str] = field(default_factory=list)
    picked: bool = False
    """modelctl chose the GPUs, so they are to be saved."""

    refusal: ModelctlError | None = None
    chosen: Flags = field(default_factory=dict)
    """What modelctl changed to make it fit."""

    lasting: bool = False
    """They were chosen for a card that it has to itself, so they are to be saved."""


@dataclass(frozen=True)
class Fitting:
    """A launch that has yet to be given GPUs."""

    server: Server
    flags: Flags
    checkpoint: Checkpoint | None
    install: Install
    environ: Mapping[str, str]
    leaving: list[str]
    """Servers whose memory will be free by the time this one loads."""

    takes_advice: bool = False
    """--fit: where it would be refused, it takes the first change that the plan offers."""

    may_save: bool = True

    @property
    def runtime(self) -> Runtime:
        return runtime_named(self.server.runtime)

    @property
    def unplanned(self) -> GpuNeeds | None:
        return self.runtime.unplanned(self.flags)

    def fit(self, *, dry_run: bool) -> Fitted:
        if self.server.emulate:
            return self._made_to_fit(self._plan([]), [])
        if self.unplanned and self.flags.get("device") == "cpu":
            return Fitted()
        found = survey()
        if found.faults and found.driver is None and not AMD_DRIVER.exists():
            return _unable(found.faults[0], dry_run=dry_run)
        if self.flags.get("distributed-executor-backend") == "ray":
            unused = " and --gpus is not used" if self.server.gpus else ""
            note = f"Ray places the workers, so there is no plan{unused}."
            return Fitted(extras=LaunchExtras(notes=[note]))
        if self.unplanned and not self.unplanned.gpus:
            return Fitted()
        named = ",".join(map(str, self.server.gpus or []))
        selection = named or self.environ.get("CUDA_VISIBLE_DEVICES")
        if names_mig_slice(self.flags.get("device-ids"), selection):
            env = {"CUDA_VISIBLE_DEVICES": named} if named else {}
            return Fitted(extras=LaunchExtras(env=env, notes=["A MIG slice gets no memory plan."]))
        if not found.gpus:
            return self._without_gpus(found.faults, dry_run=dry_run)
        doubts = [str(fault.problem) for fault in found.faults]
        try:
            fitted = self._on_gpus()
        except BadInput as error:  # the GPU that it misses may be one that does not answer
            raise BadInput(
                "\n  ".join([error.message, *doubts]), error.hint, code=error.code
            ) from None
        if not named and (doubt := order_doubt(self.environ)):
            doubts.append(doubt)
        return replace(
            fitted,
            extras=fitted.extras + LaunchExtras(warnings=doubts),
            refusal=runtime_check.too_old(self.install, self.environ) or fitted.refusal,
        )

    def _on_gpus(self) -> Fitted:
        by_flag = [gpu.uuid for gpu in by_device_ids(self.flags.get("device-ids"), self.environ)]
        named = by_flag or self.server.gpus
        gpus, plan = self._choose(named)
        uuids = [gpu.uuid for gpu in gpus]
        picked = named is None and "CUDA_VISIBLE_DEVICES" not in self.server.env
        env = {} if by_flag else {"CUDA_VISIBLE_DEVICES": self._named_for_cuda(gpus)}
        if by_flag or not self.runtime.reads_gpu_uuids(self.install):
            env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # so that CUDA counts as NVML does
        extras = LaunchExtras(env=env)
        if by_flag and self.server.gpus:
            extras += LaunchExtras(
                warnings=["--device-ids chooses its GPUs, so --gpus is not used."]
            )
        if plan is None:
            extras += LaunchExtras(notes=[f"{self.runtime.title} gets no memory plan."])
            return Fitted(None, extras, uuids, picked, self._missing_limit(gpus))
        fitted = self._made_to_fit(plan, gpus)
        return replace(fitted, extras=extras + fitted.extras, uuids=uuids, picked=picked)

    def _made_to_fit(self, given: Plan, gpus: list[Gpu]) -> Fitted:
        """Take what `start` chooses by itself, or with --fit the best advice, and plan again."""
        change, plan = self._change_for(given), given
        is_crowded = self._is_crowded(given)
        lasting = self.may_save and not is_crowded
        extras = LaunchExtras()
        if change:
            plan = replace(self, flags=self.flags | change.flags)._plan(gpus[: len(given.gpus)])
            # The router then stops a neighbour that only sleeps, sooner than cut this one short.
            plan = plan._replace(squeezed=plan.squeezed or is_crowded)
            note = _what_changed(given, change, lasting=lasting, is_crowded=is_crowded)
            extras = LaunchExtras(flags=change.flags, notes=[note])
        elif plan.refused and self.checkpoint and not is_crowded:
            plan = planning.with_checkpoints(plan, self.checkpoint)
        why = "It runs on demand" if self.server.on_demand else "Its memory is shared"
        extras += LaunchExtras(
            flags=dict(plan.limit),
            warnings=list(plan.warnings),
            notes=[f"{why}, so it gets --{k} {v}." for k, v in plan.limit.items()],
        )
        chosen = change.flags if change else {}
        return Fitted(
            plan, extras, refusal=self._refusal(plan, gpus), chosen=chosen, lasting=lasting
        )

    def _change_for(self, plan: Plan) -> Suggestion | None:
        if plan.start_choice or not self.takes_advice:
            return plan.start_choice
        return next(iter(plan.changes), None)

    def _is_crowded(self, plan: Plan) -> bool:
        """Whether more than a desktop holds its GPUs' memory, which may be free another day."""
        leaving = placement.pids_of_all(self.leaving)
        for gpu in [] if self.server.emulate else plan.gpus:
            used = gpu.total_bytes - gpu.free_bytes
            has_neighbour = used and any(pid not in leaving for pid, _ in gpu.holders)
            if has_neighbour or used > max(DESKTOP_BYTES, system_reserve(gpu)):
                return True
        return plan.conditions.shared

    def _choose(self, named: Sequence[int | str] | None) -> tuple[list[Gpu], Plan | None]:
        """Take the GPUs that are named, or else the first choice on which the launch fits."""
        count = self.unplanned.gpus if self.unplanned else planning.gpus_needed(self.flags)
        if named is None:
            choices = placement.candidate_gpus(count, self.environ, leaving=self.leaving)
        else:
            choices = [placement.named_gpus(named, count)]
        if self.unplanned:
            return choices[0], None
        plans = [(gpus, self._plan(gpus[:count])) for gpus in choices]
        return min(plans, key=lambda each: (each[1].refused, each[1].verdict == "does-not-fit"))

    def _without_gpus(self, faults: list[BadInput], *, dry_run: bool) -> Fitted:
        if AMD_DRIVER.exists():
            named = ",".join(map(str, self.server.gpus or []))
            env = {"HIP_VISIBLE_DEVICES": named} if named else {}
            return Fitted(extras=LaunchExtras(env=env, notes=["AMD GPUs get no memory plan."]))
        if faults:
            return _unable(faults[0], dry_run=dry_run)
        message = "There is no NVIDIA GPU here, or no driver for it."
        rehearse = "--emulate to rehearse on the CPU, or " if self.runtime.has_emulator else ""
        hint = f"Add {rehearse}--force for another kind of device."
        return _unable(BadInput(message, hint, code="no-gpu"), dry_run=dry_run)

    def _missing_limit(self, gpus: list[Gpu]) -> BadInput | None:
        """Refuse an unplanned launch on shared memory, unless the user has given it a limit."""
        if self.unplanned is None or self.unplanned.limit_flag in self.flags:
            return None
        others = placement.sharing(gpus, besides=self.leaving)
        if not others and not any(gpu.unified for gpu in gpus):
            return None
        sharer = f"the server {others[0]}" if others else "the rest of this machine"
        return BadInput(
            f"Its GPU's memory is shared with {sharer}, "
            f"and {self.runtime.title} would take nearly all that is free.",
            f"Say how much it may take, such as --{self.unplanned.limit_flag} 0.5",
            code="needs-memory-limit",
        )

    def _plan(self, gpus: list[Gpu]) -> Plan:
        server, warm = self.server, compiled.is_warm(self.server.name)
        conditions = Conditions(
            self.install.release, warm, server.emulate, self.environ, on_demand=server.on_demand
        )
        inputs = planning.plan_inputs(gpus, self.flags, conditions, leaving=self.leaving)
        return planning.plan_launch(self.checkpoint, self.flags, inputs)

    def _named_for_cuda(self, gpus: list[Gpu]) -> str:
        by_uuid = self.runtime.reads_gpu_uuids(self.install)
        return ",".join(gpu.uuid if by_uuid else str(gpu.index) for gpu in gpus)

    def _refusal(self, plan: Plan, gpus: list[Gpu]) -> DoesNotFit | None:
        if plan.verdict != "does-not-fit":
            return None
        holders = holders_of(
            [gpu.uuid for gpu in gpus], besides=placement.pids_of_all(self.leaving)
        )
        reason = f"{plan.reason} {TOO_SHORT}" if plan.too_short_to_reason else plan.reason
        message = "\n  ".join([f"{self.server.model} does not fit. {reason}", *holders])
        hint = f"{_remedy(plan)}, or try anyway with --force."
        if placement.sharing(gpus, besides=self.leaving):
            hint += " To make room, restart the other server with a lower --gpu-memory-utilization."
        return DoesNotFit(message, hint)


def _what_changed(given: Plan, change: Suggestion, *, lasting: bool, is_crowded: bool) -> str:
    fails = "does not fit" if given.verdict == "does-not-fit" else "may not fit"
    own = f"{given.capacity.max_model_len:,}" if given.capacity else "its"
    beside = " beside what else is on the GPU" if is_crowded else ""
    kept = "That is saved." if lasting else "That is for this launch only, and is not saved."
    return (
        f"A context of {own} tokens {fails}{beside}, so it gets {change.words}. "
        f"Cost: {change.cost}. {kept}"
    )


def _remedy(plan: Plan) -> str:
    ways = []
    if plan.quantizations:
        best = max(plan.quantizations, key=lambda each: each.longest_context)
        example = f", such as {best.checkpoints[0]}" if best.checkpoints else ""
        ways.append(f"use a checkpoint in {' or '.join(best.formats)}{example}")
    if plan.changes:
        ways.append(f"add {plan.changes[0].words} (--fit does that)")
    remedy = ", or ".join(ways) or "use a smaller model"
    return remedy[0].upper() + remedy[1:]


def _unable(why: BadInput, *, dry_run: bool) -> Fitted:
    """Refuse, or only warn in a dry run: `add` may be meant for a later day."""
    if dry_run:
        return Fitted(extras=LaunchExtras(warnings=[str(why.problem)]))
    return Fitted(refusal=why)
