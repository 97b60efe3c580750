"""Loads what a runtime loads before it touches a model. The runtime's Python runs it, as text.

A server is still running meanwhile, so this makes no CUDA context and takes no GPU memory.
"""

import ctypes
import gc
import importlib
import importlib.util
import sys

# vLLM only logs the failure of some of these, or passes over it, and then dies at their first use.
_KERNELS = {
    "vllm": (
        *("vllm._C", "vllm._C_stable_libtorch"),
        *("vllm._moe_C", "vllm._moe_C_stable_libtorch", "vllm._rocm_C"),
    ),
    "sglang": ("sgl_kernel",),
}


def load(runtime: str, on_cpu: bool) -> None:
    sys.path[:] = filter(None, sys.path)  # -c puts the working directory first
    gc.disable()  # collecting, now and on the way out, would take a third of the time
    importlib.import_module(runtime)
    device = _device_of(runtime)
    if not on_cpu and not device:
        raise RuntimeError("Failed to infer device type: no platform of vLLM's found a device.")
    if not on_cpu and device == "cuda":  # which is ROCm's word too
        for module in filter(importlib.util.find_spec, _KERNELS[runtime]):
            importlib.import_module(module)
        _ask_the_driver()
    gc.freeze()


def _device_of(runtime: str) -> str:
    """Have vLLM choose its platform, which loads kernels. It swallows NVML's errors."""
    if runtime != "vllm" or importlib.util.find_spec("vllm.platforms") is None:
        return "cuda"
    platform = importlib.import_module("vllm.platforms").current_platform
    return str(getattr(platform, "device_type", "cuda") or "")


def _ask_the_driver() -> None:
    """Initialise CUDA's driver. NVML can answer while it does not, as after a suspend."""
    if not (built_for := getattr(sys.modules.get("torch.version"), "cuda", None)):
        return
    cuda, version, name = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_char_p()
    if status := cuda.cuInit(0) or cuda.cuDriverGetVersion(ctypes.byref(version)):
        cuda.cuGetErrorName(status, ctypes.byref(name))
        raise RuntimeError(f"cuInit failed with error {status}, {(name.value or b'').decode()}")
    if version.value // 1000 < int(built_for.partition(".")[0]):
        raise RuntimeError(f"The driver version is insufficient for CUDA {built_for}.")
