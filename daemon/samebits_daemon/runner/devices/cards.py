"""What each vendor's torch says about a card. Written from torch's source, and run on no card."""

import platform
import re
import struct
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from samebits.records import Device

_SYSTEM = Path("/")
# Packages whose kernels a wheel of torch calls, and which can be upgraded without it.
_PACKAGES = re.compile(
    r"nvidia-(cublas|cusolver|cufft|cusparse)(-cu\d+)?|(pytorch-)?triton(-rocm|-xpu)?"
    r"|onemkl-sycl-(blas|lapack|dft)|intel-sycl-rt|rocm-sdk-core"
    r"|nvidia-cutlass-dsl|apache-tvm-ffi"
)
# Vendor, product, revision, PCI domain, bus, device and function, and the tile counted from 1.
_INTEL_UUID = struct.Struct("<HHHHBBB4xB")


def backends() -> list[str]:
    """The kinds of device that this torch may have cards of, a plug-in's included."""
    kinds = ["cuda", "xpu", torch._C._get_privateuse1_backend_name()]
    with suppress(RuntimeError):  # raised when a build has two
        if (accelerator := torch.accelerator.current_accelerator()) is not None:
            kinds.append(accelerator.type)
    return [kind for kind in dict.fromkeys(kinds) if hasattr(torch, kind)]


def vendor_of(kind: str) -> str:
    # NVIDIA builds have `gcnArchName` too, so only the build tells the vendor.
    return {"cuda": "amd" if torch.version.hip else "nvidia", "xpu": "intel"}.get(kind, kind)


def count(kind: str) -> int:
    module = getattr(torch, kind)
    if kind == "xpu" and module._is_compiled():
        # Until XPU is initialised, `device_count` ignores ONEAPI_DEVICE_SELECTOR.
        return int(torch._C._xpu_getDeviceCount())
    if hasattr(module, "device_count"):
        return int(module.device_count())
    return int(module.is_available())


def describe(kind: str, index: int, node: str = "") -> Device:
    """Describes a card. The agent adds the id, which depends on the node's other cards."""
    vendor = vendor_of(kind)
    module = getattr(torch, kind)
    has_properties = hasattr(module, "get_device_properties")
    card = module.get_device_properties(index) if has_properties else None
    facts = _FACTS[vendor](card) if vendor in _FACTS else _plug_in(card, kind, index)
    return Device(
        id="",
        node=node,
        vendor=vendor,
        model=str(getattr(card, "name", kind)),
        torch=str(torch.__version__),
        torch_device=f"{kind}:{index}",
        **facts,
    )


def kernel_packages() -> dict[str, str]:
    names = {(each.name or "").lower().replace("_", "-") for each in metadata.distributions()}
    return {name: metadata.version(name) for name in sorted(names) if _PACKAGES.fullmatch(name)}


def read(path: str) -> str:
    try:
        return (_SYSTEM / path).read_text(errors="replace").strip()
    except OSError:
        return ""


def _nvidia(card: Any) -> dict[str, Any]:
    instance = re.search(r"\bMIG (\S+)", card.name)
    version = re.search(r"\s(\d+\.\d+(\.\d+)?)\s", read("proc/driver/nvidia/version"))
    uuid = _uuid(card)
    return {
        "architecture": f"sm_{card.major}{card.minor}",
        "compute_units": card.multi_processor_count,
        "uuid": uuid and f"{'MIG' if instance else 'GPU'}-{uuid}",  # as nvidia-smi writes it
        "partition": instance[1] if instance else "",
        "pci_address": _pci_address(card),
        "driver": version[1] if version else read("sys/module/nvidia/version"),
        "features": ("float64", "tf32") if card.major >= 8 else ("float64",),
        "libraries": {"cuda": str(torch.version.cuda), "cudnn": _convolution_library()},
    }


