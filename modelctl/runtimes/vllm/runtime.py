"""vLLM as a `Runtime`."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from modelctl.errors import BadInput
from modelctl.plugin.gate_files import OTHER_KEYS_VARIABLE
from modelctl.runtimes.base import (
    TLS_FILES,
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
from modelctl.runtimes.vllm import arguments, installed_flags, middleware
from modelctl.runtimes.vllm.flag_table import FLAGS, TESTED_RELEASE
from modelctl.runtimes.vllm.log import FAILURES

if TYPE_CHECKING:
    from modelctl.runtimes.extras import LaunchContext, LaunchExtras

_CERTIFICATE_REQUIRED = 2
_READS_UUIDS = (0, 35)


class Vllm(Runtime):
    name = "vllm"
    title = "vLLM"
    secret_flags = ("api-key", "hf-token")
    health_path = "/health"
    engine_ping_path = "/health_generate"
    load_timeout_variable = "VLLM_ENGINE_READY_TIMEOUT_S"
    has_emulator = runs_plugin = gives_token_ids = has_memory_plan = True
    counts_every_step = has_load_generator = True
    tested_release = TESTED_RELEASE
    key_variable = "VLLM_API_KEY"
    failures = FAILURES
    cache_variables = {  # noqa: RUF012
        "VLLM_CACHE_ROOT": "vllm",
        "TRITON_CACHE_DIR": "triton",
        "TORCHINDUCTOR_CACHE_DIR": "inductor",
        "FLASHINFER_WORKSPACE_BASE": "flashinfer",
    }
    phases = {  # noqa: RUF012
        "join": r"headless multiproc executor|in headless mode",
        "download": r"Loading model from scratch|Starting to load model",
        "load": r"Time spent downloading weights|Loading \w+ checkpoint shards",
        "compile": r"for vLLM's torch\.compile|Dynamo bytecode",
        "warm-up": r"torch\.compile took|KV cache size: ",
    }

    tested_flags = FLAGS
    opening = staticmethod(middleware.opening)
    flags_of = staticmethod(installed_flags.flags_of)
    read_line = staticmethod(arguments.read_line)
    from_table = staticmethod(arguments.from_table)
    canonical_name = staticmethod(arguments.canonical_name)

    def check_flags(self, flags: Flags, install: Install, environ: Mapping[str, str]) -> list[str]:
        if flags.get("grpc"):
            raise BadInput("modelctl guards a server over HTTP, which --grpc turns off.")
        if flags.get("ssl-cert-reqs") == _CERTIFICATE_REQUIRED and flags.get("ssl-certfile"):
            raise BadInput(
                "--ssl-cert-reqs 2 would lock out modelctl's probes, which have no certificate.",
                "Use --api-key, or check clients' certificates in a proxy.",
            )
        return installed_flags.check(flags, install, environ)

    def extras(self, context: "LaunchContext") -> "LaunchExtras":
        from modelctl.runtimes.vllm.extras import launch_extras

        return launch_extras(context)

    def command(
        self, install: Install, model: str, flags: Flags, private_dir: Path
    ) -> ServeCommand:
        public, secret_env = dict(flags), {}
        if keys := public.pop("api-key", None):
            secret_env["VLLM_API_KEY"] = keys[0]
            if keys[1:]:  # vLLM's variable holds one key; the plugin admits the others
                secret_env[OTHER_KEYS_VARIABLE] = json.dumps(keys[1:])
        if isinstance(public.get("hf-token"), str):
            secret_env["HF_TOKEN"] = public.pop("hf-token")
        public, secret = self.split_secrets(public)
        known = install.flags or FLAGS
        public = installed_flags.respelled(public, known)
        words, config = arguments.to_words(public, known), arguments.to_config(secret, known)
        argv = [str(install.executable), "serve", model, *words]
        return ServeCommand(argv, secret_env, {}).with_config(config, private_dir)

    def inputs(self, flags: Flags, environ: Mapping[str, str]) -> Iterator[Input]:
        yield from always_paths(flags, *TLS_FILES, "log-config-file", "mm-encoder-fp8-scale-path")
        yield from maybe_paths(flags, "chat-template", "tokenizer", "generation-config")
        yield from maybe_paths(flags, "hf-config-path", "spec-model", "speculative-config")
        yield from maybe_paths(
            flags, "lora-modules", "tool-parser-plugin", "reasoning-parser-plugin"
        )
        if path := environ.get("VLLM_LOGGING_CONFIG_PATH"):
            yield Input("VLLM_LOGGING_CONFIG_PATH", path)

    def model_names(self, model: str, flags: Flags) -> list[str]:
        adapters = map(arguments.adapter_name, flags.get("lora-modules", []))
        return [*map(str, flags.get("served-model-name", [model])), *filter(None, adapters)]

    def reads_gpu_uuids(self, install: Install) -> bool:
        return install.release >= _READS_UUIDS

    def loads_any_address(self, flags: Flags) -> bool:
        return "load-format" in flags

    def sleep_path(self, env: Mapping[str, str]) -> str | None:
        return "/is_sleeping" if env.get("VLLM_SERVER_DEV_MODE", "0") != "0" else None

    def calls_tools(self, flags: Flags) -> bool:
        return bool(flags.get("enable-auto-tool-choice")) and super().calls_tools(flags)

    def stores_responses(self, env: Mapping[str, str]) -> bool:
        return env.get("VLLM_ENABLE_RESPONSES_API_STORE", "0") != "0"

    def offloads_prefixes(self, flags: Flags) -> bool:
        return bool(flags.get("kv-transfer-config") or flags.get("kv-offloading-size"))

    def scheduling(self, flags: Flags) -> Scheduling:
        each = flags.get("max-num-active-seqs") or flags.get("max-num-seqs")
        return Scheduling(
            slots=each and each * flags.get("data-parallel-size", 1),
            by_priority=flags.get("scheduling-policy") == "priority",
        )

    def rank(self, flags: Flags) -> Rank | None:
        if not flags.get("headless"):
            return None
        nodes_per_engine = flags.get("nnodes", 1) // flags.get("data-parallel-size", 1)
        node = flags.get("node-rank", 0)
        if nodes_per_engine > 1 and node % nodes_per_engine:
            return Rank(node, flags.get("master-port", 29501))
        number = node or flags.get("data-parallel-start-rank", 0)
        return Rank(number, flags.get("data-parallel-rpc-port", 29550))

    def peers(self, flags: Flags) -> Peers | None:
        nodes, engines = flags.get("nnodes", 1), flags.get("data-parallel-size", 1)
        if flags.get("headless") or flags.get("data-parallel-backend") == "ray":
            return None
        if nodes > engines:
            return Peers(range(1, nodes), flags.get("master-port", 29501))
        local = flags.get("data-parallel-size-local", int(engines))
        remote = range(1, nodes) or range(local, engines)
        is_follower = flags.get("data-parallel-start-rank") or flags.get("data-parallel-rank")
        port = flags.get("data-parallel-rpc-port", 29550)
        return Peers(remote, port) if remote and not is_follower else None

    def load(self, metrics: Metrics) -> Load | None:
        running = metrics.total("vllm:num_requests_running")
        waiting = metrics.total("vllm:num_requests_waiting")
        if running is None or waiting is None:
            return None
        capacities = metrics.labels("vllm:cache_config_info", "kv_cache_size_tokens")
        return Load(
            running=int(running),
            waiting=int(waiting),
            kv_usage=metrics.mean("vllm:kv_cache_usage_perc"),
            kv_tokens=min((int(text) for text in capacities if text.isdigit()), default=None),
            prompt_tokens=metrics.total("vllm:prompt_tokens_total"),
            generated_tokens=metrics.total("vllm:generation_tokens_total"),
            prefix_queries=metrics.total("vllm:prefix_cache_queries_total"),
            prefix_hits=metrics.total("vllm:prefix_cache_hits_total"),
            preemptions=metrics.total("vllm:num_preemptions_total"),
        )

    def loads_by_rank(self, metrics: Metrics) -> dict[str, Load]:
        parts = metrics.split("engine")
        return {rank: load for rank, part in parts.items() if (load := self.load(part))}


RUNTIME = Vllm()
