"""Describes the CPU and the cards that this process can see."""

import os
import platform
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from samebits.records import Device
from samebits_daemon.model.flags import cpu_isa
from samebits_daemon.model.names import stable_id

# Variables that change results without showing anywhere else. Peers agree on them.
_VARIABLES = {
    "cpu": (
        "ATEN_CPU_CAPABILITY",
        "DNNL_DEFAULT_FPMATH_MODE",
        "DNNL_MAX_CPU_ISA",
        "MKL_CBWR",
        "MKL_DYNAMIC",
        "MKL_ENABLE_INSTRUCTIONS",
        "OMP_DYNAMIC",
        "OMP_THREAD_LIMIT",
        "ONEDNN_DEFAULT_FPMATH_MODE",
        "ONEDNN_MAX_CPU_ISA",
    ),
    "nvidia": (
        "CUBLAS_WORKSPACE_CONFIG",
        "CUBLASLT_WORKSPACE_SIZE",
        "NVIDIA_TF32_OVERRIDE",
        "PYTORCH_TUNABLEOP_ENABLED",
        "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE",
        "TORCH_BLAS_PREFER_CUBLASLT",
        "TORCH_DISABLE_NATIVE_JIT",
    ),
    "amd": (
        "HIPBLASLT_ALLOW_TF32",
        "HSA_OVERRIDE_GFX_VERSION",
        "MIOPEN_FIND_MODE",
        "PYTORCH_TUNABLEOP_ENABLED",
        "TORCH_BLAS_PREFER_HIPBLASLT",
        "TORCH_DISABLE_NATIVE_JIT",
    ),
    "intel": ("ONEDNN_DEFAULT_FPMATH_MODE", "ZE_FLAT_DEVICE_HIERARCHY"),
}


def probe(node: str) -> tuple[Device, ...]:
    cards = [_gpu(node, index) for index in range(torch.cuda.device_count())]
    cards += [_xpu(node, index) for index in range(torch.xpu.device_count())]
    return tuple(_with_peers(device) for device in (_cpu(node), *cards))


def open_device(device: Device) -> torch.device:
    """The device that this runner was masked to, once it has proved to be the one meant."""
    opened = torch.device(device.torch_device)
    if opened.type == "cpu":
        return opened
    module = torch.get_device_module(opened)
    visible = [_uuid(module.get_device_properties(i)) for i in range(module.device_count())]
    meant = device.uuid.removeprefix("GPU-")
    if meant not in visible:
        raise RuntimeError(f"the runner for card {device.uuid} sees {visible or 'no card'}")
    opened = torch.device(opened.type, visible.index(meant))
    module.set_device(opened)
    return opened


def _with_peers(device: Device) -> Device:
    names = _VARIABLES.get(device.vendor, ())
    environment = {name: os.environ[name] for name in names if name in os.environ}
    group = stable_id(
        *(device.vendor, device.model, device.architecture, device.compute_units, device.features),
        *(device.driver, device.torch, device.libraries, environment),
    )
    return replace(device, environment=environment, peer_group=group)


def _cpu(node: str) -> Device:
    info: dict[str, str] = {}
    for line in _read("/proc/cpuinfo").split("\n\n")[0].splitlines():
        key, _, value = line.partition(":")
        info[key.strip()] = value.strip()
    has = set((info.get("flags") or info.get("Features") or "").split())
    needs = {
        "avx2": {"avx2", "fma"},
        "avx512": {"avx512vl", "avx512bw", "avx512dq", "fma"},
        "tf32": {"amx_fp16"},
    }
    build = torch.__config__.show()
    patterns = {"mkl": r"Math Kernel Library Version ([\d.]+)", "onednn": r"MKL-DNN v([\d.]+)"}
    libraries = {name: m[1] for name, text in patterns.items() if (m := re.search(text, build))}
    # A virtual machine's model name may cover several generations, whose kernels differ.
    numbers = ("cpu family", "model", "CPU implementer", "CPU part", "cache size")
    vector = sorted(flag for flag in has if flag.startswith(("avx", "amx", "sse", "sve", "asimd")))
    libraries["processor"] = stable_id([info.get(key) for key in numbers], vector)
    libraries["libc"] = "-".join(platform.libc_ver())
    return Device(
        id=f"cpu:{node}",
        node=node,
        vendor="cpu",
        model=info.get("model name") or platform.machine(),
        torch=str(torch.__version__),
        architecture=cpu_isa(torch),
        features=("float64", *(name for name, flags in needs.items() if flags <= has)),
        libraries=libraries,
    )


def _gpu(node: str, index: int) -> Device:
    card: Any = torch.cuda.get_device_properties(index)
    address = f"{card.pci_domain_id:04x}:{card.pci_bus_id:02x}:{card.pci_device_id:02x}.0"
    # NVIDIA builds have `gcnArchName` too, so the build tells the vendor.
    if torch.version.hip:
        vendor, uuid = "amd", _uuid(card)
        architecture = card.gcnArchName.partition(":")[0]
        tf32 = architecture.startswith(("gfx94", "gfx95"))
        libraries = {"hip": torch.version.hip, "miopen": _convolution_library()}
        driver = _read("/sys/module/amdgpu/version") or f"linux-{platform.release()}"
        serial = _read(f"/sys/bus/pci/devices/{address}/serial_number")
    else:
        vendor, uuid = "nvidia", f"GPU-{_uuid(card)}"  # as nvidia-smi and DCGM write it
        architecture = f"sm_{card.major}{card.minor}"
        tf32 = card.major >= 8
        libraries = {"cuda": str(torch.version.cuda), "cudnn": _convolution_library()}
        version = re.search(r"\s(\d+\.\d+(\.\d+)?)\s", _read("/proc/driver/nvidia/version"))
        driver, serial = version[1] if version else _read("/sys/module/nvidia/version"), ""
    return Device(
        id=f"{vendor}:{uuid}",
        node=node,
        vendor=vendor,
        model=card.name,
        torch=str(torch.__version__),
        torch_device=f"cuda:{index}",
        architecture=architecture,
        compute_units=card.multi_processor_count,
        uuid=uuid,
        serial=serial,
        pci_address=address,
        driver=driver,
        features=("float64", "tf32") if tf32 else ("float64",),
        libraries=libraries,
    )


def _xpu(node: str, index: int) -> Device:
    card = torch.xpu.get_device_properties(index)
    has = {"float64": card.has_fp64, "tf32": card.has_subgroup_matrix_multiply_accumulate}
    return Device(
        id=f"intel:{_uuid(card)}",
        node=node,
        vendor="intel",
        model=card.name,
        torch=str(torch.__version__),
        torch_device=f"xpu:{index}",
        architecture=f"{card.architecture:#x}",
        compute_units=card.max_compute_units,
        uuid=_uuid(card),
        driver=card.driver_version,
        features=tuple(name for name, present in has.items() if present),
        libraries={"sycl": str(torch.version.xpu)},
    )


def _uuid(card: Any) -> str:
    return str(card.uuid)


def _convolution_library() -> str:
    with suppress(RuntimeError):  # raised when the installed one is not the one torch was built for
        return str(torch.backends.cudnn.version())
    return "unusable"


def _read(path: str) -> str:
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""
