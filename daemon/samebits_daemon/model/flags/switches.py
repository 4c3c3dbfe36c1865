"""Setters and getters for the torch settings that need more than one assignment."""

import importlib
import sys
from typing import Any

from samebits.records import Device, FlagValue

_INDUCTOR = "torch._inductor.config"
_ATTENTION = {
    "math": "math_sdp",
    "flash": "flash_sdp",
    "efficient": "mem_efficient_sdp",
    "cudnn": "cudnn_sdp",
}
_BLAS = {"Cublas": "blas", "Cublaslt": "blaslt", "Ck": "ck"}
_ONEDNN_OPS = ("matmul", "conv", "rnn")


def inductor() -> Any:
    return importlib.import_module(_INDUCTOR)


def set_deterministic(torch: Any, on: bool) -> None:
    # The usual setter also sets Inductor's option, and imports Inductor for it, which takes
    # seconds. Until something else has imported it, an environment variable has the same effect.
    if _INDUCTOR in sys.modules:
        torch.use_deterministic_algorithms(on)
    else:
        torch.set_deterministic_debug_mode(2 if on else 0)


def flushes_denormals() -> bool:
    """torch has no getter, but the processor's mode holds for Python's arithmetic too."""
    return sys.float_info.min / 2 == 0


def set_tf32(torch: Any, value: FlagValue) -> None:
    # These are the old setters. After a write to the new `fp32_precision` ones, the old getters
    # raise, and Inductor still calls them.
    torch.set_float32_matmul_precision("high" if value in (True, "matmul") else "highest")
    torch.backends.cudnn.allow_tf32 = value in (True, "conv")
    if torch.version.xpu:
        torch.backends.mkldnn.allow_tf32 = value is True


def read_tf32(torch: Any, device: Device) -> FlagValue:
    """True or false, or "conv" or "matmul" where only those ops may use TF32."""
    backends = torch.backends
    if device.vendor == "intel":
        return bool(backends.mkldnn.allow_tf32)
    if device.vendor == "cpu":
        return bool(backends.mkldnn.matmul.fp32_precision == "tf32")
    matmul = bool(backends.cuda.matmul.fp32_precision == "tf32")
    if device.vendor != "nvidia" or matmul == (backends.cudnn.conv.fp32_precision == "tf32"):
        return matmul
    return "matmul" if matmul else "conv"


def set_onednn_precision(torch: Any, precision: str) -> None:
    # Op by op: assigning `mkldnn.fp32_precision` changes the global value, CUDA's included.
    for op in _ONEDNN_OPS:
        getattr(torch.backends.mkldnn, op).fp32_precision = precision


def read_onednn_precision(torch: Any) -> str:
    precision = str(torch.backends.mkldnn.conv.fp32_precision)
    return "ieee" if precision == "none" else precision


def set_split_k(torch: Any, allowed: bool) -> None:
    matmul = torch.backends.cuda.matmul
    for name in (f"allow_{kind}_reduced_precision_reduction" for kind in ("fp16", "bf16")):
        setattr(matmul, name, (allowed and getattr(matmul, name), allowed))


def set_blas(torch: Any, library: str) -> None:
    torch.backends.cuda.preferred_blas_library(library if library == "ck" else f"cu{library}")


def read_blas(torch: Any) -> str | None:
    return _BLAS.get(torch.backends.cuda.preferred_blas_library().name)


def set_attention(torch: Any, kernel: str) -> None:
    for name, switch in _ATTENTION.items():
        getattr(torch.backends.cuda, f"enable_{switch}")(kernel in (name, "auto"))
    torch._C._set_sdp_use_overrideable(kernel == "auto")  # XPU's own


def read_attention(torch: Any) -> str:
    cuda = torch.backends.cuda
    enabled = [name for name, switch in _ATTENTION.items() if getattr(cuda, f"{switch}_enabled")()]
    return enabled[0] if len(enabled) == 1 else "auto"


def cpu_isa(torch: Any) -> str:
    name = str(torch.backends.cpu.get_cpu_capability()).lower()
    return "default" if name == "no avx" else name
