"""Reads the flags that are not at torch's defaults, by the names that `samebits flags` lists."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import torch

_backends: Any = torch.backends
_ATTENTION = {"math": "math", "flash": "flash", "efficient": "mem_efficient", "cudnn": "cudnn"}
_VARIABLES = {
    "ATEN_CPU_CAPABILITY": "aten_isa",
    "ONEDNN_MAX_CPU_ISA": "onednn_isa",
    "MKL_CBWR": "mkl_cbwr",
    "CUBLAS_WORKSPACE_CONFIG": "cublas_workspace",
    "NVIDIA_TF32_OVERRIDE": "nvidia_tf32_override",
    "HIPBLASLT_ALLOW_TF32": "hipblaslt_tf32",
    "PYTORCH_TUNABLEOP_ENABLED": "tunableop",
}


def _matmul_precision() -> str:
    """`get_float32_matmul_precision` raises once a script has used the newer switches."""
    if _backends.cuda.matmul.fp32_precision != "tf32":
        return "highest"
    return "medium" if _backends.mkldnn.matmul.fp32_precision == "bf16" else "high"


def _onednn_precision() -> str:
    """That of matmuls counts only if `matmul_precision` has not set it."""
    ops = ["conv", *["matmul"] * (_matmul_precision() == "highest")]
    found = (getattr(_backends.mkldnn, op).fp32_precision for op in ops)
    return next((each for each in found if each in ("tf32", "bf16")), "ieee")


def _attention() -> str:
    on = [
        flag
        for flag, name in _ATTENTION.items()
        if getattr(_backends.cuda, f"{name}_sdp_enabled")()
    ]
    return on[0] if len(on) == 1 else "auto"


def _blas() -> str:
    if not torch.cuda.is_initialized() or torch.version.hip:  # AMD's default depends on the card
        return "blas"
    return "blaslt" if _backends.cuda.preferred_blas_library().name == "Cublaslt" else "blas"


# Each flag's default, and its getter.
_FLAGS: dict[str, tuple[object, Callable[[], object]]] = {
    "flush_denormal": (False, lambda: sys.float_info.min / 2 == 0),
    "deterministic": (False, torch.are_deterministic_algorithms_enabled),
    "warn_only": (False, lambda: torch.get_deterministic_debug_mode() == 1),
    "matmul_precision": ("highest", _matmul_precision),
    "cudnn_tf32": (True, lambda: _backends.cudnn.conv.fp32_precision == "tf32"),
    "mkldnn_precision": ("ieee", _onednn_precision),
    "mkldnn": (True, lambda: _backends.mkldnn.enabled),
    "mkldnn_deterministic": (False, lambda: _backends.mkldnn.deterministic),
    "cudnn": (True, lambda: _backends.cudnn.enabled),
    "cudnn_deterministic": (False, lambda: _backends.cudnn.deterministic),
    "cudnn_benchmark": (False, lambda: _backends.cudnn.benchmark),
    "miopen_immediate": (False, lambda: _backends.miopen.immediate),
    "fp16_reduced_precision_reduction": (
        True,
        lambda: _backends.cuda.matmul.allow_fp16_reduced_precision_reduction,
    ),
    "bf16_reduced_precision_reduction": (
        True,
        lambda: _backends.cuda.matmul.allow_bf16_reduced_precision_reduction,
    ),
    "fp16_accumulation": (False, lambda: _backends.cuda.matmul.allow_fp16_accumulation),
    "blas": ("blas", _blas),
}


def current_flags(op: str) -> dict[str, object]:
    found: dict[str, object] = dict(_variables())
    # Mostly torch has chosen attention's kernel already, and the op is that kernel.
    chooses = {"sdpa": ("auto", _attention)} if op == "aten.scaled_dot_product_attention" else {}
    for name, (default, read) in (_FLAGS | chooses).items():
        with suppress(AttributeError, RuntimeError):  # this torch lacks it
            if (value := read()) != default:
                found[name] = value
    return found


@cache
def _variables() -> dict[str, str]:
    return {flag: os.environ[name] for name, flag in _VARIABLES.items() if os.environ.get(name)}
