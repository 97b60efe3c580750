"""Failures of the machine and of the libraries that every runtime stands on."""

from modelctl.runtimes.logs import KnownFailure

_AGAIN = "then: modelctl start {name}"

UNKNOWN_WEIGHT = r"KeyError: '[\w.]+\.\w*(weight|bias|scale|qzeros|g_idx)[\w.]*'"
"""How a model's own loader fails on a tensor for which it has no parameter."""

LOADING_FAILURES = (
    KnownFailure(
        "driver-mismatch",
        r"(?i)Driver/library version mismatch|RM has detected an NVML/RM version mismatch"
        r"|unsupported display driver / cuda driver combination|SYSTEM_DRIVER_MISMATCH"
        r"|LibRmVersionMismatch|LIB_RM_VERSION_MISMATCH",
        "The NVIDIA driver and its library have a version mismatch, as after an upgrade.",
        "Reboot to load the new driver.",
    ),
    KnownFailure(
        "driver-mismatch",
        r"forward compatibility was attempted|COMPAT_NOT_SUPPORTED_ON_DEVICE",
        "CUDA's library is newer than the driver in the kernel, as after an upgrade.",
        "Reboot to load the new driver. If it was not upgraded, take CUDA's compat libraries off "
        "the path, since only data-centre cards can use them.",
    ),
    KnownFailure(
        "driver-failed",
        r"system not yet initialized|CUDA_ERROR_SYSTEM_NOT_READY",
        "CUDA does not start, as on an NVSwitch machine whose fabric manager is not running.",
        "Start nvidia-fabricmanager, in the driver's own version.",
    ),
    KnownFailure(
        "gpu-fault",
        r"uncorrectable (ECC|NVLink) error|GPU is lost|fallen off the bus",
        "A GPU has a hardware fault.",
        "Look for Xid in `journalctl -k`, and reboot.",
    ),
    KnownFailure(
        "missing-driver",
        r"libcuda\.so\.1: cannot open shared object",
        "The NVIDIA driver's library was not found.",
        "Install the driver. If this is a container, start it with access to the GPUs.",
    ),
    KnownFailure(
        "driver-failed",
        r"CUDA (unknown error|error: unknown error)|CUDA_ERROR_UNKNOWN|Error 999: unknown",
        "CUDA does not start, as happens after the machine has been suspended.",
        "Once nothing uses the GPU: sudo rmmod nvidia_uvm && sudo modprobe nvidia_uvm, or reboot.",
    ),
    KnownFailure(
        "wrong-cuda",
        r"lib(cudart|nvrtc|cublas|cublasLt)\.so\.(?P<cuda>\d+)[.\d]*: cannot open shared object",
        "The runtime was built for CUDA {cuda}, and its environment has another CUDA or none.",
        "Install it afresh with PyTorch for CUDA {cuda}, if `nvidia-smi` shows that or later. "
        "If not, upgrade the driver, or install the runtime's own build for the CUDA shown.",
    ),
    KnownFailure(
        "wrong-cuda",
        r"(?P<library>lib(cu[a-zA-Z_]{3,}|nccl|nvJitLink|nvshmem\w*)\.so[.\d]*): cannot open",
        "Its environment lacks {library}, as when its packages were built for different CUDAs.",
        "Install the runtime afresh, with the PyTorch and CUDA that it was built for.",
    ),
    KnownFailure(
        "old-driver",
        r"driver on your system is too old|driver version is insufficient"
        r"|unsupported toolchain|unsatisfied condition: cuda",
        "The NVIDIA driver is older than the CUDA that the runtime was built for.",
        "Upgrade the driver, or install a build for the CUDA version that `nvidia-smi` shows.",
    ),
)
"""What can fail before any model is read."""

