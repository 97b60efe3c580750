"""What `--emulate` adds to a launch, so that the official vLLM wheel runs on a CPU."""

from collections.abc import Collection

from modelctl.runtimes.extras import LaunchExtras
from modelctl.runtimes.flags import Flags

ENTRY_POINTS = {"vllm.platform_plugins": {"modelctl_emulator": "modelctl_emulator:platform_name"}}

ON_LOOPBACK = {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
"""A server's own settings may move these, to rehearse on several machines. A shell's may not."""

ENV = {
    "TRITON_INTERPRET": "1",
    # Unless this is empty, vLLM turns Triton off when it finds no GPU.
    "CUDA_VISIBLE_DEVICES": "",
    "VLLM_CPU_CI_ENV": "1",  # No warm-up.
    "TORCHDYNAMO_DISABLE": "1",  # vLLM compiles a few helpers even when eager, for half a minute.
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_WAIT_POLICY": "PASSIVE",  # Threads that spin would starve the API server.
    **ON_LOOPBACK,
}

# Flags that need a GPU, and the value that turns each off.
WITHOUT_GPU: Flags = {
    "enforce-eager": True,
    "kv-cache-dtype": "auto",
    "quantization": "None",
    "cpu-offload-gb": 0,
    "enable-sleep-mode": False,
    "numa-bind": False,
}


def emulation(flags: Flags, own_env: Collection[str] = ()) -> LaunchExtras:
    overruled = {name: off for name, off in WITHOUT_GPU.items() if flags.get(name, off) != off}
    added = {"enforce-eager": True, **overruled}
    if flags.get("dtype", "auto") == "auto":
        added["dtype"] = "float32"  # A CPU is several times slower in 16 bits.
    notes = [_ignored(overruled)] if overruled else []
    moved = ON_LOOPBACK.keys() & set(own_env)
    env = {name: value for name, value in ENV.items() if name not in moved}
    return LaunchExtras(flags=added, env=env, entry_points=ENTRY_POINTS, notes=notes)


def _ignored(overruled: Flags) -> str:
    spelled = (f"--no-{name}" if off is True else f"--{name}" for name, off in overruled.items())
    return f"The emulator ignores what needs a GPU: {', '.join(spelled)}."
