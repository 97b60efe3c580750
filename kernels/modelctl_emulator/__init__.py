"""What the official vLLM wheel needs to run on a CPU.

The wheel carries vLLM's CPU platform, but only CUDA binaries. This package stands in for the
missing ones with PyTorch, and Triton's interpreter runs the rest. The API server, scheduler, model
runner and sampler are vLLM's own.
"""

from modelctl_emulator import quick_start


def platform_name() -> str:
    """The `vllm.platform_plugins` entry point, declared only for a server that is emulated."""
    quick_start.collect_garbage_rarely()
    quick_start.hide_gpu_libraries()
    return "modelctl_emulator.platform.EmulatedPlatform"