COMMON_FAILURES = (
    KnownFailure(
        "missing-headers",
        r"Python\.h: No such file|'Python\.h' file not found",
        "Kernels are compiled at start-up, and Python's headers are not installed.",
        f"Install them (python3-dev or python3-devel, for that Python's version), {_AGAIN}",
    ),
    KnownFailure(
        "missing-compiler",
        r"Failed to find C(\+\+)? compiler|No working C\+\+ compiler"
        r"|No such file or directory: '([^']*/)?(g?cc|[gc]\+\+)'|cannot execute .cc1",
        "Kernels are compiled at start-up, and there is no compiler.",
        "Install gcc and g++, or name them: modelctl restart {name} --env CC=PATH --env CXX=PATH",
    ),
    KnownFailure(
        "missing-libcuda",
        r"cannot find -lcuda\b|libcuda\.so cannot found",
        "The linker cannot find the driver's libcuda.so.",
        "Name the folder that holds it: modelctl restart {name} --env LIBRARY_PATH=FOLDER",
    ),
    KnownFailure(
        "old-toolkit",
        r"Unsupported gpu architecture",
        "The CUDA toolkit that compiles its kernels does not know this GPU.",
        "Install one that does, and name it: modelctl restart {name} --env CUDA_HOME=FOLDER",
    ),
    KnownFailure(
        "old-toolkit",
        r"is not defined for option 'gpu-name'",
        "Triton brings its own ptxas, which does not know this GPU.",
        "Upgrade the runtime, or name a newer ptxas with --env TRITON_PTXAS_PATH=PATH "
        "(TRITON_PTXAS_BLACKWELL_PATH from sm_100 on).",
    ),
    KnownFailure(
        "compiler-killed",
        r"\[code=137\]|Killed signal terminated program|^Killed$|died due to signal 9",
        "A compiler was killed, as happens when parallel jobs use up the host's RAM.",
        "Run fewer at once: modelctl restart {name} --env MAX_JOBS=1",
        lambda launch: launch.env.get("MAX_JOBS") != "1",
    ),
    KnownFailure(
        "missing-toolkit",
        r"could not select device driver|unresolvable CDI devices|failed to discover GPU vendor",
        "The container engine cannot pass GPUs in.",
        f"Install and set up NVIDIA's Container Toolkit as `modelctl doctor` says, {_AGAIN}",
    ),
    *LOADING_FAILURES,
    KnownFailure(
        "shared-memory",
        r"(creating|attaching to) shared memory segment|(space|Bus error).*/dev/shm",
        "/dev/shm is too small for its workers.",
        "Enlarge it. A container needs --ipc=host or a larger --shm-size.",
    ),
    KnownFailure(
        "disk-full",
        r"No space left on device|Disk quota exceeded",
        "A disk is full.",
        "See which with `modelctl doctor` or `df`, free some room, " + _AGAIN,
    ),
    KnownFailure(
        "bad-checkpoint",
        r"Error while deserializing header|PytorchStreamReader failed",
        "A file of weights is damaged or cut short.",
        f"Download the model again, {_AGAIN}",
    ),
    KnownFailure(
        "old-transformers",
        r"Transformers does not recognize this architecture|Tokenizer class \w+ does not exist",
        "The installed transformers does not know this model, which may be newer than it.",
        f"Upgrade transformers, or the runtime with it, {_AGAIN}",
    ),
    KnownFailure(
        "missing-vocabulary",
        r"error downloading or loading vocab file",
        "The runtime downloads gpt-oss's vocabulary as it starts, and could not.",
        "Put o200k_base.tiktoken in a folder, then: "
        "modelctl restart {name} --env TIKTOKEN_ENCODINGS_BASE=FOLDER",
    ),
    KnownFailure(
        "unsupported-gpu",
        r"no kernel image is available",
        "This build of the runtime or of PyTorch has no kernels for this GPU.",
        "Install a build for its compute capability: a newer one, if the card is new.",
    ),
    KnownFailure(
        "out-of-ram",
        r"^MemoryError\b|\[Errno 12\]|DefaultCPUAllocator: (can't allocate|not enough) memory",
        "The host's RAM ran out, or a limit on it was reached.",
        f"Free some RAM or lift the limit, {_AGAIN}",
    ),
    KnownFailure(
        "gated-model",
        r"GatedRepoError|access (a )?gated repo",
        "The model is gated, and this token has no access to it.",
        f"Accept its licence on its Hub page, set HF_TOKEN to your token, {_AGAIN}",
    ),
    KnownFailure(
        "remote-code",
        r"contains custom code|requires you to execute|(argument|option) `trust_remote_code=True",
        "The model needs to run code from its repository.",
        "If you trust that code: modelctl restart {name} --trust-remote-code",
        lambda launch: not launch.flags.get("trust-remote-code"),
    ),
    KnownFailure(
        "internal-port-taken",
        r"ZMQError: Address already in use|EADDRINUSE|server socket has failed to (listen|bind)",
        "A port that its own processes talk over was taken. It is not the one that clients use.",
        "Unless a flag or variable fixes that port, it is chosen anew: modelctl start {name}",
    ),
    KnownFailure(
        "port-taken",
        r"(?i)address already in use",
        "Another process took the port while the model was loading.",
        "Choose another: modelctl restart {name} --port PORT",
        lambda launch: not launch.in_worker,
    ),
    KnownFailure(
        "killed",
        r"(proc\(s\): \{.*: |exit code:? )-9\b",
        "One of its processes was killed, as happens when the host runs out of RAM.",
        "Look for the OOM killer in `journalctl -k`.",
    ),
)
