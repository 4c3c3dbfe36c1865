"""Reads what decides a process's bits besides its code and data. It starts no device."""

import multiprocessing
import os
import platform
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch

_backends = torch.backends
_ATTENTION = ("math", "flash", "mem_efficient", "cudnn")
_VARIABLES = re.compile(
    r"CUBLAS(LT)?_WORKSPACE_\w+|MKL_CBWR|(ONEDNN|DNNL)_(MAX_CPU_ISA|DEFAULT_FPMATH_MODE)"
    r"|\w+_TF32\w*|PYTORCH_TUNABLEOP_ENABLED|NCCL_(ALGO|PROTO|NVLS_ENABLE|M(IN|AX)_NCHANNELS)"
)


@cache
def _processor() -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return found[1] if found else platform.machine()


def _card() -> str | None:
    for module in (torch.cuda, torch.xpu):
        if module.is_initialized():
            return str(module.get_device_name())
    return None


def _world_size() -> int | None:
    started = torch.distributed.is_available() and torch.distributed.is_initialized()
    return torch.distributed.get_world_size() if started else None


# Flags have the names that `samebits flags` lists.
_SETTINGS: dict[str, Callable[[], object]] = {
    "torch": lambda: torch.__version__,
    "card": _card,
    "processor": _processor,
    "world_size": _world_size,
    "hash_seed": lambda: hash("samebits") & 0xFFFFFFFF,
    "threads": torch.get_num_threads,
    "aten_isa": lambda: _backends.cpu.get_cpu_capability().lower(),
    "flush_denormal": lambda: sys.float_info.min / 2 == 0,
    "deterministic": torch.are_deterministic_algorithms_enabled,
    "matmul_precision": lambda: _backends.cuda.matmul.fp32_precision.replace("none", "ieee"),
    "mkldnn_precision": lambda: _backends.mkldnn.matmul.fp32_precision.replace("none", "ieee"),  # type: ignore[attr-defined]
    "cudnn_tf32": lambda: _backends.cudnn.conv.fp32_precision == "tf32",  # type: ignore[attr-defined]
    "mkldnn": lambda: _backends.mkldnn.enabled,
    "cudnn": lambda: _backends.cudnn.enabled,
    "cudnn_benchmark": lambda: _backends.cudnn.benchmark,
    "cudnn_deterministic": lambda: _backends.cudnn.deterministic,
    "sdpa": lambda: "+".join(
        name for name in _ATTENTION if getattr(_backends.cuda, f"{name}_sdp_enabled")()
    ),
}


def settings() -> dict[str, str]:
    found = {}
    for name, read in _SETTINGS.items():
        with suppress(AttributeError, RuntimeError, OSError):  # this torch or machine lacks it
            if (value := read()) is not None:
                found[name] = str(value).lower() if isinstance(value, bool) else str(value)
    return found | _variables()


@cache
def _variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if _VARIABLES.fullmatch(name)}


def identity() -> dict[str, str]:
    """What tells this process from the others of the job, and is the same in the next launch."""
    child = ".".join(map(str, multiprocessing.current_process()._identity))
    found = {"child": child, "script": Path(sys.argv[0]).name if sys.argv else ""}
    found["numpy"] = str("numpy" in sys.modules)
    if _world_size() is not None:
        found["rank"] = str(torch.distributed.get_rank())
    return found
