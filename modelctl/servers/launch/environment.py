"""The part of a shell's environment that a runtime needs. A systemd unit inherits none of it."""

import math
from collections.abc import Mapping

from modelctl.errors import BadInput
from modelctl.runtimes import runtime_named
from modelctl.servers.definition.server import Server
from modelctl.wording import seconds_in

DEFAULT_SECONDS = 2 * 3600

_PREFIXES = (
    *("HF_", "HUGGINGFACE_", "HUGGING_FACE_", "TRANSFORMERS_", "TOKENIZERS_", "TIKTOKEN_"),
    *("VLLM_", "SGLANG_", "SGL_", "RAY_", "LMCACHE_", "MODELSCOPE_", "RUNAI_", "AWS_", "OTEL_"),
    *("CUDA", "NVIDIA_", "NCCL_", "GLOO_", "UCX_", "FI_", "HIP_", "ROCM_", "ROCR_", "HSA_"),
    *("TORCH", "PYTORCH_", "TRITON_", "FLASHINFER_", "OMP_", "MKL_", "OPENBLAS_"),
    *("CUBLAS", "CUDNN_", "CUTE_", "CUTLASS_", "NVCC_", "NVSHMEM_", "TILELANG_", "TVM_FFI_"),
    *("FLASH_ATTENTION_", "FLASH_MLA_", "FLA_", "FMHA_", "DG_", "DEEPEP_", "AITER_", "MIOPEN_"),
    *("MOONCAKE_", "MC_", "NIXL_", "MORI_", "S3_", "AZURE_STORAGE_", "SAFETENSORS_"),
    *("KMP_", "GOMP_", "NUMEXPR_", "NUMBA_", "RAYON_", "CCL_", "ZE_", "ONEAPI_", "MALLOC_"),
    *("OUTLINES_", "XGRAMMAR_", "LLGUIDANCE_", "PROMETHEUS_", "LD_", "LC_", "SSL_CERT_"),
)
_NAMES = {
    *("HOME", "PATH", "TMPDIR", "LANG", "TZ", "DO_NOT_TRACK"),
    *("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "PYTHONPATH", "PYTHONUSERBASE", "PYTHONPYCACHEPREFIX"),
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("CC", "CXX", "CPATH", "LIBRARY_PATH", "MAX_JOBS"),
    *("C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "CONDA_PREFIX", "GOOGLE_APPLICATION_CREDENTIALS"),
    *("PYTHONHASHSEED", "PYTHONNOUSERSITE", "PYTHONUNBUFFERED", "PYTHONFAULTHANDLER"),
    "EXA_API_KEY",
}


def is_inherited(variable: str) -> bool:
    return variable.upper() in _NAMES or variable.startswith(_PREFIXES)


def inherited(environ: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in environ.items() if is_inherited(key)}


def load_seconds(server: Server, env: Mapping[str, str]) -> int:
    """Work out how long a load may take: `load_timeout`, or else the runtime's own variable."""
    if server.load_timeout:
        return math.ceil(seconds_in(server.load_timeout, "load_timeout"))
    variable = runtime_named(server.runtime).load_timeout_variable
    try:
        given = math.ceil(float(env.get(variable) or 0))
    except (ValueError, OverflowError):
        raise BadInput(f"{variable} must be a number of seconds, not {env[variable]!r}.") from None
    return given if given > 0 else DEFAULT_SECONDS