def _amd(card: Any) -> dict[str, Any]:
    architecture = card.gcnArchName.partition(":")[0]
    address = _pci_address(card)
    serial, compute, memory = (
        address and read(f"sys/bus/pci/devices/{address}/{name}")
        for name in ("serial_number", "current_compute_partition", "current_memory_partition")
    )
    libraries = {"hip": str(torch.version.hip), "miopen": _convolution_library()}
    if rocm := getattr(torch.version, "rocm", None):  # since torch 2.10
        libraries["rocm"] = str(rocm)
    tf32 = architecture.startswith(("gfx94", "gfx95"))
    return {
        "architecture": architecture,
        "compute_units": card.multi_processor_count,
        "uuid": _amd_uuid(card),
        "serial": serial,
        "partition": "/".join(filter(None, (compute, memory))),
        "pci_address": address,
        "driver": read("sys/module/amdgpu/version") or f"linux-{platform.release()}",
        "features": ("float64", "tf32") if tf32 else ("float64",),
        "libraries": libraries,
    }


def _intel(card: Any) -> dict[str, Any]:
    has = {"float64": card.has_fp64, "tf32": card.has_subgroup_matrix_multiply_accumulate}
    libraries = {"sycl": str(torch.version.xpu), "runtime": str(card.version)}
    if onednn := re.search(r"MKL-DNN v([\d.]+)", torch.__config__.show()):
        libraries["onednn"] = onednn[1]
    facts = {
        # Builds with an older SYCL have no `architecture`.
        "architecture": f"{getattr(card, 'architecture', card.device_id):#x}",
        "compute_units": card.max_compute_units,
        "uuid": _uuid(card),
        "driver": card.driver_version,
        "features": tuple(name for name, present in has.items() if present),
        "libraries": libraries,
    }
    # torch gives no address, but Intel's driver makes most of its uuids from one.
    if len(raw := _uuid_bytes(card)) == _INTEL_UUID.size:
        maker, product, _, domain, bus, slot, function, tile = _INTEL_UUID.unpack(raw)
        if (maker, product) == (0x8086, card.device_id):
            facts["pci_address"] = f"{domain:04x}:{bus:02x}:{slot:02x}.{function:x}"
            facts["partition"] = f"tile {tile - 1}" if tile else ""
    return facts


def _plug_in(card: Any, kind: str, index: int) -> dict[str, Any]:
    """Describes a card of any other backend. To learn whether it has float64, this tries it."""
    device = torch.device(kind, index)
    torch.ones(1).to(device).add(1).cpu()  # a card that cannot do this is broken
    try:
        wide = torch.ones(1, dtype=torch.float64).to(device).add(2.0**-40).cpu().item() > 1
    except (RuntimeError, TypeError):
        wide = False
    return {
        "uuid": _uuid(card),
        "pci_address": _pci_address(card),
        "driver": str(getattr(card, "driver_version", "")),
        "features": ("float64",) if wide else (),
    }


_FACTS = {"nvidia": _nvidia, "amd": _amd, "intel": _intel}


def _uuid(card: Any) -> str:
    """Empty if it is missing or a placeholder."""
    text = str(getattr(card, "uuid", None) or "")
    return text if text.lower().strip("0f-") else ""


def _uuid_bytes(card: Any) -> bytes:
    try:
        return bytes.fromhex(_uuid(card).replace("-", ""))
    except ValueError:
        return b""


def _amd_uuid(card: Any) -> str:
    """HIP's 16 bytes are the hex digits that rocminfo prints, or `XX` on a card with none."""
    raw = _uuid_bytes(card)
    if re.fullmatch(rb"[0-9a-f]{16}", raw):
        return f"GPU-{raw.decode()}" if raw.strip(b"0") else ""
    return "" if raw.startswith(b"XX") else _uuid(card)


def _pci_address(card: Any) -> str:
    with suppress(AttributeError, TypeError, ValueError):  # a plug-in may have none, or text
        return f"{card.pci_domain_id:04x}:{card.pci_bus_id:02x}:{card.pci_device_id:02x}.0"
    return ""


def _convolution_library() -> str:
    with suppress(RuntimeError):  # raised when the installed one is not the one torch was built for
        return str(torch.backends.cudnn.version())
    return "unusable"
