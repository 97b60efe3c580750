"""vLLM's CPU platform, without its compiled kernels."""

from typing import Any

from vllm.platforms.cpu import CpuPlatform

from modelctl_emulator import quick_start


class EmulatedPlatform(CpuPlatform):  # type: ignore[misc]
    @classmethod
    def import_kernels(cls) -> None:
        """There are none for a CPU in this wheel."""

    @classmethod
    def register_triton_kernel_overrides(cls) -> None:
        """vLLM's overrides shrink blocks for a compiler; the interpreter likes them large."""

    @classmethod
    def pre_register_and_update(cls, parser: Any = None) -> None:
        quick_start.inspect_models_in_process()

    @classmethod
    def check_and_update_config(cls, vllm_config: Any) -> None:
        parallel = vllm_config.parallel_config
        executor = parallel.distributed_executor_backend
        super().check_and_update_config(vllm_config)
        # The CPU platform gives even a lone worker its own process, only to pin its threads.
        parallel.distributed_executor_backend = executor
        parallel.worker_cls = "modelctl_emulator.worker.EmulatedWorker"
        vllm_config.compilation_config.custom_ops = ["none"]
        quick_start.fork_children()
