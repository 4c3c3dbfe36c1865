"""Describes the CPU and the cards that this process can see."""

import os
import platform
import re
from dataclasses import replace

import torch

from samebits.records import Device
from samebits_daemon.messages import BrokenCard, Probed
from samebits_daemon.model.flags.switches import cpu_isa
from samebits_daemon.model.names import stable_id
from samebits_daemon.runner.devices import cards
from samebits_daemon.runner.devices.cpu_fallback import announce_fallbacks
from samebits_daemon.torch_core.failures import classify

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
        "MIOPEN_TF32_OVERRIDE",
        "PYTORCH_TUNABLEOP_ENABLED",
        "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE",
        "TORCH_BLAS_PREFER_HIPBLASLT",
        "TORCH_DISABLE_NATIVE_JIT",
    ),
    "intel": ("ONEDNN_DEFAULT_FPMATH_MODE", "ZE_FLAT_DEVICE_HIERARCHY"),
}


def probe(node: str) -> Probed:
    devices, broken = [_cpu(node)], []
    for kind in cards.backends():
        try:
            count = cards.count(kind)
        except Exception as error:
            broken.append(BrokenCard(cards.vendor_of(kind), None, _words(error)))
            continue
        packages = cards.kernel_packages() if count else {}
        for index in range(count):
            try:
                card = cards.describe(kind, index, node)
                devices.append(replace(card, libraries=card.libraries | packages))
            except Exception as error:
                broken.append(BrokenCard(cards.vendor_of(kind), index, _words(error)))
    return Probed(tuple(map(_with_peers, devices)), tuple(broken))


def open_device(device: Device) -> torch.device:
    """The device that this runner was masked to, once it has proved to be the one meant."""
    opened = torch.device(device.torch_device)
    if opened.type == "cpu":
        return opened
    # A mask leaves it as card 0. A plug-in has no mask, so there it keeps its number.
    count = cards.count(opened.type)
    index = 0 if count == 1 else opened.index
    found = cards.describe(opened.type, index) if index < count else None
    if found is None or _identity(found) != _identity(device):
        seen = _identity(found) if found else f"{count or 'no'} cards"
        raise RuntimeError(f"the runner for {_identity(device)} sees {seen}")
    opened = torch.device(opened.type, index)
    if set_device := getattr(torch.get_device_module(opened), "set_device", None):
        set_device(opened)
    announce_fallbacks()
    return opened


def _identity(card: Device) -> str:
    uuid = "" if card.uuid.startswith("MIG-") else card.uuid  # its mask is its uuid
    return " ".join(filter(None, (card.model, uuid, card.pci_address)))


def _words(error: Exception) -> str:
    return classify(error)[1]


def _with_peers(device: Device) -> Device:
    names = _VARIABLES.get(device.vendor, ())
    environment = {name: os.environ[name] for name in names if name in os.environ}
    # Two builds of one version may differ in their source, their compiler or its options.
    settings = re.findall(r"Build settings:.*", torch.__config__.show())
    group = stable_id(
        *(device.vendor, device.model, device.architecture, device.compute_units, device.features),
        *(device.driver, device.torch, device.libraries, environment),
        *(torch.version.git_version, settings),
    )
    return replace(device, environment=environment, peer_group=group)


def _cpu(node: str) -> Device:
    info: dict[str, str] = {}
    for line in cards.read("proc/cpuinfo").split("\n\n")[0].splitlines():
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
        id="",
        node=node,
        vendor="cpu",
        model=info.get("model name") or platform.machine(),
        torch=str(torch.__version__),
        architecture=cpu_isa(torch),
        features=("float64", *(name for name, flags in needs.items() if flags <= has)),
        libraries=libraries,
    )
