"""SGLang as a `Runtime`."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from modelctl.errors import BadInput, Problem
from modelctl.runtimes.base import (
    TLS_FILES,
    GpuNeeds,
    Input,
    Peers,
    Rank,
    Runtime,
    Scheduling,
    ServeCommand,
    always_paths,
    maybe_paths,
)
from modelctl.runtimes.flags import Flags
from modelctl.runtimes.install import Install
from modelctl.runtimes.metrics import Load, Metrics
from modelctl.runtimes.sglang import arguments
from modelctl.runtimes.sglang.arguments import FLAGS, TESTED_VERSION
from modelctl.runtimes.sglang.failures import FAILURES

if TYPE_CHECKING:
    from modelctl.runtimes.extras import LaunchContext, LaunchExtras

_CHOOSE_GPUS = "modelctl places the server. Choose its GPUs with --gpus."
_NEEDS_ROUTES = "modelctl guards a server through routes that this one would lack."
_REFUSED = {
    "base-gpu-id": _CHOOSE_GPUS,
    "gpu-id-step": _CHOOSE_GPUS,
    "grpc-mode": _NEEDS_ROUTES,
    "encoder-only": _NEEDS_ROUTES,
    "model-path": 'Name the model above any [table]: model = "Qwen/Qwen3-8B"',
}
_FOR_VLLMS = {
    "max-model-len": "context-length",
    "max-num-seqs": "max-running-requests",
    "gpu-memory-utilization": "mem-fraction-static",
}

_OTHER_QUEUES = (
    "sglang:num_grammar_queue_reqs",
    "sglang:num_prefill_bootstrap_queue_reqs",
    "sglang:num_prefill_inflight_queue_reqs",
    "sglang:num_decode_prealloc_queue_reqs",
    "sglang:num_decode_transfer_queue_reqs",
    "sglang:num_decode_host_receive_queue_reqs",
)


class Sglang(Runtime):
    name = "sglang"
    title = "SGLang"
    secret_flags = (
        *("api-key", "admin-api-key", "ssl-keyfile-password", "watermark-config"),
        *("hicache-storage-backend-extra-config", "unified-cache-external-linker-config"),
    )
    # Not /ready, whose 503 can also mean paused, with requests still held.
    health_path = "/health"
    engine_ping_path = "/server_info"
    load_timeout_variable = "SGLANG_WARMUP_TIMEOUT"
    # The scheduler is idle a step after its last response has gone.
    flush_path = "/flush_cache?timeout=1"
    failures = FAILURES
    # SGLang points Triton, Inductor and FlashInfer below the first, but not its own kernels.
    cache_variables = {"SGLANG_CACHE_DIR": "sglang", "SGLANG_JIT_CACHE_DIR": "jit"}  # noqa: RUF012
    phases = {  # noqa: RUF012
        "join": r"Init parallel begin",
        "load": r"Load weight begin",
        "capture": r"Load weight end",
        "warm-up": r"Uvicorn running on",
    }

    tested_flags = FLAGS
    read_line = staticmethod(arguments.read_line)
    from_table = staticmethod(arguments.from_table)
    canonical_name = staticmethod(arguments.canonical_name)

    def check_flags(self, flags: Flags, install: Install, environ: Mapping[str, str]) -> list[str]:
        for name, value in flags.items():
            if name in _REFUSED and value:
                raise BadInput(f"--{name} cannot be used here.", _REFUSED[name])
            if self.is_secret(name, value) and str(value).startswith("-"):
                message = f"SGLang would take a --{name} that begins with a hyphen for a flag."
                raise BadInput(message, "Choose another.")
            if install.version == TESTED_VERSION:
                _require_known(name, install)
        if flags.get("node-rank") and not _head_port(flags):
            message = "A --node-rank above 0 needs the address of its head."
            raise BadInput(message, "Add --dist-init-addr HOST:PORT")
        return []

    def extras(self, context: "LaunchContext") -> "LaunchExtras":
        from modelctl.runtimes.sglang.extras import launch_extras

        return launch_extras(context)

    def command(
        self, install: Install, model: str, flags: Flags, private_dir: Path
    ) -> ServeCommand:
        public, secret = self.split_secrets(flags)  # no variable holds the API key
        argv = [str(install.executable), "serve", "--model-path", model]
        return ServeCommand(argv + arguments.to_words(public), {}, {}).with_config(
            secret, private_dir
        )

    def inputs(self, flags: Flags, environ: Mapping[str, str]) -> Iterator[Input]:
        yield from always_paths(flags, *TLS_FILES)
        yield from maybe_paths(flags, "chat-template", "tokenizer-path", "lora-paths")
        yield from maybe_paths(flags, "speculative-draft-model-path")

    def model_names(self, model: str, flags: Flags) -> list[str]:
        return [str(flags.get("served-model-name", model))]

    def opening(self, environ: Mapping[str, str], *, plain: bool, keyed: bool) -> Problem:
        if not keyed:
            detail = "SGLang allows every origin, so any web page that you open can use it."
            return Problem("open-routes", detail, "Give it a key with --api-key.")
        detail = (
            "SGLang takes its key only as a bearer token, and asks for none on paths that begin "
            "/metrics, /ready, /liveness or /health, where /health_generate runs the model."
        )
        return Problem("open-routes", detail, "Beyond loopback, close them in a proxy.")

    def flush_headers(self, flags: Flags, env: Mapping[str, str]) -> dict[str, str]:
        key = flags.get("admin-api-key") or env.get("SGLANG_ADMIN_API_KEY")
        return {"Authorization": f"Bearer {key}"} if key else {}

    def offloads_prefixes(self, flags: Flags) -> bool:
        return bool(flags.get("hicache-storage-backend") or flags.get("enable-lmcache"))

    def rank(self, flags: Flags) -> Rank | None:
        if not flags.get("node-rank"):
            return None
        return Rank(flags["node-rank"], _head_port(flags), "Dummy health check server started")

    def peers(self, flags: Flags) -> Peers | None:
        others = range(1, flags.get("nnodes", 1))
        return Peers(others, _head_port(flags)) if others and not self.rank(flags) else None

    def load(self, metrics: Metrics) -> Load | None:
        running = _per_replica(metrics, "sglang:num_running_reqs")
        queued = _per_replica(metrics, "sglang:num_queue_reqs")
        if not running or not queued:
            return None
        waiting = sum(queued) + sum(sum(_per_replica(metrics, name)) for name in _OTHER_QUEUES)
        usage = _per_replica(metrics, "sglang:token_usage")
        capacities = _per_replica(metrics, "sglang:max_total_num_tokens")
        prompt_tokens = metrics.total("sglang:prompt_tokens_total")
        return Load(
            running=int(max(sum(running), _open_requests(metrics) - waiting)),
            waiting=int(waiting),
            kv_usage=sum(usage) / len(usage) if usage else None,
            kv_tokens=int(min(capacities)) if capacities else None,
            prompt_tokens=prompt_tokens,
            generated_tokens=metrics.total("sglang:generation_tokens_total"),
            prefix_queries=prompt_tokens,
            prefix_hits=metrics.total("sglang:cached_tokens_total") or 0,
            preemptions=sum(_per_replica(metrics, "sglang:num_retracted_requests_total")),
        )

    def scheduling(self, flags: Flags) -> Scheduling:
        replicas = 1 if flags.get("enable-dp-attention") else flags.get("dp-size", 1)
        return Scheduling(replicas * flags.get("max-running-requests", 0) or None)

    def unplanned(self, flags: Flags) -> GpuNeeds:
        workers = flags.get("tp-size", 1) * flags.get("pp-size", 1)
        if not flags.get("enable-dp-attention"):  # with it, the replicas divide the same GPUs
            workers *= flags.get("dp-size", 1)
        placed_here = flags.get("device") != "cpu" and not flags.get("use-ray")
        gpus = max(workers // max(flags.get("nnodes", 1), 1), 1) if placed_here else 0
        return GpuNeeds(gpus, "mem-fraction-static")


def _require_known(name: str, install: Install) -> None:
    if name in FLAGS.by_name and FLAGS.by_name[name].kind != "removed":
        return
    see_help = f"See `{install.executable} serve --help`."
    if name in FLAGS.by_name:
        message, hint = f"SGLang {install.version} no longer has --{name}.", see_help
    else:
        message = f"SGLang {install.version} has no flag --{name}."
        hint = FLAGS.closest(_FOR_VLLMS.get(name, name)) or see_help
    raise BadInput(message, hint, code="unknown-flag")


def _head_port(flags: Flags) -> int:
    port = str(flags.get("dist-init-addr")).rpartition(":")[2]
    return int(port) if port.isdecimal() else 0


def _per_replica(metrics: Metrics, name: str) -> list[float]:
    """One value for each replica, whose ranks and priorities would otherwise count twice."""
    if not metrics.values(name):
        return []
    replicas: dict[str | None, float] = {}
    for sample in metrics.samples:
        if sample.name == name and not sample.labels.get("priority"):
            replica = sample.labels.get("dp_rank")
            replicas[replica] = max(replicas.get(replica, 0), sample.value)
    return list(replicas.values())


def _open_requests(metrics: Metrics) -> float:
    """Count open requests, streams too. The scheduler's own gauges lag by up to 40 steps."""
    return sum(
        sample.value
        for sample in metrics.samples
        if sample.name == "sglang:http_requests_active"
        and sample.labels.get("method") != "GET"
        and sample.value > 0
    )


RUNTIME = Sglang()
